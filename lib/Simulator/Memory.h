//===- Memory.h - The terms in which a wave accesses memory ---------------===//

#ifndef MLA_SIMULATOR_MEMORY_H
#define MLA_SIMULATOR_MEMORY_H

#include "Kernel.h"

#include "llvm/ADT/bit.h"

#include <array>
#include <type_traits>

namespace mla::sim {

enum class Space : uint8_t { Generic, Global, Shared, Private };

/// The high word of a generic pointer into these spaces. No host address has
/// it.
constexpr uint32_t sharedAperture = 0x7f000000;
constexpr uint32_t privateAperture = 0x7e000000;
/// Tensor maps are opaque, so here they have addresses but no bytes.
constexpr uint32_t tensorMapAperture = 0x7d000000;

enum class Action : uint8_t { Read, Write, AtomicRead, AtomicWrite };

inline bool writes(Action action) {
  return action == Action::Write || action == Action::AtomicWrite;
}

constexpr unsigned maxAccessBytes = 16;

/// One wave-wide access: an address and up to 16 bytes for each of `lanes`.
struct Transfer {
  Space space;
  Mask lanes;
  unsigned bytes;
  unsigned alignment;
  std::array<uint64_t, maxLanes> addresses;
  std::array<std::array<uint32_t, maxAccessBytes / 4>, maxLanes> data;

  Transfer(Space space, Mask lanes, unsigned bytes, unsigned alignment)
      : space(space), lanes(lanes), bytes(bytes), alignment(alignment) {}
};

/// The lanes of a mask, for use in a range-based for.
struct LanesOf {
  Mask mask;

  LanesOf begin() const { return *this; }
  static LanesOf end() { return {0}; }
  bool operator!=(LanesOf other) const { return mask != other.mask; }
  unsigned operator*() const { return llvm::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
};

/// Passes the common access sizes as constants, so that copies are inlined.
template <typename Body>
void withSize(unsigned bytes, Body body) {
  switch (bytes) {
  case 16:
    return body(std::integral_constant<unsigned, 16>());
  case 8:
    return body(std::integral_constant<unsigned, 8>());
  case 4:
    return body(std::integral_constant<unsigned, 4>());
  default:
    return body(bytes);
  }
}

struct BankCycles {
  unsigned ideal = 0;
  unsigned conflicts = 0;
};

BankCycles countBankCycles(Arch arch, const Transfer &transfer, bool isWrite);

} // namespace mla::sim

#endif // MLA_SIMULATOR_MEMORY_H
