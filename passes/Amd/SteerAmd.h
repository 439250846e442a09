// Orders a lane's program so that LLVM's AMD back end schedules it well.

#ifndef MLA_PASSES_AMD_STEERAMD_H
#define MLA_PASSES_AMD_STEERAMD_H

#include "../Gpu/Lanes/LaneBuilder.h"

namespace mla {

void steerAmd(mlir::func::FuncOp kernel, const GpuConfig &config);

} // namespace mla

#endif // MLA_PASSES_AMD_STEERAMD_H
