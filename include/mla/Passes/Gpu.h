// The passes of the GPU targets.

#ifndef MLA_PASSES_GPU_H
#define MLA_PASSES_GPU_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mla {

struct GpuTarget;

#define GEN_PASS_DECL
#include "mla/Passes/GpuPasses.h.inc"

/// Adds the passes that take decomposed tiles to the LLVM dialect.
void buildGpuPipeline(mlir::OpPassManager &passes, const GpuTarget &target);

void registerGpuPasses();

} // namespace mla

#endif // MLA_PASSES_GPU_H
