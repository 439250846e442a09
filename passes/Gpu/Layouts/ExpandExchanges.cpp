// Sends data that crosses warps through shared memory.

#include "../Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_EXPANDEXCHANGESPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// Past this many shuffles, a trip through shared memory is cheaper.
static constexpr unsigned maxShuffles = 32;

/// Reduces within each warp, so that the leading axis holds the warps' results.
static Value reduceInWarps(ReduceOp reduce, OpBuilder &b) {
  RankedTensorType source = reduce.getSource().getType();
  TileShape shape = shapeOf(source);
  Layout from = layoutOf(source);
  uint32_t reduced = reducedBits(source, reduce.getAxis());
  if (reduce.getAxis().value_or(shape.rank() - 1) == 0 &&
      !(reduced & ~reachOf(from.warps)))
    return reduce.getSource();

  SmallVector<int64_t> sizes{1};
  if (auto result = dyn_cast<RankedTensorType>(reduce.getType()))
    llvm::append_range(sizes, result.getShape());
  Layout layout = from.project([&](uint32_t index) {
    return reduce.getAxis() ? shape.dropAxis(index, *reduce.getAxis()) : 0;
  });
  for (auto [before, after] : llvm::zip(from.warps, layout.warps))
    if (before & reduced) {
      after = llvm::product_of(sizes);
      sizes[0] *= 2;
    }
  return ReduceInWarpOp::create(
      b, reduce.getLoc(), withLayout(source.clone(sizes), layout),
      reduce.getKind(), reduce.getSource(), reduce.getAxisAttr());
}

/// Has every lane gather all the warps' results for the elements that it wants.
static void expandReduce(ReduceOp reduce, const GpuConfig &config) {
  if (!crossesWarps(reduce, layoutOf(reduce.getSource().getType())))
    return;
  IRRewriter b(reduce);
  if (reduce.getKind() == ReduceKind::Any && !isTile(reduce) &&
      !config.target->votingBarrier.empty()) {
    b.replaceOpWithNewOp<BarrierOp>(reduce, reduce.getType(),
                                    reduce.getSource());
    return;
  }
  Value partial = reduceInWarps(reduce, b);
  Layout gathered = isTile(reduce) ? layoutOf(reduce.getType())
                                   : dealBits({}, 0, config.block);
  Bases warps = splitBits(shapeOf(partial.getType()).mask(0));
  // A vote of the lanes takes fewer instructions than reading all the flags.
  if (reduce.getKind() == ReduceKind::Any && !isTile(reduce))
    llvm::copy(warps, gathered.lanes.begin());
  else
    gathered.registers.append(warps);
  reduce.getSourceMutable().set(ConvertLayoutOp::create(
      b, reduce.getLoc(), withLayout(partial.getType(), gathered), partial));
  if (isTile(reduce))
    reduce.setAxis(0);
}

static bool staysInWarp(ConvertLayoutOp convert, const GpuConfig &config) {
  Layout to = layoutOf(convert.getType());
  LayoutChange change(layoutOf(convert.getSource().getType()), to);
  if (change.crossesWarps)
    return false;
  if (transposesInRegisters(change, convert.getType(), *config.target) ||
      (config.warpSpecialize && swapsWords(change, convert.getType())) ||
      (!change.crossesLanes && !change.selectedBits))
    return true;
  unsigned moves = to.numRegisters() << llvm::popcount(change.selectedBits);
  return storageBits(convert.getType()) >= 32 &&
         (convert.getType().getRank() == 1 || moves <= maxShuffles);
}

static void expandConversion(ConvertLayoutOp convert) {
  ImplicitLocOpBuilder b(convert.getLoc(), convert);
  Value buffer = AllocOp::create(
      b, SharedType::get(b.getContext(), 1, convert.getType().dropEncoding()),
      nullptr);
  Value slot = arith::ConstantIntOp::create(b, 0, 32);
  SharedStoreOp::create(b, convert.getSource(), buffer, slot);
  convert.replaceAllUsesWith(
      SharedLoadOp::create(b, convert.getType(), buffer, slot).getResult());
  convert.erase();
}

/// The read with which `op` gathers the warps' results, if it is a reduction.
static SharedLoadOp exchangeOf(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  auto read =
      reduce ? reduce.getSource().getDefiningOp<SharedLoadOp>() : nullptr;
  return read && read->getNextNode() == op &&
                 isa_and_present<SharedStoreOp>(read->getPrevNode())
             ? read
             : nullptr;
}

