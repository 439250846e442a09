// Parts an online softmax from the accumulator that it rescales.
//
// mla-decompose has all warps vote on one branch that holds both. Here other
// warps will hold the accumulator, and all that they need is a row of factors.

#include "../Formula.h"
#include "Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_SPLITSOFTMAXPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

static Value fold(FormulaBuilder &b, Value tile) {
  RankedTensorType type = tileType(tile);
  return b.make<FoldColumnsOp>(
      type.clone({type.getDimSize(0), FoldColumnsOp::columns}), tile);
}

static bool addsUpRows(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  return isa<FoldColumnsOp>(op) ||
         (reduce && reduce.getKind() == ReduceKind::Add &&
          reduce.getAxis() == 1u);
}

/// Has the loop carry `op`'s sums folded, if only their rows' totals are seen.
static void carryFolded(OnlineSoftmaxOp op) {
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  auto sums = dyn_cast<BlockArgument>(op.getSums());
  if (!loop || !sums || sums.getOwner() != loop.getBody() ||
      !sums.hasOneUse() || !op.getNewSums().hasOneUse() ||
      loop.getTiedLoopYieldedValue(sums)->get() != op.getNewSums())
    return;
  Value result = loop.getTiedLoopResult(sums);
  if (!llvm::all_of(result.getUsers(), addsUpRows))
    return;
  FormulaBuilder b(loop);
  OpOperand *init = loop.getTiedLoopInit(sums);
  init->set(fold(b, init->get()));
  sums.setType(init->get().getType());
  result.setType(sums.getType());
  for (Operation *user : llvm::to_vector(result.getUsers()))
    if (isa<FoldColumnsOp>(user))
      IRRewriter(user).replaceOp(user, result);
}

static void split(OnlineSoftmaxOp op) {
  carryFolded(op);
  FormulaBuilder b(op);
  auto spread = [&](Value row, Value like) {
    return b.make<BroadcastOp>(like.getType(), row, 1);
  };
  Value scores = op.getScores(), old = op.getLevel(), sums = op->getOperand(2);
  Value level = b.make<RaiseLevelOp>(scores, old);
  Value shrink = b.make<math::Exp2Op>(b.subtract(old, level));
  Value weights =
      b.make<math::Exp2Op>(b.subtract(scores, spread(level, scores)));
  sums = b.make<math::FmaOp>(
      sums, spread(shrink, sums),
      sums.getType() == weights.getType() ? weights : fold(b, weights));
  Value acc = b.make<RescaleOp>(op.getAcc(), spread(shrink, op.getAcc()));
  op->replaceAllUsesWith(ValueRange{weights, level, sums, acc});
  op.erase();
}

namespace {
struct SplitSoftmax
    : KernelPass<mla::impl::SplitSoftmaxPassBase<SplitSoftmax>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (!config.warpSpecialize)
      return success();
    // A later loop's folding is what makes an earlier one's sums unseen.
    GroupInstruction group = *config.target->groupInstruction;
    for (auto op : llvm::reverse(collect<OnlineSoftmaxOp>(kernel)))
      if (tileType(op.getScores()).getDimSize(0) >= group.m &&
          columnsOf(op.getScores()) >= group.leastN &&
          llvm::isPowerOf2_64(columnsOf(op.getScores())))
        split(op);
    return success();
  }
};
} // namespace
