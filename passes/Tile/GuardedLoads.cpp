#include "GuardedLoads.h"

#include "../Remarks.h"
#include "Language.h"
#include "TileBuilder.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mla;

static bool isLoad(Operation *op) { return isa<LoadOp, LoadRowsOp>(op); }

static bool feedsDot(Value tile) {
  return llvm::any_of(tile.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (isa<scf::YieldOp>(user) && isa<scf::IfOp>(user->getParentOp()))
      return feedsDot(user->getParentOp()->getResult(use.getOperandNumber()));
    if (isa<SliceOp, ConcatOp, DequantizeOp>(user))
      return feedsDot(user->getResult(0));
    return isa<DotOp>(user);
  });
}

static bool canRunUnguarded(Operation *op) {
  if (!isLoad(op)) {
    auto splat = op->getNumOperands() == 2
                     ? op->getOperand(1).getDefiningOp<SplatOp>()
                     : nullptr;
    bool hasSafeDivisor = splat && getConstantIntValue(splat.getValue()) > 0;
    return !isa<ViewOp>(op) && !op->getNumRegions() && isMemoryEffectFree(op) &&
           (isSpeculatable(op) || hasSafeDivisor);
  }
  Value array = op->getOperand(0);
  auto view = array.getDefiningOp<ViewOp>();
  // A run along the only dimension has no row to hide.
  auto load = dyn_cast<LoadOp>(op);
  bool hasNoRow = load && load.getIndices().size() == 1 &&
                  runsAlongView(load.getType(), load.getIndices());
  return !hasNoRow && !isWritten(view ? view.getBase() : array);
}

static void hideUnless(Operation *load, Value condition) {
  TileBuilder b(load);
  Value row = load->getOperand(1),
        none = b.make<arith::ConstantIntOp>(getElementTypeOrSelf(row), -1);
  if (auto tile = dyn_cast<RankedTensorType>(row.getType())) {
    condition = b.make<SplatOp>(tile.clone(b.getI1Type()), condition);
    none = b.make<SplatOp>(tile, none);
  }
  load->setOperand(1, b.make<arith::SelectOp>(condition, row, none));
}

/// A branch that chooses between a hidden load and zeros gives just that load.
static void replaceChoiceOfZeros(scf::IfOp branch, Operation *load) {
  auto plain = dyn_cast<LoadOp>(load);
  if (!branch.getNumResults() ||
      (plain &&
       isa<Float8E8M0FNUType>(plain.getView().getType().getStoredType())))
    return;
  for (auto [result, taken, other] :
       llvm::zip(branch.getResults(), branch.thenYield().getOperands(),
                 branch.elseYield().getOperands())) {
    auto splat = other.getDefiningOp<SplatOp>();
    if (taken == load->getResult(0) &&
        matchPattern(splat ? splat.getValue() : other, m_PosZeroFloat()))
      result.replaceAllUsesWith(taken);
  }
}

void mla::hoistGuardedLoads(scf::IfOp branch) {
  auto stops = [](Operation *op) {
    return isa<scf::ForOp, AwaitPreviousOp>(op) ? WalkResult::interrupt()
                                                : WalkResult::advance();
  };
  if (!branch->getParentOfType<scf::ForOp>() ||
      branch->walk(stops).wasInterrupted())
    return;
  Block *taken = branch.thenBlock();
  BackwardSliceOptions options(
      [&](Operation *op) { return op->getBlock() == taken; });
  options.inclusive = options.omitBlockArguments = true;
  for (Operation *load : llvm::to_vector(llvm::make_pointer_range(*taken))) {
    SetVector<Operation *> slice;
    if (!isLoad(load) || load->getBlock() != taken ||
        !feedsDot(load->getResult(0)) ||
        failed(getBackwardSlice(load, &slice, options)) ||
        !llvm::all_of(slice, canRunUnguarded))
      continue;
    for (Operation *op : slice) {
      op->moveBefore(branch);
      if (isLoad(op))
        hideUnless(op, branch.getCondition());
    }
    replaceChoiceOfZeros(branch, load);
    remarkDone(load, "normalize", "this load moves out of its branch");
  }
}
