// The ops that kernels are written in.

#ifndef MLA_DIALECT_TILEOPS_H
#define MLA_DIALECT_TILEOPS_H

#include "mla/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "mla/Dialect/TileOps.h.inc"

namespace mla {

/// Whether a load or store of `value` runs along its view's last dimension, as
/// opposed to picking single elements.
bool runsAlongView(mlir::Type value, mlir::ValueRange indices);

} // namespace mla

#endif // MLA_DIALECT_TILEOPS_H
