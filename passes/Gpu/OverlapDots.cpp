// Makes group dots asynchronous, and waits for them as late as it can.

#include "Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_OVERLAPDOTSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

static bool mustWait(Operation *op, const SetVector<Value> &running) {
  // Sums in flight can only be added to, and only once.
  if (auto dot = dyn_cast<GroupDotOp>(op))
    return dot.getScales() || (running.contains(dot.getAcc()) && !dot.getAcc().hasOneUse());
  return op->getNumRegions() || op->hasTrait<OpTrait::IsTerminator>() ||
         !(isMemoryEffectFree(op) || isa<LoadOp, SharedLoadOp, AllocOp>(op)) ||
         llvm::any_of(op->getOperands(),
                      [&](Value operand) { return running.contains(operand); });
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
    if (auto dot = dyn_cast<GroupDotOp>(op); dot && !dot.getAsync() && !dot.getScales()) {
      dot.setAsync(true);
      running.remove(dot.getAcc());
      running.insert(dot);
    }
  }
}

/// Holds back the commit that ends a loop's body until the next iteration's
/// dots are nearly done. The reader's dots then run beside this loop's
/// arithmetic, and not beside its dots.
static void stagger(scf::ForOp loop, const GpuConfig &config) {
  auto commit = dyn_cast_if_present<CommitToOp>(
      loop.getBody()->getTerminator()->getPrevNode());
  SmallVector<GroupDotOp> dots(loop.getOps<GroupDotOp>());
  unsigned after = config.knob >> 17 & 7; // KNOB
  if (!commit || dots.empty() || !after)
    return;
  IRRewriter b(loop);
  Location loc = commit.getLoc();
  Value none = arith::ConstantIntOp::create(b, loc, -1, 32);
  loop = cast<scf::ForOp>(*loop.replaceWithAdditionalYields(
      b, none, false, [&](OpBuilder &, Location, ArrayRef<BlockArgument>) {
        return SmallVector<Value>{commit.getSlot()};
      }));
  auto commitAfter = [&](Operation *point, Value slot) {
    b.setInsertionPointAfter(point);
    auto branch = scf::IfOp::create(
        b, loc,
        arith::CmpIOp::create(b, loc, arith::CmpIPredicate::ne, slot, none));
    b.setInsertionPointToStart(branch.thenBlock());
    cast<CommitToOp>(b.clone(*commit)).getSlotMutable().set(slot);
  };
  commitAfter(dots[dots.size() - std::min<size_t>(after, dots.size())],
              loop.getRegionIterArgs().back());
  commitAfter(loop, loop.getResults().back());
  commit.erase();
}

namespace {
struct OverlapDots : KernelPass<mla::impl::OverlapDotsPassBase<OverlapDots>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    kernel.walk(overlap);
    for (scf::ForOp loop : collect<scf::ForOp>(kernel))
      stagger(loop, config);
    return success();
  }
};
} // namespace
