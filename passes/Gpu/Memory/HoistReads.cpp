// Starts a dot's reads of shared memory ahead of the barrier before it.
//
// In attention, V then arrives while the softmax is computed.

#include "../Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_HOISTREADSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

static bool writes(Operation *op, Value buffer) {
  return llvm::any_of(buffer.getUsers(), [&](Operation *user) {
    return isa<SharedStoreOp, WaitOp>(user) && op->isAncestor(user);
  });
}

/// Whether a barrier has made the buffer readable by the time of `point`.
static bool isReadable(Value buffer, Operation *point) {
  for (Operation *op = point->getPrevNode(); op; op = op->getPrevNode()) {
    if (writes(op, buffer))
      return false;
    if (isa<BarrierOp>(op))
      return true;
  }
  return false;
}

/// The first op of the arithmetic and the stores that lead up to `barrier`.
static Operation *startOfApproach(BarrierOp barrier) {
  Operation *start = barrier;
  for (Operation *op = start->getPrevNode();
       op && !op->getNumRegions() &&
       !isa<BarrierOp, BlockDotOp, SharedLoadOp>(op);
       op = op->getPrevNode())
    start = op;
  return start;
}

/// Such a tile's words would be taken apart early, and take more registers.
static bool hasScales(Operation *user) {
  auto widen = dyn_cast<WidenOp>(user);
  return widen && widen.getScales();
}

static int registersOf(Value tile) {
  return int(layoutOf(tile.getType()).numRegisters() *
             storageBits(tile.getType()) / 32);
}

static void hoistReads(scf::ForOp loop, const GpuConfig &config) {
  SmallVector<BarrierOp> barriers(loop.getOps<BarrierOp>());
  if (barriers.empty())
    return;
  Operation *point = startOfApproach(barriers.back());
  // The sums and what is read early may take a quarter of the registers.
  int spare = int(config.target->registers / config.warpsPerSimd() / 4);
  for (Value carried : loop.getYieldedValues())
    if (carried.getDefiningOp<BlockDotOp>())
      spare -= registersOf(carried);
  for (auto read : llvm::to_vector(loop.getOps<SharedLoadOp>())) {
    Operation *slot = read.getSlot().getDefiningOp();
    int registers = registersOf(read);
    if (read->isBeforeInBlock(barriers.back()) || registers > spare ||
        llvm::any_of(read->getUsers(), hasScales) || (slot && !isPure(slot)) ||
        !isReadable(read.getBuffer(), point) ||
        llvm::any_of(
            llvm::make_range(point->getIterator(), read->getIterator()),
            [&](Operation &op) { return writes(&op, read.getBuffer()); }))
      continue;
    hoistAbove(read, point);
    spare -= registers;
  }
}

namespace {
struct HoistReads : KernelPass<mla::impl::HoistReadsPassBase<HoistReads>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (failed(requireLayouts(kernel, config)))
      return failure();
    for (scf::ForOp loop : collect<scf::ForOp>(kernel))
      if (isInnermostLoop(loop))
        hoistReads(loop, config);
    return success();
  }
};
} // namespace
