// Reads how a lowered kernel is launched.

#ifndef MLA_LIB_COMPILER_LAUNCHATTRIBUTE_H
#define MLA_LIB_COMPILER_LAUNCHATTRIBUTE_H

#include "mla/Compiler/Kernel.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mla {

/// A cpu kernel runs one program for a call, and ends with the program's id.
constexpr unsigned cpuProgramArguments = 3;

/// A kernel with no target or code yet. Failures are diagnostics.
mlir::FailureOr<Kernel> describeKernel(mlir::LLVM::LLVMFuncOp function,
                                       bool isHost, bool hasTensorMaps);

} // namespace mla

#endif // MLA_LIB_COMPILER_LAUNCHATTRIBUTE_H
