// Chooses how warps share out a dot.

#ifndef MLA_PASSES_GPU_DOTS_DOTSHARING_H
#define MLA_PASSES_GPU_DOTS_DOTSHARING_H

#include "../Support.h"

namespace mla {

/// Dots that add into one accumulator, and so share its layout.
struct DotChain {
  unsigned m, n;
  /// The sum of the dots' K.
  unsigned k;
  /// The instruction's M and N, and the most warps that every dot's K can feed.
  unsigned instructionM, instructionN, mostKWarps;
  /// `lhs` is the same in every iteration of the loop around the chain.
  bool invariantLhs;
};

/// The number of warps along M, N and K.
std::array<unsigned, 3> shareDot(const DotChain &chain,
                                 const GpuConfig &config);

/// Has a dot take its `rhs` from the registers of an earlier dot that widened
/// it alike, if each warp has the same part of it in both.
void shareWidenings(mlir::func::FuncOp kernel, const GpuConfig &config);

/// The `instruction` of a `mla.block.dot` that is to become a group dot. Its
/// `warps` count groups.
inline constexpr llvm::StringLiteral groupInstructionName = "group";

/// Whether a warp keeps `elements` of a 16-bit operand in registers for a loop.
bool fitsInRegisters(unsigned elements, const GpuConfig &config);

/// Whether a dot's result goes on to its loop's next iteration, as it is or
/// through further dots.
bool accumulates(mlir::Operation *dot);

/// Whether `value` is made outside the loop around `user`, or could be.
bool isLoopInvariant(mlir::Value value, mlir::Operation *user);

} // namespace mla

#endif // MLA_PASSES_GPU_DOTS_DOTSHARING_H
