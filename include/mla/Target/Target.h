// GPUs, described as data.
//
// The shared passes read these tables and never a chip's name. An entry's
// `name` is the LLVM intrinsic that the last lowering emits for it.

#ifndef MLA_TARGET_TARGET_H
#define MLA_TARGET_TARGET_H

#include "mla/Layout/LinearMap.h"

#include "llvm/ADT/StringRef.h"

#include <optional>
#include <vector>

namespace mla {

enum class NumberFormat { F32, BF16, F16, E4M3, E4M3Fnuz, E5M2, E2M1, E8M0 };

/// One bit of a matrix instruction's m, n or k coordinate.
struct MatrixBit {
  enum Axis { M, N, K } axis;
  unsigned bit;
};

/// What the bits of an element's number in its lane, and of the lane's number,
/// stand for in one operand of a matrix instruction.
struct Fragment {
  std::vector<MatrixBit> registers, lanes;
  /// Empty unless several warps issue the instruction together.
  std::vector<MatrixBit> warps;
};

/// C[m][n] += A[m][k] * B[k][n], with sums in f32.
struct MatrixInstruction {
  llvm::StringRef name;
  NumberFormat operands;
  unsigned m, n, k;
  Fragment a, b, c;
  /// The intrinsic takes its operands' bits as integers.
  bool takesIntegers = false;
  /// It may keep fewer bits of its sums than f32 has.
  bool dropsBits = false;

  unsigned operandsInWord() const {
    if (operands == NumberFormat::BF16 || operands == NumberFormat::F16)
      return 2;
    return operands == NumberFormat::E2M1 ? 8 : 4;
  }
};

/// A matrix instruction that a group of warps issues together, and that reads
/// both operands from shared memory. They lie in strips of up to `stripBytes`,
/// with the number of each 128-byte line XORed into that of its 16-byte pieces.
struct GroupInstruction {
  unsigned m, k;
  /// n is a power of two in this range.
  unsigned leastN, mostN;
  /// For the least n. Further bits of n are further registers.
  Fragment c;

  unsigned warps() const { return 1u << c.warps.size(); }
};

/// A read or write of shared memory. Each lane gives the address of one piece,
/// and the pieces are cut into units that go to lanes whole.
struct SharedAccess {
  /// The bit of the result, above its units, that an address lane's bit fills.
  struct Source {
    enum Kind { Lane, Register, Unused } kind;
    unsigned bit = 0;
  };

  /// Empty for a plain load or store, where each lane keeps its own piece.
  llvm::StringRef name;
  unsigned pieceBytes;
  /// Spans the sets of lanes that are served together, and so can conflict.
  Bases phase;
  unsigned banks;
  unsigned unitBits = 8 * pieceBytes;
  /// The lane bits that step through a piece's units.
  std::vector<unsigned> unitLanes;
  std::vector<Source> addressLanes;

  /// The log of the number of units that a lane receives.
  unsigned unitCountBits() const;
  unsigned bitsPerLane() const { return unitBits << unitCountBits(); }
};

/// Widens two neighbouring elements of a word.
struct Conversion {
  llvm::StringRef name;
  NumberFormat from, to;
  /// Also multiplies both by one power of two.
  bool scales = false;
};

struct GpuTarget {
  enum Family { Amd, Nvidia };

  llvm::StringRef name;
  Family family;
  /// The compute units of the chip's usual product.
  unsigned units;
  /// Blocks go round this many dies in turn, and each die has its own L2.
  unsigned dies = 1;
  unsigned laneBits;
  unsigned sharedBytes;
  /// The most registers that a lane can have.
  unsigned registers;
  /// Independent accumulators that keep the matrix unit busy.
  unsigned accumulatorChains;
  /// The bytes of one row that neighbouring lanes copy together.
  unsigned stripBytes;
  /// Bytes a lane in an asynchronous copy to shared memory, widest first.
  std::vector<unsigned> copyBytes;
  /// The most alignment that a load from memory needs.
  unsigned loadAlignment;
  /// The accesses to memory that a wait instruction can count; 0 if the chip
  /// waits by itself. Where they are counted, no copy may be skipped, and one
  /// wait for many loads saves issue slots.
  unsigned countedAccesses = 0;
  /// The formats in which two sums or products take one instruction.
  std::vector<NumberFormat> pairedFormats;
  /// The bits of the narrowest integers that one instruction shifts apart.
  unsigned narrowestShift = 32;
  // Each of these instructions is empty if the chip lacks it.
  /// Transposes 8 x 8 halves of words across a warp.
  llvm::StringRef transposition;
  /// A barrier that also says whether any thread has set a flag.
  llvm::StringRef votingBarrier;
  /// Copies a box of a tensor to shared memory, laid out as for the group
  /// instruction.
  llvm::StringRef bulkCopy;
  /// Waits for the previous kernel, which this one's start can then overlap.
  llvm::StringRef awaitPrevious;
  /// The lane bits across which one instruction swaps two registers.
  unsigned swappingLanes;
  std::vector<MatrixInstruction> matrixInstructions;
  std::optional<GroupInstruction> groupInstruction;
  std::vector<SharedAccess> sharedReads, sharedWrites;
  std::vector<Conversion> conversions;

  bool pairs(NumberFormat format) const;
  const MatrixInstruction *findMatrixInstruction(llvm::StringRef name) const;
  const Conversion *findConversion(NumberFormat from, NumberFormat to) const;
};

/// Null if there is no such GPU. Letter case does not matter.
const GpuTarget *findGpuTarget(llvm::StringRef name);
llvm::SmallVector<llvm::StringRef> gpuTargetNames();

} // namespace mla

#endif // MLA_TARGET_TARGET_H
