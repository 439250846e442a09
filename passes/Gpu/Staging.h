// Puts tiles in shared memory.

#ifndef MLA_PASSES_GPU_STAGING_H
#define MLA_PASSES_GPU_STAGING_H

#include "Support.h"

namespace mla {

/// A new buffer whose one slot is filled with `tile`: by a copy if it is
/// loaded, and part by part if it is a pack. Returns the buffer and the slot.
std::pair<mlir::Value, mlir::Value> putInBuffer(mlir::ImplicitLocOpBuilder &b,
                                                mlir::Value tile,
                                                const GpuConfig &config);

/// Erases the commit and the wait that `putInBuffer` leaves behind a copy.
void eraseWaitFor(CopyOp copy);

/// A load of the tile that `copy` fetches, just ahead of it.
LoadOp loadLike(CopyOp copy);

/// The read of another buffer that `store` holds the widening of, if any.
SharedLoadOp widenedFrom(SharedStoreOp store);

/// The first of the reads and widenings that lead up to `writer`. A lane takes
/// them together with it, piece by piece.
mlir::Operation *startOfFilling(mlir::Operation *writer);

} // namespace mla

#endif // MLA_PASSES_GPU_STAGING_H
