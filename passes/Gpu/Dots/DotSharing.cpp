// Chooses how warps share out a dot.

#include "DotSharing.h"

using namespace mlir;

namespace mla {

bool fitsInRegisters(unsigned elements, const GpuConfig &config) {
  // An operand may take 80 of 256 registers, and more of a SIMD's whole 512.
  unsigned most =
      config.warpsPerSimd() == 1 ? config.target->registers * 5 / 16 : 80;
  return elements / 2 >> config.block.laneBits <= most;
}

bool isLoopInvariant(Value value, Operation *user) {
  auto loop = user->getParentOfType<scf::ForOp>();
  return !loop || loop.isDefinedOutsideOfLoop(value);
}

bool accumulates(Operation *dot) {
  Value result = dot->getResult(0);
  return llvm::any_of(result.getUsers(), [&](Operation *user) {
    if (isa<scf::YieldOp>(user))
      return isa<scf::ForOp>(user->getParentOp());
    return TypeSwitch<Operation *, bool>(user)
        .Case<DotOp, BlockDotOp, GroupDotOp>([&](auto next) {
          return next.getAcc() == result && accumulates(next);
        })
        .Default(false);
  });
}

/// What one warp reads, multiplies and hands over, in 16-bit elements' worth.
static unsigned costOf(const DotChain &chain, std::array<unsigned, 3> warps,
                       const GpuConfig &config) {
  unsigned m = chain.m / warps[0], n = chain.n / warps[1],
           k = chain.k / warps[2];
  bool resident = chain.invariantLhs && fitsInRegisters(m * k, config);
  unsigned reads = n * k + (resident ? 0 : m * k);
  unsigned products = m * n * k / 16;
  // Each f32 sum is written once and read once.
  unsigned exchange = warps[2] > 1 ? 4 * m * n : 0;
  // Reading a loop-invariant lhs again also takes room that the stages need.
  unsigned room = chain.invariantLhs && !resident ? chain.m * chain.k : 0;
  return reads + products + exchange + room;
}

std::array<unsigned, 3> shareDot(const DotChain &chain,
                                 const GpuConfig &config) {
  unsigned mostK = std::min(chain.mostKWarps, config.warps()), fewestK = 1;
  if (config.kWarps && chain.k > chain.n)
    fewestK = mostK = std::min(mostK, config.kWarps);

  std::array<unsigned, 3> best{1, 1, fewestK};
  for (unsigned k = fewestK; k <= mostK; k *= 2)
    for (unsigned m = 1;
         m * chain.instructionM <= chain.m && m * k <= config.warps(); m *= 2) {
      unsigned n =
          std::min(config.warps() / (m * k), chain.n / chain.instructionN);
      if (costOf(chain, {m, n, k}, config) < costOf(chain, best, config))
        best = {m, n, k};
    }
  return best;
}

static bool canShareWidening(BlockDotOp first, BlockDotOp second,
                             const GpuConfig &config) {
  auto widen = first.getRhs().getDefiningOp<WidenOp>(),
       again = second.getRhs().getDefiningOp<WidenOp>();
  if (!widen || !again || first->getBlock() != second->getBlock() ||
      !first.getTransposed() || second.getTransposed() ||
      !OperationEquivalence::isEquivalentTo(
          widen, again, OperationEquivalence::IgnoreLocations))
    return false;
  ArrayRef<int32_t> before = first.getWarps(), after = second.getWarps();
  return before[0] == after[0] && before[1] == 1 && after[2] == 1 &&
         before[2] == after[1] &&
         fitsInRegisters(widen.getType().getNumElements() / before[2], config);
}

void shareWidenings(func::FuncOp kernel, const GpuConfig &config) {
  SmallVector<BlockDotOp> dots = collect<BlockDotOp>(kernel);
  for (auto [i, first] : llvm::enumerate(dots))
    for (BlockDotOp second : llvm::drop_begin(dots, i + 1))
      if (canShareWidening(first, second, config))
        second.getRhsMutable().set(first.getRhs());
}

} // namespace mla
