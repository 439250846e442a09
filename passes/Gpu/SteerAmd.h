// Orders a lane's program so that LLVM's AMD back end schedules it well.

#ifndef MLA_PASSES_GPU_STEERAMD_H
#define MLA_PASSES_GPU_STEERAMD_H

#include "Lanes/LaneBuilder.h"

namespace mla {

void steerAmd(mlir::func::FuncOp kernel, const GpuConfig &config);

} // namespace mla

#endif // MLA_PASSES_GPU_STEERAMD_H
