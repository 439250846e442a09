// Decodes 8-bit block scales once, for the warps that widen a tile for wgmma.
//
// Those warps set the kernel's pace, and many of them need each scale. So the
// scales become a table of bf16 in shared memory, which the loads fill. Dots
// that run along a tile's rows and along its columns have a table each, as
// their lanes want different scales side by side.

#include "../../Formula.h"
#include "../Memory/Staging.h"
#include "DotSharing.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_TABULATESCALESPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

/// Whether `op` applies `scales` to the rhs of wgmmas in the scales' own block.
static bool widensForGroups(Operation *op, LoadOp scales) {
  auto widen = dyn_cast<WidenOp>(op);
  return widen && widen.getScales() == scales && scalesInPairs(widen) &&
         llvm::all_of(widen->getUsers(), [&](Operation *user) {
           auto dot = dyn_cast<BlockDotOp>(user);
           return dot && dot.getInstruction() == groupInstructionName &&
                  dot.getLhs() != widen &&
                  dot->getBlock() == scales->getBlock();
         });
}

/// Returns the buffer and its slot.
static std::pair<Value, Value> makeTable(LoadOp scales, unsigned shift,
                                         const GpuConfig &config) {
  FormulaBuilder b(scales);
  b.setInsertionPointAfter(scales);
  Type wide = b.shaped(scales, b.getF32Type());
  Value factors = b.make<arith::ExtFOp>(wide, scales.getResult());
  if (shift) {
    Value power =
        b.make<arith::ConstantOp>(b.getF32FloatAttr(std::ldexp(1.0f, shift)));
    factors = b.multiply(factors, b.make<SplatOp>(wide, power));
  }
  return putInBuffer(
      b, b.make<arith::TruncFOp>(b.shaped(scales, b.getBF16Type()), factors),
      config);
}

static void tabulate(LoadOp scales, const GpuConfig &config) {
  SmallVector<BlockDotOp> dots;
  for (Operation *widen : scales->getUsers())
    for (Operation *dot : widen->getUsers())
      dots.push_back(cast<BlockDotOp>(dot));

  // The products of a second term of lhs hide the scales, and it needs the
  // room.
  if (llvm::any_of(dots, [](BlockDotOp dot) {
        auto previous = dot.getAcc().getDefiningOp<BlockDotOp>();
        return previous && previous.getRhs() == dot.getRhs();
      }))
    return;

  DenseMap<std::pair<unsigned, unsigned>, std::pair<Value, Value>> tables;
  for (BlockDotOp dot : dots) {
    auto widen = dot.getRhs().getDefiningOp<WidenOp>();
    unsigned shift = shiftInScales(widen, *config.target);
    auto &[buffer, slot] = tables[{dot.getTransposed(), shift}];
    if (!buffer)
      std::tie(buffer, slot) = makeTable(scales, shift, config);
    ImplicitLocOpBuilder b(widen.getLoc(), dot);
    Value factors = SharedLoadOp::create(
        b, cast<SharedType>(buffer.getType()).getTile(), buffer, slot);
    dot.getRhsMutable().set(WidenOp::create(
        b, widen.getType(), widen.getValues(), factors,
        widen.getShift() + shift, widen.getOrderAttr(), widen.getIgnoreNan()));
  }
}

namespace {
struct TabulateScales
    : KernelPass<mla::impl::TabulateScalesPassBase<TabulateScales>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    for (LoadOp load : collect<LoadOp>(kernel))
      if (llvm::all_of(
              load->getUsers(),
              [&](Operation *op) { return widensForGroups(op, load); }) &&
          storageBits(load.getType()) == 8)
        tabulate(load, config);
    eraseDeadOps(kernel);
    return success();
  }
};
} // namespace
