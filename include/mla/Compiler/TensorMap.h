// What a launch must tell Hopper's copy unit about a tensor. A kernel takes its
// maps by value, after the arguments that its caller sees.

#ifndef MLA_COMPILER_TENSORMAP_H
#define MLA_COMPILER_TENSORMAP_H

#include "llvm/Support/FormatVariadic.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

namespace mla {

/// Dimensions go innermost first. Those beyond the rank have one element.
struct TensorMap {
  static constexpr unsigned maxRank = 5;
  /// The size and least alignment of the parameter.
  static constexpr unsigned parameterBytes = 128, parameterAlignment = 64;
  /// Addresses, strides and a box's rows are multiples of this many bytes.
  static constexpr unsigned granule = 16;

  /// A constant, or the value of an i32 argument.
  struct Number {
    int32_t constant = 0;
    int32_t argument = -1;
  };

  /// The tensor of one launch.
  struct Tensor {
    uint64_t address;
    std::array<uint64_t, maxRank> sizes;
    std::array<uint64_t, maxRank - 1> strides;
  };

  /// A kernel promises not to use a map for which there is no tensor.
  std::optional<Tensor> tensorOf(const uint64_t *arguments) const {
    bool exists = arguments[base] != 0;
    auto evaluate = [&](Number number) -> uint64_t {
      int32_t value = number.argument < 0
                          ? number.constant
                          : static_cast<int32_t>(arguments[number.argument]);
      exists &= value > 0;
      return value;
    };
    Tensor tensor{arguments[base], {}, {}};
    std::ranges::transform(sizes, tensor.sizes.begin(), evaluate);
    std::ranges::transform(strides, tensor.strides.begin(), evaluate);
    return exists ? std::optional(tensor) : std::nullopt;
  }

  std::string describe(const Tensor &tensor) const {
    return llvm::formatv(
        "a tensor map of argument {0} (address {1:x}, sizes [{2}], strides "
        "[{3}])",
        base, tensor.address,
        llvm::iterator_range(llvm::ArrayRef(tensor.sizes.data(), rank)),
        llvm::iterator_range(llvm::ArrayRef(tensor.strides.data(), rank - 1)));
  }

  /// The index of a pointer argument.
  uint32_t base = 0;
  uint32_t rank = 0;
  uint32_t elementBytes = 0;
  uint32_t swizzleBytes = 0;
  std::array<Number, maxRank> sizes = {{{1}, {1}, {1}, {1}, {1}}};
  /// In bytes, and without the innermost.
  std::array<Number, maxRank - 1> strides = {
      {{granule}, {granule}, {granule}, {granule}}};
  /// The elements that one copy moves.
  std::array<uint32_t, maxRank> box = {1, 1, 1, 1, 1};
};

} // namespace mla

#endif // MLA_COMPILER_TENSORMAP_H
