// Running sums and argmax, made of reductions.
//
// A scan adds up pairs, scans their totals, and hands each pair what lies
// before it. Every step is a reduction over one bit of the index, so a GPU
// takes it in registers, lanes or warps, wherever the layout has that bit.

#include "Scans.h"

using namespace mlir;
using namespace mla;

static ArrayRef<int64_t> sizesOf(Value tile) {
  return cast<RankedTensorType>(tile.getType()).getShape();
}

static bool holdsFloats(Value tile) {
  return getElementTypeOrSelf(tile).isF32();
}

static Value plus(TileBuilder &b, Value x, Value y) {
  return holdsFloats(x) ? b.add(x, y) : b.make<arith::AddIOp>(x, y);
}

/// For each element, the sum of those before it in its run of `length`.
static Value sumsBefore(TileBuilder &b, Value tile, int64_t length) {
  Value pairs = b.reshape(tile, {llvm::product_of(sizesOf(tile)) / 2, 2});
  Value zeros = b.make<arith::ConstantOp>(b.getZeroAttr(pairs.getType()));
  Value isSecond = b.compare(arith::CmpIPredicate::eq, b.placesIn(pairs), 1);
  Value firsts =
      b.reduceAlong(ReduceKind::Add, b.select(isSecond, zeros, pairs), 1);
  Value sums = b.select(isSecond, b.spread(firsts, pairs), zeros);
  if (length > 2) {
    Value totals = b.reduceAlong(ReduceKind::Add, pairs, 1);
    sums = plus(b, sums, b.spread(sumsBefore(b, totals, length / 2), pairs));
  }
  return b.reshape(sums, sizesOf(tile));
}

Value mla::runningSums(TileBuilder &b, Value tile, unsigned axis) {
  if (axis + 1 < sizesOf(tile).size())
    return b.transpose(runningSums(b, b.transpose(tile), 1));
  int64_t length = sizesOf(tile).back();
  return length == 1 ? tile : plus(b, tile, sumsBefore(b, tile, length));
}

Value mla::placeOfLargest(TileBuilder &b, Value tile,
                          std::optional<uint32_t> axis) {
  if (!axis)
    tile = b.reshape(tile, llvm::product_of(sizesOf(tile)));
  else if (axis == 0U)
    tile = b.transpose(tile);
  auto reduce = [&](ReduceKind kind, Value source) {
    return axis ? b.reduceAlong(kind, source, 1) : b.reduceAll(kind, source);
  };
  Value top = b.spread(reduce(ReduceKind::Max, tile), tile);
  Value isTop =
      holdsFloats(tile)
          ? b.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, tile, top)
          : b.make<arith::CmpIOp>(arith::CmpIPredicate::eq, tile, top);
  Value places = b.placesIn(tile);
  int64_t length = sizesOf(tile).back();
  Value first = reduce(ReduceKind::Min,
                       b.select(isTop, places, b.integer(places, length)));
  return b.with<arith::AndIOp>(first, length - 1);
}
