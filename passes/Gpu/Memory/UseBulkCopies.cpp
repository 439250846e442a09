// Gives consecutive rows to the copy engine.
//
// A pipelined loop's copies and its wait become:
//
//     if the rows are a run: bulk copies; else: the lanes' copies
//     commit_to
//     ...
//     await
//
// So a tile needs no barrier before it is read. One is still
// needed before its slot is filled again. With enough stages the copies can
// afford to start behind a barrier that the loop has anyway.

#include "../../Remarks.h"
#include "../Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_USEBULKCOPIESPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

static void forgetRun(CopyOp copy) {
  copy.getIsRunMutable().clear();
  copy.getFirstMutable().clear();
  copy.removeAlongAttr();
}

/// Puts `copies` in a branch that has bulk copies on its other side.
static scf::IfOp branchOnRun(ImplicitLocOpBuilder b, ArrayRef<CopyOp> copies,
                             Value signals, bool allowsTma) {
  CopyOp first = copies.front();
  Value isRun = first.getIsRun();
  for (CopyOp copy : llvm::drop_begin(copies))
    isRun = b.createOrFold<arith::AndIOp>(isRun, copy.getIsRun());
  if (!allowsTma)
    isRun = arith::ConstantIntOp::create(b, 0, 1);
  auto branch = scf::IfOp::create(b, isRun, /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.thenBlock());
  for (CopyOp copy : copies) {
    BulkCopyOp::create(b, copy.getView(), copy.getFirst(), copy.getBuffer(),
                       copy.getSlot(), signals, copy.getAlong().value_or(0));
    remarkDone(copy, "bulk", "TMA fetches this tile");
    forgetRun(copy);
    copy.getEnabledMutable().clear();
    copy->moveBefore(branch.elseYield());
  }

  // Only the lanes' copies need an index for each row.
  sinkTiles(branch.getElseRegion());
  return branch;
}

static bool feedsGroups(ArrayRef<CopyOp> copies) {
  return llvm::any_of(
      copies, [](CopyOp copy) { return isReadByGroups(copy.getBuffer()); });
}

/// Waiting at once, for the rare tile, spares the readers a fence for every
/// one.
static void awaitCopies(ImplicitLocOpBuilder &b) {
  CommitOp::create(b);
  WaitOp::create(b, ValueRange(), 0, 0);
}

/// Replaces the runs among the copies into a channel that `commit` closes.
static void expandTransfer(CommitToOp commit) {
  SmallVector<CopyOp> runs;
  bool hasOthers = false;
  for (CopyOp copy : commit->getBlock()->getOps<CopyOp>())
    if (copy.getSlot() == commit.getSlot()) {
      if (copy.getIsRun())
        runs.push_back(copy);
      else
        hasOthers = true;
    }
  if (runs.empty())
    return;
  ImplicitLocOpBuilder b(commit.getLoc(), runs.back()->getNextNode());
  scf::IfOp branch =
      branchOnRun(b, runs, commit.getSignals(), /*allowsTma=*/true);
  if (hasOthers || !commit.getForGroups())
    return;
  b.setInsertionPoint(branch.elseYield());
  awaitCopies(b);
  BarrierOp::create(b).setForGroups(true);
  commit.setCopies(false);
  commit.setForGroups(false);
}

/// Replaces the copies into `rings` that `commit` closes, if there are any.
static scf::IfOp expandGroup(CommitOp commit, ArrayRef<Value> rings,
                             Value signals, bool allowsTma) {
  SmallVector<CopyOp> copies;
  for (Operation *op = commit->getPrevNode(); op && !isa<CommitOp>(op);
       op = op->getPrevNode())
    if (auto copy = dyn_cast<CopyOp>(op);
        copy && llvm::is_contained(rings, copy.getBuffer()))
      copies.insert(copies.begin(), copy);
  if (copies.empty())
    return nullptr;

  ImplicitLocOpBuilder b(commit.getLoc(), commit);
  Value enabled = copies.front().getEnabled();
  auto wanted = scf::IfOp::create(
      b, enabled ? enabled : arith::ConstantIntOp::create(b, 1, 1));
  b.setInsertionPointToStart(wanted.thenBlock());
  scf::IfOp branch = branchOnRun(b, copies, signals, allowsTma);
  Value slot = copies.front().getSlot();
  b.setInsertionPoint(branch.thenYield());
  CommitToOp::create(b, signals, slot);
  b.setInsertionPoint(branch.elseYield());
  bool forGroups = feedsGroups(copies);
  if (forGroups)
    awaitCopies(b);
  CommitToOp::create(b, signals, slot, !forGroups, forGroups);
  commit.erase();
  return wanted;
}

