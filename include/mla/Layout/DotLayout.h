// The layouts of a dot's operands.
//
// A dot does not care how k is ordered if both sides agree, and permuting n
// only permutes the result. So the cheapest read of `rhs` from shared memory
// decides which bit of the tile each bit of the instruction stands for, and
// `lhs` and the result follow. Narrow types then widen in the registers that
// they arrive in.

#ifndef MLA_LAYOUT_DOTLAYOUT_H
#define MLA_LAYOUT_DOTLAYOUT_H

#include "mla/Layout/Layout.h"
#include "mla/Target/Target.h"

#include <array>

namespace mla {

/// A matrix instruction as a dot sees it. When `swapped`, it computes the
/// transposed product, with `rhs` as its A operand.
struct OrientedInstruction {
  OrientedInstruction(const MatrixInstruction &instruction, bool swapped);

  /// These three are indexed by MatrixBit::Axis.
  std::array<unsigned, 3> sizes;
  Fragment lhs, rhs, result;
};

struct DotProblem {
  /// M, N and K, and the number of warps that share out each.
  std::array<unsigned, 3> sizes, warps;
  /// Whether `rhs` is N x K.
  bool transposed;
  /// The width of the elements of `rhs` in shared memory.
  unsigned storedBits;
  /// The distance between two stored elements that widen into one word.
  unsigned pairDistance;
  /// Whether widening needs a scale for each block of a row.
  bool scaled;
  /// The layout in which `rhs` is held already, for the dot that takes it the
  /// other way round.
  std::optional<Layout> held;
  /// The swizzle is the copy engine's, which suits reads of a piece a row.
  bool fixedSwizzle = false;
  /// One instruction must stay within a block of this many columns of `rhs`.
  unsigned block = ~0u;
};

/// The first registers of each layout are the instruction's. When warps share
/// out K, the result has a leading axis with one sum for each.
struct DotLayouts {
  Layout lhs, rhs, result;
};

DotLayouts deriveDotLayouts(const GpuTarget &target,
                            const OrientedInstruction &instruction,
                            const DotProblem &problem, BlockShape block);

/// The layout of an M x N result, when so many groups share out M and N.
Layout groupResultLayout(const GroupInstruction &instruction,
                         const TileShape &shape, unsigned mGroups,
                         unsigned nGroups, BlockShape block);

/// The offsets that a group instruction reads, and a copy engine writes.
Bases hardwareOffsets(const TileShape &shape, unsigned elementBits,
                      unsigned stripColumns);

} // namespace mla

#endif // MLA_LAYOUT_DOTLAYOUT_H
