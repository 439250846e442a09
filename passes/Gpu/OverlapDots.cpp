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
    return running.contains(dot.getAcc()) && !dot.getAcc().hasOneUse();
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
    if (auto dot = dyn_cast<GroupDotOp>(op); dot && !dot.getAsync()) {
      dot.setAsync(true);
      running.remove(dot.getAcc());
      running.insert(dot);
    }
  }
}

namespace {
struct OverlapDots : KernelPass<mla::impl::OverlapDotsPassBase<OverlapDots>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &) override {
    kernel.walk(overlap);
    return success();
  }
};
} // namespace
