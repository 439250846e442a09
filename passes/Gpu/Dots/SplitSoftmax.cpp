// Parts an online softmax from the accumulator that it rescales.
//
// mla-decompose has all warps vote on one branch that holds both. Here other
// warps will hold the accumulator, and all that they need is a row of factors.

#include "../../Formula.h"
#include "../Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_SPLITSOFTMAXPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// A level is raised this far past its row's maximum. One branch serves 64
/// rows, so with widely spread scores it would otherwise be taken often.
static constexpr float usualHeadroom = 8;

static Value spread(FormulaBuilder &b, Value row, Value like) {
  return b.make<BroadcastOp>(like.getType(), row, 1);
}

static Value isOverSlack(FormulaBuilder &b, Value score, Value level) {
  return b.compare(arith::CmpFPredicate::OGT, b.subtract(score, level),
                   OnlineSoftmaxOp::slack);
}

/// Gives `unchanged`, or what `change` makes if `condition` holds.
static ValueRange changeIf(FormulaBuilder &b, Value condition,
                           ValueRange unchanged,
                           function_ref<SmallVector<Value>()> change) {
  auto branch = scf::IfOp::create(b, unchanged.getTypes(), condition,
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, unchanged);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, change());
  return branch.getResults();
}

static void split(OnlineSoftmaxOp op, float headroom) {
  FormulaBuilder b(op);
  Value scores = op.getScores(), old = op.getLevel(), sums = op.getSums(),
        acc = op.getAcc();
  Value rises =
      b.make<AnyInRowsOp>(isOverSlack(b, scores, spread(b, old, scores)));
  ValueRange raised = changeIf(b, rises, {old, b.real(old, 1), sums}, [&] {
    Value top = b.make<ReduceOp>(old.getType(), ReduceKind::Max, scores,
                                 b.getI32IntegerAttr(1));
    Value level = b.select(isOverSlack(b, top, old),
                           b.add(top, b.real(top, headroom)), old);
    Value shrink = b.make<math::Exp2Op>(b.subtract(old, level));
    return SmallVector<Value>{level, shrink,
                              b.multiply(sums, spread(b, shrink, sums))};
  });
  Value level = raised[0], shrink = raised[1];
  Value weights =
      b.make<math::Exp2Op>(b.subtract(scores, spread(b, level, scores)));
  Value shrinks = b.make<ReduceOp>(
      b.getI1Type(), ReduceKind::Any,
      b.compare(arith::CmpFPredicate::UNE, shrink, 1), IntegerAttr());
  ValueRange rescaled = changeIf(b, shrinks, acc, [&] {
    return SmallVector<Value>{b.multiply(acc, spread(b, shrink, acc))};
  });
  op->replaceAllUsesWith(
      ValueRange{weights, level, b.add(raised[2], weights), rescaled[0]});
  op.erase();
}

namespace {
struct SplitSoftmax
    : KernelPass<mla::impl::SplitSoftmaxPassBase<SplitSoftmax>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    // Weights in f16 have no range to spare.
    float headroom = config.fp16Products ? 0 : usualHeadroom;
    for (auto op : collect<OnlineSoftmaxOp>(kernel))
      if (config.warpSpecialize &&
          llvm::isPowerOf2_64(columnsOf(op.getScores())))
        split(op, headroom);
    return success();
  }
};
} // namespace
