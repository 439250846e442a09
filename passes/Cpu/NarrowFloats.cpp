// Converts between f32 and the bits of narrower floats.
//
// An fp8 or fp4 code is placed in an f16 so that their subnormals line up, and
// the difference in bias is multiplied away. The conversion from f16 takes
// subnormals at full speed, which arithmetic on an f32 subnormal does not.

#include "NarrowFloats.h"

#include "../Encode.h"

using namespace mlir;
using namespace mla;
using arith::AddIOp;
using arith::AndIOp;
using arith::CmpIPredicate;
using arith::ShLIOp;

static Value bitcast(FormulaBuilder &b, Value value, Type element) {
  return b.make<arith::BitcastOp>(b.shaped(value, element), value);
}

static Value fromHalf(FormulaBuilder &b, Value bits) {
  return b.make<arith::ExtFOp>(b.shaped(bits, b.getF32Type()),
                               bitcast(b, bits, b.getF16Type()));
}

static Value fromBFloat(FormulaBuilder &b, Value bits) {
  Value wide = b.make<arith::ExtUIOp>(b.shaped(bits, b.getI32Type()), bits);
  return bitcast(b, b.with<ShLIOp>(wide, 16), b.getF32Type());
}

/// Moves a code's sign to bit 15 and its exponent to bit 10, the lowest of an
/// f16's. The bits between them are copies of the sign.
static Value alignWithHalf(FormulaBuilder &b, Value bits, int width,
                           int exponentBits) {
  return b.with<arith::ShRSIOp>(b.with<ShLIOp>(bits, 16 - width),
                                5 - exponentBits);
}

Value cpu::widen(FormulaBuilder &b, Value bits, Type narrow) {
  constexpr int16_t sign = INT16_MIN, topExponentBit = 0x4000, nan = 0x7FC0;
  if (narrow.isBF16())
    return fromBFloat(b, bits);
  if (narrow.isF16())
    return fromHalf(b, bits);

  if (isa<Float8E5M2Type>(narrow))
    return fromHalf(b, b.with<ShLIOp>(bits, 8));
  if (isa<Float8E4M3FNType>(narrow)) {
    Value half = alignWithHalf(b, bits, 8, 4);
    // Adding one carries into the top exponent bit for the NaN code alone. The
    // XOR clears the sign's copy there, and leaves that carry.
    Value flipped = b.with<AndIOp>(b.with<AddIOp>(half, 0x80), topExponentBit);
    return b.multiply(fromHalf(b, b.make<arith::XOrIOp>(half, flipped)),
                      0x1p8F);
  }
  if (isa<Float8E4M3FNUZType>(narrow)) {
    Value half = b.with<AndIOp>(alignWithHalf(b, bits, 8, 4), ~topExponentBit);
    // LLVM 22 can miscompile a scalar comparison of `half` with the sign bit:
    // it widens the one with zeros, and the other with ones.
    Value isNan =
        b.compare(CmpIPredicate::eq, b.with<AndIOp>(bits, 0xFF), 0x80);
    half = b.select(isNan, b.integer(half, nan), half);
    return b.multiply(fromHalf(b, half), 0x1p7F);
  }
  if (isa<Float4E2M1FNType>(narrow)) {
    Value half = b.with<AndIOp>(alignWithHalf(b, bits, 4, 2), sign | 0x0E00);
    return b.multiply(fromHalf(b, half), 0x1p14F);
  }

  // e8m0 is a bf16's exponent, except that 0 is 2^-127 and 255 is NaN.
  Value exponent = b.with<AndIOp>(bits, 0xFF);
  Value power = b.with<arith::MaxSIOp>(b.with<ShLIOp>(exponent, 7), 0x40);
  return fromBFloat(b, b.select(b.compare(CmpIPredicate::eq, exponent, 0xFF),
                                b.integer(power, nan), power));
}

Value cpu::roundTo(FormulaBuilder &b, Value wide, Type narrow) {
  Type i16 = b.getI16Type();
  if (narrow.getIntOrFloatBitWidth() <= 8)
    return b.make<arith::TruncIOp>(
        b.shaped(wide, i16), encodeExactly(b, wide, cast<FloatType>(narrow)));
  if (narrow.isF16())
    return bitcast(b, b.make<arith::TruncFOp>(b.shaped(wide, narrow), wide),
                   i16);

  // LLVM would call a library for each element.
  Value bits = bitcast(b, wide, b.getI32Type());
  Value odd = b.with<AndIOp>(b.with<arith::ShRUIOp>(bits, 16), 1);
  Value rounded = b.make<AddIOp>(bits, b.with<AddIOp>(odd, 0x7FFF));
  rounded = b.select(b.compare(arith::CmpFPredicate::UNO, wide, 0),
                     b.integer(bits, 0x7FC00000), rounded);
  return b.make<arith::TruncIOp>(b.shaped(wide, i16),
                                 b.with<arith::ShRUIOp>(rounded, 16));
}
