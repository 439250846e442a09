// The passes that all targets share, and those of the cpu target.

#ifndef MLA_PASSES_PASSES_H
#define MLA_PASSES_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mla {

#define GEN_PASS_DECL
#include "mla/Passes/TilePasses.h.inc"

#define GEN_PASS_DECL
#include "mla/Passes/CpuPasses.h.inc"

} // namespace mla

#endif // MLA_PASSES_PASSES_H
