// The ops that kernels are written in.

#ifndef MLA_DIALECT_TILEOPS_H
#define MLA_DIALECT_TILEOPS_H

#include "mla/Dialect/Dialect.h"

#define GET_OP_CLASSES
#include "mla/Dialect/TileOps.h.inc"

namespace mla {

/// Whether a load or store of `value` runs along its view's last dimension, as
/// opposed to picking single elements.
bool runsAlongView(mlir::Type value, mlir::ValueRange indices);

/// Whether the kernel writes to a view, or through any view of a pointer.
bool isWritten(mlir::Value array);

/// The column of `scales` for each block of a row: `order`, if there is one.
llvm::SmallVector<int32_t>
scaleColumns(mlir::Type scales, std::optional<llvm::ArrayRef<int32_t>> order);

/// Whether each bit of a block's number adds a column bit of its own to the
/// first entry of `order`, or nothing. A layout can follow such an order.
bool movesWholeBits(llvm::ArrayRef<int32_t> order);

/// Checks that `scales` and `order` cut the rows of `values` into equal blocks.
mlir::LogicalResult verifyBlocks(mlir::Operation *op, mlir::Type values,
                                 mlir::Type scales,
                                 std::optional<llvm::ArrayRef<int32_t>> order);

} // namespace mla

#endif // MLA_DIALECT_TILEOPS_H
