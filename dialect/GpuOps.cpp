// Reads and writes the layouts in the types of tiles and buffers.

#include "mla/Dialect/GpuOps.h"

using namespace mlir;

namespace mla {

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

} // namespace mla
