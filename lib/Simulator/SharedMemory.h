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
  /// What later accesses to some bytes must be checked against.
  struct Cell {
    /// The last plain write, as an index into `stores`. 0 means none.
    uint32_t store = 0;
    /// The accesses since then, as an index into `histories`. 0 means none.
    uint32_t history = 0;

    bool operator==(const Cell &) const = default;
  };
  /// Marks a word whose bytes have cells of their own.
  static constexpr Cell split = {~0u, ~0u};

  // An epoch is a run of like accesses by one agent at one time. What is safe
  // for the first of them is safe for all, so most checks are one comparison.
  struct Store {
    Access access;
    uint64_t safeInEpoch = 0;
  };
  struct History {
    /// The latest access of each kind by each agent.
    llvm::SmallVector<Access, 4> accesses;
    uint64_t safeInEpoch = 0;
    /// What an access of that epoch turns it into.
    uint32_t next = 0;
  };

  Cell update(Cell cell, uint64_t address, const uint8_t *data, unsigned size);
  Cell check(Cell cell, uint64_t address, const uint8_t *data, unsigned size);
  void updatePiecewise(uint64_t address, const uint8_t *data, unsigned size);
  uint32_t extend(uint32_t history, const Access &access);
  void dropUnused();

  std::vector<uint8_t> contents;
  std::vector<Cell> wordCells, byteCells;
  std::vector<Store> stores;
  std::vector<History> histories;
  size_t recordLimit = 0;

  // The transfer under way.
  Access now = {};
  const Clock *clock = nullptr;
  uint64_t epoch = 1;
  std::optional<std::string> hazard;
};

/// An instruction as it reads in the IR, shortened if it is very long.
std::string describe(const llvm::Instruction &instruction);

} // namespace mla::sim

#endif // MLA_SIMULATOR_SHAREDMEMORY_H
