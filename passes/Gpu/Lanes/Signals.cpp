// A lane's part in the signals of rings and channels.
//
// A signal's phase ends when all the warps that it counts have raised it, and a
// lane that waits for that names the phase by its parity.

#include "Lanes.h"

using namespace mlir;
using namespace mla;

/// The warps of the programs that have an `Op` on these signals.
template <typename Op>
static int32_t warpsWith(AllocOp signals, const GpuConfig &config) {
  llvm::SmallDenseMap<PartitionOp, int32_t> programs;
  for (Operation *user : signals->getUsers())
    if (isa<Op>(user))
      programs[user->getParentOfType<PartitionOp>()] =
          int32_t(config.at(user).warps());
  return std::max(1, llvm::sum_of(llvm::make_second_range(programs)));
}

static Value makeVariable(LaneBuilder &b) {
  Value variable = LLVM::AllocaOp::create(
      b, LLVM::LLVMPointerType::get(b.getContext()), b.getI32Type(), b.word(1));
  LLVM::StoreOp::create(b, b.word(0), variable);
  return variable;
}

Signals::Signals(LaneBuilder &b, AllocOp alloc, Value start)
    : b(b), type(alloc.getType()), start(start) {
  SmallVector<int32_t> warps;
  for (unsigned slot = 0; slot < type.getSlots(); ++slot) {
    if (isChannel())
      warps.append({warpsWith<CommitToOp>(alloc, b.config),
                    warpsWith<ReleaseOp>(alloc, b.config)});
    else
      warps.push_back(1);
  }
  InitSignalsOp::create(b, start, warps);
  parities = makeVariable(b);
  cursor = makeVariable(b);
  for (Operation *user : alloc->getUsers())
    if (auto commit = dyn_cast<CommitToOp>(user))
      readersFence |=
          commit.getForGroups() &&
          (commit.getCopies() || commit->getParentOfType<PartitionOp>());
}

Value Signals::full(Value slot) const {
  return b.offsetBy(start, b.with<arith::MulIOp>(slot, slotBytes(type)));
}

Value Signals::nextSlot() const {
  if (type.getSlots() == 1)
    return b.word(0);
  Value slot = LLVM::LoadOp::create(b, b.getI32Type(), cursor);
  Value isLast = arith::CmpIOp::create(b, arith::CmpIPredicate::eq, slot,
                                       b.word(type.getSlots() - 1));
  LLVM::StoreOp::create(b,
                        arith::SelectOp::create(b, isLast, b.word(0),
                                                b.with<arith::AddIOp>(slot, 1)),
                        cursor);
  return slot;
}

/// Slots start empty, so a filler waits for the phase before the readers'.
void Signals::awaitPhase(Value signal, Value slot, bool isEmpty) const {
  Value all = LLVM::LoadOp::create(b, b.getI32Type(), parities);
  Value parity = b.mask(arith::ShRUIOp::create(b, all, slot), 1);
  AwaitSignalOp::create(b, signal, b.with<arith::XOrIOp>(parity, isEmpty));
  LLVM::StoreOp::create(
      b,
      arith::XOrIOp::create(b, all, arith::ShLIOp::create(b, b.word(1), slot)),
      parities);
}

void Signals::acquire(Value slot) const {
  awaitPhase(b.offsetBy(full(slot), signalBytes), slot, /*isEmpty=*/true);
}

void Signals::commit(CommitToOp op, Value slot) const {
  if (op.getCopies())
    HoldSignalOp::create(b, full(slot));
  else if (op.getForGroups() && !readersFence)
    FenceForGroupsOp::create(b);
  auto raise = [&] { RaiseSignalOp::create(b, full(slot)); };
  if (isChannel())
    return raise();
  // A ring's tiles mostly come by bulk copies, in which only the first warp has
  // a part. So it speaks for the others, which saves them the instructions.
  if (op.getCopies() || op.getForGroups())
    BarrierOp::create(b);
  b.inFirstWarp(raise);
}

void Signals::await(Value slot) const {
  awaitPhase(full(slot), slot, /*isEmpty=*/false);
  if (readersFence)
    FenceForGroupsOp::create(b);
}

void Signals::release(Value slot) const {
  RaiseSignalOp::create(b, b.offsetBy(full(slot), signalBytes));
}
