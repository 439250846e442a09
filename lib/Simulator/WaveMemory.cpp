//===- WaveMemory.cpp - A wave's checked accesses and async copies --------===//

#include "Machine.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>

using namespace llvm;
using namespace mla::sim;

void Wave::readAddresses(Transfer &transfer, unsigned first,
                         int64_t offset) const {
  const uint32_t *low = in(first);
  if (transfer.space == Space::Shared || transfer.space == Space::Private) {
    for (unsigned lane = 0; lane < lanes; ++lane)
      transfer.addresses[lane] = uint32_t(low[lane] + offset);
    return;
  }
  const uint32_t *high = in(first + 1);
  for (unsigned lane = 0; lane < lanes; ++lane)
    transfer.addresses[lane] = Make_64(high[lane], low[lane]) + offset;
}

void Wave::writeOutputs(const Transfer &transfer) const {
  uint32_t mask = maskTrailingOnes<uint32_t>(std::min(transfer.bytes, 4u) * 8);
  for (unsigned i = 0; i < numOuts(); ++i) {
    uint32_t *values = out(i);
    for (unsigned lane = 0, end = lanes; lane < end; ++lane)
      values[lane] = transfer.data[lane][i] & mask;
  }
}

void Wave::readInputs(Transfer &transfer, unsigned first) const {
  for (unsigned i = 0; i < divideCeil(transfer.bytes, 4); ++i) {
    const uint32_t *values = in(first + i);
    for (unsigned lane = 0, end = lanes; lane < end; ++lane)
      transfer.data[lane][i] = values[lane];
  }
}

static std::string describeLane(Action action, const Transfer &transfer,
                                unsigned lane) {
  return formatv("lane {0} {1} {2} bytes at {3:x}", lane,
                 writes(action) ? "writes" : "reads", transfer.bytes,
                 transfer.addresses[lane]);
}

bool Wave::checkAlignment(const Transfer &transfer) {
  for (unsigned lane : LanesOf{transfer.lanes}) {
    if (!(transfer.addresses[lane] & (transfer.alignment - 1)))
      continue;
    fail(formatv("misaligned access: lane {0}'s address {1:x} is not a "
                 "multiple of {2}",
                 lane, transfer.addresses[lane], transfer.alignment));
    return false;
  }
  return true;
}

template <typename Size>
static void moveBytes(Action action, void *memory, void *data, Size size) {
  if (writes(action))
    std::memcpy(memory, data, size);
  else
    std::memcpy(data, memory, size);
}

void Wave::access(Action action, Transfer &transfer) {
  switch (transfer.space) {
  case Space::Generic:
    return accessGeneric(action, transfer);
  case Space::Global:
    return accessGlobal(action, transfer);
  case Space::Private:
    return accessPrivate(action, transfer);
  case Space::Shared:
    accessShared(action, transfer, agent(Engine::Wave), time);
    if (block.launch.statistics && transfer.lanes) {
      BankCycles cycles =
          countBankCycles(block.kernel.chip->arch, transfer, writes(action));
      ++block.statistics.sharedAccesses;
      block.statistics.idealCycles += cycles.ideal;
      block.statistics.conflictCycles += cycles.conflicts;
    }
  }
}

void Wave::accessGeneric(Action action, Transfer &transfer) {
  Transfer part = transfer;
  Mask shared = 0, local = 0;
  for (unsigned lane : LanesOf{transfer.lanes}) {
    uint32_t aperture = Hi_32(transfer.addresses[lane]);
    if (aperture != sharedAperture && aperture != privateAperture)
      continue;
    (aperture == sharedAperture ? shared : local) |= Mask(1) << lane;
    part.addresses[lane] = Lo_32(transfer.addresses[lane]);
  }
  for (auto [space, mask] :
       {std::pair(Space::Shared, shared), std::pair(Space::Private, local),
        std::pair(Space::Global, transfer.lanes & ~shared & ~local)}) {
    part.space = space;
    part.lanes = mask;
    access(action, part);
  }
  transfer.data = part.data;
}

