// Starts an innermost loop's loads some iterations early.
//
// With three stages and page indices, iteration i becomes:
//
//     wait for tile i
//     load the indices of tile i + 3
//     start copying tile i + 2, into the slot that held tile i - 1
//     compute on tile i
//
// With two stages the wait usually comes after the copy, or nothing would be in
// flight across it. This file only chooses the schedule; upstream expands the
// loop.

#include "../../Remarks.h"
#include "../Support.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/SCF/Transforms/Transforms.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_PIPELINELOOPSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// The most elements that a lane holds for a later iteration, of a tile that
/// does not go through shared memory.
static constexpr unsigned fewLoads = 16;

namespace {
class LoopPipeliner {
public:
  LoopPipeliner(scf::ForOp loop, const GpuConfig &config)
      : loop(loop), config(config), rewriter(loop.getContext()) {}
  LogicalResult run();

private:
  using Ops = SmallVector<Operation *>;

  /// Group dots run on their own for long enough to hide the issuing of copies.
  bool waitsFirst() { return config.stages > 2 || hasGroupDots(); }
  bool hasGroupDots() { return !loop.getOps<GroupDotOp>().empty(); }
  bool canRunEarly(Operation *op);
  LogicalResult loadAhead();
  void findTransfers();
  Operation *exchangeAfterReads();
  void detach(Operation *op, Ops &stage, IRMapping &clones);
  void addSlotCounter(Ops &stage);
  void postponeWaits();
  WaitOp buildRings(Ops &copyOps);
  LogicalResult expand(ArrayRef<std::pair<Ops, unsigned>> groups);

  scf::ForOp loop;
  GpuConfig config;
  IRRewriter rewriter;
  SmallVector<CopyOp> copies;
  /// Tiles that reach shared memory through registers.
  SmallVector<SharedStoreOp> stores;
  DenseMap<Operation *, bool> runsEarly;
  Ops indexOps;
  IRMapping indexClones;
  SmallVector<Value> awaited;
};
} // namespace

/// Whether the op's operands depend on nothing that an earlier iteration makes
/// or stores. A view bounds a load in any iteration, unless it is made for one
/// that never comes.
bool LoopPipeliner::canRunEarly(Operation *op) {
  if (auto known = runsEarly.find(op); known != runsEarly.end())
    return known->second;
  if (Value base = baseOf(op);
      isa<ViewOp>(op) || (base && isWrittenIn(loop, base)))
    return false;
  return runsEarly[op] = llvm::all_of(op->getOperands(), [&](Value operand) {
           if (loop.isDefinedOutsideOfLoop(operand) ||
               operand == loop.getInductionVar())
             return true;
           Operation *source = operand.getDefiningOp();
           return source && !source->getNumRegions() &&
                  (isa<LoadOp, AllocOp>(source) ||
                   isMemoryEffectFree(source)) &&
                  canRunEarly(source);
         });
}

void LoopPipeliner::findTransfers() {
  // No load may move ahead of an arrival, or of the previous kernel's end.
  if (llvm::any_of(collect<Operation *>(loop),
                   llvm::IsaPred<ArriveOp, AwaitPreviousOp>))
    return;
  for (Operation &op : *loop.getBody()) {
    if (auto copy = dyn_cast<CopyOp>(op); copy && canRunEarly(copy))
      copies.push_back(copy);
    else if (copy)
      remarkDeclined(copy, "stages",
                     "this load needs what an earlier iteration makes");
    auto store = dyn_cast<SharedStoreOp>(op);
    auto load = store ? store.getValue().getDefiningOp<LoadOp>() : nullptr;
    if (load && canRunEarly(store))
      stores.push_back(store);
  }
}

