// The layouts that wgmma asks of its operands and its sums.

#ifndef MLA_PASSES_GPU_LAYOUTS_GROUPLAYOUTS_H
#define MLA_PASSES_GPU_LAYOUTS_GROUPLAYOUTS_H

#include "../Support.h"

#include "mla/Layout/DotLayout.h"

namespace mla {

/// Describes a dot on `rhs`, which may be widened from a narrower tile.
DotProblem describeDot(mlir::RankedTensorType lhs, mlir::Value rhs,
                       bool transposed, std::array<unsigned, 3> warps,
                       const GpuConfig &config);

/// For each group dot of a program. An operand in shared memory has no layout.
llvm::DenseMap<mlir::Operation *, DotLayouts>
deriveGroupLayouts(mlir::Operation *program, const GpuConfig &config);

/// For each bit of k, as the instruction counts it, the bit of a column of
/// `lhs` that it stands for. A swapped dot must have its layouts.
Bases orderOfK(GroupDotOp dot);

} // namespace mla

#endif // MLA_PASSES_GPU_LAYOUTS_GROUPLAYOUTS_H
