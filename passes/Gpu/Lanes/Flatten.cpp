// The scalars that carry a tile into and out of a loop or a branch.

#include "Lanes.h"

using namespace mlir;

namespace mla {

static bool isNarrow(Type tile) { return storageBits(tile) < 32; }

unsigned elementsInWord(Type tile) {
  return isNarrow(tile) ? 32 / storageBits(tile) : 1;
}

unsigned elementsAsLoaded(const LaneTile &tile) {
  return llvm::count_if(tile.elements, [&](Element element) {
    return element.value == tile.elements.front().value;
  });
}

SmallVector<Type> flatTypesOf(LaneBuilder &b, Type tile, unsigned together) {
  return SmallVector<Type>(
      llvm::divideCeil(layoutOf(tile).numRegisters(), together),
      isNarrow(tile) ? b.getI32Type() : getElementTypeOrSelf(tile));
}

SmallVector<Value> flattenTile(LaneBuilder &b, const LaneTile &tile,
                               unsigned together) {
  if (!isNarrow(tile.type))
    return valuesOf(tile.elements);
  SmallVector<Value> words;
  for (ArrayRef<Element> rest = tile.elements; !rest.empty();) {
    ArrayRef<Element> next = rest.take_front(together);
    words.append(b.pack(next, tile.elementType()));
    rest = rest.drop_front(next.size());
  }
  return words;
}

LaneTile unflattenTile(Type tile, ValueRange flat, unsigned together) {
  LaneTile result(tile);
  for (auto [reg, element] : llvm::enumerate(result.elements))
    element = {flat[reg / together], unsigned(reg % together)};
  return result;
}

} // namespace mla
