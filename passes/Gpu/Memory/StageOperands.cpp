// Takes dot operands through shared memory.

#include "../Dots/DotSharing.h"
#include "Staging.h"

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

static SmallVector<OpOperand *> usesInOrder(Value tile) {
  SmallVector<OpOperand *> uses;
  tile.getParentBlock()->walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (operand.get() == tile)
        uses.push_back(&operand);
  });
  return uses;
}

static bool isGroupDot(BlockDotOp dot) {
  return dot.getInstruction() == groupInstructionName;
}

/// Puts `tile` in a new buffer, from which each of `uses` then reads it.
static void stage(Value tile, ArrayRef<OpOperand *> uses,
                  const GpuConfig &config) {
  // A swapped dot wants K in the order in which its rhs arrives.
  bool isReordered = llvm::any_of(uses, [](OpOperand *use) {
    auto dot = dyn_cast<BlockDotOp>(use->getOwner());
    return dot && isGroupDot(dot) && dot.getSwapped() &&
           *use == dot.getLhsMutable();
  });
  ImplicitLocOpBuilder b(tile.getLoc(), tile.getContext());
  b.setInsertionPointAfterValue(tile);
  auto [buffer, slot] = putInBuffer(b, tile, config, !isReordered);
  // The dots for the two terms of one lhs follow one another, and share a read.
  Value read, forColumns;
  for (OpOperand *use : uses) {
    auto dot = dyn_cast<BlockDotOp>(use->getOwner());
    auto previous =
        dot ? dyn_cast_or_null<BlockDotOp>(dot->getPrevNode()) : nullptr;
    b.setInsertionPoint(use->getOwner());
    // Columns share one read, which the last dot before them hides.
    if (isa<ColumnOp>(use->getOwner())) {
      for (Operation *op = use->getOwner(); op && op != tile.getDefiningOp();
           op = op->getPrevNode())
        if (isa<BlockDotOp>(op) && !accumulates(op)) {
          b.setInsertionPointAfter(op);
          break;
        }
      if (!forColumns)
        forColumns = SharedLoadOp::create(b, tile.getType(), buffer, slot);
      use->set(forColumns);
      continue;
    }
    if (!previous || previous.getRhs() != read || isGroupDot(dot))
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

static void readInPlace(BlockDotOp dot) {
  auto inPlace = [](Value tile) -> std::pair<Value, Value> {
    auto read = tile.getDefiningOp<SharedLoadOp>();
    return {read ? read.getBuffer() : tile, read ? read.getSlot() : nullptr};
  };
  auto [lhs, lhsSlot] = inPlace(dot.getLhs());
  auto [rhs, rhsSlot] = dot.getSwapped()
                            ? std::pair<Value, Value>(dot.getRhs(), nullptr)
                            : inPlace(dot.getRhs());
  IRRewriter(dot).replaceOpWithNewOp<GroupDotOp>(
      dot, dot.getAcc(), rhs, rhsSlot, lhs, lhsSlot, dot.getScales(),
      /*firstK=*/0, dot.getWarps().take_front(2), dot.getTransposed(),
      /*async=*/false, dot.getOrderAttr());
}

/// A swapped dot widens as it goes, so it shares that with no other.
static void widenBeside(BlockDotOp dot) {
  auto widen = dot.getRhs().getDefiningOp<WidenOp>();
  if (!widen || !isGroupDot(dot))
    return;
  dot.getRhsMutable().set(OpBuilder(dot).clone(*widen)->getResult(0));
  if (widen->use_empty())
    widen.erase();
}

/// Whether `later` gives what `earlier` does, but perhaps for NaN.
static bool repeats(WidenOp later, WidenOp earlier) {
  return later->getBlock() == earlier->getBlock() &&
         later.getType() == earlier.getType() &&
         llvm::equal(later->getOperands(), earlier->getOperands()) &&
         later.getShift() == earlier.getShift() &&
         later.getOrder() == earlier.getOrder() &&
         (later.getIgnoreNan() || !earlier.getIgnoreNan());
}

/// Whether warps with different rows of the result each need the same `rhs`.
static bool sharesOutRows(Operation *dot) {
  return cast<BlockDotOp>(dot).getWarps()[0] > 1;
}

/// The widenings that are made once, into shared memory, on a chip whose dots
/// cannot share one in registers. They are those that take several
/// instructions, and those with scales that several warps would repeat.
static SmallVector<WidenOp> shareCostlyWidenings(func::FuncOp kernel,
                                                 const GpuConfig &config) {
  const GpuTarget &target = *config.target;
  if (!target.transposition.empty() || target.copyBytes.empty())
    return {};
  SmallVector<WidenOp> costly;
  SmallVector<std::pair<WidenOp, WidenOp>> repeated;
  unsigned bytes = 0;
  for (WidenOp widen : collect<WidenOp>(kernel)) {
    if (!llvm::all_of(widen->getUsers(), llvm::IsaPred<BlockDotOp>) ||
        !findLoad(widen) || storageBits(widen.getValues().getType()) > 8)
      continue;
    auto *first = llvm::find_if(
        costly, [&](WidenOp earlier) { return repeats(widen, earlier); });
    if (first != costly.end()) {
      repeated.emplace_back(widen, *first);
      continue;
    }
    if (findConversion(widen, target) &&
        !(widen.getScales() && llvm::any_of(widen->getUsers(), sharesOutRows)))
      continue;
    costly.push_back(widen);
    bytes += widen.getType().getNumElements() *
             (storageBits(widen.getType()) +
              config.stages * storageBits(widen.getValues().getType())) /
             8;
  }
  // Scales, weights and exchanges need room too.
  if (repeated.empty() || bytes > target.sharedBytes / 10 * 9)
    return {};
  for (auto [repeat, first] : repeated) {
    repeat.replaceAllUsesWith(first.getResult());
    repeat.erase();
  }
  return costly;
}

namespace {
struct StageOperands
    : KernelPass<mla::impl::StageOperandsPassBase<StageOperands>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    llvm::for_each(collect<BlockDotOp>(kernel), widenBeside);
    SmallVector<WidenOp> shared = shareCostlyWidenings(kernel, config);
    SetVector<LoadOp> loads;
    llvm::MapVector<Value, SmallVector<OpOperand *>> stored;
    kernel.walk([&](BlockDotOp dot) {
      SmallVector<Value> streamed{dot.getRhs(), dot.getScales()};
      for (OpOperand &powers : dot.getPowersMutable())
        if (!isLoopInvariant(powers.get(), dot))
          streamed.push_back(powers.get());
      if (auto widen = dot.getRhs().getDefiningOp<WidenOp>())
        streamed.push_back(widen.getScales());
      if (isGroupDot(dot) && !dot.getLhs().getDefiningOp<LoadOp>()) {
        stored[dot.getLhs()].push_back(&dot.getLhsMutable());
      } else if (isGroupDot(dot) || !isLoopInvariant(dot.getLhs(), dot)) {
        streamed.push_back(dot.getLhs());
      } else if (!fitsInRegisters(chainLhsElements(dot), config)) {
        stored[dot.getLhs()].push_back(&dot.getLhsMutable());
      }
      for (Value tile : streamed)
        if (LoadOp load = tile ? findLoad(tile) : nullptr)
          loads.insert(load);
    });

    for (auto &[tile, uses] : stored)
      if (!loads.contains(tile.getDefiningOp<LoadOp>()))
        stage(tile, uses, config);
    for (WidenOp widen : shared) {
      SmallVector<OpOperand *> uses = usesInOrder(widen);
      // Warps that each take their own part of it can widen just that.
      if (!sharesOutRows(uses.front()->getOwner()))
        uses.erase(uses.begin());
      if (!uses.empty())
        stage(widen, uses, config);
    }
    for (LoadOp load : loads)
      stage(load, usesInOrder(load), config);
    for (BlockDotOp dot : collect<BlockDotOp>(kernel))
      if (isGroupDot(dot))
        readInPlace(dot);
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace
