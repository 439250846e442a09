// The ops that the GPU passes make.

#ifndef MLA_DIALECT_GPUOPS_H
#define MLA_DIALECT_GPUOPS_H

#include "mla/Dialect/TileOps.h"
#include "mla/Layout/Layout.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#define GET_OP_CLASSES
#include "mla/Dialect/BlockOps.h.inc"
#define GET_OP_CLASSES
#include "mla/Dialect/LaneOps.h.inc"

namespace mla {

/// The layout in a tile's type, which must have one.
Layout layoutOf(mlir::Type tile);
mlir::RankedTensorType withLayout(mlir::Type tile, const Layout &layout);
TileShape shapeOf(mlir::Type tile);

/// The bits that an element takes in memory, where an `i1` takes a word.
unsigned storageBits(mlir::Type tileOrElement);
unsigned slotBytes(SharedType buffer);

/// Whether a view's dimension has only the index 0, so that its stride may be
/// anything.
bool isSingular(mlir::Value size, mlir::Value index);

/// Gives x for max(x, 0), as a copy engine gets no view with a size of 0.
mlir::Value withoutClamp(mlir::Value number);

/// Whether a copy engine can fetch `tile`, if `indices` pick consecutive rows.
bool suitsBulkCopies(mlir::Value view, mlir::ValueRange indices,
                     mlir::RankedTensorType tile);

/// Whether the tile's columns are constants, and lie inside the view.
bool hasKnownColumns(mlir::Value view, mlir::ValueRange indices,
                     mlir::RankedTensorType tile);

/// The map from an element's index to its offset in a buffer with a layout.
Bases offsetsOf(SharedType buffer);
SharedType withOffsets(SharedType buffer, llvm::ArrayRef<uint32_t> offsets);

} // namespace mla

#endif // MLA_DIALECT_GPUOPS_H
