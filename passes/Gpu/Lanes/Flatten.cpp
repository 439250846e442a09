// The scalars that carry a tile into and out of a loop or a branch.

#include "Lanes.h"

using namespace mlir;

namespace mla {

static bool isNarrow(Type tile) { return storageBits(tile) < 32; }

static unsigned elementsInScalar(LaneBuilder &b, Type tile) {
  // Scales are loaded byte by byte, and packing them would wait for the loads.
  bool loose =
      formatOf(tile) == NumberFormat::E8M0 && b.target.loadAlignment > 1;
  return isNarrow(tile) && !loose ? 32 / storageBits(tile) : 1;
}

SmallVector<Type> flatTypesOf(LaneBuilder &b, Type tile) {
  return SmallVector<Type>(llvm::divideCeil(layoutOf(tile).numRegisters(),
                                            elementsInScalar(b, tile)),
                           isNarrow(tile) ? b.getI32Type()
                                          : getElementTypeOrSelf(tile));
}

SmallVector<Value> flattenTile(LaneBuilder &b, const LaneTile &tile) {
  if (!isNarrow(tile.type))
    return valuesOf(tile.elements);
  SmallVector<Value> words;
  for (ArrayRef<Element> rest = tile.elements; !rest.empty();) {
    ArrayRef<Element> next = rest.take_front(elementsInScalar(b, tile.type));
    words.append(b.pack(next, tile.elementType()));
    rest = rest.drop_front(next.size());
  }
  return words;
}

LaneTile unflattenTile(LaneBuilder &b, Type tile, ValueRange flat) {
  LaneTile result(tile);
  unsigned together = elementsInScalar(b, tile);
  for (auto [reg, element] : llvm::enumerate(result.elements))
    element = {flat[reg / together], unsigned(reg % together)};
  return result;
}

} // namespace mla
