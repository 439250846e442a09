// Writes a record's fields, choosing each block's scale by the record's rule.

#include "Records.h"

#include "llvm/ADT/BitVector.h"

#include <cmath>

using namespace mlir;
using namespace mla;

static constexpr int mantissaBits = 23, mantissaMask = (1 << mantissaBits) - 1;

static const llvm::fltSemantics &semanticsOf(Type type) {
  return cast<FloatType>(type).getFloatSemantics();
}

static unsigned bitsOf(Type type) { return type.getIntOrFloatBitWidth(); }

static float largestOf(Type type) {
  return APFloat::getLargest(semanticsOf(type)).convertToFloat();
}

static float smallestOf(Type type) {
  return APFloat::getSmallest(semanticsOf(type)).convertToFloat();
}

/// The power of two that takes each of `peaks` to `top` or near it, by `rule`.
static Value powerOfTwo(RecordBuilder &b, Value peaks, float top,
                        ScaleRule rule) {
  // A mantissa past the rule's limit carries into the exponent.
  auto topBits = llvm::bit_cast<int32_t>(top);
  int32_t carry = rule == ScaleRule::Up
                      ? mantissaMask - (topBits & mantissaMask)
                      : 1 << (mantissaBits - 2);
  Value carried = b.with<arith::AddIOp>(b.bitsOf(peaks), carry);
  Value exponent =
      b.with<arith::SubIOp>(b.with<arith::ShRUIOp>(carried, mantissaBits),
                            (topBits >> mantissaBits) - 127);
  return b.make<arith::BitcastOp>(
      peaks.getType(),
      b.with<arith::ShLIOp>(b.with<arith::MaxSIOp>(exponent, 0), mantissaBits));
}

/// 2^ceil(log2(ratio)), with the logarithm rounded to f32. That rounding only
/// matters just above a power of two, where the logarithm is linear.
static Value powerByLogarithm(RecordBuilder &b, Value ratios) {
  Type type = ratios.getType();
  Value bits = b.bitsOf(ratios);
  Value biased = b.with<arith::ShRUIOp>(bits, mantissaBits);
  Value whole =
      b.make<arith::SIToFPOp>(type, b.with<arith::SubIOp>(biased, 127));
  Value steps =
      b.make<arith::SIToFPOp>(type, b.with<arith::AndIOp>(bits, mantissaMask));
  Value rest = b.multiply(
      steps, b.real(steps, std::ldexp(llvm::numbers::log2ef, -mantissaBits)));
  Value isAbove = b.make<arith::CmpFOp>(arith::CmpFPredicate::OGT,
                                        b.add(whole, rest), whole);
  Value exponent = b.select(isAbove, b.with<arith::AddIOp>(biased, 1), biased);
  return b.make<arith::BitcastOp>(
      type, b.with<arith::ShLIOp>(exponent, mantissaBits));
}

/// The scales that the rule alone gives for the largest magnitudes `peaks`.
static Value applyRule(RecordBuilder &b, SegmentAttr segment, Value peaks) {
  ScalesAttr scales = segment.getScales();
  float top = scales.getTop() ? float(scales.getTop().getValueAsDouble())
                              : largestOf(segment.getType());
  ScaleRule rule = scales.getRule();
  if (rule == ScaleRule::Up || rule == ScaleRule::Mx)
    return powerOfTwo(b, peaks, top, rule);
  Value ratios = rule == ScaleRule::Log2 || bitsOf(scales.getType()) == 8
                     ? b.multiply(peaks, b.real(peaks, 1 / top))
                     : b.make<arith::DivFOp>(peaks, b.real(peaks, top));
  if (rule == ScaleRule::Log2)
    return powerByLogarithm(b, ratios);
  if (Type precision = scales.getPrecision())
    return b.make<RoundOp>(ratios, TypeAttr::get(precision));
  return ratios;
}

/// Values are divided by a scale, so it must not round to 0.
static float keepPositive(ScalesAttr scales, FloatAttr number) {
  return std::max(number ? float(number.getValueAsDouble()) : 0x1p-126F,
                  smallestOf(scales.getType()));
}

static float floorOf(ScalesAttr scales) {
  FloatAttr least = scales.getLeast();
  if (least && least.getValue().isZero() && scales.getType().isF32())
    return 0;
  return keepPositive(scales, least);
}

/// The scales of blocks whose largest magnitudes are `peaks`.
static Value chooseScales(RecordBuilder &b, SegmentAttr segment, Value peaks) {
  ScalesAttr scales = segment.getScales();
  Value scale = applyRule(b, segment, peaks);
  scale = b.make<arith::MaxNumFOp>(scale, b.real(scale, floorOf(scales)));
  if (FloatAttr zero = scales.getZero())
    scale = b.select(b.compare(arith::CmpFPredicate::OEQ, peaks, 0),
                     b.real(scale, keepPositive(scales, zero)), scale);
  scale = b.make<arith::MinNumFOp>(scale,
                                   b.real(scale, largestOf(scales.getType())));
  return b.make<RoundOp>(scale, TypeAttr::get(scales.getType()));
}

