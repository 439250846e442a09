//===- SharedMemory.h - A block's shared memory and its race detector -----===//
//
// Whatever touches shared memory is an agent with a clock of its own: a wave,
// its queue of async copies, its wgmma unit, and an mbarrier's bulk copies. A
// wave holds a vector clock, which says up to what time it knows each agent's
// accesses to be finished. Waits advance it and barriers pass it on. An access
// that conflicts with one not known to be finished is an error.
//
// A copy's data therefore moves at once: nobody can look at it too early.
//
//===----------------------------------------------------------------------===//

#ifndef MLA_SIMULATOR_SHAREDMEMORY_H
#define MLA_SIMULATOR_SHAREDMEMORY_H

#include "Memory.h"

#include <string>

namespace mla::sim {

enum class Engine : uint8_t { Wave, Copy, Wgmma, Bulk };

struct Agent {
  Engine engine;
  /// The wave's number, or the mbarrier's.
  uint8_t unit;

  static constexpr unsigned maxUnits = 64;
  unsigned index() const { return unit * 4 + unsigned(engine); }
  bool operator==(Agent other) const { return index() == other.index(); }
};

class Clock {
public:
  uint32_t finished(Agent agent) const { return at(agent).finished; }
  /// As `finished`, but with a fence.proxy.async after the accesses.
  uint32_t fenced(Agent agent) const { return at(agent).fenced; }

  void finish(Agent agent, uint32_t time);
  void fenceProxy();
  void join(const Clock &other);

private:
  struct Times {
    uint32_t finished = 0, fenced = 0;
  };
  Times at(Agent agent) const {
    return agent.index() < times.size() ? times[agent.index()] : Times();
  }

  std::vector<Times> times;
};

struct Access {
  Action action;
  Agent agent;
  uint32_t time;
  /// The wave that issued it.
  unsigned wave;
  const llvm::Instruction *source;
  /// A write that another agent has repeated. Readers need only follow that
  /// one.
  bool repeated = false;
};

class SharedMemory {
public:
  void reset(size_t size);
  size_t size() const { return contents.size(); }

  /// Moves the data of an access that is in bounds, or returns the hazard.
  std::optional<std::string> transfer(const Access &access, const Clock &clock,
                                      Transfer &transfer);

private:
  /// The accesses to a byte that later ones must be checked against. Bytes with
  /// the same past share a history, so a transfer checks each history once.
  struct History {
    uint32_t first, count;
    /// The rest is the verdict of transfer number `checkedBy`.
    uint64_t checkedBy = 0;
    uint32_t next = 0;
    /// The access that it conflicts with, as an index into `accesses`.
    std::optional<uint32_t> rival = std::nullopt;
    /// The conflict is harmless if the bytes do not change.
    bool harmlessIfSame = false;
  };

  void check(uint32_t id, const Access &access, const Clock &clock);
  uint32_t addHistory(uint32_t first, const Access &access);
  void dropUnusedHistories();

  std::vector<uint8_t> contents;
  std::vector<uint32_t> historyOfByte;
  std::vector<History> histories;
  std::vector<Access> accesses;
  uint64_t transfers = 0;
  /// The history that holds only the current transfer, once there is one.
  std::optional<uint32_t> overwritten;
  size_t historyLimit = 0;
};

/// An instruction as it reads in the IR, shortened if it is very long.
std::string describe(const llvm::Instruction &instruction);

} // namespace mla::sim

#endif // MLA_SIMULATOR_SHAREDMEMORY_H
