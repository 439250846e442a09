//===- Numbers.h - Narrow floating-point formats --------------------------===//

#ifndef MLA_SIMULATOR_NUMBERS_H
#define MLA_SIMULATOR_NUMBERS_H

#include "llvm/ADT/bit.h"

#include <cmath>
#include <cstdint>

namespace mla::sim {

enum class Format : uint8_t {
  E4M3,
  E5M2,
  E2M3,
  E3M2,
  E2M1,
  E4M3Fnuz,
  E5M2Fnuz,
  F16,
  BF16,
  F32
};

unsigned bitsOf(Format format);

/// The value of every code of a format of at most 16 bits.
const float *valuesOf(Format format);

/// Rounds to the nearest even code. Overflow gives infinity, or NaN in a format
/// that has none.
uint32_t encode(Format format, float value);
uint32_t encodeTowardZero(Format format, float value);

inline float asFloat(uint32_t bits) { return llvm::bit_cast<float>(bits); }
inline uint32_t asBits(float value) { return llvm::bit_cast<uint32_t>(value); }

inline uint32_t encodeBF16(float value) {
  uint32_t bits = asBits(value);
  return std::isnan(value) ? bits >> 16 | 0x40
                           : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/// A block scale: 2^(code - 127), or NaN for 255.
inline float decodeE8M0(uint32_t code) {
  if (code == 255)
    return NAN;
  return code ? asFloat(code << 23) : 0x1p-127f;
}

inline float flushDenormal(float value) {
  return std::fabs(value) < 0x1p-126f ? std::copysign(0.0f, value) : value;
}

} // namespace mla::sim

#endif // MLA_SIMULATOR_NUMBERS_H
