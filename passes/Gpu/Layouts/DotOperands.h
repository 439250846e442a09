// The layouts that a dot asks of its operands and their scales.

#ifndef MLA_PASSES_GPU_LAYOUTS_DOTOPERANDS_H
#define MLA_PASSES_GPU_LAYOUTS_DOTOPERANDS_H

#include "../Support.h"

#include "mla/Layout/DotLayout.h"

namespace mla {

struct BlockDotLayouts {
  DotLayouts operands;
  /// Set if `rhs` must be widened in this layout, and then moved.
  std::optional<Layout> widenedIn;
};

/// An `rhs` that one of the `earlier` dots holds stays in its lanes.
mlir::FailureOr<BlockDotLayouts>
deriveLayouts(BlockDotOp dot,
              const llvm::DenseMap<mlir::Operation *, DotLayouts> &earlier,
              const GpuConfig &config);

/// The layout of the scales for values that are held in `layout`.
Layout scalesLayout(WidenOp widen, const Layout &layout);

/// The layout of the scales that a dot applies.
Layout scalesLayout(BlockDotOp dot, const DotLayouts &layouts);
Layout scalesLayout(GroupDotOp dot, const DotLayouts &layouts);

/// Each lane holds the powers of its own blocks, of lhs or of rhs.
Layout powersLayout(mlir::OpOperand &powers, const DotLayouts &layouts);

/// The index bits of eight rows, if `table` is a channel's tile of scales of
/// which each reading lane wants a column of those. Otherwise none.
Bases rowsReadTogether(mlir::Value table);

/// The layout from which stmatrix stores such `rows` side by side.
Layout transposingLayout(const TileShape &shape, llvm::ArrayRef<uint32_t> rows,
                         BlockShape block);

} // namespace mla

#endif // MLA_PASSES_GPU_LAYOUTS_DOTOPERANDS_H
