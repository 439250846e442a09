// Lets a store to shared memory share the barrier of an earlier vote.
//
// In online softmax the warps vote on whether a row's level must rise, which it
// seldom must, and then hand each other the weights:
//
//     vote                         store weights(scores)
//     if so: change scores    =>   vote
//     store weights(scores)        if so: change scores, store again, barrier
//     barrier

#include "../Support.h"

#include "mlir/Analysis/SliceAnalysis.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_SPECULATESTORESPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// The first op of the exchange between warps that yields `condition`, if any.
static Operation *startOfVote(Value condition) {
  if (auto barrier = condition.getDefiningOp<BarrierOp>())
    return barrier;
  auto reduce = condition.getDefiningOp<ReduceOp>();
  auto load =
      reduce ? reduce.getSource().getDefiningOp<SharedLoadOp>() : nullptr;
  if (load)
    for (Operation *user : load.getBuffer().getUsers())
      if (isa<SharedStoreOp>(user))
        return user;
  return nullptr;
}

/// The ops after `vote` that `store` needs, besides `branch`. Fails unless they
/// can all be repeated.
static FailureOr<SetVector<Operation *>>
sliceOf(SharedStoreOp store, scf::IfOp branch, Operation *vote) {
  bool needsBranch = false;
  BackwardSliceOptions options([&](Operation *op) {
    needsBranch |= op == branch;
    return op != branch && op->getBlock() == vote->getBlock() &&
           !op->isBeforeInBlock(vote) && !isa<AllocOp>(op);
  });
  options.omitBlockArguments = true;
  SetVector<Operation *> slice;
  if (failed(getBackwardSlice(store.getOperation(), &slice, options)) ||
      !needsBranch || !llvm::all_of(slice, [](Operation *op) {
        return !op->getNumRegions() && isPure(op) && !mayTrap(op);
      }))
    return failure();
  return slice;
}

static void speculate(scf::IfOp branch, Operation *vote, SharedStoreOp store,
                      ArrayRef<Operation *> slice) {
  SmallVector<Value> handedOn;
  for (Operation *op : slice)
    for (Value result : op->getResults())
      if (branch->isBeforeInBlock(op) &&
          !isa<arith::TruncFOp, arith::ConstantOp>(op) &&
          llvm::any_of(result.getUsers(), [&](Operation *user) {
            return user != store && !llvm::is_contained(slice, user);
          }))
        handedOn.push_back(result);

  IRRewriter b(branch);
  auto storeFor = [&](scf::YieldOp yield, Operation *point) {
    IRMapping copies;
    copies.map(branch.getResults(), yield.getOperands());
    b.setInsertionPoint(point);
    for (Operation *op : slice)
      b.clone(*op, copies);
    b.clone(*store, copies);
    for (Value value : handedOn)
      yield.getResultsMutable().append(copies.lookup(value));
  };
  hoistAbove(store.getBuffer().getDefiningOp(), vote);
  storeFor(branch.elseYield(), vote);
  storeFor(branch.thenYield(), branch.thenYield());
  BarrierOp::create(b, store.getLoc());
  store.erase();

  b.setInsertionPoint(branch);
  auto wider = scf::IfOp::create(b, branch.getLoc(),
                                 branch.thenYield().getOperandTypes(),
                                 branch.getCondition(), false, false);
  wider.getThenRegion().takeBody(branch.getThenRegion());
  wider.getElseRegion().takeBody(branch.getElseRegion());
  b.replaceAllUsesWith(handedOn, wider.getResults().take_back(handedOn.size()));
  b.replaceOp(branch, wider.getResults().drop_back(handedOn.size()));
}

static void speculatePast(scf::IfOp branch) {
  Operation *vote = startOfVote(branch.getCondition());
  if (!vote || vote->getBlock() != branch->getBlock() ||
      !branch.getNumResults() ||
      !branch.elseBlock()->without_terminator().empty())
    return;
  for (Value value : branch.elseYield().getOperands())
    if (Operation *source = value.getDefiningOp();
        source && source->getBlock() == vote->getBlock() &&
        !source->isBeforeInBlock(vote))
      return;
  for (Operation *op = branch->getNextNode(); op; op = op->getNextNode()) {
    auto store = dyn_cast<SharedStoreOp>(op);
    // A buffer that was made earlier may still be in use at the vote.
    if (!store ||
        store.getBuffer().getDefiningOp()->getBlock() != op->getBlock() ||
        store.getBuffer().getDefiningOp()->isBeforeInBlock(branch))
      continue;
    if (auto slice = sliceOf(store, branch, vote); succeeded(slice))
      return speculate(branch, vote, store, slice->getArrayRef());
  }
}

namespace {
struct SpeculateStores
    : KernelPass<mla::impl::SpeculateStoresPassBase<SpeculateStores>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &) override {
    llvm::for_each(collect<scf::IfOp>(kernel), speculatePast);
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace
