// Linear maps over GF(2).

#include "mla/Layout/LinearMap.h"

#include "llvm/ADT/STLExtras.h"

using namespace llvm;

namespace mla {

uint32_t applyMap(ArrayRef<uint32_t> map, uint32_t input) {
  uint32_t output = 0;
  for (size_t bit = 0; bit < map.size(); ++bit)
    if (input >> bit & 1)
      output ^= map[bit];
  return output;
}

Bases composeMaps(ArrayRef<uint32_t> outer, ArrayRef<uint32_t> inner) {
  Bases result;
  for (uint32_t base : inner)
    result.push_back(applyMap(outer, base));
  return result;
}

Bases invertMap(ArrayRef<uint32_t> map) {
  // Gauss-Jordan elimination, which keeps map(inputs[i]) == images[i].
  Bases images(map);
  Bases inputs = splitBits((1u << map.size()) - 1);
  for (size_t bit = 0; bit < map.size(); ++bit) {
    size_t pivot = bit;
    while (!(images[pivot] >> bit & 1))
      ++pivot;
    std::swap(images[bit], images[pivot]);
    std::swap(inputs[bit], inputs[pivot]);
    for (size_t row = 0; row < map.size(); ++row)
      if (row != bit && images[row] >> bit & 1) {
        images[row] ^= images[bit];
        inputs[row] ^= inputs[bit];
      }
  }
  return inputs;
}

unsigned rankOfMap(ArrayRef<uint32_t> map) {
  Bases independent;
  for (uint32_t base : map) {
    for (uint32_t kept : independent)
      base = std::min(base, base ^ kept);
    if (base)
      independent.push_back(base);
  }
  return independent.size();
}

uint32_t reachOf(ArrayRef<uint32_t> map) {
  uint32_t bits = 0;
  for (uint32_t base : map)
    bits |= base;
  return bits;
}

Bases splitBits(uint32_t mask) {
  Bases bits;
  for (; mask; mask &= mask - 1)
    bits.push_back(mask & -mask);
  return bits;
}

} // namespace mla
