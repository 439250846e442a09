// Shares a compute unit's registers among a kernel's partitions.
//
// The sums and the loads get what they need, and the scores what is left. The
// figures are the least with which ptxas 13.0 keeps wgmmas asynchronous.

#include "Registers.h"

using namespace mlir;
using namespace mla;

/// ptxas puts no operand of a wgmma in the first 24 registers.
static constexpr unsigned besideSums = 32;
/// Two instructions' worth of a widened rhs.
static constexpr unsigned forBatch = 8;
static constexpr unsigned forGathering = 40, forTma = 24, forSoftmax = 96,
                          mostForScores = 168, most = 232;

/// The registers in which each thread keeps the sums of one loop's dots.
static unsigned sumRegisters(PartitionOp partition, const GpuConfig &config) {
  int64_t largest = 0;
  for (scf::ForOp loop : collect<scf::ForOp>(partition)) {
    int64_t elements = 0;
    for (Value value : loop.getYieldedValues())
      if (auto dot = value.getDefiningOp<GroupDotOp>())
        elements += dot.getType().getNumElements() / dot.getGroups()[0] /
                    dot.getGroups()[1];
    largest = std::max(largest, elements);
  }
  return largest / config.target->groupInstruction->warps() >>
         config.target->laneBits;
}

static bool hasDot(PartitionOp partition,
                   function_ref<bool(GroupDotOp)> isSuch) {
  return partition && llvm::any_of(collect<GroupDotOp>(partition), isSuch);
}

static bool isSwapped(GroupDotOp dot) { return dot.isSwapped(); }
static bool scalesSums(GroupDotOp dot) { return bool(dot.getScales()); }
static bool scalesRhs(GroupDotOp dot) {
  auto widen = dot.getRhs().getDefiningOp<WidenOp>();
  return widen && widen.getScales();
}

static void setBatches(PartitionOp partition, unsigned batch,
                       unsigned pending) {
  for (GroupDotOp dot : collect<GroupDotOp>(partition))
    if (dot.isSwapped()) {
      dot.setBatch(batch);
      dot.setPending(pending);
    }
}

LogicalResult mla::shareRegisters(func::FuncOp kernel,
                                  ArrayRef<PartitionOp> partitions,
                                  const GpuConfig &config) {
  PartitionOp sums = partitions.front(), loads = partitions.back(),
              scores = partitions.size() > 2 ? partitions[1] : nullptr;
  bool widens = hasDot(sums, isSwapped), scales = hasDot(sums, scalesRhs),
       scoresWiden = hasDot(scores, isSwapped);
  // Scores that widen are the slower of the two, and have the better claim.
  bool overlaps = widens && !scales && !scoresWiden;
  unsigned forSums = llvm::alignTo(sumRegisters(sums, config) + besideSums, 8) +
                     forBatch * (widens + scales + 2 * overlaps);
  unsigned forLoads =
      config.bulk && !scoresWiden ? forTma : forGathering - forBatch * scales;

  unsigned sumGroups =
      sums.getWarps() / config.target->groupInstruction->warps();
  int left = int((sumGroups + partitions.size() - 1) *
                 registersAtLaunch(kernel, config)) -
             int(forSums * sumGroups + forLoads);
  if (forSums > most || left < int(scores ? forSoftmax : 0))
    return emitError(kernel.getLoc())
           << "impossible schedule: with warp_specialize, the sums take "
           << forSums << " registers a thread, which leaves too few for the "
           << "other partitions; use smaller tiles or a lower occupancy";
  // Each in turn takes more, up to what it can use.
  auto grant = [&](PartitionOp partition, unsigned least, unsigned limit) {
    unsigned groups = partition == sums ? sumGroups : 1,
             more = std::min<unsigned>(limit - least,
                                       llvm::alignDown(left / groups, 8));
    partition.setRegisters(least + more);
    left -= int(more * groups);
  };
  if (scores) {
    grant(scores, 0, mostForScores);
    // A block's own sums take the registers of half a batch.
    setBatches(scores, hasDot(scores, scalesSums) ? 2 : 4, 1);
  }
  grant(loads, forLoads, forGathering + 16);
  grant(sums, forSums, most);
  setBatches(sums, 2,
             overlaps || sums.getRegisters() >= forSums + 2 * forBatch);
  return success();
}
