// What the GPU passes share.

#ifndef MLA_PASSES_GPU_SUPPORT_H
#define MLA_PASSES_GPU_SUPPORT_H

#include "mla/Dialect/GpuOps.h"
#include "mla/Passes/Gpu.h"
#include "mla/Target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mla {

/// Large buffers start on a multiple of this, so that swizzles line up with
/// banks.
inline constexpr unsigned sharedAlignment = 1024;

inline constexpr unsigned signalBytes = 8;

/// A group dot waits for the sums of each block that has a scale of its own.
/// For shorter blocks, that costs more than widening with the scale does.
inline constexpr unsigned shortestScaledBlock = 64;

/// The chip and the schedule that a module was specialised for.
struct GpuConfig {
  /// Reports what is wrong, if anything.
  static std::optional<GpuConfig> read(mlir::ModuleOp module);

  const GpuTarget *target;
  BlockShape block;
  unsigned stages;
  unsigned kWarps;
  /// The blocks that must fit on a compute unit, which limits their registers.
  unsigned blocks;
  bool replicate;
  /// An fp8 `rhs` may go to the matrix unit as it is, at a cost in accuracy.
  bool fp8Products;
  /// A small `lhs` may be rounded to f16 for an `rhs` of that type.
  bool fp16Products;
  /// Loops hand consecutive rows to the copy engine.
  bool bulk;
  /// The block is cut into partitions, and `block` is the one with the sums.
  bool warpSpecialize;
  /// Tiles are read once, so caches may drop them first.
  bool nontemporal;

  /// The configuration of the partition that `op` is or is in, if any.
  GpuConfig at(mlir::Operation *op) const;

  unsigned warps() const { return 1u << block.warpBits; }
  /// Every chip has four SIMDs in a compute unit.
  unsigned warpsPerSimd() const {
    return llvm::divideCeil(blocks * warps(), 4u);
  }
  /// How the lanes share a tile that they copy `bytes` at a time, to a buffer
  /// that holds it in `order`.
  Layout copyLayout(mlir::Type tile, unsigned bytes,
                    llvm::ArrayRef<uint32_t> order) const;
  /// The first element of each piece of a tile that a lane prefetches.
  Layout prefetchLayout(mlir::Type tile) const;
  /// The columns of a row that neighbouring lanes copy together.
  unsigned stripColumns(mlir::Type tile) const;
};

/// A pass that works on each kernel of a specialised module.
template <typename Base>
class KernelPass : public Base {
  virtual mlir::LogicalResult run(mlir::func::FuncOp kernel,
                                  const GpuConfig &config) = 0;

  void runOnOperation() final {
    mlir::ModuleOp module = this->getOperation();
    std::optional<GpuConfig> config = GpuConfig::read(module);
    if (!config)
      return this->signalPassFailure();
    for (auto kernel : llvm::to_vector(module.getOps<mlir::func::FuncOp>()))
      if (mlir::failed(run(kernel, *config)))
        return this->signalPassFailure();
  }
};

/// A kernel's partitions, or the kernel itself if it has none.
llvm::SmallVector<mlir::Operation *> programsOf(mlir::func::FuncOp kernel);

/// The warps that a launch of the kernel has in each block.
unsigned launchedWarps(mlir::func::FuncOp kernel, const GpuConfig &config);

/// The registers that each of those warps' threads starts with.
unsigned registersAtLaunch(mlir::func::FuncOp kernel, const GpuConfig &config);

/// The ops under `root` of one kind, for rewrites that would upset a walk.
template <typename Op>
llvm::SmallVector<Op> collect(mlir::Operation *root) {
  llvm::SmallVector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  return ops;
}

inline bool isTile(mlir::Value value) {
  return llvm::isa<mlir::RankedTensorType>(value.getType());
}
inline mlir::RankedTensorType tileType(mlir::Value value) {
  return llvm::cast<mlir::RankedTensorType>(value.getType());
}

/// Reports a tile that has no layout for this block, for passes that need them.
mlir::LogicalResult requireLayouts(mlir::func::FuncOp kernel,
                                   const GpuConfig &config);

inline bool isReadByGroups(mlir::Value buffer) {
  return llvm::any_of(buffer.getUsers(), llvm::IsaPred<GroupDotOp>);
}

