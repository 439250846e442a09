// Keeps the matrix unit busy from one iteration into the next.
//
//     barrier, copies              await tile
//     await tile                   finish the last dot of the iteration before
//     first dots             =>    start the first dots
//     ...                          barrier, copies
//     last dot                     finish the first dots
//                                  ...
//                                  start the last dot
//
// Starting the first dots before the last has finished would close the gap that
// is left, but ptxas then runs every instruction on its own.

#include "Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_OVERLAPGROUPDOTSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// The ops of the loop's body that touch shared memory or order it.
static SmallVector<Operation *> sharedAccesses(scf::ForOp loop) {
  SmallVector<Operation *> accesses;
  for (Operation &op : *loop.getBody())
    if (llvm::any_of(collect<Operation *>(&op), [](Operation *inner) {
          return isa<BarrierOp>(inner) ||
                 llvm::any_of(inner->getOperandTypes(),
                              llvm::IsaPred<SharedType>);
        }))
      accesses.push_back(&op);
  return accesses;
}

/// Has `sums` come through a wait, just ahead of `point`.
static void finish(Value sums, Operation *point) {
  OpBuilder b(point);
  auto await = AwaitGroupsOp::create(b, sums.getLoc(), sums.getType(), sums);
  sums.replaceAllUsesExcept(await.getResult(0), await);
}

static void overlap(scf::ForOp loop) {
  SmallVector<Operation *> accesses = sharedAccesses(loop);
  if (accesses.size() < 5 || !isa<BarrierOp>(accesses[0]) ||
      collect<BulkCopyOp>(accesses[1]).empty() || !isa<AwaitOp>(accesses[2]))
    return;
  auto first = dyn_cast<GroupDotOp>(accesses[3]),
       last = dyn_cast<GroupDotOp>(accesses.back());
  while (first && first->hasOneUse() && isa<GroupDotOp>(first->getNextNode()) &&
         *first->user_begin() == first->getNextNode())
    first = cast<GroupDotOp>(first->getNextNode());
  if (!first || !last || first == last || !last->hasOneUse() ||
      *last->user_begin() != loop.getBody()->getTerminator())
    return;
  unsigned position = last->use_begin()->getOperandNumber();
  Value carried = loop.getRegionIterArg(position);
  if (llvm::any_of(carried.getUsers(), [&](Operation *user) {
        return loop.getBody()->findAncestorOpInBlock(*user)->isBeforeInBlock(
            accesses[3]);
      }))
    return;

  first.setAsync(true);
  last.setAsync(true);
  // The next indices are loaded once the copies are done with the old.
  SmallVector<Operation *> later;
  finish(carried, accesses[0]);
  for (LoadOp load : loop.getOps<LoadOp>())
    if (load->isBeforeInBlock(first) &&
        llvm::all_of(load->getUsers(), llvm::IsaPred<scf::YieldOp>))
      later.push_back(load);
  Operation *next = first->getNextNode();
  for (Operation *op : later)
    op->moveBefore(next);
  finish(first, next);
  finish(loop.getResult(position), loop->getNextNode());
}

namespace {
struct OverlapGroupDots
    : KernelPass<mla::impl::OverlapGroupDotsPassBase<OverlapGroupDots>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &) override {
    kernel.walk(overlap);
    return success();
  }
};
} // namespace
