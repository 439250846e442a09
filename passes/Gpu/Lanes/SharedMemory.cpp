// A lane's reads and writes of shared memory.

#include "Lanes.h"

#include "mla/Layout/SharedLayout.h"

using namespace mlir;

namespace mla {

/// Calls `access` with the first index and the address of each instruction.
static void forEachPiece(LaneBuilder &b, SharedSlot slot, const Layout &layout,
                         const AccessPlan &plan,
                         function_ref<void(uint32_t, Value)> access) {
  Bases offsets = offsetsOf(slot.type);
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
    uint32_t byte = byteOf(index), overlap = byte & reachOf(threads);
    Value &pointer = pointers[overlap];
    if (!pointer)
      pointer = b.offsetBy(slot.start, b.with<arith::XOrIOp>(own, overlap));
    access(index, b.offsetBy(pointer, byte ^ overlap));
  }
}

bool isSharedRead(Operation *op) {
  auto load = dyn_cast<LLVM::LoadOp>(op);
  return isa<MatrixLoadOp>(op) ||
         (load && load.getAddr().getType().getAddressSpace() == 3);
}

LaneTile loadShared(LaneBuilder &b, SharedSlot slot, Type resultType) {
  LaneTile result(resultType);
  AccessPlan plan = planAccess(b.target.sharedReads, result.layout,
                               offsetsOf(slot.type), storageBits(resultType));
  const SharedAccess &read = *plan.instruction;
  forEachPiece(
      b, slot, result.layout, plan, [&](uint32_t index, Value pointer) {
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
  return result;
}

void storeShared(LaneBuilder &b, SharedSlot slot, const LaneTile &value) {
  AccessPlan plan = planAccess(b.target.sharedWrites, value.layout,
                               offsetsOf(slot.type), storageBits(value.type));
  // Lanes that repeat data write the same bytes in one instruction, which is
  // harmless. Warps that do are left out.
  Bases writers(b.target.laneBits, 1);
  writers.append(value.layout.warps);
  b.when(b.isFirstReplica(writers), [&] {
    forEachPiece(
        b, slot, value.layout, plan, [&](uint32_t index, Value pointer) {
          SmallVector<Value> words =
              b.pack(value.gather(index, plan.inner), value.elementType());
          if (plan.instruction->name.empty())
            b.storeWords(words, pointer, plan.instruction->pieceBytes);
          else
            MatrixStoreOp::create(b, pointer, words, plan.instruction->name);
        });
  });
}

} // namespace mla
