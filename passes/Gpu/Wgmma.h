// Lowers the group instruction to Hopper's wgmma.

#ifndef MLA_PASSES_GPU_WGMMA_H
#define MLA_PASSES_GPU_WGMMA_H

#include "LastLowering.h"

namespace mla {

Lowered lowerWgmma(LaneBuilder &b, GroupMmaOp op);

/// Schedules copies among the wgmmas, and expands these. LLVM has no intrinsic
/// for wgmma, so upstream turns its op into a line of PTX.
mlir::LogicalResult expandWgmmas(mlir::LLVM::LLVMFuncOp kernel);

} // namespace mla

#endif // MLA_PASSES_GPU_WGMMA_H
