// Checks that block-level and lane-level ops share. What depends on a chip is
// verified in modules that name one.

#ifndef MLA_DIALECT_VERIFY_H
#define MLA_DIALECT_VERIFY_H

#include "mla/Dialect/GpuOps.h"
#include "mla/Target/Target.h"

namespace mla {

bool hasPowerOfTwoSizes(llvm::ArrayRef<int64_t> sizes);

/// Null if the module names no GPU.
const GpuTarget *targetOf(mlir::Operation *op);

mlir::LogicalResult verifyTile(mlir::Operation *op,
                               mlir::RankedTensorType tile);

mlir::InFlightDiagnostic refuseInstruction(mlir::Operation *op,
                                           const llvm::Twine &name,
                                           const GpuTarget &target);

mlir::LogicalResult verifyCopyBytes(mlir::Operation *op, uint32_t bytes);

mlir::LogicalResult verifyCount(mlir::Operation *op, llvm::StringRef what,
                                size_t count, size_t expected);

} // namespace mla

#endif // MLA_DIALECT_VERIFY_H
