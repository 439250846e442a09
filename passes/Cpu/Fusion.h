// Decides which tiles get a buffer, and when a buffer is free to be
// overwritten.

#ifndef MLA_PASSES_CPU_FUSION_H
#define MLA_PASSES_CPU_FUSION_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mla::cpu {

inline bool isTile(mlir::Value value) {
  return llvm::isa<mlir::TensorType>(value.getType());
}

/// The outermost loop around `op` that `value` is defined outside of, if any.
mlir::Operation *outermostLoopSince(mlir::Value value, mlir::Operation *op);

/// A tile is either *kept* in a buffer, or *fused*: computed run by run inside
/// the loop of whichever op needs it. In
///
///     %x = mla.dot ...            // kept
///     %y = arith.mulf %x, %scale  // fused, as is the splat %scale
///     %p = math.exp2 %y           // kept, because a dot reads it
///
/// one loop makes %p from %x, and if that is the last read of %x they share a
/// buffer.
class Fusion {
public:
  explicit Fusion(mlir::func::FuncOp kernel);

  bool isFused(mlir::Value tile) const { return depths.contains(tile); }

  /// The kept tiles that are read to obtain `values`.
  llvm::SetVector<mlir::Value> sourcesOf(mlir::ValueRange values) const;

  /// Whether nothing reads the kept `tile` once `op` has run.
  bool diesAt(mlir::Value tile, mlir::Operation *op) const;

private:
  /// For each fused tile, the longest chain of fused ops that ends in it.
  llvm::DenseMap<mlir::Value, unsigned> depths;
  /// For each kept tile, the ops whose loops read it.
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Operation *>> readers;
};

} // namespace mla::cpu

#endif // MLA_PASSES_CPU_FUSION_H
