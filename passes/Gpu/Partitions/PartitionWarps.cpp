// Gives loads, scores and sums each their own warps.
//
// In attention, the matrix unit then works on one tile's P.V while the next
// tile's softmax is computed, and while a third is copied or widened.

#include "../../Remarks.h"
#include "Channels.h"
#include "Registers.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_PARTITIONWARPSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

namespace {
/// Copies the ops of a slice. Loops and branches keep the results that it uses.
class SliceCloner {
public:
  SliceCloner(const Slice &slice, Block *into)
      : slice(slice), b(OpBuilder::atBlockEnd(into)) {
    received.insert_range(llvm::make_second_range(slice.received));
  }
  void clone(Block &block);

private:
  SmallVector<Value> kept(Operation *op, ValueRange values) const;
  SmallVector<Value> copiesOf(ValueRange values) const;
  void cloneBody(Block &from, Block *into);
  void cloneLoop(scf::ForOp loop);
  void cloneBranch(scf::IfOp branch);

  const Slice &slice;
  DenseSet<Value> received;
  OpBuilder b;
  IRMapping copies;
};
} // namespace

/// Those of `values` that go with a result of `op` that the slice carries.
SmallVector<Value> SliceCloner::kept(Operation *op, ValueRange values) const {
  SmallVector<Value> some;
  for (auto [result, value] : llvm::zip(op->getResults(), values))
    if (slice.values.contains(result) && !received.contains(result))
      some.push_back(value);
  return some;
}

SmallVector<Value> SliceCloner::copiesOf(ValueRange values) const {
  return llvm::map_to_vector(
      values, [&](Value value) { return copies.lookupOrDefault(value); });
}

void SliceCloner::cloneBody(Block &from, Block *into) {
  OpBuilder::InsertionGuard guard(b);
  into->clear();
  b.setInsertionPointToStart(into);
  clone(from);
  Operation *yield = from.getTerminator();
  scf::YieldOp::create(
      b, yield->getLoc(),
      copiesOf(kept(from.getParentOp(), yield->getOperands())));
}

void SliceCloner::cloneLoop(scf::ForOp loop) {
  SmallVector<Value> bounds =
      copiesOf({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
  auto made = scf::ForOp::create(
      b, loop.getLoc(), bounds[0], bounds[1], bounds[2],
      copiesOf(kept(loop, loop.getInits())), nullptr, loop.getUnsignedCmp());
  copies.map(loop.getInductionVar(), made.getInductionVar());
  copies.map(kept(loop, loop.getRegionIterArgs()), made.getRegionIterArgs());
  cloneBody(*loop.getBody(), made.getBody());
  copies.map(kept(loop, loop.getResults()), made.getResults());
}

void SliceCloner::cloneBranch(scf::IfOp branch) {
  SmallVector<Value> results = kept(branch, branch.getResults());
  auto made =
      scf::IfOp::create(b, branch.getLoc(), ValueRange(results).getTypes(),
                        copies.lookupOrDefault(branch.getCondition()),
                        /*withElseRegion=*/branch.elseBlock());
  cloneBody(*branch.thenBlock(), made.thenBlock());
  if (branch.elseBlock())
    cloneBody(*branch.elseBlock(), made.elseBlock());
  copies.map(results, made.getResults());
}

void SliceCloner::clone(Block &block) {
  for (Operation &op : block) {
    if (!slice.ops.contains(&op))
      continue;
    if (auto loop = dyn_cast<scf::ForOp>(op))
      cloneLoop(loop);
    else if (auto branch = dyn_cast<scf::IfOp>(op))
      cloneBranch(branch);
    else
      b.clone(op, copies);
    if (Value value = slice.received.lookup(&op))
      copies.map(value, copies.lookup(op.getResult(0)));
  }
}

/// What only one way of storing the sums needs is left to that way.
static void sinkIntoBranches(PartitionOp sums) {
  for (scf::IfOp branch : collect<scf::IfOp>(sums))
    if (!collect<StoreOp>(branch).empty() &&
        collect<scf::ForOp>(branch).empty())
      sinkTiles(branch->getRegions());
}

namespace {
struct PartitionWarps
    : KernelPass<mla::impl::PartitionWarpsPassBase<PartitionWarps>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (!config.warpSpecialize || !kernel.getOps<PartitionOp>().empty())
      return success();
    Roles roles;
    if (failed(roles.assign(kernel)))
      return failure();
    SetVector<Operation *> channels = buildChannels(kernel, roles, config);
    SmallVector<Operation *> whole;
    for (Operation &op : kernel.front().without_terminator())
      if (!channels.contains(&op))
        whole.push_back(&op);

    auto b = ImplicitLocOpBuilder::atBlockTerminator(kernel.getLoc(),
                                                     &kernel.front());
    SmallVector<PartitionOp> partitions;
    unsigned firstWarp = 0;
    auto add = [&](Role role, StringRef name, unsigned warps) {
      auto partition = PartitionOp::create(b, name, firstWarp, warps,
                                           /*registers=*/0);
      SliceCloner(roles[role], &partition.getRegion().emplaceBlock())
          .clone(kernel.front());
      remarkDone(kernel, "warp_specialize",
                 Twine(warps) + " warps take the " + name);
      partitions.push_back(partition);
      firstWarp += warps;
    };
    unsigned group = config.target->groupInstruction->warps();
    add(Role::Sums, "sums", config.warps());
    if (llvm::any_of(roles[Role::Scores].ops, llvm::IsaPred<GroupDotOp>))
      add(Role::Scores, "scores", group);
    add(Role::Loads, "loads", group);
    // A thread may not end while its copies are in flight.
    b.setInsertionPointToEnd(partitions.back().getBody());
    CommitOp::create(b);
    WaitOp::create(b, ValueRange(), 0, 0);

    for (Operation *op : whole)
      op->dropAllReferences();
    for (Operation *op : llvm::reverse(whole))
      op->erase();
    eraseDeadOps(kernel);
    sinkIntoBranches(partitions.front());
    return shareRegisters(kernel, partitions, config);
  }
};
} // namespace
