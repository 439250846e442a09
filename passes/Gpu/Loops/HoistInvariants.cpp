// Loop-invariant code motion that never adds a division by zero.

#include "../Support.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_HOISTINVARIANTSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// Whether `op` is an unsigned remainder by what has been divided by already.
static bool hasProvenDivisor(Operation *op, scf::ForOp loop) {
  DominanceInfo dominance;
  return isa<arith::RemUIOp>(op) &&
         llvm::any_of(op->getOperand(1).getUses(), [&](OpOperand &use) {
           return mayTrap(use.getOwner()) && use.getOperandNumber() == 1 &&
                  dominance.properlyDominates(use.getOwner(), loop);
         });
}

void mla::hoistInvariants(scf::ForOp loop) {
  moveLoopInvariantCode(
      loop.getLoopRegions(),
      [&](Value value, Region *) { return loop.isDefinedOutsideOfLoop(value); },
      [&](Operation *op, Region *) {
        return isPure(op) && (hasProvenDivisor(op, loop) ||
                              llvm::none_of(collect<Operation *>(op), mayTrap));
      },
      [&](Operation *op, Region *) { loop.moveOutOfLoop(op); });
}

namespace {
struct HoistInvariants
    : KernelPass<mla::impl::HoistInvariantsPassBase<HoistInvariants>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &) override {
    kernel.walk(hoistInvariants);
    return success();
  }
};
} // namespace
