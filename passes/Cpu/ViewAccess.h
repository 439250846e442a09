// Reads and writes the memory behind a view, within its bounds.

#ifndef MLA_PASSES_CPU_VIEWACCESS_H
#define MLA_PASSES_CPU_VIEWACCESS_H

#include "VectorBuilder.h"

#include "mla/Dialect/TileOps.h"

#include "mlir/IR/IRMapping.h"

namespace mla::cpu {

/// One access to a view, at scalar indices. A row that is not wholly inside the
/// view passes through a copy on the stack, so the loop over a row has no
/// checks and no masks.
class ViewAccess {
public:
  using Value = mlir::Value;

  /// `scalars` maps the view's operands to their values in the new function.
  ViewAccess(VectorBuilder &b, ViewOp view, const mlir::IRMapping &scalars,
             mlir::ValueRange indices);

  Value loadElement();
  void storeElement(Value element);
  /// `mla.arrive`, with the element as the counter.
  Value arrive(Value count);

  /// A pointer to `columns` elements from the indices on, for `loadRun`.
  Value openRow(int64_t columns);
  static Value loadRun(VectorBuilder &b, mlir::Type stored, Value row,
                       Value column, int64_t width);

  /// Stores the runs that `compute` gives for each column.
  void storeRow(int64_t columns, llvm::function_ref<Value(Value)> compute);

private:
  /// The part of a row that is inside the view, in bytes from its start.
  struct Overlap {
    Value isWhole, isPartial, begin, size;
  };
  Overlap overlapWith(int64_t bytes);
  /// A row of an odd number of 4-bit elements ends in the middle of a byte.
  void copyLastNibble(mlir::Value copy, int64_t bytes);
  Value elementOr(Value spare);

  VectorBuilder &b;
  mlir::Type stored;
  /// The last index, and the view's last size.
  Value column, columnCount;
  /// Whether all other indices are in range.
  Value rowExists;
  Value start;
};

} // namespace mla::cpu

#endif // MLA_PASSES_CPU_VIEWACCESS_H
