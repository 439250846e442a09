// Puts a barrier between accesses to shared memory that overlap.
//
// All warps take the same branches, since conditions are scalars. So it is
// enough to follow which buffers have been read or written since the last
// barrier.
//
// A ring counts as one buffer. Its copies never go to the slot that is being
// read, so they are no hazard until a wait makes them the next thing to read.
// A channel needs no barriers, as its signals order every access.

#include "../Support.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_INSERTBARRIERSPASS
#include "mla/Passes/GpuPasses.h.inc"
} // namespace mla

using namespace mla;

namespace {
/// The buffers that some warp may still be working on.
struct Hazards {
  llvm::SmallDenseSet<Value, 8> reads, writes;

  /// Returns whether anything was new.
  bool merge(const Hazards &other) {
    size_t before = reads.size() + writes.size();
    reads.insert_range(other.reads);
    writes.insert_range(other.writes);
    return reads.size() + writes.size() != before;
  }
};
} // namespace

static bool overlaps(Value buffer,
                     const llvm::SmallDenseSet<Value, 8> &others) {
  auto extent = [](Value value) {
    auto alloc = value.getDefiningOp<AllocOp>();
    unsigned offset = alloc.getOffset().value_or(0);
    return std::pair(offset, offset + slotBytes(alloc.getType()) *
                                          alloc.getType().getSlots());
  };
  return llvm::any_of(others, [&](Value other) {
    return extent(buffer).first < extent(other).second &&
           extent(other).first < extent(buffer).second;
  });
}

static bool touchesShared(Operation *op) {
  return op->getNumRegions() || isa<BarrierOp>(op) ||
         llvm::any_of(op->getOperandTypes(), llvm::IsaPred<SharedType>);
}

static void pass(BarrierOp barrier, Hazards &hazards) {
  for (Value buffer : hazards.writes)
    if (isReadByGroups(buffer))
      barrier.setForGroups(true);
  hazards = {};
}

static void protect(Region &region, Hazards &hazards);

static void protect(Operation *op, Hazards &hazards) {
  auto access = [&](Value buffer, bool writes) {
    if (isTile(buffer) || isInChannel(buffer))
      return false;
    OpBuilder b(op);
    // A barrier for groups also waits for the loads in flight, so it goes ahead
    // of them.
    if (isa<CopyOp>(op) && isReadByGroups(buffer))
      while (b.getInsertionPoint() != op->getBlock()->begin() &&
             !touchesShared(&*std::prev(b.getInsertionPoint())))
        b.setInsertionPoint(&*std::prev(b.getInsertionPoint()));
    if (overlaps(buffer, hazards.writes) ||
        (writes && overlaps(buffer, hazards.reads)))
      pass(BarrierOp::create(b, op->getLoc()), hazards);
    return true;
  };
  if (auto barrier = dyn_cast<BarrierOp>(op)) {
    pass(barrier, hazards);
  } else if (auto dot = dyn_cast<GroupDotOp>(op)) {
    SmallVector<Value> operands{dot.getLhs(), dot.getRhs()};
    llvm::erase_if(operands, [&](Value one) { return !access(one, false); });
    hazards.reads.insert_range(operands);
  } else if (auto load = dyn_cast<SharedLoadOp>(op)) {
    if (access(load.getBuffer(), false))
      hazards.reads.insert(load.getBuffer());
  } else if (auto store = dyn_cast<SharedStoreOp>(op)) {
    if (access(store.getBuffer(), true))
      hazards.writes.insert(store.getBuffer());
  } else if (auto copy = dyn_cast<CopyOp>(op)) {
    access(copy.getBuffer(), true);
  } else if (auto copy = dyn_cast<BulkCopyOp>(op)) {
    access(copy.getBuffer(), true);
  } else if (auto wait = dyn_cast<WaitOp>(op)) {
    hazards.writes.insert_range(wait.getBuffers());
  } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
    // A partition's loop may have no barrier of its own that could serve.
    if (isInnermostLoop(loop) && loop->getParentOfType<PartitionOp>() &&
        llvm::any_of(hazards.writes, isReadByGroups)) {
      OpBuilder b(loop);
      pass(BarrierOp::create(b, op->getLoc()), hazards);
    }
    Hazards after;
    do {
      after = hazards;
      protect(loop.getRegion(), after);
      // An outer loop often runs just once. A barrier at its end then delays
      // nothing.
      if (!isInnermostLoop(loop) &&
          !(after.reads.empty() && after.writes.empty())) {
        auto b = OpBuilder::atBlockTerminator(loop.getBody());
        pass(BarrierOp::create(b, op->getLoc()), after);
      }
    } while (hazards.merge(after));
  } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
    Hazards otherwise = hazards;
    protect(branch.getThenRegion(), hazards);
    protect(branch.getElseRegion(), otherwise);
    hazards.merge(otherwise);
  }
}

static void protect(Region &region, Hazards &hazards) {
  for (Operation &op : region.getOps())
    protect(&op, hazards);
}

namespace {
struct InsertBarriers
    : KernelPass<mla::impl::InsertBarriersPassBase<InsertBarriers>> {
  LogicalResult run(func::FuncOp kernel, const GpuConfig &) override {
    for (Operation *program : programsOf(kernel)) {
      Hazards hazards;
      protect(program->getRegion(0), hazards);
    }
    return success();
  }
};
} // namespace
