// Lowers bulk copies to Hopper's tensor copies and mbarriers.

#ifndef MLA_PASSES_NVIDIA_TENSORCOPIES_H
#define MLA_PASSES_NVIDIA_TENSORCOPIES_H

#include "../Gpu/LastLowering.h"

namespace mla {

/// Adds an argument to `kernel` for each tensor map that its copies need, and
/// returns their descriptions, or null if there are none.
mlir::ArrayAttr lowerTensorCopies(mlir::func::FuncOp kernel,
                                  const GpuConfig &config);

} // namespace mla

#endif // MLA_PASSES_NVIDIA_TENSORCOPIES_H
