#include "Verify.h"

using namespace mlir;

namespace mla {

bool hasPowerOfTwoSizes(ArrayRef<int64_t> sizes) {
  return !sizes.empty() && llvm::all_of(sizes, [](int64_t size) {
    return size > 0 && llvm::isPowerOf2_64(size);
  }) && llvm::sum_of(llvm::map_range(sizes, llvm::Log2_64)) <= 24;
}

const GpuTarget *targetOf(Operation *op) {
  auto module = op->getParentOfType<ModuleOp>();
  auto name =
      module ? module->getAttrOfType<StringAttr>(targetAttrName) : nullptr;
  return name ? findGpuTarget(name.getValue()) : nullptr;
}

LogicalResult verifyTile(Operation *op, RankedTensorType tile) {
  if (hasPowerOfTwoSizes(tile.getShape()) &&
      tile.getElementType().isIntOrFloat())
    return success();
  return op->emitOpError(
             "needs tiles of numbers whose sizes are powers of two, but has ")
         << tile;
}

InFlightDiagnostic refuseInstruction(Operation *op, const Twine &name,
                                     const GpuTarget &target) {
  return op->emitOpError("needs ")
         << name << ", which " << target.name << " does not have";
}

LogicalResult verifyCopyBytes(Operation *op, uint32_t bytes) {
  const GpuTarget *target = targetOf(op);
  if (bytes != 4 && bytes != 8 && bytes != 16)
    return op->emitOpError("bytes must be 4, 8 or 16, but is ")
           << int32_t(bytes);
  if (target && !llvm::is_contained(target->copyBytes, bytes))
    return refuseInstruction(op, "a copy of " + Twine(bytes) + " bytes",
                             *target);
  return success();
}

LogicalResult verifyCount(Operation *op, StringRef what, size_t count,
                          size_t expected) {
  if (count == expected)
    return success();
  return op->emitOpError("needs ")
         << expected << " " << what << ", but has " << count;
}

} // namespace mla