/// A reduction across warps after which the next tiles may be stored, if the
/// loop needs one and has the stages for it.
Operation *LoopPipeliner::exchangeAfterReads() {
  if (stores.empty() || copies.empty() || !copies.front().getIsRun() ||
      config.stages < 3)
    return nullptr;
  auto follows = [&](ReduceOp reduce, SharedStoreOp store) {
    return llvm::all_of(store.getBuffer().getUsers(), [&](Operation *user) {
      return user->getBlock() == loop.getBody() &&
             user->isBeforeInBlock(reduce);
    });
  };
  for (ReduceOp reduce : loop.getOps<ReduceOp>())
    if (isTile(reduce) &&
        crossesWarps(reduce, layoutOf(reduce.getSource().getType())) &&
        llvm::all_of(stores, [&](SharedStoreOp store) {
          return follows(reduce, store);
        }))
      return reduce;
  return nullptr;
}

/// Gives `op` its own copy of the arithmetic behind its operands, which is
/// cheaper than carrying the results from stage to stage. The loads among it go
/// to the first stage.
void LoopPipeliner::detach(Operation *op, Ops &stage, IRMapping &clones) {
  for (OpOperand &operand : op->getOpOperands()) {
    Operation *source = operand.get().getDefiningOp();
    if (!source || !loop->isProperAncestor(source))
      continue;
    if (isa<LoadOp>(source)) {
      if (!llvm::is_contained(indexOps, source))
        detach(source, indexOps, indexClones);
      continue;
    }
    if (!clones.contains(operand.get())) {
      Operation *clone = OpBuilder(source).clone(*source);
      clones.map(source->getResults(), clone->getResults());
      detach(clone, stage, clones);
    }
    operand.set(clones.lookup(operand.get()));
  }
  stage.push_back(op);
}

/// Adds a loop-carried value that counts round the ring.
void LoopPipeliner::addSlotCounter(Ops &stage) {
  Location loc = loop.getLoc();
  rewriter.setInsertionPoint(loop);
  auto constant = [&](int value) -> Value {
    return arith::ConstantIntOp::create(rewriter, loc, value, 32);
  };
  Value zero = constant(0), one = constant(1),
        last = constant(config.stages - 1);
  auto advance = [&](OpBuilder &b, Location, ArrayRef<BlockArgument> slot) {
    auto next = arith::AddIOp::create(b, loc, slot[0], one);
    stage.push_back(next);
    if (llvm::isPowerOf2_32(config.stages)) {
      stage.push_back(arith::AndIOp::create(b, loc, next, last));
    } else {
      auto wraps = arith::CmpIOp::create(b, loc, arith::CmpIPredicate::eq,
                                         slot[0], last);
      stage.append({wraps, arith::SelectOp::create(b, loc, wraps, zero, next)});
    }
    return SmallVector<Value>{stage.back()->getResult(0)};
  };
  loop = cast<scf::ForOp>(
      *loop.replaceWithAdditionalYields(rewriter, zero, false, advance));
}

/// Keeps the wait for a tile that only the loop needs from delaying its copies.
void LoopPipeliner::postponeWaits() {
  auto isInLoop = [&](Operation *op) { return loop->isAncestor(op); };
  for (WaitOp wait : llvm::to_vector(loop->getBlock()->getOps<WaitOp>())) {
    if (wait.getBuffers().size() != 1 || loop->isBeforeInBlock(wait))
      continue;
    Value buffer = wait.getBuffers().front();
    // A store must not overtake the copy.
    if (llvm::any_of(buffer.getUsers(), [&](Operation *user) {
          return isa<CopyOp>(user) &&
                 isWrittenIn(loop->getParentOp(), baseOf(user));
        }))
      continue;
    // Earlier copies land first, so the loop's own wait serves.
    if (llvm::all_of(buffer.getUsers(), [&](Operation *user) {
          return isa<CopyOp, WaitOp>(user) || isInLoop(user);
        })) {
      awaited.push_back(buffer);
      wait.erase();
    }
  }
}

