// Makes group dots asynchronous, and waits for them as late as it can.

#include "../Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_OVERLAPDOTSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

static bool mustWait(Operation *op, const SetVector<Value> &running) {
  // Sums in flight can only be added to, and only once.
  if (auto dot = dyn_cast<GroupDotOp>(op))
    return dot.getScales() ||
           (running.contains(dot.getAcc()) && !dot.getAcc().hasOneUse());
  return op->getNumRegions() || op->hasTrait<OpTrait::IsTerminator>() ||
         !(isMemoryEffectFree(op) || isa<LoadOp, SharedLoadOp, AllocOp>(op)) ||
         llvm::any_of(op->getOperands(),
                      [&](Value operand) { return running.contains(operand); });
}

/// No thread can hold a whole widened tile, so each dot reads it anew.
static void readAnew(OpOperand &use) {
  Operation *source = use.get().getDefiningOp();
  if (!isa_and_present<WidenOp, SharedLoadOp>(source) || source->hasOneUse())
    return;
  Operation *copy = OpBuilder(use.getOwner()).clone(*source);
  use.set(copy->getResult(0));
  llvm::for_each(copy->getOpOperands(), readAnew);
}

static void overlap(Block *block) {
  SetVector<Value> running;
  for (Operation &op : *block) {
    if (!running.empty() && mustWait(&op, running)) {
      OpBuilder b(&op);
      ValueRange sums = running.getArrayRef();
      auto await =
          AwaitDotsOp::create(b, sums.back().getLoc(), sums.getTypes(), sums);
      for (auto [before, after] : llvm::zip(sums, await.getResults()))
        before.replaceAllUsesExcept(after, await);
      running.clear();
    }
    if (auto dot = dyn_cast<GroupDotOp>(op);
        dot && !dot.getAsync() && !dot.getScales()) {
      dot.setAsync(true);
      running.remove(dot.getAcc());
      running.insert(dot);
    }
  }
}

static unsigned slotsOf(Value signals) {
  return cast<SharedType>(signals.getType()).getSlots();
}

/// Holds back the commit that ends a loop's body until the next iteration's
/// dots are nearly done. The reader's dots then run beside this loop's
/// arithmetic, and not beside its dots. That takes a slot more of each channel.
static void stagger(scf::ForOp loop) {
  auto commit = dyn_cast_if_present<CommitToOp>(
      loop.getBody()->getTerminator()->getPrevNode());
  SmallVector<GroupDotOp> dots(loop.getOps<GroupDotOp>());
  if (!commit || dots.empty() || slotsOf(commit.getSignals()) < 2 ||
      llvm::any_of(loop.getOps<AwaitOp>(), [](AwaitOp await) {
        return slotsOf(await.getSignals()) < 3;
      }))
    return;
  // Dots with both operands in shared memory leave the matrix unit gaps to
  // fill.
  GroupDotOp point = dots.size() > 1 ? dots.end()[-2] : dots.back();
  for (GroupDotOp dot : llvm::drop_end(dots))
    if (isTile(dot.getLhs()))
      point = dot;
  IRRewriter b(loop);
  Location loc = commit.getLoc();
  Value none = arith::ConstantIntOp::create(b, loc, -1, 32);
  loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
      b, none, false, [&](OpBuilder &, Location, ArrayRef<BlockArgument>) {
        return SmallVector<Value>{commit.getSlot()};
      }));
  auto commitAfter = [&](Operation *op, Value slot) {
    b.setInsertionPointAfter(op);
    auto branch = scf::IfOp::create(
        b, loc,
        arith::CmpIOp::create(b, loc, arith::CmpIPredicate::ne, slot, none));
    b.setInsertionPointToStart(branch.thenBlock());
    cast<CommitToOp>(b.clone(*commit)).getSlotMutable().set(slot);
  };
  commitAfter(point, loop.getRegionIterArgs().back());
  commitAfter(loop, loop.getResults().back());
  commit.erase();
}

namespace {
struct OverlapDots : KernelPass<mla::impl::OverlapDotsPassBase<OverlapDots>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &) override {
    for (GroupDotOp dot : collect<GroupDotOp>(kernel))
      readAnew(dot.getRhsMutable());
    kernel.walk(overlap);
    llvm::for_each(collect<scf::ForOp>(kernel), stagger);
    return success();
  }
};
} // namespace
