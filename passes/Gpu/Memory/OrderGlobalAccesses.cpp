// Keeps a program's loads and stores of global memory in the order written.
//
//     n = lens[0]          every warp loads this
//     cache[n] = row
//     lens[0] = n + 1      and one thread stores it, perhaps before they have
//
// Two accesses conflict if they go through the same pointer argument and one is
// a store. A barrier that already lies between them is extended to global
// memory; only if there is none is one added.

#include "../Support.h"
#include "Aliasing.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_ORDERGLOBALACCESSESPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// The accesses that some warp may not have finished, each with a barrier that
/// has followed it on every path, if there is one.
using Pending = llvm::MapVector<Operation *, BarrierOp>;

static bool conflict(Operation *first, Operation *second) {
  return baseOf(first) == baseOf(second) &&
         (isa<StoreOp>(first) || isa<StoreOp>(second)) &&
         !storeToOtherColumns(first, second);
}

/// Looks only `depth` ops back, which is as far as the pipeliner's offsets go.
static bool isInvariant(Value value, scf::ForOp loop, unsigned depth = 2) {
  if (loop.isDefinedOutsideOfLoop(value))
    return true;
  Operation *op = value.getDefiningOp();
  return op && depth && isPure(op) && !op->getNumRegions() &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return isInvariant(operand, loop, depth - 1);
         });
}

/// Whether `index`, or its first entry, grows by the step in each iteration.
static bool advances(Value index, scf::ForOp loop) {
  if (auto range = index.getDefiningOp<RangeOp>())
    index = range.getStart();
  while (auto sum = index.getDefiningOp<arith::AddIOp>()) {
    bool isLeft = isInvariant(sum.getRhs(), loop);
    if (!isLeft && !isInvariant(sum.getLhs(), loop))
      return false;
    index = isLeft ? sum.getLhs() : sum.getRhs();
  }
  return index == loop.getInductionVar();
}

/// Whether no two iterations of `loop` have `store` write the same element.
static bool movesOn(StoreOp store, scf::ForOp loop) {
  if (!loop.isDefinedOutsideOfLoop(store.getView()))
    return false;
  int64_t step = getConstantIntValue(loop.getStep()).value_or(1);
  bool runs = runsAlongView(store.getValue().getType(), store.getIndices());
  for (auto [dimension, index] : llvm::enumerate(store.getIndices())) {
    int64_t extent = isTile(index) ? tileType(index).getNumElements() : 1;
    if (runs && dimension + 1 == store.getIndices().size())
      extent = tileType(store.getValue()).getShape().back();
    if (extent <= step && advances(index, loop))
      return true;
  }
  return false;
}

/// Adds the accesses that can be reached from the start of `region` with no
/// barrier for global memory. Returns whether its end can be too.
static bool findExposed(Region &region, SmallVectorImpl<Operation *> &exposed) {
  for (Operation &op : region.getOps()) {
    if (auto barrier = dyn_cast<BarrierOp>(op);
        barrier && barrier.getForGlobal())
      return false;
    if (baseOf(&op))
      exposed.push_back(&op);
    bool passable = !isa<scf::IfOp>(op);
    for (Region &inner : op.getRegions())
      passable |= findExposed(inner, exposed);
    if (!passable)
      return false;
  }
  return true;
}

/// Has the pending accesses that `mustPrecede` picks finish before `point`.
static void finish(Pending &pending, Operation *point,
                   function_ref<bool(Operation *)> mustPrecede) {
  SetVector<BarrierOp> barriers;
  for (auto [access, barrier] : pending)
    if (mustPrecede(access))
      barriers.insert(barrier);
  if (barriers.contains(nullptr)) {
    OpBuilder b(point);
    BarrierOp::create(b, point->getLoc()).setForGlobal(true);
    return pending.clear();
  }
  for (BarrierOp barrier : barriers)
    barrier.setForGlobal(true);
  pending.remove_if(
      [&](const auto &entry) { return barriers.contains(entry.second); });
}

static void order(Region &region, Pending &pending);

/// What precedes the loop is settled ahead of it, and what one iteration leaves
/// for the next at its end, where a loop that runs once loses nothing.
static void orderLoop(scf::ForOp loop, Pending &pending) {
  Pending inner;
  order(loop.getRegion(), inner);
  SmallVector<Operation *> exposed;
  findExposed(loop.getRegion(), exposed);
  auto mustPrecede = [&](Operation *earlier) {
    return llvm::any_of(exposed, [&](Operation *later) {
      return conflict(earlier, later) &&
             !(earlier == later && movesOn(cast<StoreOp>(later), loop));
    });
  };
  finish(inner, loop.getBody()->getTerminator(), mustPrecede);
  finish(pending, loop, mustPrecede);
  // What follows the loop must not add to the cost of each iteration.
  for (Operation *access : inner.keys())
    pending[access] = nullptr;
}

static void orderBranch(scf::IfOp branch, Pending &pending) {
  Pending otherwise = pending;
  order(branch.getThenRegion(), pending);
  order(branch.getElseRegion(), otherwise);
  for (auto [access, barrier] : otherwise)
    if (auto [entry, isNew] = pending.try_emplace(access, barrier);
        entry->second != barrier)
      entry->second = nullptr;
}

static void order(Region &region, Pending &pending) {
  for (Operation &op : region.getOps()) {
    if (auto barrier = dyn_cast<BarrierOp>(op)) {
      if (barrier.getForGlobal())
        pending.clear();
      // A copy goes on reading past barriers, until it is waited for.
      for (auto &[access, first] : pending)
        if (!first && !isa<CopyOp>(access))
          first = barrier;
    } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
      orderLoop(loop, pending);
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      orderBranch(branch, pending);
    } else if (baseOf(&op)) {
      finish(pending, &op,
             [&](Operation *earlier) { return conflict(earlier, &op); });
      pending[&op] = nullptr;
    }
  }
}

namespace {
struct OrderGlobalAccesses
    : KernelPass<mla::impl::OrderGlobalAccessesPassBase<OrderGlobalAccesses>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &) override {
    for (Operation *program : programsOf(kernel)) {
      Pending pending;
      order(program->getRegion(0), pending);
    }
    return success();
  }
};
} // namespace