/// Turns the copies' buffers into rings, with one commit and one wait for all.
WaitOp LoopPipeliner::buildRings(Ops &copyOps) {
  Ops lastStage;
  addSlotCounter(copyOps);
  addSlotCounter(lastStage);
  Value writeSlot = loop.getRegionIterArgs().end()[-2];
  Value readSlot = loop.getRegionIterArgs().back();
  unsigned instructions = 0;
  for (CopyOp copy : copies) {
    TypedValue<SharedType> buffer = copy.getBuffer();
    RankedTensorType tile = buffer.getType().getTile();
    instructions +=
        slotBytes(buffer.getType()) / copy.getBytes() / config.block.threads();
    awaited.push_back(buffer);
    buffer.setType(SharedType::get(loop.getContext(), config.stages, tile));
    copy.getSlotMutable().set(writeSlot);
    for (Operation *user : llvm::to_vector(buffer.getUsers()))
      if (auto read = dyn_cast<SharedLoadOp>(user)) {
        read.getSlotMutable().set(readSlot);
      } else if (auto dot = dyn_cast<GroupDotOp>(user)) {
        if (dot.getLhs() == buffer)
          dot.getLhsSlotMutable().assign(readSlot);
        if (dot.getRhs() == buffer)
          dot.getRhsSlotMutable().assign(readSlot);
      } else if (isa<WaitOp>(user)) {
        if (auto commit = dyn_cast<CommitOp>(user->getPrevNode()))
          commit.erase();
        user->erase();
      }
  }
  postponeWaits();
  rewriter.setInsertionPoint(loop.getBody()->getTerminator());
  copyOps.push_back(CommitOp::create(rewriter, loop.getLoc()));
  unsigned groups = waitsFirst() ? config.stages - 2 : 1;
  return WaitOp::create(rewriter, loop.getLoc(), awaited, groups,
                        groups * instructions);
}

/// Moves the work on tiles that were loaded ahead of the loop to after the
/// first copies, so that the loads and the copies wait for memory together.
static void overlapPrologue(scf::ForOp loop, ArrayRef<Operation *> prologue) {
  SetVector<Operation *> needed, deferred;
  for (Operation *op : prologue)
    (void)getBackwardSlice(op, &needed, BackwardSliceOptions(nullptr));
  for (Operation &op :
       llvm::make_range(loop->getBlock()->begin(), loop->getIterator())) {
    bool waits = llvm::any_of(op.getOperands(), [&](Value operand) {
      Operation *source = operand.getDefiningOp();
      return source && (deferred.contains(source) ||
                        (isa<LoadOp>(source) && isTile(operand)));
    });
    auto store = dyn_cast<SharedStoreOp>(op);
    bool readInLoopOnly =
        store &&
        llvm::all_of(store.getBuffer().getUsers(), [&](Operation *user) {
          return user == store || loop->isAncestor(user);
        });
    bool movable =
        !op.getNumRegions() && (isMemoryEffectFree(&op) || readInLoopOnly);
    if (waits && movable && !needed.contains(&op) &&
        !llvm::is_contained(prologue, &op))
      deferred.insert(&op);
  }
  Operation *point = loop;
  for (Operation *op : llvm::reverse(deferred)) {
    auto comesLater = [&](Operation *user) {
      Operation *peer = loop->getBlock()->findAncestorOpInBlock(*user);
      return !peer->isBeforeInBlock(point);
    };
    if (llvm::all_of(op->getUsers(), comesLater)) {
      op->moveBefore(point);
      point = op;
    }
  }
}

/// Makes `op` harmless in an iteration that is not `enabled`.
static Operation *predicate(RewriterBase &, Operation *op, Value enabled) {
  if (auto copy = dyn_cast<CopyOp>(op))
    copy.getEnabledMutable().assign(enabled);
  if (!mayTrap(op))
    return op;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Value divisor = op->getOperand(1);
  Value one = arith::ConstantIntOp::create(b, getElementTypeOrSelf(divisor), 1);
  if (isTile(divisor))
    one = SplatOp::create(b, divisor.getType(), one);
  op->setOperand(1, arith::SelectOp::create(b, enabled, divisor, one));
  return op;
}

