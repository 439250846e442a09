// Turns the buffers that partitions pass to one another into channels.
//
// What one partition fills in one stretch of a block is one transfer:
//
//     filler                 each reader
//     slot = next_slot       slot = next_slot
//     acquire                await
//     copies or stores       reads and dots
//     commit_to              release
//
// Transfers of like tiles share a channel, so a second loop takes no more room.

#include "Channels.h"

#include "../Memory/Staging.h"

using namespace mlir;
using namespace mla;

namespace {
struct Transfer {
  Role filler;
  unsigned slots;
  SetVector<Value> buffers;
  SmallVector<Operation *> writers;
};

struct Channel {
  Role filler;
  SmallVector<Role> readers;
  SmallVector<Type> types;
  Value signals;
  SmallVector<Value> buffers;
};

class ChannelBuilder {
public:
  ChannelBuilder(func::FuncOp kernel, Roles &roles, const GpuConfig &config)
      : kernel(kernel), roles(roles), config(config) {}
  void findTransfers(Block &block);
  void build(Transfer &transfer);

  SmallVector<Transfer> transfers;
  SetVector<Operation *> allocations;

private:
  Operation *lastReader(const Transfer &transfer, Role role);
  unsigned slotsFor(Value buffer);
  Channel &channelFor(const Transfer &transfer);

  func::FuncOp kernel;
  Roles &roles;
  const GpuConfig &config;
  SmallVector<Channel> channels;
};
} // namespace

static Value bufferFilledBy(Operation *op) {
  return TypeSwitch<Operation *, Value>(op)
      .Case<CopyOp, SharedStoreOp>([](auto known) { return known.getBuffer(); })
      .Default(Value());
}

void ChannelBuilder::findTransfers(Block &block) {
  size_t open = transfers.size();
  for (Operation &op : block) {
    // A transfer that waited for inner ones could hold up their readers.
    size_t before = transfers.size();
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        findTransfers(inner);
    if (transfers.size() != before)
      open = transfers.size();

    Value buffer = bufferFilledBy(&op);
    if (!buffer || !roles.passedBuffers.contains(buffer))
      continue;
    Role filler = roles.passedBuffers.at(buffer);
    unsigned slots = slotsFor(buffer);
    auto *transfer = llvm::find_if(
        llvm::drop_begin(transfers, open), [&](const Transfer &other) {
          return other.filler == filler && other.slots == slots;
        });
    if (transfer == transfers.end())
      transfer = &transfers.emplace_back(Transfer{filler, slots});
    transfer->buffers.insert(buffer);
    transfer->writers.push_back(&op);
  }
}

/// A dot reads its operand, and widens it, as it goes.
static Operation *endOfReading(Operation *op) {
  while (isa<SharedLoadOp, WidenOp>(op) && op->hasOneUse() &&
         isa<WidenOp, GroupDotOp>(*op->user_begin()))
    op = *op->user_begin();
  return op;
}

/// The last op of the transfer's block in which `role` reads it, if any.
Operation *ChannelBuilder::lastReader(const Transfer &transfer, Role role) {
  Operation *last = nullptr;
  for (Value buffer : transfer.buffers)
    for (Operation *user : buffer.getUsers())
      if (role != transfer.filler && roles[role].ops.contains(user)) {
        Operation *peer =
            buffer.getParentBlock()->findAncestorOpInBlock(*endOfReading(user));
        last = last && peer->isBeforeInBlock(last) ? last : peer;
      }
  return last;
}

static unsigned bytesOf(Value buffer) {
  return slotBytes(cast<SharedType>(buffer.getType()));
}

unsigned ChannelBuilder::slotsFor(Value buffer) {
  constexpr unsigned mostDoubled = 20 << 10, leastParted = 4 << 10;
  unsigned fromScores = 0;
  for (auto [other, filler] : roles.passedBuffers)
    if (filler == Role::Scores &&
        other.getParentBlock() == buffer.getParentBlock())
      fromScores += bytesOf(other);
  bool isShortOfRoom = fromScores > mostDoubled;
  if (roles.passedBuffers.at(buffer) != Role::Loads)
    return isDotLoop(buffer.getDefiningOp()->getParentOp()) && !isShortOfRoom
               ? 2
               : 1;
  // What only the scores read is released an iteration sooner.
  bool needsFewer = isShortOfRoom && config.stages > 2 &&
                    bytesOf(buffer) >= leastParted &&
                    llvm::none_of(buffer.getUsers(), [&](Operation *user) {
                      return roles[Role::Sums].ops.contains(user);
                    });
  return config.stages - needsFewer;
}

