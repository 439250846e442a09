// Shares a compute unit's registers among a kernel's partitions.

#ifndef MLA_PASSES_GPU_PARTITIONS_REGISTERS_H
#define MLA_PASSES_GPU_PARTITIONS_REGISTERS_H

#include "../Support.h"

namespace mla {

/// The partitions are the sums, the scores if there are any, and the loads.
/// Also sizes the batches of their dots. Reports if there are too few.
mlir::LogicalResult shareRegisters(mlir::func::FuncOp kernel,
                                   llvm::ArrayRef<PartitionOp> partitions,
                                   const GpuConfig &config);

} // namespace mla

#endif // MLA_PASSES_GPU_PARTITIONS_REGISTERS_H
