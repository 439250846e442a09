// Keeps rows in shared memory while a loop's dots need the registers.
//
// A swapped dot leaves each thread a part of many rows, so a number for each
// row takes 16 registers. Spills would go to a cache that the copies evict.

#include "../Memory/Staging.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_PARKROWSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

static bool isLongRow(Value value) {
  return isTile(value) && tileType(value).getRank() == 1 &&
         layoutOf(value.getType()).numRegisters() >= 16;
}

static Value firstSlot(ImplicitLocOpBuilder &b) {
  return arith::ConstantIntOp::create(b, 0, 32);
}

/// Stores `first` ahead of the loop, which then reads it in place of `row`.
static Value park(scf::ForOp loop, Value row, Value first) {
  ImplicitLocOpBuilder b(row.getLoc(), loop);
  Value buffer = AllocOp::create(
      b, b.getType<SharedType>(1, tileType(row).dropEncoding()), nullptr);
  SharedStoreOp::create(b, first, buffer, firstSlot(b));
  BarrierOp::create(b);

  auto isInLoop = [&](OpOperand &use) {
    return loop->isProperAncestor(use.getOwner());
  };
  Operation *earliest = loop.getBody()->getTerminator();
  for (OpOperand &use : llvm::make_filter_range(row.getUses(), isInLoop))
    if (Operation *user =
            loop.getBody()->findAncestorOpInBlock(*use.getOwner());
        user->isBeforeInBlock(earliest))
      earliest = user;
  // A row that the last dot's sums need at once is read while that runs. Others
  // wait until its operands' registers are free.
  GroupDotOp last = llvm::to_vector(loop.getOps<GroupDotOp>()).back();
  Operation *point = last->getNextNode();
  while (point->isBeforeInBlock(earliest) &&
         !llvm::is_contained(point->getOperands(), last.getResult()))
    point = point->getNextNode();
  b.setInsertionPoint(earliest->isBeforeInBlock(point) ? earliest
                      : point == earliest              ? last->getNextNode()
                                                       : point->getNextNode());
  row.replaceUsesWithIf(
      SharedLoadOp::create(b, row.getType(), buffer, firstSlot(b)), isInLoop);
  return buffer;
}

/// For a row that only a branch changes.
static void parkCarried(scf::ForOp loop, BlockArgument row) {
  OpOperand *next = loop.getTiedLoopYieldedValue(row);
  auto changed = dyn_cast<OpResult>(next->get());
  auto branch = next->get().getDefiningOp<scf::IfOp>();
  if (!branch ||
      branch.elseYield().getOperand(changed.getResultNumber()) != row)
    return;
  Value first = loop.getTiedLoopInit(row)->get(),
        buffer = park(loop, row, first);
  ImplicitLocOpBuilder b(row.getLoc(), branch.thenYield());
  SharedStoreOp::create(
      b, branch.thenYield().getOperand(changed.getResultNumber()), buffer,
      firstSlot(b));
  BarrierOp::create(b);
  b.setInsertionPointAfter(loop);
  loop.getTiedLoopResult(row).replaceAllUsesWith(
      SharedLoadOp::create(b, row.getType(), buffer, firstSlot(b)));
  next->set(first);
}

namespace {
struct ParkRows : KernelPass<mla::impl::ParkRowsPassBase<ParkRows>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    if (failed(requireLayouts(kernel, config)))
      return failure();
    for (scf::ForOp loop : collect<scf::ForOp>(kernel)) {
      if (llvm::none_of(loop.getOps<GroupDotOp>(),
                        [](GroupDotOp dot) { return dot.isSwapped(); }))
        continue;
      for (auto convert : llvm::to_vector(loop.getOps<ConvertLayoutOp>()))
        if (loop.isDefinedOutsideOfLoop(convert.getSource()))
          convert->moveBefore(loop);
      SetVector<Value> invariant;
      for (BroadcastOp broadcast : loop.getOps<BroadcastOp>())
        if (isLongRow(broadcast.getSource()) &&
            loop.isDefinedOutsideOfLoop(broadcast.getSource()))
          invariant.insert(broadcast.getSource());
      for (Value row : invariant)
        park(loop, row, row);
      for (BlockArgument row : loop.getRegionIterArgs())
        if (isLongRow(row))
          parkCarried(loop, row);
    }
    return success();
  }
};
} // namespace
