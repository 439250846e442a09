// Turns the buffers that partitions pass to one another into channels.

#ifndef MLA_PASSES_GPU_PARTITIONS_CHANNELS_H
#define MLA_PASSES_GPU_PARTITIONS_CHANNELS_H

#include "Roles.h"

namespace mla {

/// Adds the ops that guard each channel to the kernel and to the slices.
/// Returns the channels' buffers and signals, which then start the kernel and
/// are in no slice.
llvm::SetVector<mlir::Operation *>
buildChannels(mlir::func::FuncOp kernel, Roles &roles, const GpuConfig &config);

} // namespace mla

#endif // MLA_PASSES_GPU_PARTITIONS_CHANNELS_H
