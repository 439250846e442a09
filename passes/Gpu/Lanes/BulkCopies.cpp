// A lane's part in bulk copies.

#include "Lanes.h"

using namespace mlir;

namespace mla {

/// A size or a stride, as the host will find it.
static Attribute describe(Builder &b, Value number) {
  if (auto argument = dyn_cast<BlockArgument>(withoutClamp(number)))
    return b.getDictionaryAttr(
        {{"argument", b.getI32IntegerAttr(int32_t(argument.getArgNumber()))}});
  return b.getI32IntegerAttr(int32_t(getConstantIntValue(number).value_or(0)));
}

void copyInBulk(LaneBuilder &b, BulkCopyOp op, ValueRange first,
                SharedSlot destination, Value signal) {
  auto view = op.getView().getDefiningOp<ViewOp>();
  RankedTensorType tile = destination.type.getTile();
  TileShape shape = shapeOf(tile);
  uint32_t stripColumns =
      std::min(b.config.stripColumns(tile), shape.columns());
  auto stripBytes = int32_t(stripColumns * storageBits(tile) / 8),
       strips = int32_t(shape.columns() / stripColumns);

  // The box is a strip's bytes by rows by strips, which is the buffer's order.
  // Each strip is reached from its own start, past the bytes ahead of the tile.
  auto ahead = int32_t(getConstantIntValue(op.getFirst().back()).value_or(0) *
                       storageBits(tile) / 8);
  SmallVector<Attribute> sizes{b.getI32IntegerAttr(ahead + stripBytes)},
      strides;
  SmallVector<int32_t> box{stripBytes};
  SmallVector<Value> coordinates{b.word(ahead)};
  // If the view's edge may cut the tile, each strip takes a copy of its own.
  int32_t elementBytes = 1, copies = 1;
  if (!hasKnownColumns(view, op.getFirst(), tile)) {
    elementBytes = int32_t(storageBits(tile) / 8);
    sizes = {describe(b, view.getSizes().back())};
    box = {int32_t(stripColumns)};
    coordinates = {first.back()};
    std::swap(copies, strips);
  }
  auto addDimension = [&](Attribute size, Attribute stride, int32_t extent,
                          Value coordinate) {
    sizes.push_back(size);
    strides.push_back(stride);
    box.push_back(extent);
    coordinates.push_back(coordinate);
  };
  auto addFromView = [&](unsigned dimension, int32_t extent) {
    addDimension(describe(b, view.getSizes()[dimension]),
                 describe(b, view.getStrides()[dimension]), extent,
                 first[dimension]);
  };
  addFromView(op.getAlong(), int32_t(shape.size(0)));
  if (strips > 1)
    addDimension(b.getI32IntegerAttr(strips), b.getI32IntegerAttr(stripBytes),
                 strips, b.word(0));
  for (unsigned dimension : llvm::seq(view.getStrides().size()))
    if (dimension != op.getAlong() &&
        !isSingular(view.getSizes()[dimension], op.getFirst()[dimension]))
      addFromView(dimension, 1);
  DictionaryAttr map = b.getDictionaryAttr(
      {{"base", b.getI32IntegerAttr(int32_t(
                    cast<BlockArgument>(view.getBase()).getArgNumber()))},
       {"element_bytes", b.getI32IntegerAttr(elementBytes)},
       {"sizes", b.getArrayAttr(sizes)},
       {"strides", b.getArrayAttr(strides)},
       {"box", b.getDenseI32ArrayAttr(box)},
       {"swizzle_bytes", b.getI32IntegerAttr(stripBytes)}});

  b.inFirstWarp([&] {
    b.when(ElectOp::create(b), [&] {
      ExpectBytesOp::create(b, signal, slotBytes(destination.type));
      LaneBulkCopyOp::create(b, destination.start, signal, coordinates, map);
      for (int64_t strip = 1; strip < copies; ++strip) {
        coordinates[0] = b.with<arith::AddIOp>(coordinates[0], stripColumns);
        LaneBulkCopyOp::create(
            b,
            b.offsetBy(destination.start, strip * stripBytes * shape.size(0)),
            signal, coordinates, map);
      }
    });
  });
}

} // namespace mla