/// Lets reductions that do not need each other share a barrier.
static void exchangeTogether(Block *block) {
  SharedLoadOp first;
  // What cannot move ahead of that read.
  DenseSet<Operation *> later;
  auto needsLater = [&](Operation *op) {
    return llvm::any_of(op->getOperands(), [&](Value operand) {
      return later.contains(operand.getDefiningOp());
    });
  };
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*block))) {
    if (op->getNumRegions())
      first = nullptr;
    if (needsLater(op) || !(isPure(op) || isa<AllocOp>(op)))
      later.insert(op);
    SharedLoadOp read = exchangeOf(op);
    if (!read)
      continue;
    if (first && !needsLater(read->getPrevNode())) {
      hoistAbove(read->getPrevNode(), first);
    } else {
      first = read;
      later = {read, op};
    }
  }
}

/// Moves what uses a block's loads behind the last of them, and behind a
/// barrier that keeps the back ends from mixing the two again to save
/// registers.
static void loadAllFirst(Block *block) {
  SmallVector<LoadOp> loads(block->getOps<LoadOp>());
  if (loads.size() < 2)
    return;
  SetVector<Operation *> users;
  auto waits = [&](Value operand) {
    Operation *source = operand.getDefiningOp();
    return source && source->getBlock() == block &&
           (isa<LoadOp>(source) || users.contains(source));
  };
  for (Operation &op : llvm::make_range(loads.front()->getIterator(),
                                        ++loads.back()->getIterator())) {
    bool isUser = llvm::any_of(op.getOperands(), waits);
    if (op.getNumRegions() || (isUser && !isMemoryEffectFree(&op)))
      return;
    if (isUser)
      users.insert(&op);
  }
  OpBuilder b(loads.back()->getNextNode());
  auto barrier = BarrierOp::create(b, loads.back().getLoc());
  barrier.setForGlobal(true);
  for (Operation *user : llvm::reverse(users))
    user->moveAfter(barrier);
}

/// One thread arrives for the block, and a reduction tells the others.
static void expandArrival(ArriveOp arrive, const GpuConfig &config) {
  // The last program works alone, with nothing to hide its loads' latency.
  for (Operation *user : arrive->getUsers())
    user->walk(loadAllFirst);
  ImplicitLocOpBuilder b(arrive.getLoc(), arrive);
  unsigned threads = config.block.threads();
  Type perThread =
      withLayout(RankedTensorType::get({threads}, b.getI1Type()),
                 dealBits(splitBits(threads - 1), 0, config.block));
  BarrierOp::create(b).setForGlobal(true);
  Value flags = BlockArriveOp::create(b, perThread, arrive.getView(),
                                      arrive.getIndex(), arrive.getCount());
  BarrierOp::create(b).setForGlobal(true);
  Value last =
      ReduceOp::create(b, b.getI1Type(), ReduceKind::Any, flags, IntegerAttr());
  arrive.replaceAllUsesWith(last);
  arrive.erase();
}

/// Whether the vote's branches hold nothing that the warps do together.
static bool staysInWarp(AnyInRowsOp vote) {
  Type flags = vote.getFlags().getType();
  return !(reachOf(layoutOf(flags).warps) & reducedBits(flags, 1)) &&
         llvm::all_of(vote->getUsers(), [](Operation *user) {
           return collect<AllocOp>(user).empty() &&
                  collect<BarrierOp>(user).empty();
         });
}

namespace {
struct ExpandExchanges
    : KernelPass<mla::impl::ExpandExchangesPassBase<ExpandExchanges>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (failed(requireLayouts(kernel, config)))
      return failure();
    for (ArriveOp arrive : collect<ArriveOp>(kernel))
      expandArrival(arrive, config);
    for (ReduceOp reduce : collect<ReduceOp>(kernel))
      expandReduce(reduce, config.at(reduce));
    for (ConvertLayoutOp convert : collect<ConvertLayoutOp>(kernel))
      if (!staysInWarp(convert, config))
        expandConversion(convert);
    kernel.walk(exchangeTogether);
    for (AnyInRowsOp vote : collect<AnyInRowsOp>(kernel))
      if (!staysInWarp(vote))
        IRRewriter(vote).replaceOpWithNewOp<BarrierOp>(vote, vote.getType(),
                                                       vote.getFlags());
    return success();
  }
};
} // namespace