LogicalResult LoopPipeliner::expand(ArrayRef<std::pair<Ops, unsigned>> groups) {
  Ops prologue;
  scf::PipeliningOption options;
  options.peelEpilogue = false;
  options.supportDynamicLoops = true;
  options.getScheduleFn = [&](scf::ForOp, auto &schedule) {
    for (const auto &[ops, stage] : groups)
      for (Operation *op : ops)
        schedule.emplace_back(op, stage);
  };
  options.predicateFn = predicate;
  options.annotateFn =
      [&](Operation *op, scf::PipeliningOption::PipelinerPart part, unsigned) {
        if (part == scf::PipeliningOption::PipelinerPart::Prologue)
          prologue.push_back(op);
      };
  Location loc = loop.getLoc();
  rewriter.setInsertionPoint(loop);
  FailureOr<scf::ForOp> expanded =
      scf::pipelineForLoop(rewriter, loop, options);
  if (failed(expanded))
    return emitError(loc,
                     "this loop cannot be pipelined; compile it with stages=1");
  // Copies past the last iteration must land before their buffers are reused.
  rewriter.setInsertionPointAfter(*expanded);
  if (!awaited.empty())
    WaitOp::create(rewriter, loc, awaited, 0, 0);
  // Copying tiles that a short loop does not need is safe, and with no branch
  // in the way nothing that waits for memory gets scheduled ahead of the
  // copies. But nothing would wait for a bulk copy of such a tile.
  for (Operation *op : prologue)
    if (auto copy = dyn_cast<CopyOp>(op); copy && !copy.getIsRun())
      copy.getEnabledMutable().clear();
  // The first tiles' indices are all asked for together.
  auto *firstCopy = llvm::find_if(prologue, llvm::IsaPred<CopyOp>);
  for (Operation *op : llvm::make_range(firstCopy, prologue.end()))
    if (isa<LoadOp>(op) && !(isTile(op->getResult(0)) &&
                             tileType(op->getResult(0)).getRank() == 2))
      hoistAbove(op, *firstCopy);
  overlapPrologue(*expanded, prologue);
  return success();
}

/// A loop that fills a channel runs ahead of its readers already. It only has
/// to keep from waiting for its own loads: values start one iteration early,
/// and the indices that they need two.
LogicalResult LoopPipeliner::loadAhead() {
  Ops loads(llvm::to_vector_of<Operation *>(loop.getOps<LoadOp>())), loadOps,
      rest;
  if (loads.empty() || hasGroupDots() ||
      !llvm::all_of(loads, [&](Operation *op) { return canRunEarly(op); }))
    return success();
  IRMapping clones;
  for (Operation *load : llvm::reverse(loads))
    if (!llvm::is_contained(indexOps, load))
      detach(load, loadOps, clones);
  for (Operation &op : loop.getBody()->without_terminator())
    if (!llvm::is_contained(indexOps, &op) && !llvm::is_contained(loadOps, &op))
      rest.push_back(&op);
  unsigned stage = !indexOps.empty();
  return expand({{rest, stage + 1}, {loadOps, stage}, {indexOps, 0}});
}

