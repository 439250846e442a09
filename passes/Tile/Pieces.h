// Moves between a tile and its pieces, for ops that need the tile whole.
//
// All widths are powers of two, and a piece starts on a multiple of its own.

#ifndef MLA_PASSES_TILE_PIECES_H
#define MLA_PASSES_TILE_PIECES_H

#include "TileBuilder.h"

namespace mla {

mlir::Value joinPieces(TileBuilder &b, llvm::ArrayRef<mlir::Value> pieces);

mlir::Value takePiece(TileBuilder &b, mlir::Value whole, int64_t first,
                      int64_t width);

} // namespace mla

#endif // MLA_PASSES_TILE_PIECES_H
