//===- SharedMemory.cpp - A block's shared memory and its race detector ---===//

#include "SharedMemory.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/IR/Instruction.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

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
                 "  earlier, wave {3}{4}: {5}",
                 writes(now.action) ? "write" : "read", address, cause,
                 past.wave,
                 past.action == Action::Write ? "" : ", at or soon after",
                 describe(*past.source));
}

/// How many records may pile up beyond those in use.
static constexpr size_t recordSlack = 1 << 13;

void SharedMemory::reset(size_t size) {
  contents.assign(size, 0xff);
  wordCells.assign(divideCeil(size, 4), Cell());
  stores.assign(1, Store());
  histories.assign(1, History());
  recordLimit = recordSlack;
}

void SharedMemory::dropUnused() {
  auto compact = [&](auto &records, uint32_t Cell::*field) {
    std::vector<uint32_t> renamed(records.size());
    std::remove_reference_t<decltype(records)> kept(1);
    auto rename = [&](Cell &cell) {
      uint32_t &id = cell.*field;
      if (id && !renamed[id]) {
        renamed[id] = kept.size();
        kept.push_back(std::move(records[id]));
      }
      id = renamed[id];
    };
    for (auto [word, cell] : enumerate(wordCells)) {
      if (cell == split)
        for_each(MutableArrayRef(byteCells).slice(4 * word, 4), rename);
      else
        rename(cell);
    }
    records.assign(kept.begin(), kept.end());
  };
  compact(stores, &Cell::store);
  compact(histories, &Cell::history);
  recordLimit = 2 * (stores.size() + histories.size()) + recordSlack;
  ++epoch;
}

uint32_t SharedMemory::extend(uint32_t history, const Access &access) {
  auto isSameKind = [&](const Access &past) {
    return past.agent == access.agent && past.action == access.action;
  };
  if (any_of(histories[history].accesses, [&](const Access &past) {
        return isSameKind(past) && past.time == access.time;
      }))
    return history;
  History extended{histories[history].accesses};
  erase_if(extended.accesses, isSameKind);
  extended.accesses.push_back(access);
  histories.push_back(std::move(extended));
  return histories.size() - 1;
}

SharedMemory::Cell SharedMemory::check(Cell cell, uint64_t address,
                                       const uint8_t *data, unsigned size) {
  bool isStore = now.action == Action::Write;
  uint32_t ownStore = stores.size() - 1;
  auto changesBytes = [&] {
    return std::memcmp(&contents[address], data, size) != 0;
  };
  auto report = [&](const Access &past) {
    if (!hazard)
      hazard = explain(past, now, *clock, address);
    return cell;
  };
  if (isStore && cell.store == ownStore)
    return changesBytes() ? report(now) : cell;

  const Access *rival = nullptr;
  bool isRepeat = false;
  auto consider = [&](const Access &past) {
    if (isRepeat || !conflicts(past, now, *clock))
      return;
    rival = &past;
    isRepeat = isStore && past.action == Action::Write &&
               past.agent.engine == now.agent.engine && past.wave != now.wave;
  };
  Store &store = stores[cell.store];
  if (cell.store)
    consider(store.access);
  for_each(histories[cell.history].accesses, consider);
  if (rival && (!isRepeat || changesBytes()))
    return report(*rival);
  if (rival) {
    Access repeated = store.access;
    repeated.repeated = true;
    return {ownStore, extend(cell.history, repeated)};
  }

  store.safeInEpoch = epoch;
  if (histories[cell.history].safeInEpoch != epoch) {
    uint32_t next = isStore ? 0 : extend(cell.history, now);
    histories[cell.history].safeInEpoch = epoch;
    histories[cell.history].next = next;
  }
  return {isStore ? ownStore : cell.store, histories[cell.history].next};
}

/// Returns the new cell of `size` bytes that all have `cell`.
inline SharedMemory::Cell SharedMemory::update(Cell cell, uint64_t address,
                                               const uint8_t *data,
                                               unsigned size) {
  const History &history = histories[cell.history];
  if (stores[cell.store].safeInEpoch != epoch || history.safeInEpoch != epoch)
    return check(cell, address, data, size);
  return {now.action == Action::Write ? uint32_t(stores.size() - 1)
                                      : cell.store,
          history.next};
}

void SharedMemory::updatePiecewise(uint64_t address, const uint8_t *data,
                                   unsigned size) {
  for (uint64_t at = address, end = address + size; at < end;) {
    Cell &word = wordCells[at / 4];
    if (at % 4 == 0 && at + 4 <= end && word != split) {
      word = update(word, at, data + (at - address), 4);
      at += 4;
      continue;
    }
    byteCells.resize(4 * wordCells.size());
    auto bytes = MutableArrayRef(byteCells).slice(alignDown(at, 4), 4);
    if (word != split)
      fill(bytes, word);
    for (uint64_t stop = std::min(end, alignTo(at + 1, 4)); at < stop; ++at)
      byteCells[at] = update(byteCells[at], at, data + (at - address), 1);
    word = all_equal(bytes) ? bytes[0] : split;
  }
}

std::optional<std::string> SharedMemory::transfer(const Access &access,
                                                  const Clock &waveClock,
                                                  Transfer &transfer) {
  if (stores.size() + histories.size() > recordLimit)
    dropUnused();
  if (access.action != now.action || access.agent != now.agent ||
      access.time != now.time || access.wave != now.wave)
    ++epoch;
  now = access;
  clock = &waveClock;
  if (access.action == Action::Write)
    stores.push_back({access});

  withSize(transfer.bytes, [&](auto size) {
    for (unsigned lane : LanesOf{transfer.lanes}) {
      uint64_t address = transfer.addresses[lane];
      auto *data = reinterpret_cast<uint8_t *>(transfer.data[lane].data());
      Cell *cells = &wordCells[address / 4];
      auto first = llvm::bit_cast<uint64_t>(*cells);
      uint64_t irregular = (address | size) % 4 | (*cells == split);
      for (unsigned i = 1; i < size / 4; ++i)
        irregular |= llvm::bit_cast<uint64_t>(cells[i]) ^ first;
      if (irregular)
        updatePiecewise(address, data, size);
      else
        std::fill_n(cells, size / 4, update(*cells, address, data, size));
      if (writes(access.action))
        std::memcpy(&contents[address], data, size);
      else
        std::memcpy(data, &contents[address], size);
    }
  });
  return std::exchange(hazard, std::nullopt);
}
