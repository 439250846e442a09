//===- Numbers.cpp - Narrow floating-point formats ------------------------===//

#include "Numbers.h"

#include "llvm/ADT/APFloat.h"

#include <array>
#include <mutex>
#include <vector>

using namespace llvm;
using namespace mla::sim;

/// In the order of `Format`.
static constexpr std::array formats = {
    APFloat::S_Float8E4M3FN,   APFloat::S_Float8E5M2,
    APFloat::S_Float6E2M3FN,   APFloat::S_Float6E3M2FN,
    APFloat::S_Float4E2M1FN,   APFloat::S_Float8E4M3FNUZ,
    APFloat::S_Float8E5M2FNUZ, APFloat::S_IEEEhalf,
    APFloat::S_BFloat,         APFloat::S_IEEEsingle};

static const fltSemantics &semanticsOf(Format format) {
  return APFloat::EnumToSemantics(formats[unsigned(format)]);
}

unsigned mla::sim::bitsOf(Format format) {
  return APFloat::getSizeInBits(semanticsOf(format));
}

const float *mla::sim::valuesOf(Format format) {
  static std::array<std::vector<float>, formats.size()> tables;
  static std::array<std::once_flag, formats.size()> filled;
  std::vector<float> &table = tables[unsigned(format)];
  std::call_once(filled[unsigned(format)], [&] {
    unsigned bits = bitsOf(format);
    for (unsigned code = 0; code < 1u << bits; ++code)
      table.push_back(
          APFloat(semanticsOf(format), APInt(bits, code)).convertToFloat());
  });
  return table.data();
}

static uint32_t convert(Format format, float value, RoundingMode mode) {
  APFloat number(value);
  bool inexact = false;
  number.convert(semanticsOf(format), mode, &inexact);
  return number.bitcastToAPInt().getZExtValue();
}

/// Inner loops narrow to f16, and APFloat would take most of their time.
static uint32_t encodeF16(float value) {
  uint32_t sign = asBits(value) >> 16 & 0x8000;
  float size = std::fabs(value);
  if (std::isnan(size))
    return sign | 0x7e00;
  if (size >= 65520.0f)
    return sign | 0x7c00;
  if (size < 0x1p-14f)
    return sign | uint32_t(std::rint(size * 0x1p24f));
  uint32_t rebiased = asBits(size) - ((127 - 15) << 23);
  return sign | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;
}

uint32_t mla::sim::encode(Format format, float value) {
  if (format == Format::F32)
    return asBits(value);
  if (format == Format::BF16)
    return encodeBF16(value);
  if (format == Format::F16)
    return encodeF16(value);
  return convert(format, value, RoundingMode::NearestTiesToEven);
}

uint32_t mla::sim::encodeTowardZero(Format format, float value) {
  return convert(format, value, RoundingMode::TowardZero);
}