Channel &ChannelBuilder::channelFor(const Transfer &transfer) {
  unsigned slots = transfer.slots;
  auto b = ImplicitLocOpBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  Channel wanted{transfer.filler};
  for (Role role : allRoles)
    if (lastReader(transfer, role))
      wanted.readers.push_back(role);
  for (Value buffer : transfer.buffers)
    wanted.types.push_back(b.getType<SharedType>(
        slots, cast<SharedType>(buffer.getType()).getTile()));
  for (Channel &channel : channels)
    if (std::tie(channel.filler, channel.readers, channel.types) ==
        std::tie(wanted.filler, wanted.readers, wanted.types))
      return channel;

  auto allocate = [&](Location loc, Type type) {
    auto alloc = AllocOp::create(b, loc, type, nullptr);
    allocations.insert(alloc);
    return alloc.getResult();
  };
  wanted.signals = allocate(
      kernel.getLoc(),
      b.getType<SharedType>(slots, RankedTensorType::get({2}, b.getI64Type())));
  for (auto [buffer, type] : llvm::zip(transfer.buffers, wanted.types))
    wanted.buffers.push_back(allocate(buffer.getLoc(), type));
  return channels.emplace_back(wanted);
}

/// Moves the stores behind the copies, so that what is being loaded has time to
/// come, and those of rows behind those of tiles, which are ready sooner.
static void orderWriters(SmallVector<Operation *> &writers) {
  auto rank = [](Operation *writer) {
    auto store = dyn_cast<SharedStoreOp>(writer);
    return store ? 3 - tileType(store.getValue()).getRank() : 0;
  };
  llvm::sort(writers, [&](Operation *first, Operation *second) {
    return rank(first) == rank(second) ? first->isBeforeInBlock(second)
                                       : rank(first) < rank(second);
  });
  for (auto [earlier, later] : llvm::zip(writers, llvm::drop_begin(writers)))
    if (later->isBeforeInBlock(earlier))
      later->moveAfter(earlier);
}

void ChannelBuilder::build(Transfer &transfer) {
  const Channel &channel = channelFor(transfer);
  Operation *first = transfer.writers.front();
  ImplicitLocOpBuilder b(first->getLoc(), first);
  auto slot = NextSlotOp::create(b, channel.signals);
  roles[transfer.filler].ops.insert(slot);
  for (Role reader : channel.readers) {
    roles[reader].ops.insert(slot);
    b.setInsertionPointAfter(slot);
    roles[reader].ops.insert(AwaitOp::create(b, channel.signals, slot));
    b.setInsertionPointAfter(lastReader(transfer, reader));
    roles[reader].ops.insert(ReleaseOp::create(b, channel.signals, slot));
  }

  DenseSet<Operation *> &ops = roles[transfer.filler].ops;
  for (Operation *writer : transfer.writers)
    if (auto copy = dyn_cast<CopyOp>(writer)) {
      for (Operation *op = copy->getNextNode(); isa<CommitOp, WaitOp>(op);
           op = op->getNextNode())
        ops.erase(op);
      eraseWaitFor(copy);
    }
  orderWriters(transfer.writers);
  b.setInsertionPoint(transfer.writers.front());
  ops.insert(AcquireOp::create(b, channel.signals, slot));
  b.setInsertionPointAfter(transfer.writers.back());
  ops.insert(
      CommitToOp::create(b, channel.signals, slot,
                         llvm::any_of(transfer.writers, llvm::IsaPred<CopyOp>),
                         llvm::any_of(transfer.buffers, isReadByGroups)));

  for (auto [buffer, ring] : llvm::zip(transfer.buffers, channel.buffers))
    for (OpOperand &use : llvm::make_early_inc_range(buffer.getUses())) {
      // A slot follows its buffer in every op.
      use.getOwner()->setOperand(use.getOperandNumber() + 1, slot);
      use.set(ring);
    }
}

SetVector<Operation *> mla::buildChannels(func::FuncOp kernel, Roles &roles,
                                          const GpuConfig &config) {
  ChannelBuilder builder(kernel, roles, config);
  builder.findTransfers(kernel.front());
  for (Transfer &transfer : builder.transfers)
    builder.build(transfer);
  return std::move(builder.allocations);
}
