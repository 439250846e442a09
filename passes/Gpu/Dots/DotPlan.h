// Chooses the types that each dot is computed in.

#ifndef MLA_PASSES_GPU_DOTS_DOTPLAN_H
#define MLA_PASSES_GPU_DOTS_DOTPLAN_H

#include "../Support.h"

namespace mla {

/// An fp8 term has four significant bits, and holds numbers up to 2^8.
inline constexpr int fp8Bits = 4, fp8Exponent = 8;

/// Every chip has an instruction whose N and K are no longer than this.
inline constexpr unsigned shortestBlock = 16;

/// What a tile of f32 was made from.
struct DotSource {
  explicit DotSource(mlir::Value tile);

  /// The narrow tile that `tile` extends, or else itself.
  static mlir::Value stored(mlir::Value tile);

  NumberFormat format() const { return formatOf(values.getType()); }

  mlir::Value values, scales;
  mlir::DenseI32ArrayAttr order;
  unsigned block = 0;
};

/// How one dot is computed.
struct DotPlan {
  DotOp dot;
  DotSource rhs;
  /// The format that `lhs` was loaded in, or F32.
  NumberFormat lhsFormat;
  /// Neither operand may be rounded.
  bool exact;
  /// The dot applies the scales itself, and `rhs` is widened without them.
  bool scalesInDot = false;
  NumberFormat operands = NumberFormat::BF16;
  /// Both operands are fp8 or fp4 already, and are multiplied as they are.
  bool isNative = false;
  /// The fp8 `rhs` becomes bf16 by moving its bits, so `lhs` must make up for a
  /// shift.
  bool movesBits = false;
  /// Null for the group instruction.
  const MatrixInstruction *instruction = nullptr;

  unsigned k() { return dot.getLhs().getType().getDimSize(1); }
  /// Whether `lhs` must be brought to fp8.
  bool isFp8() const { return operands == NumberFormat::E4M3 && !isNative; }
  bool needsRowScale() const {
    return isFp8() || movesBits ? exact
                                : operands == NumberFormat::F16 &&
                                      lhsFormat == NumberFormat::BF16;
  }
  bool needsTwoTerms() const {
    return isFp8() || (exact && operands == NumberFormat::BF16 &&
                       lhsFormat == NumberFormat::F16);
  }
  bool scalesLhs() { return scalesInDot && !dot.getTransposed(); }
};

/// Plans dots that add into one accumulator.
llvm::SmallVector<DotPlan> planChain(llvm::ArrayRef<DotOp> dots,
                                     const GpuConfig &config, bool mayBeNative);

} // namespace mla

#endif // MLA_PASSES_GPU_DOTS_DOTPLAN_H
