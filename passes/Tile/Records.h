// Rewrites loads and stores of records as those of plain views.

#ifndef MLA_PASSES_TILE_RECORDS_H
#define MLA_PASSES_TILE_RECORDS_H

#include "../Formula.h"

#include "mla/Dialect/TileOps.h"

namespace mla {

/// Where one of an argument's arrays lies.
struct Plane {
  mlir::Value base;
  llvm::SmallVector<mlir::Value> strides;
};

/// A view argument, or an array of records, as scalar arguments.
struct Unpacked {
  llvm::SmallVector<mlir::Value> sizes;
  llvm::SmallVector<Plane> planes;
};

/// Builds in the place of an op that loads or stores rows.
class RecordBuilder : public FormulaBuilder {
public:
  RecordBuilder(mlir::Operation *op, RecordAttr record, const Unpacked &rows,
                mlir::ValueRange indices);

  /// `columns` elements of each row, from `offset` bytes into a plane.
  Value load(mlir::Type type, unsigned plane, unsigned offset,
             unsigned columns);
  /// A tile of rank 1 is one element for each row.
  void store(Value values, mlir::Type type, unsigned plane, unsigned offset);
  Value slice(Value tile, unsigned first, unsigned columns);
  mlir::RankedTensorType tileOf(int64_t columns);

  const RecordAttr record;

private:
  /// The view, and the indices into it.
  std::pair<Value, llvm::SmallVector<Value>>
  locate(mlir::Type type, unsigned plane, unsigned offset, unsigned columns);

  const Unpacked &rows;
  llvm::SmallVector<Value> indices;
  int64_t height = 1;
};

mlir::Value loadRows(RecordBuilder &b);
void storeRows(RecordBuilder &b, mlir::Value values);

} // namespace mla

#endif // MLA_PASSES_TILE_RECORDS_H
