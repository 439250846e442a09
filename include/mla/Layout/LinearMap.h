// Linear maps over GF(2).

#ifndef MLA_LAYOUT_LINEARMAP_H
#define MLA_LAYOUT_LINEARMAP_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <cstdint>

namespace mla {

/// A linear map, as the image of each input bit. {1, 6} sends 3 to 1 ^ 6 = 7.
using Bases = llvm::SmallVector<uint32_t, 8>;

uint32_t applyMap(llvm::ArrayRef<uint32_t> map, uint32_t input);

/// The map that applies `inner` and then `outer`.
Bases composeMaps(llvm::ArrayRef<uint32_t> outer,
                  llvm::ArrayRef<uint32_t> inner);

/// `map` must be one-to-one and onto.
Bases invertMap(llvm::ArrayRef<uint32_t> map);

unsigned rankOfMap(llvm::ArrayRef<uint32_t> map);

/// The output bits that the map can set.
uint32_t reachOf(llvm::ArrayRef<uint32_t> map);

/// Each set bit of `mask` as a base of its own, lowest first.
Bases splitBits(uint32_t mask);

} // namespace mla

#endif // MLA_LAYOUT_LINEARMAP_H
