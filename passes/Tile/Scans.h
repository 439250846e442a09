// Running sums and argmax, made of reductions.

#ifndef MLA_PASSES_TILE_SCANS_H
#define MLA_PASSES_TILE_SCANS_H

#include "TileBuilder.h"

namespace mla {

mlir::Value runningSums(TileBuilder &b, mlir::Value tile, unsigned axis);

mlir::Value placeOfLargest(TileBuilder &b, mlir::Value tile,
                           std::optional<uint32_t> axis);

} // namespace mla

#endif // MLA_PASSES_TILE_SCANS_H