inline bool isWrittenInBulk(mlir::Value buffer) {
  return llvm::any_of(buffer.getUsers(), [&](mlir::Operation *user) {
    auto copy = llvm::dyn_cast<BulkCopyOp>(user);
    return copy && copy.getBuffer() == buffer;
  });
}

inline bool holdsSignals(mlir::Value buffer) {
  return llvm::any_of(buffer.getUsers(),
                      llvm::IsaPred<NextSlotOp, AcquireOp, CommitToOp, AwaitOp,
                                    ReleaseOp>) ||
         llvm::any_of(buffer.getUsers(), [&](mlir::Operation *user) {
           auto copy = llvm::dyn_cast<BulkCopyOp>(user);
           return copy && copy.getSignals() == buffer;
         });
}

/// Whether partitions pass the buffer to one another.
bool isInChannel(mlir::Value buffer);

inline int64_t columnsOf(mlir::Value tile) {
  return tileType(tile).getShape().back();
}

/// The pointer argument that a load, a copy or a store goes through. Null for
/// other ops.
mlir::Value baseOf(mlir::Operation *access);

/// Whether anything within `scope` writes through the pointer argument `base`.
bool isWrittenIn(mlir::Operation *scope, mlir::Value base);

/// Whether `op` is an integer division or remainder that some operands leave
/// undefined. Upstream takes every remainder to be safe.
bool mayTrap(mlir::Operation *op);

/// Moves out of `loop` what does not depend on it, and is safe if it never
/// runs.
void hoistInvariants(mlir::scf::ForOp loop);

bool isInnermostLoop(mlir::scf::ForOp loop);

/// Moves `op` ahead of `point` in their block, along with the ops that it
/// needs.
void hoistAbove(mlir::Operation *op, mlir::Operation *point);

/// Moves those of `ops` that `isMovable` down to the first other one that needs
/// them, or to the last. `ops` follow one another in a block.
void sinkToUsers(llvm::ArrayRef<mlir::Operation *> ops,
                 llvm::function_ref<bool(mlir::Operation *)> isMovable);

/// Calls `take` on the ops of `left` that `op` needs, each after its own
/// operands, and erases them from there.
void takeSources(mlir::Operation *op, llvm::DenseSet<mlir::Operation *> &left,
                 llvm::function_ref<void(mlir::Operation *)> take);

/// Moves into the regions the arithmetic on tiles that only one of them uses.
void sinkTiles(llvm::MutableArrayRef<mlir::Region> regions);

void eraseDeadOps(mlir::Operation *root);

NumberFormat formatOf(mlir::Type tileOrElement);

/// The index bits that a reduction along `axis`, or of everything, combines.
uint32_t reducedBits(mlir::Type source, std::optional<uint32_t> axis);

bool crossesWarps(ReduceOp reduce, const Layout &source);

inline bool transposesInRegisters(const LayoutChange &change, mlir::Type tile,
                                  const GpuTarget &target) {
  return !target.transposition.empty() && change.isTransposition &&
         storageBits(tile) == 16;
}

inline bool swapsWords(const LayoutChange &change, mlir::Type tile) {
  return change.isSwap && storageBits(tile) == 16;
}

/// Widening a narrow float to bf16 by moving its bits alone divides it by this
/// power of two, and pairs up elements that are half a word apart.
unsigned widenShift(NumberFormat format);

/// Whether bf16 holds every product of a value and a scale, range aside.
bool multipliesExactly(NumberFormat values, NumberFormat scales);

/// The elements in a block of `values`, for an op that has scales.
template <typename Op>
unsigned blockLength(Op op, mlir::Value values) {
  return tileType(values).getDimSize(1) /
         scaleColumns(op.getScales().getType(), op.getOrder()).size();
}

/// The one instruction that does a `mla.block.widen`, scales and all, if any.
const Conversion *findConversion(WidenOp widen, const GpuTarget &target);

/// Whether bf16 holds both the values and the scales, as it does the result.
bool scalesInPairs(WidenOp widen);

/// Whether a `mla.block.widen` is done by moving bits.
bool widensByShifting(WidenOp widen, const GpuTarget &target);

/// Moving a value's bits into a bf16 leaves it too small. This is how many
/// powers of two of that its scale can make up for.
unsigned shiftInScales(WidenOp widen, const GpuTarget &target);

} // namespace mla

#endif // MLA_PASSES_GPU_SUPPORT_H
