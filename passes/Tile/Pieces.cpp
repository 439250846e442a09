// Moves between a tile and its pieces, for ops that need the tile whole.
//
// Once a tile is transposed, each piece is a run of its elements, and so a row
// after a reshape. A broadcast repeats a row, and a reduction picks one.

#include "Pieces.h"

using namespace mlir;
using namespace mla;
using arith::CmpIPredicate;

static RankedTensorType typeOf(Value tile) {
  return cast<RankedTensorType>(tile.getType());
}

/// Constant tiles are gone by now.
static Value filled(TileBuilder &b, Value like, TypedAttr number) {
  return b.make<SplatOp>(b.shaped(like, number.getType()),
                         b.make<arith::ConstantOp>(number));
}

static Value isFrom(TileBuilder &b, Value tile, int64_t column) {
  return b.make<arith::CmpIOp>(
      CmpIPredicate::sge, b.placesIn(tile),
      filled(b, tile, b.getI32IntegerAttr(int32_t(column))));
}

Value mla::joinPieces(TileBuilder &b, ArrayRef<Value> pieces) {
  if (pieces.size() == 1)
    return pieces.front();
  int64_t columns = 0, first = 0;
  for (Value piece : pieces)
    columns += typeOf(piece).getDimSize(1);
  Value whole;
  for (Value piece : pieces) {
    RankedTensorType type = typeOf(piece);
    int64_t width = type.getDimSize(1), elements = type.getNumElements();
    Value copies =
        b.make<BroadcastOp>(type.clone({columns / width, elements}),
                            b.reshape(b.transpose(piece), elements), 0);
    Value repeated =
        b.transpose(b.reshape(copies, {columns, type.getDimSize(0)}));
    whole =
        whole ? b.select(isFrom(b, whole, first), repeated, whole) : repeated;
    first += width;
  }
  return whole;
}

Value mla::takePiece(TileBuilder &b, Value whole, int64_t first,
                     int64_t width) {
  Type element = typeOf(whole).getElementType();
  int64_t rows = typeOf(whole).getDimSize(0);
  Value isInside = b.make<arith::XOrIOp>(isFrom(b, whole, first),
                                         isFrom(b, whole, first + width));
  Value alone =
      b.select(isInside, whole, filled(b, whole, b.getZeroAttr(element)));
  Value runs = b.reshape(b.transpose(alone),
                         {typeOf(whole).getDimSize(1) / width, width * rows});
  Value run = b.reduceAlong(
      element.isInteger(1) ? ReduceKind::Any : ReduceKind::Add, runs, 0);
  return b.transpose(b.reshape(run, {width, rows}));
}