static bool contains(const Buffer &buffer, uint64_t address, unsigned bytes) {
  uint64_t offset = address - buffer.address;
  return offset < buffer.size && bytes <= buffer.size - offset;
}

void Wave::accessGlobal(Action action, Transfer &transfer) {
  if (!checkAlignment(transfer))
    return;
  withSize(transfer.bytes, [&](auto size) {
    Buffer last = {0, 0, false};
    for (unsigned lane : LanesOf{transfer.lanes}) {
      uint64_t address = transfer.addresses[lane];
      auto holds = [&](const Buffer &buffer) {
        return contains(buffer, address, size);
      };
      if (!holds(last)) {
        const Buffer *found = find_if(block.buffers, [&](const Buffer &buffer) {
          return holds(buffer) && (buffer.writable || !writes(action));
        });
        if (found == block.buffers.end())
          return fail((any_of(block.buffers, holds)
                           ? "write to a read-only buffer: "
                           : "out-of-bounds global access: ") +
                      describeLane(action, transfer, lane));
        last = *found;
      }
      moveBytes(action, llvm::bit_cast<void *>(address),
                transfer.data[lane].data(), size);
    }
  });
}

void Wave::accessPrivate(Action action, Transfer &transfer) {
  if (!checkAlignment(transfer))
    return;
  uint64_t size = block.kernel.privateBytes;
  for (unsigned lane : LanesOf{transfer.lanes}) {
    if (transfer.addresses[lane] + transfer.bytes > size)
      return fail("out-of-bounds private access: " +
                  describeLane(action, transfer, lane));
    moveBytes(action, &privateMemory[lane * size + transfer.addresses[lane]],
              transfer.data[lane].data(), transfer.bytes);
  }
}

void Wave::checkShared(const Access &access, Transfer &transfer) {
  if (status == Status::Failed || !checkAlignment(transfer))
    return;
  size_t size = block.shared.size();
  for (unsigned lane : LanesOf{transfer.lanes})
    if (transfer.addresses[lane] + transfer.bytes > size)
      return fail(formatv("out-of-bounds shared access: {0}, and the block "
                          "has {1} bytes",
                          describeLane(access.action, transfer, lane), size));
  if (auto hazard = block.shared.transfer(access, clock, transfer))
    fail(*hazard);
}

void Wave::accessOwnShared(Action action, Transfer &transfer) {
  checkShared({action, agent(Engine::Wave), time, index, step->source},
              transfer);
}

void Wave::accessShared(Action action, Transfer &transfer, Agent agent,
                        uint32_t time) {
  checkShared({action, agent, time, index, step->source}, transfer);
  (writes(action) ? block.statistics.sharedBytesWritten
                  : block.statistics.sharedBytesRead) +=
      uint64_t(popcount(transfer.lanes)) * transfer.bytes;
}

uint32_t AsyncQueue::retireGroups(uint64_t keep) {
  uint32_t reached = 0;
  for (; groups.size() > keep; groups.pop_front())
    reached = groups.front();
  return reached;
}

void Wave::startCopy(Transfer &transfer) {
  accessShared(Action::Write, transfer, agent(Engine::Copy), ++copies.issued);
  copiesInFlight.push_back(
      {copies.issued, popcount(transfer.lanes) * transfer.bytes, step});
  waits.noteCopy();
}

uint64_t Wave::retireCopies(uint32_t upTo) {
  uint64_t bytes = 0;
  for (; !copiesInFlight.empty() && copiesInFlight.front().time <= upTo;
       copiesInFlight.pop_front())
    bytes += copiesInFlight.front().bytes;
  return bytes;
}

void Wave::waitForCopies(uint32_t upTo) {
  clock.finish(agent(Engine::Copy), upTo);
  retireCopies(upTo);
  if (!block.launch.statistics)
    return;
  uint64_t bytes = 0;
  for (const Copy &copy : copiesInFlight)
    bytes += copy.bytes;
  waits.bytesInFlight.push_back(bytes);
}
