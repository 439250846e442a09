// Widens stored floats in a lane's registers.
//
// Three routes, best first: an instruction from the target's table, moving the
// bits of two elements into a pair of bf16, and going through f32 one by one.

#include "Lanes.h"

using namespace mlir;

namespace mla {

static Value convertPair(LaneBuilder &b, const Conversion &conversion,
                         const Element &element, Value scale = nullptr) {
  Type type = conversion.to == NumberFormat::F32   ? b.getF32Type()
              : conversion.to == NumberFormat::F16 ? Type(b.getF16Type())
                                                   : b.getBF16Type();
  if (conversion.scales && !scale)
    scale = b.real(1);
  return ConvertPairOp::create(b, VectorType::get(2, type), element.value,
                               scale, conversion.name, element.slot / 2);
}

/// Moves the lowest bit of an element to bit `place`. Other slots' bits remain.
static Value align(LaneBuilder &b, const Element &element, unsigned bits,
                   int place) {
  return b.shiftLeft(element.value, place - int(element.slot * bits));
}

/// The elements in slot `pair` of each half of `word`, as two bf16 that are too
/// small by widenShift. A multiplication does the shifts, as it has a unit of
/// its own.
static Value shiftPair(LaneBuilder &b, Value word, unsigned pair,
                       unsigned bits) {
  if (bits == 8) {
    // Each byte is extended by its sign, so that after the shift bit 15 has it.
    Value bytes = PermuteOp::create(b, word, word, pair ? 0xb391 : 0xa280);
    return b.mask(b.shiftLeft(bytes, 4), 0x87f087f0);
  }
  // One copy of the nibble gives the magnitude, and another the sign.
  unsigned place = 4 * (pair % 2);
  Value nibbles =
      b.mask(b.shiftLeft(word, pair < 2 ? 0 : -8), 0x000f000f << place);
  return b.mask(b.with<arith::MulIOp>(nibbles, 0x1040 >> place), 0x81c081c0);
}

/// With its bits in an f32's fields, an fp8 is only too small by the difference
/// of the biases, and that holds for subnormals too.
static Value decodeFp8(LaneBuilder &b, const Element &element,
                       NumberFormat format) {
  Value sign = b.mask(align(b, element, 8, 24), 1u << 31);
  Value magnitude = b.mask(align(b, element, 8, 20), 0x7f << 20);
  Value small = arith::OrIOp::create(b, sign, magnitude);
  Value value =
      arith::MulFOp::create(b, b.reinterpret(small, b.getF32Type()),
                            b.real(std::ldexp(1.0f, widenShift(format))));
  Value isNan = format == NumberFormat::E4M3
                    ? arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                            magnitude, b.word(0x7f << 20))
                    : arith::CmpIOp::create(b, arith::CmpIPredicate::eq, small,
                                            b.word(1u << 31));
  return arith::SelectOp::create(b, isNan, b.real(NAN), value);
}

static Value extend(LaneBuilder &b, Element element, Type type) {
  NumberFormat format = formatOf(type);
  Type f32 = b.getF32Type();
  if (format == NumberFormat::F32)
    return element.value;
  if (element.value.getType().isF32())
    element = {b.pack(element, type).front()};
  auto pick = [&](Value pair) -> Value {
    return LLVM::ExtractElementOp::create(b, pair, b.word(element.slot % 2));
  };

  if (format == NumberFormat::BF16)
    return b.reinterpret(element.slot ? b.mask(element.value, 0xffff0000)
                                      : b.shiftLeft(element.value, 16),
                         f32);
  if (format == NumberFormat::F16)
    return arith::ExtFOp::create(
        b, f32, pick(b.reinterpret(element.value, VectorType::get(2, type))));
  if (format == NumberFormat::E8M0) {
    // Byte 0 is 2^-127, a subnormal, and byte 255 is NaN: both set the top
    // mantissa bit.
    Value exponent = b.mask(align(b, element, 8, 23), 0x7f800000);
    Value isNan = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, exponent,
                                        b.word(0x7f800000));
    Value power =
        b.reinterpret(b.with<arith::MaxUIOp>(exponent, 0x00400000), f32);
    return arith::SelectOp::create(b, isNan, b.real(NAN), power);
  }
  if (const Conversion *conversion =
          b.target.findConversion(format, NumberFormat::F32))
    return pick(convertPair(b, *conversion, element));
  if (const Conversion *conversion =
          b.target.findConversion(format, NumberFormat::F16))
    return arith::ExtFOp::create(b, f32,
                                 pick(convertPair(b, *conversion, element)));
  return decodeFp8(b, element, format);
}

static void multiplyEach(LaneBuilder &b, MutableArrayRef<Element> elements,
                         function_ref<Value(size_t)> factorOf) {
  if (!b.target.pairsF32Arithmetic || elements.size() == 1) {
    for (auto [i, element] : llvm::enumerate(elements))
      element.value = arith::MulFOp::create(b, element.value, factorOf(i));
    return;
  }
  for (size_t i = 0; i < elements.size(); i += 2) {
    Value values = b.vectorOf(valuesOf(elements.slice(i, 2))),
          factors = b.vectorOf({factorOf(i), factorOf(i + 1)});
    llvm::copy(
        elementsOf(b.scalarsOf(arith::MulFOp::create(b, values, factors))),
        &elements[i]);
  }
}

