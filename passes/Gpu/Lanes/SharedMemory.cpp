// A lane's reads and writes of shared memory.

#include "../Staging.h"
#include "Lanes.h"

#include "mla/Layout/SharedLayout.h"

using namespace mlir;

namespace mla {

/// Calls `access` with the first index and the address of each instruction.
/// `offsets` are those of the tile's index bits, and `origin` that of index 0.
static void forEachPiece(LaneBuilder &b, SharedSlot slot, const Layout &layout,
                         const AccessPlan &plan, ArrayRef<uint32_t> offsets,
                         uint32_t origin,
                         function_ref<void(uint32_t, Value)> access) {
  unsigned bits = storageBits(slot.type.getTile());
  auto byteOf = [&](uint32_t index) {
    return applyMap(offsets, index) * bits / 8;
  };
  Bases threads = llvm::map_to_vector<8>(
      llvm::concat<const uint32_t>(plan.addressLanes, layout.warps), byteOf);
  Value own = b.ofThread(threads);

  // An address is an XOR. Where the thread's part has no bits, that is a sum,
  // and the constant can go in the instruction.
  llvm::SmallDenseMap<uint32_t, Value> pointers;
  for (uint32_t i = 0; i < 1u << plan.outer.size(); ++i) {
    uint32_t index = applyMap(plan.outer, i);
    uint32_t byte = byteOf(index) ^ origin * bits / 8,
             overlap = byte & reachOf(threads);
    Value &pointer = pointers[overlap];
    if (!pointer)
      pointer = b.offsetBy(slot.start, b.with<arith::XOrIOp>(own, overlap));
    access(index, b.offsetBy(pointer, byte ^ overlap));
  }
}

LaneTile loadShared(LaneBuilder &b, SharedSlot slot, Type resultType) {
  LaneTile result(resultType);
  AccessPlan plan = planAccess(b.target.sharedReads, result.layout,
                               offsetsOf(slot.type), storageBits(resultType));
  const SharedAccess &read = *plan.instruction;
  forEachPiece(
      b, slot, result.layout, plan, offsetsOf(slot.type), 0,
      [&](uint32_t index, Value pointer) {
        SmallVector<Value> words;
        if (read.name.empty())
          words = b.loadWords(pointer, read.pieceBytes);
        else
          words =
              MatrixLoadOp::create(
                  b, SmallVector<Type>(read.bitsPerLane() / 32, b.getI32Type()),
                  pointer, read.name)
                  .getWords();
        result.scatter(
            index, plan.inner,
            b.unpack(words, result.elementType(), 1u << plan.inner.size()));
      });
  // Holding a whole tile at once is for waves that have a SIMD's registers to
  // themselves.
  if (b.target.waitsAreInstructions && plan.outer.size() >= 3 &&
      b.config.warpsPerSimd() == 1)
    AwaitReadsOp::create(b);
  return result;
}

static void findLoads(Operation *op, Operation *start,
                      SetVector<Operation *> &found) {
  if (!op || op->getBlock() != start->getBlock() || op->isBeforeInBlock(start))
    return;
  if (isa<LLVM::LoadOp, MatrixLoadOp>(op))
    found.insert(op);
  else
    for (Value operand : op->getOperands())
      findLoads(operand.getDefiningOp(), start, found);
}

/// Has each of the last `stores` follow closely on the reads that it needs. A
/// back end must keep the two in order, and would hold the whole tile.
static void interleaveWithReads(LaneBuilder &b, ArrayRef<Operation *> stores,
                                size_t ahead) {
  Operation *first = stores.front();
  while (Operation *previous = first->getPrevNode()) {
    if (!isa<LLVM::LoadOp, MatrixLoadOp>(previous) && !isPure(previous))
      break;
    first = previous;
  }
  OpBuilder before(first);
  auto start = LLVM::PoisonOp::create(before, b.getLoc(), b.getI32Type());
  for (size_t i = 0; i < stores.size() + ahead; ++i) {
    SetVector<Operation *> reads;
    if (i < stores.size())
      findLoads(stores[i], start, reads);
    for (Operation *read : reads)
      hoistAbove(read, start);
    if (i >= ahead)
      hoistAbove(stores[i - ahead], start);
  }
  start.erase();
}

void storeShared(LaneBuilder &b, SharedStoreOp op, SharedSlot slot,
                 const LaneTile &value) {
  Bases all = offsetsOf(slot.type), offsets;
  for (uint32_t bit : splitBits(shapeOf(value.type).elements() - 1))
    offsets.push_back(applyMap(all, indexInBuffer(op, bit)));
  AccessPlan plan = planAccess(b.target.sharedWrites, value.layout, offsets,
                               storageBits(value.type));
  // Lanes that repeat data write the same bytes in one instruction, which is
  // harmless. Warps that do are left out.
  Bases writers(b.target.laneBits, 1);
  writers.append(value.layout.warps);
  b.when(b.isFirstReplica(writers), [&] {
    SmallVector<Operation *> stores;
    forEachPiece(
        b, slot, value.layout, plan, offsets, applyMap(all, op.getColumn()),
        [&](uint32_t index, Value pointer) {
          SmallVector<Value> words =
              b.pack(value.gather(index, plan.inner), value.elementType());
          if (plan.instruction->name.empty())
            b.storeWords(words, pointer, plan.instruction->pieceBytes);
          else
            MatrixStoreOp::create(b, pointer, words, plan.instruction->name);
          stores.push_back(&*std::prev(b.getInsertionPoint()));
        });
    SharedLoadOp source = widenedFrom(op);
    if (!source || !op->getParentOfType<PartitionOp>())
      return;
    // Reads run as many registers ahead as the partition can spare.
    unsigned registers = (isInChannel(op.getBuffer()) ? 16 : 8) << (b.config.knob >> 13 & 1) >> (b.config.knob >> 14 & 1); // KNOB
    interleaveWithReads(b, stores,
                        32 * registers / storageBits(source.getType()) >>
                            plan.inner.size());
  });
}

} // namespace mla
