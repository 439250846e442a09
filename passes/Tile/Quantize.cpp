// Writes a record's fields, choosing each block's scale by the record's rule.

#include "Records.h"

using namespace mlir;
using namespace mla;

static constexpr int mantissaBits = 23, mantissaMask = (1 << mantissaBits) - 1;

static float largestOf(Type type) {
  return APFloat::getLargest(cast<FloatType>(type).getFloatSemantics())
      .convertToFloat();
}

static float valueOr(FloatAttr number, float otherwise) {
  return number ? float(number.getValueAsDouble()) : otherwise;
}

/// The scales of blocks whose largest magnitudes are `peaks`, and the values
/// divided by them.
static std::pair<Value, Value> quantize(RecordBuilder &b, SegmentAttr segment,
                                        Value values, Value peaks) {
  ScalesAttr scales = segment.getScales();
  float top = largestOf(segment.getType());
  auto spread = [&](Value row) {
    return b.make<BroadcastOp>(values.getType(), row, 1);
  };
  Value scale;
  if (scales.getRule() == ScaleRule::Up || scales.getRule() == ScaleRule::Mx) {
    // A mantissa past the rule's limit carries into the exponent.
    auto topBits = llvm::bit_cast<int32_t>(top);
    int32_t carry = scales.getRule() == ScaleRule::Up
                        ? mantissaMask - (topBits & mantissaMask)
                        : 1 << (mantissaBits - 2);
    Value bits =
        b.make<arith::BitcastOp>(b.shaped(peaks, b.getI32Type()), peaks);
    Value exponent = b.with<arith::SubIOp>(
        b.with<arith::ShRUIOp>(b.with<arith::AddIOp>(bits, carry),
                               mantissaBits),
        (topBits >> mantissaBits) - 127);
    scale = b.make<arith::BitcastOp>(
        peaks.getType(),
        b.with<arith::ShLIOp>(b.with<arith::MaxSIOp>(exponent, 0),
                              mantissaBits));
  } else {
    scale = b.make<arith::DivFOp>(peaks, b.real(peaks, top));
  }
  scale = b.make<arith::MaxNumFOp>(
      scale, b.real(scale, valueOr(scales.getLeast(), 0x1p-126F)));
  if (FloatAttr zero = scales.getZero())
    scale = b.select(b.compare(arith::CmpFPredicate::OEQ, peaks, 0),
                     b.real(scale, valueOr(zero, 0)), scale);
  scale = b.make<RoundOp>(scale, TypeAttr::get(scales.getType()));
  if (scales.getRule() == ScaleRule::Nearest)
    return {scale, b.make<arith::DivFOp>(values, spread(scale))};
  Value inverse = b.make<arith::DivFOp>(b.real(scale, 1), scale);
  return {scale, b.multiply(values, spread(inverse))};
}

static void storeScaled(RecordBuilder &b, SegmentAttr segment, Value values) {
  ScalesAttr scales = segment.getScales();
  unsigned block = scales.getBlock(), blocks = segment.getCount() / block;
  auto row = RankedTensorType::get({b.tileOf(1).getDimSize(0)}, b.getF32Type());
  for (unsigned nth = 0; nth < blocks; ++nth) {
    Value own = b.slice(values, nth * block, block);
    Value peaks =
        b.make<ReduceOp>(row, ReduceKind::Max, b.make<math::AbsFOp>(own),
                         b.getI32IntegerAttr(1));
    auto [scale, codes] = quantize(b, segment, own, peaks);
    b.store(codes, segment.getType(), segment.getPlane(),
            segment.getOffset() +
                nth * block * segment.getType().getIntOrFloatBitWidth() / 8);
    b.store(scale, scales.getType(), scales.getPlane(),
            scales.getOffset() + scales.columnOf(nth, blocks) *
                                     scales.getType().getIntOrFloatBitWidth() /
                                     8);
  }
}

void mla::storeRows(RecordBuilder &b, Value values) {
  unsigned first = 0;
  for (SegmentAttr segment : b.record.getSegments()) {
    Value own = b.slice(values, first, segment.getCount());
    if (segment.getScales())
      storeScaled(b, segment, own);
    else
      b.store(own, segment.getType(), segment.getPlane(), segment.getOffset());
    first += segment.getCount();
  }
}