LogicalResult LoopPipeliner::run() {
  // Upstream cannot carry a value that the body only passes on, and takes
  // every loop's bounds to be signed.
  if (llvm::any_of(loop.getYieldedValues(), llvm::IsaPred<BlockArgument>) ||
      loop.getUnsignedCmp())
    return success();
  if (loop->getParentOfType<PartitionOp>()) {
    for (CopyOp copy : loop.getOps<CopyOp>())
      remarkDone(copy, "stages", "this load runs ahead, in its own warps");
    return loadAhead();
  }
  findTransfers();
  if (copies.empty() && stores.empty())
    return success();

  Ops copyOps, loadOps, storeOps, computeOps, waitOps;
  IRMapping copyClones, loadClones;
  for (CopyOp copy : copies) {
    copy.getBuffer().getDefiningOp()->moveBefore(loop);
    detach(copy, copyOps, copyClones);
  }
  for (SharedStoreOp store : stores) {
    store.getBuffer().getDefiningOp()->moveBefore(loop);
    detach(store.getValue().getDefiningOp(), loadOps, loadClones);
    storeOps.push_back(store);
  }
  // A few more numbers, such as a row of scales, wait in registers.
  SmallVector<LoadOp> loads(loop.getOps<LoadOp>());
  for (LoadOp load : llvm::reverse(loads))
    if (!llvm::is_contained(indexOps, load) &&
        !llvm::is_contained(loadOps, load) && canRunEarly(load) &&
        (!isTile(load) || layoutOf(load.getType()).numRegisters() <= fewLoads))
      detach(load, loadOps, loadClones);
  for (const Ops *ops : {&copyOps, &loadOps})
    for (Operation *op :
         llvm::make_filter_range(*ops, llvm::IsaPred<CopyOp, LoadOp>))
      remarkDone(op, "stages", "this load starts in an earlier iteration");
  if (!copies.empty()) {
    waitOps.push_back(buildRings(copyOps));
  } else if (config.target->countedAccesses) {
    // One wait for all the loads stands in for one before each store.
    rewriter.setInsertionPoint(stores.front());
    storeOps.insert(storeOps.begin(), WaitOp::create(rewriter, loop.getLoc(),
                                                     ValueRange(), 0, 0));
  }

  DenseSet<Operation *> scheduled;
  for (const Ops *ops : {&indexOps, &copyOps, &loadOps, &storeOps, &waitOps})
    scheduled.insert_range(*ops);
  for (Operation &op : loop.getBody()->without_terminator())
    if (!scheduled.contains(&op))
      computeOps.push_back(&op);

  unsigned copyStage = indexOps.empty() ? 0 : 1;
  unsigned last = copyStage + (copies.empty() ? 1 : config.stages - 1);
  bool waitFirst = waitsFirst();
  // Where one counter covers loads and copies, loads go first, so that a wait
  // for one leaves the newest copies in flight. So they do ahead of group dots,
  // whose copies are issued late. Elsewhere new indices are loaded once the old
  // are dead, since moving them to the old ones' register would wait for them.
  bool indicesFirst = config.target->countedAccesses || hasGroupDots();
  // Bulk copies leave no barrier at the top for the stores to share.
  if (Operation *exchange = exchangeAfterReads()) {
    auto *split = std::next(llvm::find(computeOps, exchange));
    // The loads' addresses are worked out beside the last dot, not in the
    // exchange.
    auto *lastOp = std::max(split, std::prev(computeOps.end()));
    return expand({{waitOps, last},
                   {copyOps, copyStage},
                   {Ops(computeOps.begin(), split), last},
                   {storeOps, last - 1},
                   {Ops(split, lastOp), last},
                   {loadOps, last - 2},
                   {indexOps, 0},
                   {Ops(lastOp, computeOps.end()), last}});
  }
  return expand({{storeOps, last},
                 {waitFirst ? waitOps : Ops(), last},
                 {indicesFirst ? indexOps : Ops(), 0},
                 {loadOps, last - 1},
                 {copyOps, copyStage},
                 {indicesFirst ? Ops() : indexOps, 0},
                 {waitFirst ? Ops() : waitOps, last},
                 {computeOps, last}});
}

namespace {
struct PipelineLoops
    : KernelPass<mla::impl::PipelineLoopsPassBase<PipelineLoops>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    for (CopyOp copy : collect<CopyOp>(kernel))
      if (auto loop = copy->getParentOfType<scf::ForOp>();
          loop && config.stages > 1 && isInnermostLoop(loop) &&
          copy->getParentOp() != loop)
        remarkDeclined(copy, "stages", "this load is under a condition");
    for (scf::ForOp loop : collect<scf::ForOp>(kernel))
      if (config.at(loop).stages > 1 && isInnermostLoop(loop) &&
          failed(LoopPipeliner(loop, config.at(loop)).run()))
        return failure();
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace
