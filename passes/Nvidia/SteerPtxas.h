// Orders a lane's program so that ptxas schedules it well.

#ifndef MLA_PASSES_NVIDIA_STEERPTXAS_H
#define MLA_PASSES_NVIDIA_STEERPTXAS_H

#include "../Gpu/Support.h"

namespace mla {

void steerPtxas(mlir::func::FuncOp kernel);

} // namespace mla

#endif // MLA_PASSES_NVIDIA_STEERPTXAS_H
