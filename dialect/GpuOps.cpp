// The ops that the GPU passes make.

#include "mla/Dialect/GpuOps.h"

using namespace mlir;

namespace mla {

void MlaDialect::registerBlockOps() {
  addOperations<
#define GET_OP_LIST
#include "mla/Dialect/BlockOps.cpp.inc"
      >();
}

void MlaDialect::registerLaneOps() {
  addOperations<
#define GET_OP_LIST
#include "mla/Dialect/LaneOps.cpp.inc"
      >();
}

Layout layoutOf(Type tile) {
  auto attr = cast<LayoutAttr>(cast<RankedTensorType>(tile).getEncoding());
  auto read = [](ArrayRef<int32_t> bases) {
    return Bases(bases.begin(), bases.end());
  };
  return {read(attr.getRegisters()), read(attr.getLanes()),
          read(attr.getWarps())};
}

RankedTensorType withLayout(Type tile, const Layout &layout) {
  MLIRContext *context = tile.getContext();
  auto write = [&](const Bases &bases) {
    return DenseI32ArrayAttr::get(context, to_vector_of<int32_t>(bases));
  };
  return cast<RankedTensorType>(tile).cloneWithEncoding(
      LayoutAttr::get(context, write(layout.registers), write(layout.lanes),
                      write(layout.warps)));
}

TileShape shapeOf(Type tile) { return cast<RankedTensorType>(tile).getShape(); }

unsigned storageBits(Type tileOrElement) {
  unsigned bits = getElementTypeOrSelf(tileOrElement).getIntOrFloatBitWidth();
  return bits == 1 ? 32 : bits;
}

unsigned slotBytes(SharedType buffer) {
  return llvm::divideCeil(
      buffer.getTile().getNumElements() * storageBits(buffer.getTile()), 8);
}

Bases offsetsOf(SharedType buffer) {
  return invertMap(layoutOf(buffer.getTile()).registers);
}

SharedType withOffsets(SharedType buffer, ArrayRef<uint32_t> offsets) {
  return SharedType::get(
      buffer.getContext(), buffer.getSlots(),
      withLayout(buffer.getTile(), {invertMap(offsets), {}, {}}));
}

/// `scales` has a row for each row of `values`, and a column for each block.
static LogicalResult verifyScales(Operation *op, RankedTensorType values,
                                  Value scales) {
  if (!scales)
    return success();
  auto type = cast<RankedTensorType>(scales.getType());
  if (type.getRank() == 2 && type.getDimSize(0) == values.getDimSize(0) &&
      type.getDimSize(1) > 0 && values.getDimSize(1) % type.getDimSize(1) == 0)
    return success();
  return op->emitOpError("scales must cut each row into equal blocks, but ")
         << type << " does not fit " << values;
}

LogicalResult WidenOp::verify() {
  RankedTensorType values = getValues().getType();
  if (values.getShape() != getType().getShape())
    return emitOpError("must keep the shape of its values, but turns ")
           << values << " into " << getType();
  return verifyScales(*this, values, getScales());
}

LogicalResult BlockDotOp::verify() {
  RankedTensorType lhs = getLhs().getType(), rhs = getRhs().getType();
  SmallVector<int64_t> shape{lhs.getDimSize(0),
                             rhs.getDimSize(!getTransposed())};
  if (int64_t sums = getWarps().back(); sums > 1)
    shape.insert(shape.begin(), sums);
  if (lhs.getDimSize(1) != rhs.getDimSize(getTransposed()) ||
      getType().getShape() != ArrayRef(shape))
    return emitOpError("cannot multiply ")
           << lhs << " by " << rhs << " into " << getType();
  return verifyScales(*this, rhs, getScales());
}

static LogicalResult verifyFits(Operation *op, RankedTensorType tile,
                                SharedType buffer) {
  if (tile.dropEncoding() == buffer.getTile().dropEncoding())
    return success();
  return op->emitOpError("moves ")
         << tile << ", but the buffer holds " << buffer.getTile();
}

LogicalResult SharedLoadOp::verify() {
  return verifyFits(*this, getType(), getBuffer().getType());
}

LogicalResult SharedStoreOp::verify() {
  return verifyFits(*this, getValue().getType(), getBuffer().getType());
}

} // namespace mla

#define GET_OP_CLASSES
#include "mla/Dialect/BlockOps.cpp.inc"
#define GET_OP_CLASSES
#include "mla/Dialect/LaneOps.cpp.inc"
