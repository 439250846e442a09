// Tiles in shared memory.
//
// A tile in shared memory is described by `offsets`, the map from an element's
// index to its place in the buffer, counted in elements.

#ifndef MLA_LAYOUT_SHAREDLAYOUT_H
#define MLA_LAYOUT_SHAREDLAYOUT_H

#include "mla/Layout/Layout.h"
#include "mla/Target/Target.h"

namespace mla {

/// How a tile in registers is read from, or written to, shared memory.
struct AccessPlan {
  const SharedAccess *instruction;
  /// The index bits that one instruction moves, in the order they are packed.
  Bases inner;
  /// The index bits that step from one instruction to the next.
  Bases outer;
  /// The index at which each lane points.
  Bases addressLanes;

  /// The cycles that one instruction takes for each that it needs at least.
  unsigned conflictWays(llvm::ArrayRef<uint32_t> offsets,
                        unsigned elementBits) const;
};

/// Picks the instruction that moves the most bytes. There is always one, as
/// long as each lane holds whole bytes.
AccessPlan planAccess(llvm::ArrayRef<SharedAccess> instructions,
                      const Layout &layout, llvm::ArrayRef<uint32_t> offsets,
                      unsigned elementBits, unsigned widestBytes = 16);

struct BufferUse {
  llvm::ArrayRef<SharedAccess> instructions;
  Layout layout;
};

struct SharedLayout {
  Bases offsets;
  /// The cycles that all uses take together, conflicts included.
  unsigned cycles;
  bool conflicts;
  unsigned instructions = 0;
};

struct SwizzleLimits {
  /// Runs of this many bytes stay whole, as do the pieces that the uses move.
  unsigned keptBytes;
  /// No use moves larger pieces than this.
  unsigned widestBytes;
  /// Bytes only move within runs of this many.
  unsigned movableBytes;
  /// The index bits that may move others.
  uint32_t sources;
};

/// Lays out the index bits in `order`, then XORs higher bits of the offset into
/// lower ones so that the uses meet the fewest bank conflicts.
SharedLayout chooseSwizzle(llvm::ArrayRef<uint32_t> order, unsigned elementBits,
                           llvm::ArrayRef<BufferUse> uses,
                           SwizzleLimits limits);

} // namespace mla

#endif // MLA_LAYOUT_SHAREDLAYOUT_H
