// Shows that accesses through one pointer cannot meet.

#ifndef MLA_PASSES_GPU_MEMORY_ALIASING_H
#define MLA_PASSES_GPU_MEMORY_ALIASING_H

#include "mlir/IR/Operation.h"

namespace mla {

/// Whether both store to the same array of rows, but to different bytes of a
/// row, as the fields of a record do.
bool storeToOtherColumns(mlir::Operation *first, mlir::Operation *second);

} // namespace mla

#endif // MLA_PASSES_GPU_MEMORY_ALIASING_H
