//===- SharedMemory.cpp - A block's shared memory and its race detector ---===//

#include "SharedMemory.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/IR/Instruction.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstring>

using namespace llvm;
using namespace mla::sim;

void Clock::finish(Agent agent, uint32_t time) {
  if (times.size() <= agent.index())
    times.resize(agent.index() + 1);
  uint32_t &finished = times[agent.index()].finished;
  finished = std::max(finished, time);
}

void Clock::fenceProxy() {
  for (Times &entry : times)
    entry.fenced = entry.finished;
}

void Clock::join(const Clock &other) {
  if (times.size() < other.times.size())
    times.resize(other.times.size());
  for (auto [mine, theirs] : zip(times, other.times))
    mine = {std::max(mine.finished, theirs.finished),
            std::max(mine.fenced, theirs.fenced)};
}

std::string mla::sim::describe(const Instruction &instruction) {
  constexpr size_t longest = 300;
  std::string text;
  raw_string_ostream(text) << instruction;
  StringRef line = StringRef(text).trim();
  return (line.take_front(longest) + (line.size() > longest ? " ..." : ""))
      .str();
}

static bool isAtomic(const Access &access) {
  return access.action == Action::AtomicRead ||
         access.action == Action::AtomicWrite;
}

static bool isFinished(const Access &past, const Access &now,
                       const Clock &clock) {
  return (past.agent.engine == Engine::Wave && past.wave == now.wave) ||
         past.time <= clock.finished(past.agent);
}

/// wgmma reads through the async proxy, as bulk copies write.
static bool lacksProxyFence(const Access &past, const Access &now,
                            const Clock &clock) {
  return now.agent.engine == Engine::Wgmma &&
         past.agent.engine != Engine::Bulk &&
         past.time > clock.fenced(past.agent);
}

static bool conflicts(const Access &past, const Access &now,
                      const Clock &clock) {
  if (!writes(now.action) && (!writes(past.action) || past.repeated))
    return false;
  if (isAtomic(past) && isAtomic(now))
    return false;
  return !isFinished(past, now, clock) || lacksProxyFence(past, now, clock);
}

static std::string explain(const Access &past, const Access &now,
                           const Clock &clock, uint64_t address) {
  std::string cause;
  if (writes(past.action) && past.source == now.source &&
      past.agent == now.agent && past.time == now.time)
    cause = "another lane writes a different value there";
  else if (isFinished(past, now, clock))
    cause = "no fence.proxy.async follows the write";
  else if (past.agent.engine == Engine::Wave)
    cause = formatv("no barrier orders it after the finished {0}",
                    writes(past.action) ? "write" : "read");
  else
    cause = formatv("{0} may be in flight (it needs a wait{1})",
                    past.agent.engine == Engine::Wgmma ? "a wgmma's read"
                                                       : "an async copy",
                    past.wave == now.wave || past.agent.engine == Engine::Bulk
                        ? ""
                        : ", then a barrier");
  return formatv("race on shared memory: {0} of byte {1}, but {2}\n"
                 "  earlier, wave {3}: {4}",
                 writes(now.action) ? "write" : "read", address, cause,
                 past.wave, describe(*past.source));
}

/// How many histories may pile up beyond those in use.
static constexpr size_t historySlack = 1 << 14;

void SharedMemory::reset(size_t size) {
  contents.assign(size, 0xff);
  historyOfByte.assign(size, 0);
  histories.assign(1, History{0, 0});
  accesses.clear();
  historyLimit = historySlack;
}

/// Ends the list that starts at `first` with `access`, and returns its history.
uint32_t SharedMemory::addHistory(uint32_t first, const Access &access) {
  uint32_t id = histories.size(), last = accesses.size();
  accesses.push_back(access);
  History &history = histories.emplace_back(History{first, last + 1 - first});
  // Further lanes of this transfer may come to the same bytes.
  history.checkedBy = transfers;
  history.next = id;
  if (access.action == Action::Write) {
    history.rival = last;
    history.harmlessIfSame = true;
  }
  return id;
}

void SharedMemory::check(uint32_t id, const Access &access,
                         const Clock &clock) {
  History history{histories[id].first, histories[id].count, transfers};
  auto indices = seq(history.first, history.first + history.count);
  for (uint32_t index : indices) {
    const Access &past = accesses[index];
    if (!conflicts(past, access, clock))
      continue;
    history.rival = index;
    history.harmlessIfSame =
        access.action == Action::Write && past.action == Action::Write &&
        past.agent.engine == access.agent.engine && past.wave != access.wave;
    if (history.harmlessIfSame)
      break;
  }

  uint32_t first = accesses.size();
  if (access.action == Action::Write && !history.rival) {
    if (!overwritten)
      overwritten = addHistory(first, access);
    history.next = *overwritten;
  } else {
    for (uint32_t index : indices) {
      Access past = accesses[index];
      past.repeated |= history.harmlessIfSame;
      if (!(past.agent == access.agent && past.action == access.action))
        accesses.push_back(past);
    }
    history.next = addHistory(first, access);
  }
  histories[id] = history;
}

void SharedMemory::dropUnusedHistories() {
  constexpr uint32_t unseen = ~0u;
  std::vector<uint32_t> renamed(histories.size(), unseen);
  std::vector<History> keptHistories;
  std::vector<Access> keptAccesses;
  for (uint32_t &id : historyOfByte) {
    if (renamed[id] == unseen) {
      const History &history = histories[id];
      renamed[id] = keptHistories.size();
      keptHistories.push_back({uint32_t(keptAccesses.size()), history.count});
      append_range(keptAccesses,
                   ArrayRef(accesses).slice(history.first, history.count));
    }
    id = renamed[id];
  }
  histories.assign(keptHistories.begin(), keptHistories.end());
  accesses.assign(keptAccesses.begin(), keptAccesses.end());
  historyLimit = 2 * histories.size() + historySlack;
}

std::optional<std::string> SharedMemory::transfer(const Access &access,
                                                  const Clock &clock,
                                                  Transfer &transfer) {
  if (histories.size() > historyLimit)
    dropUnusedHistories();
  ++transfers;
  overwritten.reset();

  std::optional<std::string> hazard;
  // Records the access to `size` bytes that share one history.
  auto record = [&](uint64_t address, const uint8_t *data, auto size) {
    uint32_t id = historyOfByte[address];
    if (histories[id].checkedBy != transfers)
      check(id, access, clock);
    const History &history = histories[id];
    if (history.rival && !hazard &&
        (!history.harmlessIfSame ||
         std::memcmp(&contents[address], data, size) != 0))
      hazard = explain(accesses[*history.rival], access, clock, address);
    std::fill_n(&historyOfByte[address], unsigned(size),
                uint32_t(history.next));
  };
  withSize(transfer.bytes, [&](auto size) {
    for (unsigned lane : LanesOf{transfer.lanes}) {
      uint64_t address = transfer.addresses[lane];
      auto *data = reinterpret_cast<uint8_t *>(transfer.data[lane].data());
      const uint32_t *ids = &historyOfByte[address];
      uint32_t differences = 0;
      for (unsigned i = 0; i < size; ++i)
        differences |= ids[i] ^ ids[0];
      if (!differences)
        record(address, data, size);
      else
        for (unsigned i = 0; i < size; ++i)
          record(address + i, data + i, 1u);
      if (writes(access.action))
        std::memcpy(&contents[address], data, size);
      else
        std::memcpy(data, &contents[address], size);
    }
  });
  return hazard;
}
