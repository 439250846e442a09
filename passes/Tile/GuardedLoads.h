// Takes a dot's loads out of a branch in a loop, so that they can run ahead.

#ifndef MLA_PASSES_TILE_GUARDEDLOADS_H
#define MLA_PASSES_TILE_GUARDEDLOADS_H

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mla {

/// Where the branch is not taken, each load's first index becomes -1, so it
/// reads no memory.
void hoistGuardedLoads(mlir::scf::IfOp branch);

} // namespace mla

#endif // MLA_PASSES_TILE_GUARDEDLOADS_H
