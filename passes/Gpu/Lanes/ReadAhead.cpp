// Keeps reads of shared memory in flight under the matrix instructions.
//
// To save registers, LLVM puts each read just ahead of its use, and waits for
// each. This gives them batches, with one wait for each:
//
//     start the reads of batch i + 1
//     wait for those of batch i
//     multiply batch i

#include "Lanes.h"

using namespace mlir;

namespace mla {

/// A wait can leave at most 14 reads in flight.
static constexpr size_t batchLength = 8;

static void batchReads(ArrayRef<Operation *> ops) {
  DenseSet<Operation *> left;
  for (Operation *op : ops)
    if (!isa<MmaOp>(op))
      left.insert(op);
  struct Batch {
    Operation *firstUser;
    SmallVector<Operation *> reads;
  };
  SmallVector<Batch> batches;
  DenseSet<Operation *> sources;
  for (Operation *mma : llvm::make_filter_range(ops, llvm::IsaPred<MmaOp>)) {
    SmallVector<Operation *> reads;
    takeSources(mma, left, [&](Operation *source) {
      sources.insert(source);
      if (isSharedRead(source))
        reads.push_back(source);
    });
    if (reads.empty())
      continue;
    if (batches.empty() || batches.back().reads.size() >= batchLength)
      batches.push_back({mma});
    batches.back().reads.append(reads);
  }
  if (batches.empty() || batches.front().reads.size() < batchLength / 2)
    return;
  sinkToUsers(ops, [&](Operation *op) { return sources.contains(op); });

  SmallVector<AwaitReadsOp> waits;
  for (const Batch &batch : batches) {
    Operation *start = batch.firstUser;
    while (start->getPrevNode() && sources.contains(start->getPrevNode()))
      start = start->getPrevNode();
    OpBuilder b(start);
    waits.push_back(AwaitReadsOp::create(b, start->getLoc(), 0));
    AwaitReadsOp earlier = waits[std::max<size_t>(waits.size(), 2) - 2];
    for (Operation *read : batch.reads)
      hoistAbove(read, earlier);
    if (waits.size() > 1)
      earlier.setLeft(batch.reads.size());
  }
}

void readAhead(Block *block) {
  SmallVector<Operation *> ops =
      llvm::to_vector(llvm::make_pointer_range(*block));
  for (ArrayRef rest = ops; !rest.empty();) {
    ArrayRef<Operation *> stretch = rest.take_while([](Operation *op) {
      return isa<MmaOp>(op) || isSharedRead(op) ||
             (!op->getNumRegions() && isPure(op) &&
              !op->hasTrait<OpTrait::IsTerminator>());
    });
    batchReads(stretch);
    rest = rest.drop_front(std::max<size_t>(stretch.size(), 1));
  }
}

} // namespace mla
