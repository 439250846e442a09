// Takes dot operands through shared memory.

#include "DotSharing.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_STAGEOPERANDSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// The load that `tile` is an elementwise conversion of.
static LoadOp findLoad(Value tile) {
  while (isa_and_present<WidenOp, arith::ExtFOp, arith::TruncFOp>(
      tile.getDefiningOp()))
    tile = tile.getDefiningOp()->getOperand(0);
  return tile.getDefiningOp<LoadOp>();
}

/// The widest copy that gives every lane work, or 0 if there is none.
static unsigned copyBytesFor(LoadOp load, const GpuConfig &config) {
  TileShape shape = shapeOf(load.getType());
  if (shape.rank() != 2)
    return 0;
  unsigned bits = storageBits(load.getType());
  unsigned most =
      std::min({shape.columns() * bits / 8,
                shape.elements() * bits / 8 / config.block.threads(),
                load.getView().getDefiningOp<ViewOp>().getAlign()});
  for (unsigned bytes : config.target->copyBytes)
    if (bytes <= most)
      return bytes;
  return 0;
}

static SmallVector<OpOperand *> usesInOrder(Value tile) {
  SmallVector<OpOperand *> uses;
  tile.getParentBlock()->walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (operand.get() == tile)
        uses.push_back(&operand);
  });
  return uses;
}

/// Fills a buffer with `tile`, or with the parts of a pack as they are made.
static void fill(Value buffer, Value slot, Value tile, ImplicitLocOpBuilder &b,
                 const GpuConfig &config) {
  auto load = tile.getDefiningOp<LoadOp>();
  if (auto pack = tile.getDefiningOp<PackOp>()) {
    unsigned column = 0;
    for (Value part : pack.getParts()) {
      if (auto widen = part.getDefiningOp<WidenOp>(); widen && part.hasOneUse())
        widen->moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
      SharedStoreOp::create(b, part, buffer, slot, column);
      column += tileType(part).getDimSize(1);
    }
  } else if (unsigned bytes = load ? copyBytesFor(load, config) : 0) {
    CopyOp::create(b, load.getView(), load.getIndices(), buffer, slot, nullptr,
                   bytes, nullptr, ValueRange(), nullptr);
    CommitOp::create(b);
    WaitOp::create(b, buffer, 0, 0);
  } else {
    SharedStoreOp::create(b, tile, buffer, slot);
  }
}

/// Puts `tile` in a new buffer, from which each of `uses` then reads it.
static void stage(Value tile, ArrayRef<OpOperand *> uses,
                  const GpuConfig &config) {
  ImplicitLocOpBuilder b(tile.getLoc(), tile.getContext());
  b.setInsertionPointAfterValue(tile);
  Value buffer = AllocOp::create(
      b, SharedType::get(b.getContext(), 1, tileType(tile)), nullptr);
  Value slot = arith::ConstantIntOp::create(b, 0, 32);
  fill(buffer, slot, tile, b, config);
  // The dots for the two terms of one lhs follow one another, and share a read.
  Value read;
  for (OpOperand *use : uses) {
    auto dot = dyn_cast<BlockDotOp>(use->getOwner());
    auto previous =
        dot ? dyn_cast_or_null<BlockDotOp>(dot->getPrevNode()) : nullptr;
    b.setInsertionPoint(use->getOwner());
    if (!previous || previous.getRhs() != read)
      read = SharedLoadOp::create(b, tile.getType(), buffer, slot);
    use->set(read);
  }
}

/// The 16-bit elements' worth of `lhs` that a warp holds for the whole chain
/// that `dot` is in.
static unsigned chainLhsElements(BlockDotOp dot) {
  while (auto previous = dot.getAcc().getDefiningOp<BlockDotOp>())
    dot = previous;
  unsigned elements = 0;
  for (; dot; dot = dot->hasOneUse() ? dyn_cast<BlockDotOp>(*dot->user_begin())
                                     : nullptr)
    elements += dot.getLhs().getType().getNumElements() *
                storageBits(dot.getLhs().getType()) / 16 / dot.getWarps()[0] /
                dot.getWarps()[2];
  return elements;
}

static bool isGroupDot(BlockDotOp dot) {
  return dot.getInstruction() == groupInstructionName;
}

/// Groups that share out N each read all of `lhs`, and shared memory cannot
/// keep up with that. So the first dot of a chain holds part of it in
/// registers, unless widening needs those.
static unsigned columnsToHold(BlockDotOp dot, Value buffer,
                              const GpuConfig &config) {
  GroupInstruction instruction =
      config.target->groupInstruction.value_or(GroupInstruction());
  auto loop = dot->getParentOfType<scf::ForOp>();
  if (!loop || !loop.isDefinedOutsideOfLoop(buffer) ||
      !loop.getOps<WidenOp>().empty() ||
      dot.getAcc().getDefiningOp<GroupDotOp>() ||
      dot.getType().getDimSize(1) / dot.getWarps()[1] >= instruction.m)
    return 0;
  TileShape lhs = shapeOf(dot.getLhs().getType());
  unsigned elements = 2 * instruction.residentRegisters * instruction.warps()
                      << config.target->laneBits;
  unsigned rows = lhs.size(0) / dot.getWarps()[0];
  return std::min(lhs.columns(),
                  elements / rows / instruction.k * instruction.k);
}

