// From the pipeline's result to a compiled kernel.

#ifndef MLA_LIB_COMPILER_TRANSLATE_H
#define MLA_LIB_COMPILER_TRANSLATE_H

#include "mla/Compiler/Compiler.h"

namespace mla {

/// Compiles a lowered module that has one kernel. Failures are diagnostics.
mlir::FailureOr<Kernel> translateKernel(mlir::ModuleOp module);

} // namespace mla

#endif // MLA_LIB_COMPILER_TRANSLATE_H
