//===- Matrix.h - The product behind every matrix instruction -------------===//

#ifndef MLA_SIMULATOR_MATRIX_H
#define MLA_SIMULATOR_MATRIX_H

#include "Numbers.h"

namespace mla::sim {

/// c[i][j] += sum over p of a[p][i] * b[p][j]. m and n are multiples of 8.
void multiplyAdd(unsigned m, unsigned n, unsigned k, const float *a,
                 const float *b, float *c);

/// Reads the elements of one format from packed words.
class Unpacker {
public:
  explicit Unpacker(Format format)
      : bits(bitsOf(format)),
        values(format == Format::BF16 || format == Format::F32
                   ? nullptr
                   : valuesOf(format)) {}

  /// The element that starts at bit `shift` of each of `count` words.
  void operator()(const uint32_t *__restrict words, unsigned shift,
                  unsigned count, float *__restrict to) const {
    uint32_t mask = ~0u >> (32 - bits);
    if (values)
      for (unsigned i = 0; i < count; ++i)
        to[i] = values[words[i] >> shift & mask];
    else
      for (unsigned i = 0; i < count; ++i)
        to[i] = asFloat(words[i] >> shift << (32 - bits));
  }

  unsigned bits;

private:
  /// Not needed for a format that is the top of an f32.
  const float *values;
};

} // namespace mla::sim

#endif // MLA_SIMULATOR_MATRIX_H