SmallVector<Element> extendToF32(LaneBuilder &b, ArrayRef<Element> elements,
                                 Type type) {
  if (formatOf(type) != NumberFormat::E2M1)
    return llvm::map_to_vector(elements, [&](Element element) {
      return Element{extend(b, element, type)};
    });
  SmallVector<Element> results =
      llvm::map_to_vector(elements, [&](Element element) {
        return Element{extend(b,
                              {shiftPair(b, element.value, element.slot % 4, 4),
                               element.slot / 4},
                              b.getBF16Type())};
      });
  multiplyEach(b, results, [&](size_t) {
    return b.real(std::ldexp(1.0f, widenShift(NumberFormat::E2M1)));
  });
  return results;
}

/// Two e8m0 scales as a pair of bf16. NaN becomes infinity, which is as fatal.
static Value scalePair(LaneBuilder &b, const Element &low,
                       const Element &high) {
  Value bytes = PermuteOp::create(b, low.value, high.value,
                                  low.slot | (4 + high.slot) << 8);
  auto halves = VectorType::get(2, b.getI16Type());
  Value powers =
      b.reinterpret(b.shiftLeft(b.mask(bytes, 0x00ff00ff), 7), halves);
  return arith::MaxUIOp::create(b, powers,
                                b.reinterpret(b.word(0x00400040), halves));
}

namespace {
class Widener {
public:
  Widener(LaneBuilder &b, WidenOp op, const LaneTile &values,
          const LaneTile *scales)
      : b(b), op(op), values(values), scales(scales), result(op.getType()) {}

  LaneTile byInstruction(const Conversion &conversion);
  LaneTile byShifting();
  LaneTile throughF32();

private:
  uint32_t scaleIndex(unsigned reg) const {
    return values.layout.indexOf(reg) /
           (values.type.getDimSize(1) / scales->type.getDimSize(1));
  }
  Value shifted(unsigned low, unsigned high);

  LaneBuilder &b;
  WidenOp op;
  const LaneTile &values;
  const LaneTile *scales;
  LaneTile result;
};
} // namespace

LaneTile Widener::byInstruction(const Conversion &conversion) {
  DenseMap<std::tuple<Value, unsigned, uint32_t>, Value> pairs;
  for (auto [reg, element] : llvm::enumerate(values.elements)) {
    Value &pair =
        pairs[{element.value, element.slot / 2, scales ? scaleIndex(reg) : 0}];
    if (!pair) {
      // The instruction looks at the scale's exponent field alone.
      Value scale =
          scales ? b.reinterpret(align(b, scales->at(scaleIndex(reg)), 8, 23),
                                 b.getF32Type())
                 : nullptr;
      pair = b.reinterpret(convertPair(b, conversion, element, scale),
                           b.getI32Type());
    }
    result.elements[reg] = {pair, element.slot % 2};
  }
  return result;
}

/// The word that holds register `low` in its low half or `high` in its high
/// half.
Value Widener::shifted(unsigned low, unsigned high) {
  unsigned bits = storageBits(values.type);
  Value word = shiftPair(b, values.elements[low].value,
                         values.elements[low].slot % (16 / bits), bits);
  auto multiplyBy = [&](Value factors) {
    auto pair = VectorType::get(2, b.getBF16Type());
    word = b.reinterpret(arith::MulFOp::create(b, b.reinterpret(word, pair),
                                               b.reinterpret(factors, pair)),
                         b.getI32Type());
  };
  if (unsigned missing = widenShift(formatOf(values.type)) - op.getShift())
    multiplyBy(b.word((127 + missing) * 0x00800080));
  if (scales)
    multiplyBy(scalePair(b, scales->at(scaleIndex(low)),
                         scales->at(scaleIndex(high))));
  return word;
}

LaneTile Widener::byShifting() {
  unsigned half = 16 / storageBits(values.type);
  for (unsigned reg = 0; reg < values.elements.size(); reg += 2) {
    const Element &first = values.elements[reg],
                  &second = values.elements[reg + 1];
    bool paired =
        first.value == second.value && first.slot + half == second.slot;
    result.elements[reg] = {shifted(reg, reg + paired), first.slot / half};
    result.elements[reg + 1] = {paired ? result.elements[reg].value
                                       : shifted(reg + 1, reg + 1),
                                second.slot / half};
  }
  return result;
}

LaneTile Widener::throughF32() {
  result.elements = extendToF32(b, values.elements, values.elementType());
  if (scales) {
    LaneTile factors = *scales;
    factors.elements = extendToF32(b, scales->elements, scales->elementType());
    multiplyEach(b, result.elements,
                 [&](size_t reg) { return factors.at(scaleIndex(reg)).value; });
  }
  // Where nothing needs rounding, a bf16 is the high half of the f32.
  bool exact = storageBits(values.type) <= 8 &&
               (!scales || formatOf(scales->type) == NumberFormat::E8M0);
  if (exact && result.elementType().isBF16())
    for (Element &element : result.elements)
      element = {b.reinterpret(element.value, b.getI32Type()), 1};
  return result;
}

LaneTile widen(LaneBuilder &b, WidenOp op, const LaneTile &values,
               const LaneTile *scales) {
  Widener widener(b, op, values, scales);
  if (widensByShifting(op, b.target))
    return widener.byShifting();
  const Conversion *conversion =
      b.target.findConversion(formatOf(values.type), formatOf(op.getType()));
  if (conversion && storageBits(op.getType()) == 16 &&
      (!scales ||
       (conversion->scales && formatOf(scales->type) == NumberFormat::E8M0)))
    return widener.byInstruction(*conversion);
  return widener.throughF32();
}

} // namespace mla