static void readInPlace(BlockDotOp dot, const GpuConfig &config) {
  auto lhs = dot.getLhs().getDefiningOp<SharedLoadOp>(),
       rhs = dot.getRhs().getDefiningOp<SharedLoadOp>();
  unsigned held = columnsToHold(dot, lhs.getBuffer(), config);
  if (held)
    lhs->moveBefore(dot->getParentOfType<scf::ForOp>());
  IRRewriter rewriter(dot);
  rewriter.replaceOpWithNewOp<GroupDotOp>(
      dot, lhs.getBuffer(), lhs.getSlot(), rhs.getBuffer(), rhs.getSlot(),
      dot.getAcc(), held ? lhs.getResult() : nullptr, held,
      dot.getWarps().take_front(2), dot.getTransposed());
}

static void repeatForEachUse(BroadcastOp broadcast) {
  auto extend = broadcast.getSource().getDefiningOp<arith::ExtFOp>();
  for (OpOperand &use : llvm::make_early_inc_range(broadcast->getUses())) {
    OpBuilder b(use.getOwner());
    IRMapping copies;
    if (extend)
      b.clone(*extend, copies);
    use.set(b.clone(*broadcast, copies)->getResult(0));
  }
  broadcast.erase();
}

/// Stores a computed `lhs` ahead of the dots just before `dot`, if it needs
/// nothing from them, so that one barrier serves all.
static void joinPrevious(GroupDotOp dot) {
  Operation *first = nullptr, *store = nullptr;
  for (Operation *op = dot->getPrevNode(); op; op = op->getPrevNode())
    if (auto writer = dyn_cast<SharedStoreOp>(op);
        writer && !first && writer.getBuffer() == dot.getLhs())
      store = writer;
    else if (isa<GroupDotOp>(op))
      first = op;
    else if (first || op->getNumRegions() ||
             !(isPure(op) || isa<AllocOp>(op) || isa<SharedLoadOp>(op)))
      break;
  if (!first || !store)
    return;
  SetVector<Operation *> needed;
  BackwardSliceOptions options([&](Operation *op) {
    return op->getBlock() == first->getBlock() && !op->isBeforeInBlock(first);
  });
  options.omitBlockArguments = true;
  if (succeeded(getBackwardSlice(store, &needed, options)) &&
      llvm::none_of(needed, llvm::IsaPred<GroupDotOp>))
    hoistAbove(store, first);
}

namespace {
struct StageOperands
    : KernelPass<mla::impl::StageOperandsPassBase<StageOperands>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    SetVector<LoadOp> loads;
    SmallVector<OpOperand *> stored;
    kernel.walk([&](BlockDotOp dot) {
      SmallVector<Value> streamed{dot.getRhs(), dot.getScales()};
      if (auto widen = dot.getRhs().getDefiningOp<WidenOp>())
        streamed.push_back(widen.getScales());
      if (isGroupDot(dot) && !dot.getLhs().getDefiningOp<LoadOp>())
        stored.push_back(&dot.getLhsMutable());
      else if (isGroupDot(dot) || !isLoopInvariant(dot.getLhs(), dot))
        streamed.push_back(dot.getLhs());
      else if (!fitsInRegisters(chainLhsElements(dot), *config.target))
        stored.push_back(&dot.getLhsMutable());
      for (Value tile : streamed)
        if (LoadOp load = tile ? findLoad(tile) : nullptr)
          loads.insert(load);
    });

    for (PackOp pack : collect<PackOp>(kernel)) {
      for (Value part : pack.getParts()) {
        loads.insert(findLoad(part));
        if (auto widen = part.getDefiningOp<WidenOp>();
            widen && widen.getScales())
          loads.insert(findLoad(widen.getScales()));
      }
      stage(pack, usesInOrder(pack), config);
      pack.erase();
    }
    // The scales of blocks that have dots of their own. Each use reads them
    // anew, as registers are scarce there.
    for (BroadcastOp broadcast : collect<BroadcastOp>(kernel)) {
      LoadOp load = findLoad(broadcast.getSource());
      if (load && broadcast.getAxis() == 0 &&
          llvm::any_of(load.getIndices(), isTile) &&
          isa<FloatType>(getElementTypeOrSelf(load)) &&
          llvm::any_of(load->getBlock()->getOps<BlockDotOp>(), isGroupDot)) {
        loads.insert(load);
        repeatForEachUse(broadcast);
      }
    }
    loads.remove(nullptr);

    for (OpOperand *use : stored)
      if (!loads.contains(use->get().getDefiningOp<LoadOp>()))
        stage(use->get(), use, config);
    for (LoadOp load : loads)
      stage(load, usesInOrder(load), config);
    for (BlockDotOp dot : collect<BlockDotOp>(kernel))
      if (isGroupDot(dot))
        readInPlace(dot, config);
    eraseDeadOps(kernel);
    llvm::for_each(collect<GroupDotOp>(kernel), joinPrevious);
    return success();
  }
};
} // namespace
