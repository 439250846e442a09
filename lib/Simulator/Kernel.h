//===- Kernel.h - A kernel, decoded for the interpreter -------------------===//
//
// A wave's registers are rows, each holding one 32-bit word for every lane. An
// LLVM value is a list of rows: <2 x i64> takes four, and <4 x i8> takes four
// as well, zero-extended. A step computes some rows from others for the whole
// wave. Instructions that only rearrange elements need no step at all.
//
//===----------------------------------------------------------------------===//

#ifndef MLA_SIMULATOR_KERNEL_H
#define MLA_SIMULATOR_KERNEL_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace llvm {
class Instruction;
} // namespace llvm

namespace mla::sim {

class Wave;

enum class Arch : uint8_t { Gfx942, Gfx950, Nvidia };

struct Chip {
  llvm::StringLiteral name;
  Arch arch;
  unsigned lanes;
  uint32_t sharedCapacity;

  bool isAmd() const { return arch != Arch::Nvidia; }
};

constexpr unsigned maxLanes = 64;
constexpr unsigned maxThreads = 1024;

/// One bit for each lane.
using Mask = uint64_t;

using Row = uint32_t;
using Rows = llvm::SmallVector<Row, 8>;

struct Step {
  std::function<void(Wave &)> run;
  llvm::SmallVector<Row, 2> outs;
  llvm::SmallVector<Row, 4> ins;
  const llvm::Instruction *source;
  /// A pure step is dropped if nothing uses its result.
  bool pure;
};

struct Move {
  Row to, from;
};

struct Edge {
  /// Of the lanes that no earlier edge took, those where this is not zero take
  /// the edge. Without a condition all of them do.
  std::optional<Row> condition;
  unsigned target;
  /// Diverged lanes queue by rank. The lowest runs first and equal ranks merge.
  unsigned rank;
  /// The target's phis, in an order in which they can be copied one by one.
  std::vector<Move> moves;
};

/// A basic block. Lanes that take none of its edges have finished.
struct Segment {
  std::vector<Step> steps;
  llvm::SmallVector<Edge, 2> edges;

  bool onlyReturns() const { return steps.empty() && edges.empty(); }
};

struct Kernel {
  llvm::StringRef name;
  const Chip *chip;
  std::vector<Segment> segments;
  std::vector<std::pair<Row, uint32_t>> constants;
  /// The rows of each argument.
  std::vector<Rows> arguments;
  unsigned numTensorMaps = 0;
  unsigned numRows = 0;
  /// Rows from here on live only within a segment.
  Row firstTemporary = 0;
  /// Also the address of the dynamic shared memory.
  uint64_t staticSharedBytes = 0;
  uint64_t privateBytes = 0;
  unsigned leastThreads = 1;
  unsigned mostThreads = maxThreads;
};

/// Drops unused steps and lets short-lived values share rows, which keeps a
/// wave's registers in the host's cache.
void allocateRows(Kernel &kernel);

} // namespace mla::sim

#endif // MLA_SIMULATOR_KERNEL_H
