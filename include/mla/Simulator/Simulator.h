//===- Simulator.h - Run a GPU target's final LLVM IR on the CPU ----------===//

#ifndef MLA_SIMULATOR_SIMULATOR_H
#define MLA_SIMULATOR_SIMULATOR_H

#include "mla/Compiler/TensorMap.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <array>
#include <cstdint>
#include <memory>

namespace mla::sim {

/// Host memory that a launch may touch. Any other global access is an error.
struct Buffer {
  uint64_t address;
  uint64_t size;
  bool writable;
};

/// What a launch did to shared memory, summed over its blocks.
struct Statistics {
  /// Wave-wide loads and stores of up to 16 bytes a lane.
  uint64_t sharedAccesses = 0;
  /// The bank cycles that those take with no conflict, and the extra ones.
  uint64_t idealCycles = 0;
  uint64_t conflictCycles = 0;
  /// These include async copies and a matrix instruction's own reads.
  uint64_t sharedBytesRead = 0;
  uint64_t sharedBytesWritten = 0;
  /// The waits for async copies that further copies followed, and the least
  /// and most bytes that a block still had in flight just after one.
  uint64_t pipelinedWaits = 0;
  uint64_t leastBytesInFlight = 0;
  uint64_t mostBytesInFlight = 0;
};

struct Launch {
  llvm::StringRef kernel;
  std::array<uint32_t, 3> grid;
  uint32_t threads;
  uint32_t dynamicSharedBytes;
  /// One word for each kernel argument, with its value in the low bits.
  llvm::ArrayRef<uint64_t> arguments;
  llvm::ArrayRef<Buffer> buffers;
  /// One for each of the `byval` parameters that follow the arguments.
  llvm::ArrayRef<TensorMap> tensorMaps = {};
  /// If set, a successful run overwrites it. Counting slows the run.
  Statistics *statistics = nullptr;
};

/// An AMDGPU or NVPTX module, ready to run. `run` may be called concurrently.
class Program {
public:
  /// `ir` is LLVM IR, as text or bitcode. Its triple and its kernels'
  /// "target-cpu" name the chip.
  static llvm::Expected<std::unique_ptr<Program>> load(llvm::StringRef ir);

  virtual ~Program() = default;
  virtual llvm::Error run(const Launch &launch) const = 0;
};

} // namespace mla::sim

#endif // MLA_SIMULATOR_SIMULATOR_H
