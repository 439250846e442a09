// Computes a row of a tile, run by run, through the ops that are fused into it.

#ifndef MLA_PASSES_CPU_ROWREADER_H
#define MLA_PASSES_CPU_ROWREADER_H

#include "ViewAccess.h"

namespace mla::cpu {

/// What the values of the tile kernel have become so far. A tile that has no
/// buffer is computed from its op.
struct LoweredValues {
  mlir::IRMapping scalars;
  llvm::DenseMap<mlir::Value, Buffer> buffers;
};

/// Builds an arith or math op again, on runs of `width` elements.
VectorBuilder::Values buildElementwise(VectorBuilder &b, mlir::Operation *op,
                                       mlir::ValueRange operands,
                                       int64_t width);

/// Builds the access for one entry of the indices that are tiles.
ViewAccess accessAt(VectorBuilder &b, const LoweredValues &lowered,
                    mlir::Value view, mlir::ValueRange indices,
                    mlir::Value entry);

/// The longest run in which `tile` can be read.
int64_t readWidth(const VectorBuilder &b, const LoweredValues &lowered,
                  mlir::Value tile);

class RowReader {
public:
  using Value = mlir::Value;

  /// Builds what the whole row has in common, such as a load's address.
  RowReader(VectorBuilder &b, const LoweredValues &lowered, Value tile,
            Value row);

  /// `column` is a multiple of `width`.
  Value read(Value column, int64_t width) { return read(tile, column, width); }

private:
  void prepare(Value value);
  Value read(Value value, Value column, int64_t width);
  Value readScales(DequantizeOp op, Value column, int64_t width);

  VectorBuilder &b;
  const LoweredValues &lowered;
  Value tile, row;
  /// The address of a load's row, and the scalar of a broadcast along it.
  llvm::DenseMap<Value, Value> prepared;
};

} // namespace mla::cpu

#endif // MLA_PASSES_CPU_ROWREADER_H
