// The description of each GPU.

#ifndef MLA_LIB_TARGET_CHIPS_H
#define MLA_LIB_TARGET_CHIPS_H

#include "mla/Target/Target.h"

namespace mla::chips {

GpuTarget gfx942();
GpuTarget gfx950();
GpuTarget sm80();
GpuTarget sm90();

// Shorthand for the tables.
inline MatrixBit m(unsigned bit) { return {MatrixBit::M, bit}; }
inline MatrixBit n(unsigned bit) { return {MatrixBit::N, bit}; }
inline MatrixBit k(unsigned bit) { return {MatrixBit::K, bit}; }
inline SharedAccess::Source lane(unsigned bit) {
  return {SharedAccess::Source::Lane, bit};
}
inline SharedAccess::Source reg(unsigned bit) {
  return {SharedAccess::Source::Register, bit};
}
/// The phase of `count` neighbouring lanes.
inline Bases neighbours(unsigned count) { return splitBits(count - 1); }

/// Plain accesses on 32 banks, where 128 bytes' worth of neighbouring lanes are
/// served together.
std::vector<SharedAccess> plainAccesses();

} // namespace mla::chips

#endif // MLA_LIB_TARGET_CHIPS_H