/// One block's scales, and its values divided by them.
static std::pair<Value, Value> quantize(RecordBuilder &b, SegmentAttr segment,
                                        Value values) {
  ScalesAttr scales = segment.getScales();
  auto spread = [&](Value row) {
    return b.make<BroadcastOp>(values.getType(), row, 1);
  };
  bool hasNan = APFloat::semanticsHasNaN(semanticsOf(segment.getType()));
  Value sizes = b.make<math::AbsFOp>(values);
  Value isFinite = b.compare(arith::CmpFPredicate::OLT, sizes, INFINITY);
  sizes = b.select(isFinite, sizes, b.real(sizes, hasNan ? 0 : INFINITY));
  Value peaks = b.make<ReduceOp>(
      RankedTensorType::get({b.tileOf(1).getDimSize(0)}, b.getF32Type()),
      ReduceKind::Max, sizes, b.getI32IntegerAttr(1));
  if (scales.getFlush()) {
    Value isSmall = b.compare(arith::CmpFPredicate::OLT,
                              applyRule(b, segment, peaks), floorOf(scales));
    Value kept = b.select(isSmall, b.real(peaks, 0), b.real(peaks, 1));
    peaks = b.multiply(peaks, kept);
    values = b.select(isFinite, b.multiply(values, spread(kept)), values);
  }
  Value scale = chooseScales(b, segment, peaks), stored = scale;
  if (!hasNan) {
    Value signs = b.with<arith::AndIOp>(b.bitsOf(values), INT32_MIN);
    values = b.select(isFinite, values,
                      b.make<arith::BitcastOp>(values.getType(), signs));
    stored = b.select(b.compare(arith::CmpFPredicate::OLT, peaks, INFINITY),
                      scale, b.real(scale, NAN));
  }
  bool divides = scales.getRule() == ScaleRule::Nearest;
  if (divides)
    values = b.make<arith::DivFOp>(values, spread(scale));
  else
    values = b.multiply(values,
                        spread(b.make<arith::DivFOp>(b.real(scale, 1), scale)));
  if (!divides && floorOf(scales) == 0) {
    Value lowest = b.real(values, -largestOf(segment.getType()));
    values =
        b.select(isFinite, b.make<arith::MaxNumFOp>(values, lowest), values);
  }
  if (!scales.getSignedZero())
    values = b.add(values, b.real(values, 0));
  return {stored, values};
}

static void storeScaled(RecordBuilder &b, SegmentAttr segment, Value values) {
  ScalesAttr scales = segment.getScales();
  unsigned block = scales.getBlock(), blocks = segment.getCount() / block;
  unsigned blockBytes = block * bitsOf(segment.getType()) / 8;
  unsigned scaleBytes = bitsOf(scales.getType()) / 8;
  for (unsigned nth = 0; nth < blocks; ++nth) {
    auto [scale, codes] =
        quantize(b, segment, b.slice(values, nth * block, block));
    b.store(codes, segment.getType(), segment.getPlane(),
            segment.getOffset() + nth * blockBytes);
    b.store(scale, scales.getType(), scales.getPlane(),
            scales.getOffset() + scales.columnOf(nth, blocks) * scaleBytes);
  }
}

/// Engines write the pad among a token's scales, so their caches hold 0 there.
static void clearPadding(RecordBuilder &b, unsigned plane) {
  llvm::BitVector unused(b.record.getPlanes()[plane].getBytes(), true);
  for (SegmentAttr segment : b.record.getSegments()) {
    if (segment.getPlane() == plane)
      return;
    if (ScalesAttr scales = segment.getScales();
        scales && scales.getPlane() == plane)
      unused.reset(scales.getOffset(),
                   scales.getOffset() + segment.getCount() / scales.getBlock() *
                                            bitsOf(scales.getType()) / 8);
  }
  for (int first = unused.find_first(); first >= 0;) {
    int next = unused.find_next_unset(first);
    int end = next < 0 ? int(unused.size()) : next;
    RankedTensorType tile = b.tileOf(end - first);
    b.store(b.make<arith::ConstantOp>(b.getZeroAttr(tile)),
            b.getType<Float8E4M3FNType>(), plane, first);
    first = unused.find_next(end - 1);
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
  for (unsigned plane : llvm::seq(b.record.getPlanes().size()))
    clearPadding(b, plane);
}
