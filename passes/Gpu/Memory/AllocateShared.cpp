// Gives each shared buffer its offset.

#include "../Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_ALLOCATESHAREDPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

namespace {
struct Buffer {
  AllocOp alloc;
  unsigned bytes;
  /// The first and the last step of the program at which it is in use.
  unsigned first = ~0u, last = 0;
  unsigned offset = 0;
  /// Partitions run at once, so steps only order the buffers of one.
  PartitionOp partition = alloc->getParentOfType<PartitionOp>();

  unsigned end() const { return offset + bytes; }
};

/// The first and the last step that an op, with all that is inside it, takes.
using Steps = DenseMap<Operation *, std::pair<unsigned, unsigned>>;
} // namespace

static void numberSteps(Operation *op, Steps &steps, unsigned &step) {
  unsigned first = step++;
  for (Region &region : op->getRegions())
    for (Operation &inner : region.getOps())
      numberSteps(&inner, steps, step);
  steps[op] = {first, step++};
}

static Buffer describe(AllocOp alloc, const Steps &steps) {
  Buffer buffer{alloc, slotBytes(alloc.getType()) * alloc.getType().getSlots()};
  for (Operation *user : alloc->getUsers()) {
    // A buffer made outside a loop lives through it. Within an innermost loop
    // nothing is reused, since that would take more barriers.
    Operation *span = user;
    for (auto loop = user->getParentOfType<scf::ForOp>(); loop;
         loop = loop->getParentOfType<scf::ForOp>())
      if (!loop->isAncestor(alloc) || isInnermostLoop(loop))
        span = loop;
    buffer.first = std::min(buffer.first, steps.at(span).first);
    buffer.last = std::max(buffer.last, steps.at(span).second);
  }
  // The hardware keeps signals to itself until the kernel ends.
  if (holdsSignals(alloc) || isInChannel(alloc))
    std::tie(buffer.first, buffer.last) =
        steps.at(alloc->getParentOfType<func::FuncOp>());
  return buffer;
}

namespace {
struct AllocateShared
    : KernelPass<mla::impl::AllocateSharedPassBase<AllocateShared>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &config) override {
    Steps steps;
    unsigned step = 0;
    numberSteps(kernel, steps, step);
    SmallVector<Buffer> buffers;
    kernel.walk([&](AllocOp alloc) {
      Buffer buffer = describe(alloc, steps);
      buffers.insert(llvm::find_if(buffers,
                                   [&](const Buffer &other) {
                                     return other.bytes < buffer.bytes;
                                   }),
                     buffer);
    });

    // Largest first, each at the lowest place that is free while it is in use.
    unsigned total = 0;
    for (auto [i, buffer] : llvm::enumerate(buffers)) {
      unsigned alignment =
          std::clamp(slotBytes(buffer.alloc.getType()), 16u, sharedAlignment);
      auto collides = [&](const Buffer &other) {
        return (other.partition != buffer.partition ||
                (other.first <= buffer.last && buffer.first <= other.last)) &&
               other.offset < buffer.end() && buffer.offset < other.end();
      };
      ArrayRef<Buffer> placed = ArrayRef(buffers).take_front(i);
      for (const Buffer *other;
           (other = llvm::find_if(placed, collides)) != placed.end();)
        buffer.offset = llvm::alignTo(other->end(), alignment);
      buffer.alloc.setOffset(buffer.offset);
      total = std::max(total, buffer.end());
    }
    if (total > config.target->sharedBytes)
      return emitError(buffers.front().alloc.getLoc())
             << "impossible schedule: the kernel needs " << total
             << " bytes of shared memory, " << buffers.front().bytes
             << " of them for this tile, and " << config.target->name << " has "
             << config.target->sharedBytes
             << "; use fewer stages or smaller tiles";
    return success();
  }
};
} // namespace
