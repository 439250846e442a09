// Feeds wgmma from registers, a batch of instructions at a time.
//
// No thread can hold a whole widened tile, and a back end moves no read of
// shared memory past a wgmma. So this gives them the order that they run in:
//
//     read the bytes of batch i + 2
//     widen those of batch i
//     start batch i, and wait for batch i - 1

#include "Lanes.h"

using namespace mlir;

namespace mla {

static bool isRead(Operation *op) {
  auto load = dyn_cast<LLVM::LoadOp>(op);
  return isa<MatrixLoadOp>(op) ||
         (load && load.getAddr().getType().getAddressSpace() == 3);
}

static bool isArithmetic(Operation *op) {
  return !op->getNumRegions() && isPure(op);
}

static bool canBePassed(Operation *op) {
  return isRead(op) || isArithmetic(op) ||
         isa<OpenBatchOp, GroupMmaOp, CloseBatchOp, AwaitDotsOp, LLVM::LoadOp>(op);
}

/// Appends the ops of `stretch` that `op` needs, each behind its own operands.
static void takeSources(Operation *op, DenseSet<Operation *> &stretch,
                        SmallVectorImpl<Operation *> &sources) {
  for (Value operand : op->getOperands())
    if (Operation *source = operand.getDefiningOp(); stretch.erase(source)) {
      takeSources(source, stretch, sources);
      sources.push_back(source);
    }
}

/// Moves `op` down to its first user, or to `last` if that is sooner.
static void sink(Operation *op, Operation *last) {
  for (Operation *user : op->getUsers())
    if (user = op->getBlock()->findAncestorOpInBlock(*user);
        user->isBeforeInBlock(last))
      last = user;
  op->moveBefore(last);
}

/// ptxas keeps to the order that it is given, in which a whole tile is made for
/// each op. Ahead of a partition's loop, that would be all of lhs in f32.
static void goElementByElement(scf::ForOp loop) {
  for (Operation &op : llvm::make_early_inc_range(
           llvm::make_range(++loop->getReverseIterator(), loop->getBlock()->rend())))
    if (isArithmetic(&op))
      sink(&op, loop);
}

static void interleave(ArrayRef<Operation *> ops, const GpuConfig &config) {
  DenseSet<Operation *> movable;
  SmallVector<Operation *> batches;
  for (Operation *op : ops)
    if (isa<OpenBatchOp>(op))
      batches.push_back(op);
    else if (isRead(op) || isArithmetic(op))
      movable.insert(op);
  if (batches.empty())
    return;
  SmallVector<SmallVector<Operation *>> sources(batches.size());
  for (auto [batch, own] : llvm::zip(batches, sources))
    takeSources(batch, movable, own);
  // An address may have an earlier use, and must then stay ahead of that.
  for (auto [batch, own] : llvm::reverse(llvm::zip(batches, sources)))
    for (Operation *op : llvm::reverse(own))
      sink(op, batch);

  bool isScores = batches.front()->getParentOfType<PartitionOp>().getName() == "scores"; // KNOB
  size_t ahead = 1 + (config.knob >> (isScores ? 12 : 20) & 3);
  for (auto [nth, own] : llvm::enumerate(sources)) {
    Operation *point = batches[nth - std::min(nth, ahead)];
    for (Operation *op : llvm::make_filter_range(own, isRead))
      hoistAbove(op, point);
  }
}

void interleaveBatches(Block *block, const GpuConfig &config) {
  if (block->getOps<OpenBatchOp>().empty())
    return;
  if (auto loop = dyn_cast<scf::ForOp>(block->getParentOp()))
    goElementByElement(loop);
  // A wait for all closes a batch too.
  CloseBatchOp last;
  for (Operation &op : llvm::make_early_inc_range(*block))
    if (isa<GroupMmaOp, CloseBatchOp>(op))
      last = dyn_cast<CloseBatchOp>(op);
    else if (isa<AwaitDotsOp>(op) && last)
      std::exchange(last, nullptr).erase();
  SmallVector<Operation *> ops = llvm::to_vector(llvm::make_pointer_range(*block));
  for (ArrayRef rest = ops; !rest.empty();) {
    ArrayRef<Operation *> stretch = rest.take_while(canBePassed);
    interleave(stretch, config);
    rest = rest.drop_front(std::max<size_t>(stretch.size(), 1));
  }
}

} // namespace mla
