// Feeds wgmma from registers, a batch of instructions at a time.
//
// No thread can hold a whole widened tile, and a back end moves no read of
// shared memory past a wgmma. So this gives them the order that they run in:
//
//     widen the bytes of batch i
//     read those of batch i + 1
//     start batch i, and wait for an earlier one

#include "Lanes.h"

using namespace mlir;

namespace mla {

static bool isArithmetic(Operation *op) {
  return !op->getNumRegions() && isPure(op);
}

static bool canBePassed(Operation *op) {
  return isSharedRead(op) || isArithmetic(op) ||
         isa<OpenBatchOp, GroupMmaOp, CloseBatchOp, AwaitDotsOp, LLVM::LoadOp>(
             op);
}

static void interleave(ArrayRef<Operation *> ops) {
  DenseSet<Operation *> left, sources;
  for (Operation *op : ops)
    if (isSharedRead(op) || isArithmetic(op))
      left.insert(op);
  SmallVector<std::pair<Operation *, Operation *>> readsAhead;
  Operation *previous = nullptr;
  for (Operation *batch :
       llvm::make_filter_range(ops, llvm::IsaPred<OpenBatchOp>)) {
    takeSources(batch, left, [&](Operation *source) {
      sources.insert(source);
      if (previous && isSharedRead(source))
        readsAhead.emplace_back(source, previous);
    });
    previous = batch;
  }
  if (!previous)
    return;
  sinkToUsers(ops, [&](Operation *op) { return sources.contains(op); });
  for (auto [read, batch] : readsAhead)
    hoistAbove(read, batch);
}

void interleaveBatches(Block *block) {
  if (block->getOps<OpenBatchOp>().empty())
    return;
  // A wait for all closes a batch too.
  CloseBatchOp last;
  for (Operation &op : llvm::make_early_inc_range(*block))
    if (isa<GroupMmaOp, CloseBatchOp>(op))
      last = dyn_cast<CloseBatchOp>(op);
    else if (isa<AwaitDotsOp>(op) && last)
      std::exchange(last, nullptr).erase();
  SmallVector<Operation *> ops =
      llvm::to_vector(llvm::make_pointer_range(*block));
  for (ArrayRef rest = ops; !rest.empty();) {
    ArrayRef<Operation *> stretch = rest.take_while(canBePassed);
    interleave(stretch);
    rest = rest.drop_front(std::max<size_t>(stretch.size(), 1));
  }
}

} // namespace mla
