// The layouts that wgmma asks of its operands and its sums.
//
// Each warp holds A and the sums as it would for mma.sync. So a swapped dot,
// whose rhs is A, is laid out as one of those is: the cheapest read of rhs
// picks the order of k, and the buffer that holds lhs follows.

#include "GroupLayouts.h"

using namespace mlir;

namespace mla {

static unsigned storedBits(Value rhs) {
  auto widen = rhs.getDefiningOp<WidenOp>();
  return storageBits(widen ? widen.getValues().getType() : rhs.getType());
}

DotProblem describeDot(RankedTensorType lhs, Value rhs, bool transposed,
                       std::array<unsigned, 3> warps, const GpuConfig &config) {
  auto widen = rhs.getDefiningOp<WidenOp>();
  unsigned bits = storedBits(rhs);
  return {{shapeOf(lhs).size(0), shapeOf(rhs.getType()).size(!transposed),
           shapeOf(lhs).size(1)},
          warps,
          transposed,
          bits,
          widen && widensByShifting(widen, *config.target) ? 16 / bits : 1,
          widen && widen.getScales(),
          std::nullopt,
          config.bulk};
}

static DotLayouts layOutInPlace(GroupDotOp dot, const GpuConfig &config) {
  GroupInstruction instruction =
      config.target->groupInstruction.value_or(GroupInstruction());
  TileShape result = shapeOf(dot.getType()), lhs = shapeOf(dot.getLhsTile());
  DotLayouts layouts;
  layouts.result = groupResultLayout(instruction, result, dot.getGroups()[0],
                                     dot.getGroups()[1], config.block);
  layouts.lhs =
      groupResultLayout(instruction, lhs, dot.getGroups()[0], 1, config.block);
  // Groups that share out N hold the same rows of lhs.
  layouts.lhs.warps = layouts.result
                          .project([&](uint32_t index) {
                            return index / result.columns() * lhs.columns();
                          })
                          .warps;
  return layouts;
}

static DotLayouts layOutSwapped(GroupDotOp dot, const GpuConfig &config) {
  OrientedInstruction instruction(config.target->matrixInstructions.front(),
                                  /*swapped=*/true);
  unsigned groupWarps =
      config.target->groupInstruction.value_or(GroupInstruction()).warps();
  unsigned nWarps = std::min<unsigned>(groupWarps * dot.getGroups()[1],
                                       columnsOf(dot) / instruction.sizes[1]);
  DotProblem problem =
      describeDot(dot.getLhsTile(), dot.getRhs(), dot.getTransposed(),
                  {unsigned(dot.getGroups()[0]), nWarps, 1}, config);
  // ldmatrix brings a batch's bytes and no more, which saves registers.
  problem.fixedSwizzle = true;
  // The dots that share lhs share this order, and may have scales for their
  // sums.
  if (llvm::any_of(dot.getLhs().getUsers(), [](Operation *user) {
        auto peer = dyn_cast<GroupDotOp>(user);
        return peer && peer.getScales();
      }))
    problem.block = shortestScaledBlock;
  DotLayouts layouts =
      deriveDotLayouts(*config.target, instruction, problem, config.block);
  // The warps of a group cannot share out M, so those left over repeat others.
  for (Bases *warps : {&layouts.rhs.warps, &layouts.result.warps})
    for (unsigned count = nWarps; count < groupWarps; count *= 2)
      std::rotate(warps->begin() + llvm::Log2_32(nWarps), warps->end() - 1,
                  warps->end());
  return layouts;
}

/// Whether two loops' dots read one lhs, or may go on from the same sums.
static bool mustAgree(GroupDotOp first, GroupDotOp second) {
  auto position = [](GroupDotOp dot) {
    return llvm::count_if(
        dot->getBlock()->getOps<GroupDotOp>(),
        [&](GroupDotOp peer) { return peer->isBeforeInBlock(dot); });
  };
  return second.isSwapped() &&
         first.getRhsTile().getShape() == second.getRhsTile().getShape() &&
         first.getTransposed() == second.getTransposed() &&
         first.getGroups() == second.getGroups() &&
         first.getType() == second.getType() &&
         (first.getTransposed() ? first.getLhs() == second.getLhs()
                                : position(first) == position(second));
}

DenseMap<Operation *, DotLayouts> deriveGroupLayouts(Operation *program,
                                                     const GpuConfig &config) {
  DenseMap<Operation *, DotLayouts> layouts;
  // A wider type can be read in a narrower one's order, but not the reverse.
  SmallVector<GroupDotOp> swapped;
  for (GroupDotOp dot : collect<GroupDotOp>(program))
    if (dot.isSwapped())
      swapped.insert(llvm::find_if(swapped,
                                   [&](GroupDotOp other) {
                                     return storedBits(other.getRhs()) >
                                            storedBits(dot.getRhs());
                                   }),
                     dot);
    else
      layouts[dot] = layOutInPlace(dot, config);
  for (GroupDotOp dot : swapped)
    layouts[dot] = layOutSwapped(
        *llvm::find_if(swapped,
                       [&](GroupDotOp other) { return mustAgree(dot, other); }),
        config);
  return layouts;
}

Bases orderOfK(GroupDotOp dot) {
  uint32_t all = dot.getLhsTile().getDimSize(1) - 1;
  if (!dot.isSwapped())
    return splitBits(all);
  Layout rhs = layoutOf(dot.getRhsTile());
  Bases order{rhs.registers[0], rhs.lanes[0], rhs.lanes[1], rhs.registers[2]};
  for (uint32_t &bit : order)
    bit = shapeOf(dot.getRhsTile()).coordinate(bit, dot.getTransposed());
  order.append(splitBits(all & ~reachOf(order)));
  return order;
}

} // namespace mla
