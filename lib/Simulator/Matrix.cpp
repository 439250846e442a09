//===- Matrix.cpp - The product behind every matrix instruction -----------===//

#include "Matrix.h"

#include <cstring>

// Products of 16-bit inputs are exact in f32, so both clones agree on them.
__attribute__((target_clones("arch=x86-64-v3", "default"))) static void
multiplyTiles(size_t m, size_t n, size_t k, const float *a, const float *b,
              float *c) {
  constexpr size_t side = 8;
  using Strip = float __attribute__((vector_size(side * sizeof(float))));
  for (size_t i = 0; i < m; i += side) {
    for (size_t j = 0; j < n; j += side) {
      Strip sums[side];
      for (size_t row = 0; row < side; ++row)
        std::memcpy(&sums[row], &c[(i + row) * n + j], sizeof(Strip));
      for (size_t p = 0; p < k; ++p) {
        Strip right;
        std::memcpy(&right, &b[p * n + j], sizeof(Strip));
        for (size_t row = 0; row < side; ++row)
          sums[row] += a[p * m + i + row] * right;
      }
      for (size_t row = 0; row < side; ++row)
        std::memcpy(&c[(i + row) * n + j], &sums[row], sizeof(Strip));
    }
  }
}

void mla::sim::multiplyAdd(unsigned m, unsigned n, unsigned k, const float *a,
                           const float *b, float *c) {
  multiplyTiles(m, n, k, a, b, c);
}
