// What each kind of tile op does in one lane.

#ifndef MLA_PASSES_GPU_LANES_LANES_H
#define MLA_PASSES_GPU_LANES_LANES_H

#include "LaneBuilder.h"

#include <variant>

namespace mla {

// Numbers.cpp

/// Float elements of any type, as f32.
llvm::SmallVector<Element>
extendToF32(LaneBuilder &b, llvm::ArrayRef<Element> elements, mlir::Type type);
/// f32 elements as `type`, which must hold them exactly if it has 8 bits or
/// fewer and no instruction rounds to it. Half bytes come in pairs.
llvm::SmallVector<Element>
truncateTo(LaneBuilder &b, llvm::ArrayRef<Element> elements, mlir::Type type);
void multiplyEach(LaneBuilder &b, llvm::MutableArrayRef<Element> elements,
                  llvm::function_ref<mlir::Value(size_t)> factorOf);
/// Whether a scale in the warp is too large to take the shift of a widening
/// along, which saves a multiplication. Null if that would gain nothing.
mlir::Value hasLargeScales(LaneBuilder &b, WidenOp op, const LaneTile &scales);
LaneTile widen(LaneBuilder &b, WidenOp op, const LaneTile &values,
               const LaneTile *scales, bool smallScales);

// Batches.cpp

/// Has each batch of group instructions follow closely on the reads and the
/// widening of its words, which are all converted ahead of their dot.
void interleaveBatches(mlir::Block *block);
/// Batches the reads that feed a block's matrix instructions.
void readAhead(mlir::Block *block);

// Flatten.cpp

unsigned elementsInWord(mlir::Type tile);
/// The elements that each of a load's words came with.
unsigned elementsAsLoaded(const LaneTile &tile);
/// Each scalar holds `together` elements.
llvm::SmallVector<mlir::Type> flatTypesOf(LaneBuilder &b, mlir::Type tile,
                                          unsigned together);
llvm::SmallVector<mlir::Value> flattenTile(LaneBuilder &b, const LaneTile &tile,
                                           unsigned together);
/// Takes as many of `flat` as the tile needs, from the front.
LaneTile unflattenTile(mlir::Type tile, mlir::ValueRange flat,
                       unsigned together);

// Dot.cpp

LaneTile multiply(LaneBuilder &b, BlockDotOp op, const LaneTile &lhs,
                  const LaneTile &rhs, LaneTile acc,
                  llvm::ArrayRef<const LaneTile *> factors);

// Shuffles.cpp

/// Combines the elements that differ only in the index bits `reduced`, within a
/// lane or within the warp. The results are in the order of the other
/// registers.
llvm::SmallVector<Element> reduceInLane(LaneBuilder &b, ReduceKind kind,
                                        const LaneTile &source,
                                        uint32_t reduced);
llvm::SmallVector<Element> reduceInWarp(LaneBuilder &b, ReduceKind kind,
                                        const LaneTile &source,
                                        uint32_t reduced);
/// The largest magnitudes of a lane's bf16, as f32. The first register bit must
/// be among those that are `reduced`, as they are compared in pairs.
LaneTile largestSizesInLane(LaneBuilder &b, const LaneTile &source,
                            uint32_t reduced);
LaneTile convertInWarp(LaneBuilder &b, const LaneTile &source,
                       mlir::Type result);

// SharedMemory.cpp

/// One slot of a buffer. `start` is the same in all lanes.
struct SharedSlot {
  SharedType type;
  mlir::Value start;
  bool isForGroups;
};

bool isSharedRead(mlir::Operation *op);
LaneTile loadShared(LaneBuilder &b, SharedSlot slot, mlir::Type result);
void storeShared(LaneBuilder &b, SharedSlot slot, const LaneTile &value);

// GroupDot.cpp

using GroupOperand = std::variant<SharedSlot, const LaneTile *>;

/// Starts the dot. Its result is in flight until `awaitDots`.
LaneTile multiplyInGroups(LaneBuilder &b, GroupDotOp op, GroupOperand lhs,
                          SharedSlot rhs, LaneTile acc);
LaneTile multiplySwapped(LaneBuilder &b, GroupDotOp op, SharedSlot lhs,
                         const LaneTile &rhs, LaneTile acc,
                         const LaneTile *scales);
void awaitDots(LaneBuilder &b, llvm::MutableArrayRef<LaneTile> sums);

// GlobalMemory.cpp

/// A load from outside its view is turned to the page of zeros, so that it
/// needs no branch and no select on its result.
mlir::Value orZeroPage(LaneBuilder &b, mlir::Value valid, mlir::Value pointer,
                       bool uniform);

/// A view, and the indices into it. A scalar counts as a tile of one element.
struct GlobalAccess {
  mlir::Value base;
  llvm::SmallVector<mlir::Value> sizes, strides;
  unsigned align;
  llvm::SmallVector<std::variant<mlir::Value, const LaneTile *>> indices;
  /// Whether the kernel stores through `base` anywhere.
  bool isWritten = false;
};

LaneTile loadGlobal(LaneBuilder &b, const GlobalAccess &access,
                    mlir::Type result);
void storeGlobal(LaneBuilder &b, const GlobalAccess &access,
                 const LaneTile &value);
void prefetchGlobal(LaneBuilder &b, const GlobalAccess &access,
                    mlir::RankedTensorType tile);
/// True only in the first thread of the block that arrives last.
mlir::Value arriveAt(LaneBuilder &b, const GlobalAccess &counter,
                     mlir::Value count);
void copyToShared(LaneBuilder &b, const GlobalAccess &access, SharedSlot slot,
                  unsigned bytes, mlir::Value enabled);

// Signals.cpp

/// A lane's view of the signals of a ring or a channel.
class Signals {
public:
  Signals(LaneBuilder &b, AllocOp alloc, mlir::Value start);

  /// The address of the signal that says that `slot` is full.
  mlir::Value full(mlir::Value slot) const;
  mlir::Value nextSlot() const;
  void acquire(mlir::Value slot) const;
  void commit(CommitToOp op, mlir::Value slot) const;
  void await(mlir::Value slot) const;
  void release(mlir::Value slot) const;

private:
  /// A channel's slot has a second signal, which says that it is empty.
  bool isChannel() const { return slotBytes(type) > signalBytes; }
  void awaitPhase(mlir::Value signal, mlir::Value slot, bool isEmpty) const;

  LaneBuilder &b;
  SharedType type;
  mlir::Value start;
  /// Variables: the parity of each slot's next phase, and the next slot.
  mlir::Value parities, cursor;
  /// Whether readers make what was written visible to their group dots. Copies
  /// land after their writer has gone on, and the scores have no time to spare.
  bool readersFence = false;
};

// BulkCopies.cpp

void copyInBulk(LaneBuilder &b, BulkCopyOp op, mlir::ValueRange first,
                SharedSlot destination, mlir::Value signal);

} // namespace mla

#endif // MLA_PASSES_GPU_LANES_LANES_H
