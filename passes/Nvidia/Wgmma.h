// Lowers the group instruction to Hopper's wgmma.

#ifndef MLA_PASSES_NVIDIA_WGMMA_H
#define MLA_PASSES_NVIDIA_WGMMA_H

#include "../Gpu/LastLowering.h"

namespace mla {

/// Reports a wgmma that is too large for the registers that the schedule
/// leaves. ptxas spills other values, but not one instruction's operands.
mlir::LogicalResult checkWgmmaRegisters(mlir::func::FuncOp kernel,
                                        const GpuConfig &config);

Lowered lowerWgmma(LaneBuilder &b, GroupMmaOp op);
Lowered lowerWgmmaFence(LaneBuilder &b, OpenBatchOp op);
Lowered lowerWgmmaWait(LaneBuilder &b, CloseBatchOp op);
Lowered lowerWgmmaWait(LaneBuilder &b, AwaitDotsOp op);

/// Schedules copies among the wgmmas, and expands these. LLVM has no intrinsic
/// for wgmma, so upstream turns its op into a line of PTX.
mlir::LogicalResult expandWgmmas(mlir::LLVM::LLVMFuncOp kernel);

} // namespace mla

#endif // MLA_PASSES_NVIDIA_WGMMA_H
