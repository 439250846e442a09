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

static Value reduceRows(FormulaBuilder &b, ReduceKind kind, Value tile) {
  RankedTensorType type = tileType(tile);
  return b.make<ReduceOp>(type.clone({type.getDimSize(0)}), kind, tile,
                          b.getI32IntegerAttr(1));
}

static bool addsUpRows(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && reduce.getKind() == ReduceKind::Add &&
         reduce.getAxis() == 1u;
}

/// Has the loop carry the totals of the rows of `op`'s sums, if nothing else
/// sees those.
static void carryTotals(OnlineSoftmaxOp op) {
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
  init->set(matchPattern(init->get(), m_AnyZeroFloat())
                ? b.real(op.getLevel(), 0)
                : reduceRows(b, ReduceKind::Add, init->get()));
  sums.setType(op.getLevel().getType());
  result.setType(sums.getType());
  for (Operation *reduce : llvm::to_vector(result.getUsers())) {
    reduce->getResult(0).replaceAllUsesWith(result);
    reduce->erase();
  }
}

static void split(OnlineSoftmaxOp op) {
  carryTotals(op);
  FormulaBuilder b(op);
  auto spread = [&](Value row, Value like) {
    return b.make<BroadcastOp>(like.getType(), row, 1);
  };
  Value scores = op.getScores(), old = op.getLevel(), sums = op->getOperand(2);
  Value top = reduceRows(b, ReduceKind::Max, scores);
  Value level = b.select(b.compare(arith::CmpFPredicate::OGT,
                                   b.subtract(top, old), OnlineSoftmaxOp::slack),
                         top, old);
  Value shrink = b.make<math::Exp2Op>(b.subtract(old, level));
  Value weights =
      b.make<math::Exp2Op>(b.subtract(scores, spread(level, scores)));
  sums = sums.getType() == level.getType()
             ? b.make<math::FmaOp>(sums, shrink,
                                   reduceRows(b, ReduceKind::Add, weights))
             : b.make<math::FmaOp>(sums, spread(shrink, sums), weights);
  Value acc = b.make<RescaleOp>(op.getAcc(), spread(shrink, op.getAcc()));
  op->replaceAllUsesWith(ValueRange{weights, level, sums, acc});
  op.erase();
}

namespace {
struct SplitSoftmax
    : KernelPass<mla::impl::SplitSoftmaxPassBase<SplitSoftmax>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    // A later loop's totals are what make an earlier one's sums unseen.
    if (config.warpSpecialize)
      llvm::for_each(llvm::reverse(collect<OnlineSoftmaxOp>(kernel)), split);
    return success();
  }
};
} // namespace
