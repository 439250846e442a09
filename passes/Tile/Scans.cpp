// Running sums and argmax, made of reductions.
//
// A scan adds up pairs, then pairs of those, and so on, and hands the second of
// each pair the first's total. Every step is a reduction over one bit of the
// index, so a GPU takes it in registers, lanes or warps, wherever the layout
// has that bit.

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

/// Repeats each element of a 1-D tile, to fill the shape of `like`.
static Value stretch(TileBuilder &b, Value tile, Value like) {
  int64_t count = llvm::product_of(sizesOf(tile)),
          times = llvm::product_of(sizesOf(like)) / count;
  tile = b.reshape(tile, count);
  if (times > 1)
    tile = b.make<BroadcastOp>(
        cast<RankedTensorType>(tile.getType()).clone({count, times}), tile, 1);
  return b.reshape(tile, sizesOf(like));
}

/// Gives the pairs' totals, and for each element the one before it in its pair.
static std::pair<Value, Value> addPairs(TileBuilder &b, Value tile) {
  Value pairs = b.reshape(tile, {llvm::product_of(sizesOf(tile)) / 2, 2});
  Value zeros = b.make<arith::ConstantOp>(b.getZeroAttr(pairs.getType()));
  Value isSecond = b.compare(arith::CmpIPredicate::eq, b.placesIn(pairs), 1);
  Value totals = b.reduceAlong(ReduceKind::Add, pairs, 1);
  // A difference of floats would lose a small first to a large second.
  Value firsts =
      holdsFloats(tile)
          ? b.spread(b.reduceAlong(ReduceKind::Add,
                                   b.select(isSecond, zeros, pairs), 1),
                     pairs)
          : b.make<arith::SubIOp>(b.spread(totals, pairs), pairs);
  return {totals, b.select(isSecond, firsts, zeros)};
}

/// For each element, the sum of those before it in its run of `length`. Each of
/// `groups` is how many totals of the last are summed up at one size.
static Value sumsBefore(TileBuilder &b, Value tile, int64_t length,
                        ArrayRef<int64_t> groups) {
  int64_t group = groups.empty() ? length : std::min(groups.front(), length);
  Value sums, totals = tile;
  auto add = [&](Value part) {
    part = stretch(b, part, tile);
    sums = sums ? plus(b, sums, part) : part;
  };
  for (int64_t covered = 1; covered < group; covered *= 2) {
    Value before;
    std::tie(totals, before) = addPairs(b, totals);
    add(before);
  }
  if (group < length)
    add(sumsBefore(b, totals, length / group, groups.drop_front()));
  return sums;
}

Value mla::runningSums(TileBuilder &b, Value tile, unsigned axis) {
  if (axis + 1 < sizesOf(tile).size())
    return b.transpose(runningSums(b, b.transpose(tile), 1));
  int64_t length = sizesOf(tile).back();
  // A lane usually has four in a row. Totals that lanes share take as many
  // registers at each step, so a warp's steps are added up as they come.
  return length == 1 ? tile
                     : plus(b, tile, sumsBefore(b, tile, length, {4, 32}));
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
