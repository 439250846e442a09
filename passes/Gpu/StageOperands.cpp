// Takes dot operands through shared memory.

#include "DotSharing.h"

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

static SmallVector<OpOperand *> usesInOrder(LoadOp load) {
  SmallVector<OpOperand *> uses;
  load->getBlock()->walk([&](Operation *op) {
    for (OpOperand &operand : op->getOpOperands())
      if (operand.get() == load)
        uses.push_back(&operand);
  });
  return uses;
}

/// Puts `tile` in a new buffer, from which each of `uses` then reads it.
static void stage(Value tile, ArrayRef<OpOperand *> uses,
                  const GpuConfig &config) {
  ImplicitLocOpBuilder b(tile.getLoc(), tile.getContext());
  b.setInsertionPointAfterValue(tile);
  Value buffer = AllocOp::create(
      b, SharedType::get(b.getContext(), 1, tileType(tile)), nullptr);
  Value slot = arith::ConstantIntOp::create(b, 0, 32);
  auto load = tile.getDefiningOp<LoadOp>();
  if (unsigned bytes = load ? copyBytesFor(load, config) : 0) {
    CopyOp::create(b, load.getView(), load.getIndices(), buffer, slot, nullptr,
                   bytes, nullptr, ValueRange(), nullptr);
    CommitOp::create(b);
    WaitOp::create(b, buffer, 0, 0);
  } else {
    SharedStoreOp::create(b, tile, buffer, slot);
  }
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
/// registers.
static unsigned columnsToHold(BlockDotOp dot, Value buffer,
                              const GpuConfig &config) {
  GroupInstruction instruction =
      config.target->groupInstruction.value_or(GroupInstruction());
  auto loop = dot->getParentOfType<scf::ForOp>();
  if (!loop || !loop.isDefinedOutsideOfLoop(buffer) ||
      dot.getAcc().getDefiningOp<GroupDotOp>() ||
      dot.getType().getDimSize(1) / dot.getWarps()[1] >= instruction.m)
    return 0;
  TileShape lhs = shapeOf(dot.getLhs().getType());
  unsigned elements = 2 * instruction.residentRegisters * instruction.warps()
                      << config.target->laneBits;
  return std::min(lhs.columns(), elements / (lhs.size(0) / dot.getWarps()[0]) /
                                     instruction.k * instruction.k);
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

    for (OpOperand *use : stored)
      if (!loads.contains(use->get().getDefiningOp<LoadOp>()))
        stage(use->get(), use, config);
    for (LoadOp load : loads)
      stage(load, usesInOrder(load), config);
    for (BlockDotOp dot : collect<BlockDotOp>(kernel))
      if (isGroupDot(dot))
        readInPlace(dot, config);
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace
