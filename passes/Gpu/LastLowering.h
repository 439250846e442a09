// What the NVVM and ROCDL lowerings share.

#ifndef MLA_PASSES_GPU_LASTLOWERING_H
#define MLA_PASSES_GPU_LASTLOWERING_H

#include "Lanes/Lanes.h"

namespace mla {

/// The replacements for an op's results, or nothing to leave the op to
/// upstream.
using Lowered = std::optional<llvm::SmallVector<mlir::Value>>;

/// Replaces the ops that `lower` knows, takes the rest of the module to the
/// LLVM dialect, and returns the kernel.
mlir::FailureOr<mlir::LLVM::LLVMFuncOp> lowerKernel(
    mlir::func::FuncOp kernel, const GpuConfig &config,
    llvm::function_ref<Lowered(LaneBuilder &, mlir::Operation *)> lower);

/// Calls an intrinsic. Several results come from a struct, and are taken apart.
llvm::SmallVector<mlir::Value> callIntrinsic(LaneBuilder &b,
                                             llvm::StringRef name,
                                             mlir::TypeRange results,
                                             mlir::ValueRange operands);

/// Says how the runtime is to launch `kernel`.
void setLaunch(mlir::LLVM::LLVMFuncOp kernel, unsigned threads,
               unsigned dynamicSharedBytes,
               mlir::ArrayAttr tensorMaps = nullptr);

mlir::LLVM::GlobalOp findSharedMemory(mlir::ModuleOp module);

/// The type of a matrix instruction's operand elements, as its intrinsic has
/// it.
mlir::Type operandElementType(mlir::Builder &b,
                              const MatrixInstruction &instruction);

} // namespace mla

#endif // MLA_PASSES_GPU_LASTLOWERING_H
