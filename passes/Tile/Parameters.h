// A kernel's compile-time parameters.

#ifndef MLA_PASSES_TILE_PARAMETERS_H
#define MLA_PASSES_TILE_PARAMETERS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mla {

/// The module's defaults, overridden by `settings`, which are `name=value`.
mlir::FailureOr<mlir::DictionaryAttr>
resolveParameters(mlir::ModuleOp module, llvm::ArrayRef<std::string> settings);

/// Puts the values into the types and the `mla.param` ops of `kernel`.
mlir::LogicalResult substituteParameters(mlir::func::FuncOp kernel,
                                         mlir::DictionaryAttr values);

} // namespace mla

#endif // MLA_PASSES_TILE_PARAMETERS_H