/// The first op that a barrier will precede, as it reads what the warps stored.
static Operation *firstExchange(scf::ForOp loop) {
  for (SharedLoadOp load : loop.getOps<SharedLoadOp>())
    for (Operation *user : load.getBuffer().getUsers())
      if (isa<SharedStoreOp>(user) && user->getBlock() == load->getBlock() &&
          user->isBeforeInBlock(load))
        return load;
  return nullptr;
}

static void placeCopies(scf::IfOp copies, scf::ForOp loop,
                        const GpuConfig &config) {
  Operation *exchange = config.stages > 2 && loop.getOps<GroupDotOp>().empty()
                            ? firstExchange(loop)
                            : nullptr;
  OpBuilder b(copies);
  if (exchange && copies->isBeforeInBlock(exchange))
    copies->moveAfter(exchange);
  else
    BarrierOp::create(b, copies.getLoc());
  // New indices are loaded once the copies are done with the old.
  for (LoadOp load : llvm::to_vector(loop.getOps<LoadOp>()))
    if (load->isBeforeInBlock(copies) &&
        llvm::all_of(load->getUsers(), llvm::IsaPred<scf::YieldOp>))
      load->moveAfter(copies);
}

/// The first op of the loop that reads one of `rings`, and the slot that it
/// reads.
static std::pair<Operation *, Value> firstReader(scf::ForOp loop,
                                                 ArrayRef<Value> rings) {
  for (Operation &op : *loop.getBody())
    for (Operation *inner : collect<Operation *>(&op))
      for (OpOperand &use : inner->getOpOperands())
        if (isa<SharedLoadOp, GroupDotOp>(inner) &&
            llvm::is_contained(rings, use.get()))
          return {&op, inner->getOperand(use.getOperandNumber() + 1)};
  return {};
}

static void useBulkCopies(scf::ForOp loop, const GpuConfig &config) {
  SmallVector<Value> rings;
  for (CopyOp copy : loop.getOps<CopyOp>())
    if (copy.getIsRun() && copy.getEnabled())
      rings.push_back(copy.getBuffer());
  auto [reader, slot] = firstReader(loop, rings);
  if (!reader)
    return;

  auto b = ImplicitLocOpBuilder::atBlockBegin(
      loop.getLoc(), &loop->getParentOfType<func::FuncOp>().front());
  Value signals = AllocOp::create(
      b,
      SharedType::get(b.getContext(), config.stages,
                      RankedTensorType::get({1}, b.getI64Type())),
      nullptr);
  // The lanes' copies start sooner, which counts for the first tiles. But wgmma
  // would have to wait for them at once.
  bool startsWithTma = llvm::any_of(rings, isReadByGroups);
  for (CommitOp commit : llvm::to_vector(loop->getBlock()->getOps<CommitOp>()))
    expandGroup(commit, rings, signals, startsWithTma);
  for (CommitOp commit : llvm::to_vector(loop.getOps<CommitOp>()))
    if (scf::IfOp copies = expandGroup(commit, rings, signals, true))
      placeCopies(copies, loop, config);

  // The loop's wait also served the tiles that were copied once, ahead of it.
  SetVector<Value> others;
  for (Operation *user : llvm::to_vector(rings.front().getUsers()))
    if (auto wait = dyn_cast<WaitOp>(user)) {
      others.insert_range(wait.getBuffers());
      wait.erase();
    }
  others.set_subtract(rings);
  b.setInsertionPoint(loop);
  if (!others.empty())
    WaitOp::create(b, others.getArrayRef(), 0, 0);
  // What comes before the loop then asks for no barrier within it.
  BarrierOp::create(b);
  b.setInsertionPoint(reader);
  AwaitOp::create(b, signals, slot);
}

namespace {
struct UseBulkCopies
    : KernelPass<mla::impl::UseBulkCopiesPassBase<UseBulkCopies>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    llvm::for_each(collect<CommitToOp>(kernel), expandTransfer);
    for (scf::ForOp loop : collect<scf::ForOp>(kernel))
      useBulkCopies(loop, config.at(loop));
    kernel.walk(forgetRun);
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace
