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

static void split(OnlineSoftmaxOp op, const GpuConfig &config) {
  FormulaBuilder b(op);
  auto spread = [&](Value row, Value like) {
    return b.make<BroadcastOp>(like.getType(), row, 1);
  };
  auto isOver = [&](Value excess) {
    return b.compare(arith::CmpFPredicate::OGT, excess, OnlineSoftmaxOp::slack);
  };
  Value scores = op.getScores(), old = op.getLevel(), sums = op.getSums();
  SmallVector<Value> unchanged{old, b.real(old, 1), sums};
  bool late = config.knob >> 27 & 1; // KNOB
  if (late) unchanged.pop_back();
  auto branch = scf::IfOp::create(b, ValueRange(unchanged).getTypes(),
                                  b.make<AnyInRowsOp>(isOver(b.subtract(scores, spread(old, scores)))),
                                  /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, unchanged);

  b.setInsertionPointToStart(branch.thenBlock());
  Value top = b.make<ReduceOp>(old.getType(), ReduceKind::Max, scores,
                               b.getI32IntegerAttr(1));
  Value level = b.select(isOver(b.subtract(top, old)), top, old);
  Value shrink = b.make<math::Exp2Op>(b.subtract(old, level));
  SmallVector<Value> changed{level, shrink};
  if (!late) changed.push_back(b.multiply(sums, spread(shrink, sums)));
  scf::YieldOp::create(b, changed);

  b.setInsertionPointAfter(branch);
  level = branch.getResult(0);
  Value weights = b.make<math::Exp2Op>(b.subtract(scores, spread(level, scores)));
  Value acc =
      b.make<RescaleOp>(op.getAcc(), spread(branch.getResult(1), op.getAcc()));
  op->replaceAllUsesWith(ValueRange{weights, level,
                                    b.add(late ? b.multiply(sums, spread(branch.getResult(1), sums)) : branch.getResult(2), weights), acc});
  op.erase();
}

namespace {
struct SplitSoftmax
    : KernelPass<mla::impl::SplitSoftmaxPassBase<SplitSoftmax>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    for (auto op : collect<OnlineSoftmaxOp>(kernel))
      if (config.warpSpecialize && llvm::isPowerOf2_64(columnsOf(op.getScores())))
        split(op, config);
    return success();
  }
};
} // namespace
