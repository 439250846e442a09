// Puts tiles in shared memory.

#ifndef MLA_PASSES_GPU_MEMORY_STAGING_H
#define MLA_PASSES_GPU_MEMORY_STAGING_H

#include "../Support.h"

namespace mla {

/// A new buffer whose one slot is filled with `tile`: by a copy if it is
/// loaded and `mayCopy`. Returns the buffer and the slot.
std::pair<mlir::Value, mlir::Value> putInBuffer(mlir::ImplicitLocOpBuilder &b,
                                                mlir::Value tile,
                                                const GpuConfig &config,
                                                bool mayCopy = true);

/// Erases the commit and the wait that `putInBuffer` leaves behind a copy.
void eraseWaitFor(CopyOp copy);

/// A load of the tile that `copy` fetches, just ahead of it.
LoadOp loadLike(CopyOp copy);

} // namespace mla

#endif // MLA_PASSES_GPU_MEMORY_STAGING_H
