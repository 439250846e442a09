// The language that every target lowers. Each check reports what breaks it.

#ifndef MLA_PASSES_TILE_LANGUAGE_H
#define MLA_PASSES_TILE_LANGUAGE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mla {

/// Checks the types of a kernel's arguments, and that it has no results.
mlir::LogicalResult checkSignature(mlir::func::FuncOp kernel);

/// Checks that `function` holds only ops that people may write.
mlir::LogicalResult checkOps(mlir::func::FuncOp function);

/// Checks types, constants and loops, once parameters have been substituted.
mlir::LogicalResult checkTypes(mlir::func::FuncOp kernel);

/// Checks what shows only after folding: where views come from, their constant
/// sizes, strides and columns, and constants that leave an op undefined.
mlir::LogicalResult checkFolded(mlir::func::FuncOp kernel);

/// The one kernel of a module that mla-specialize has left.
mlir::FailureOr<mlir::func::FuncOp> findSpecialized(mlir::ModuleOp module);

/// Checks that `kernel` is as mla-split-columns leaves it.
mlir::LogicalResult checkSplit(mlir::func::FuncOp kernel);

/// Checks that `kernel` is as mla-decompose leaves it, for a pass that may have
/// been run on its own.
mlir::LogicalResult checkDecomposed(mlir::func::FuncOp kernel);

} // namespace mla

#endif // MLA_PASSES_TILE_LANGUAGE_H
