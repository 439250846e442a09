//===- Machine.h - The state of a running block and of its waves ----------===//

#ifndef MLA_SIMULATOR_MACHINE_H
#define MLA_SIMULATOR_MACHINE_H

#include "SharedMemory.h"
#include "mla/Simulator/Simulator.h"

#include "llvm/ADT/Twine.h"

#include <deque>
#include <map>

namespace mla::sim {

class Block;

/// Async work that finishes in order, and that waits may count in groups.
struct AsyncQueue {
  uint32_t issued = 0;
  /// The value of `issued` at each commit that no wait has covered yet.
  std::deque<uint32_t> groups;

  void commit() { groups.push_back(issued); }
  /// Retires all but the newest `keep` groups. Returns the time they reach.
  uint32_t retireGroups(uint64_t keep);
};

/// The bytes left in flight by each wait of one series of waits.
struct WaitLog {
  std::vector<uint64_t> bytesInFlight;
  size_t waitsBeforeLastCopy = 0;

  void noteCopy() { waitsBeforeLastCopy = bytesInFlight.size(); }
};

class Wave {
public:
  enum class Status : uint8_t {
    Running,
    /// Lets the other waves run before it goes on.
    Yielding,
    /// Repeats its current step after the other waves have run.
    Polling,
    AtBarrier,
    Done,
    Failed
  };

  Wave(Block &block, unsigned index, uint32_t *registers);

  /// Runs until the wave has to wait. Returns whether it got anywhere.
  bool run();

  // The operands of the current step.
  const uint32_t *in(unsigned i) const { return row(step->ins[i]); }
  uint32_t *out(unsigned i) const { return row(step->outs[i]); }
  unsigned numIns() const { return step->ins.size(); }
  unsigned numOuts() const { return step->outs.size(); }
  void broadcast(unsigned i, uint32_t value) const {
    std::fill_n(out(i), lanes, value);
  }
  /// The active lanes in which an input is not zero.
  Mask where(unsigned i) const { return nonZero(step->ins[i]) & active; }
  unsigned firstLane() const { return llvm::countr_zero(active); }
  /// An input that must be the same in all active lanes.
  uint32_t uniform(unsigned i, llvm::StringRef what);

  /// Stops the launch. Only the first failure is reported.
  void fail(const llvm::Twine &message);
  /// Fails unless all of `needed` are active.
  bool require(Mask needed);
  bool requireAllLanes();

  /// Takes the addresses from inputs `first` and, if it has 64 bits, the next.
  void readAddresses(Transfer &transfer, unsigned first,
                     int64_t offset = 0) const;
  /// Checks an access and moves its data.
  void access(Action action, Transfer &transfer);
  /// A shared access that an async agent makes at `time` on its own clock.
  void accessShared(Action action, Transfer &transfer, Agent agent,
                    uint32_t time);
  /// Checks a shared access that the wave itself makes, but does not count it.
  void accessOwnShared(Action action, Transfer &transfer);
  /// Moves a transfer's words to the outputs, or takes them from the inputs.
  void writeOutputs(const Transfer &transfer) const;
  void readInputs(Transfer &transfer, unsigned first) const;

  /// Marks the wave's own shared accesses so far as finished.
  void finishAccesses() { clock.finish(agent(Engine::Wave), time++); }
  void startCopy(Transfer &transfer);
  /// Waits for the async copies issued up to time `upTo`.
  void waitForCopies(uint32_t upTo);
  /// Takes the copies up to time `upTo` off the queue, and returns their bytes.
  uint64_t retireCopies(uint32_t upTo);

  Agent agent(Engine engine) const { return {engine, uint8_t(index)}; }

  Block &block;
  const unsigned index;
  const unsigned lanes;
  Status status = Status::Running;
  /// The lanes that have not returned, and those that run the current step.
  Mask live, active;
  const Step *step = nullptr;
  Clock clock;
  AsyncQueue copies, wgmmas;
  bool hasWgmmaFence = false;
  /// Whether any thread voted at the last barrier that the wave waited for.
  bool barrierVote = false;
  WaitLog waits;

private:
  /// Lanes that wait for their turn to run a segment.
  struct Path {
    unsigned rank, segment;
    Mask lanes;
  };
  struct Copy {
    uint32_t time, bytes;
    const Step *step;
  };

  uint32_t *row(Row id) const { return registers + size_t(id) * lanes; }
  Mask nonZero(Row id) const;
  void runDiverged();
  void takeEdge(const Edge &edge, Mask taken);
  void leaveSegment();
  void finish();
  void checkShared(const Access &access, Transfer &transfer);
  bool checkAlignment(const Transfer &transfer);
  void accessGeneric(Action action, Transfer &transfer);
  void accessGlobal(Action action, Transfer &transfer);
  void accessPrivate(Action action, Transfer &transfer);

  uint32_t *registers;
  unsigned segment = 0;
  size_t nextStep = 0;
  uint64_t loopIterations = 0;
  /// By falling rank.
  llvm::SmallVector<Path> paths;
  uint32_t time = 1;
  std::deque<Copy> copiesInFlight;
  std::vector<uint8_t> privateMemory;
};

struct Mbarrier {
  Agent agent = {};
  int64_t expected = 0, pending = 0;
  int64_t pendingBytes = 0;
  uint32_t phase = 0;
  /// What the arrivals so far have released, and what the last phase did.
  Clock arrived, completed;
  /// The bytes of the copies that signal the current phase, and of those that
  /// signalled an earlier one for which nobody has waited.
  uint64_t bytesOfPhase = 0, bytesUnclaimed = 0;
  const Step *lastCopy = nullptr;
  unsigned lastCopyWave = 0;
};

/// Runs the blocks of a launch, one after another.
class Block {
public:
  Block(const Kernel &kernel, const Launch &launch,
        llvm::ArrayRef<Buffer> buffers);

  /// Returns the error, if there is one.
  std::optional<std::string> run(std::array<uint32_t, 3> blockId);

  static constexpr unsigned numBarriers = 16;
  /// `wave` arrives at a barrier that opens for `count` waves, and waits for it
  /// if `wait` is set.
  void arrive(Wave &wave, unsigned barrier, unsigned count, bool wait,
              bool vote = false);

  const Kernel &kernel;
  const Launch &launch;
  const llvm::ArrayRef<Buffer> buffers;
  const unsigned numWaves;
  std::array<uint32_t, 3> id = {};
  SharedMemory shared;
  /// By address.
  std::map<uint32_t, Mbarrier> mbarriers;
  /// Those invalidated, whose agents and clocks later ones take over.
  std::vector<Mbarrier> spareMbarriers;
  WaitLog mbarrierWaits;
  Statistics statistics;
  std::optional<std::string> error;

private:
  struct Barrier {
    unsigned arrived = 0;
    bool vote = false;
    llvm::SmallVector<Wave *> waiting;
    Clock clock;
  };

  void checkEnd();
  void countBytesInFlight(llvm::ArrayRef<const WaitLog *> logs);

  std::vector<uint32_t> registers;
  std::vector<Wave> waves;
  std::array<Barrier, numBarriers> barriers;
};

void addTo(Statistics &total, const Statistics &part);

} // namespace mla::sim

#endif // MLA_SIMULATOR_MACHINE_H
