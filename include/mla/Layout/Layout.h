// Where a tile's elements live.
//
// A layout sends the bits of (register, lane, warp) to an element's row-major
// index. For a 2 x 8 tile on four lanes,
//
//     registers = {1, 8}, lanes = {2, 4}
//
// gives lane 1 the elements 2, 3, 10 and 11: columns 2 and 3 of both rows.
//
// Each base is one bit of the index, or 0 where lanes or warps repeat data.
// Registers never repeat data. Only layouts in shared memory mix bits.

#ifndef MLA_LAYOUT_LAYOUT_H
#define MLA_LAYOUT_LAYOUT_H

#include "mla/Layout/LinearMap.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace mla {

/// The bit fields of a row-major index into a tile of power-of-two sizes.
class TileShape {
public:
  TileShape(llvm::ArrayRef<int64_t> sizes) : sizes(sizes) {}

  unsigned rank() const { return sizes.size(); }
  uint32_t size(unsigned axis) const { return sizes[axis]; }
  uint32_t columns() const { return sizes.back(); }
  uint32_t elements() const { return stride(0) * size(0); }
  uint32_t stride(unsigned axis) const;
  uint32_t mask(unsigned axis) const { return (size(axis) - 1) * stride(axis); }
  uint32_t coordinate(uint32_t index, unsigned axis) const {
    return (index & mask(axis)) / stride(axis);
  }
  /// The index in the tile that lacks `axis`.
  uint32_t dropAxis(uint32_t index, unsigned axis) const;
  /// The index in the transpose of a tile of rank 2.
  uint32_t transpose(uint32_t index) const {
    return coordinate(index, 1) * size(0) + coordinate(index, 0);
  }

private:
  llvm::SmallVector<int64_t, 3> sizes;
};

struct Layout {
  Bases registers, lanes, warps;

  bool operator==(const Layout &) const = default;

  unsigned numRegisters() const { return 1u << registers.size(); }
  /// The part of the index that a register number gives, and the way back.
  uint32_t indexOf(unsigned reg) const { return applyMap(registers, reg); }
  unsigned registerOf(uint32_t index) const;
  /// The map from a thread's number in its block.
  Bases threads() const;

  /// The layout of a tile whose element `image(i)` is wanted wherever this one
  /// has element i. `image` keeps or drops each bit of the index.
  Layout project(llvm::function_ref<uint32_t(uint32_t)> image) const;
  Layout dropAxis(const TileShape &shape, unsigned axis) const;
};

struct BlockShape {
  unsigned laneBits, warpBits;

  unsigned threads() const { return 1u << (laneBits + warpBits); }
};

/// Deals out the index bits in `order`: `vectorBits` of them to registers, then
/// to lanes, then to warps, and the rest to registers again.
Layout dealBits(llvm::ArrayRef<uint32_t> order, unsigned vectorBits,
                BlockShape block);

/// The index bits of a tile that is walked in strips of `stripColumns` columns,
/// each from top to bottom.
Bases stripOrder(const TileShape &shape, unsigned stripColumns);

/// A layout whose lanes make wide, neighbouring accesses to a row-major tile.
Layout coalescedLayout(const TileShape &shape, unsigned elementBits,
                       unsigned stripColumns, BlockShape block);

/// How many neighbouring elements of a row each lane holds together.
unsigned contiguousElements(const Layout &layout, const TileShape &shape);

/// Where a tile is after each word of two elements has been transposed, as part
/// of an 8 x 8 matrix that has a row in every four of 32 lanes.
Layout transposePairs(Layout layout);

/// The layout after lanes have swapped words with one another, so that each has
/// `count` neighbouring elements of a row, or as near that as it can, and
/// neighbouring lanes have the next.
Layout gatherInLanes(Layout layout, const TileShape &shape, unsigned count);

/// What it takes to move a tile from one layout to another.
struct LayoutChange {
  LayoutChange(const Layout &from, const Layout &to);

  bool crossesWarps = false;
  bool crossesLanes = false;
  /// Whether transposePairs does it, but for the order of other registers.
  bool isTransposition = false;
  /// Whether it only swaps lane bits with register bits other than the first.
  bool isSwap = false;
  /// Index bits that were in registers and are now told by the thread's number.
  uint32_t selectedBits = 0;
};

} // namespace mla

#endif // MLA_LAYOUT_LAYOUT_H
