// Whether two strided arrays have bytes in common.

#ifndef MLA_BINDINGS_OVERLAP_H
#define MLA_BINDINGS_OVERLAP_H

#include "Array.h"

namespace mla::python {

/// For arrays of which `b` starts `distance` bytes after `a`. Views that are
/// interleaved in one buffer do not overlap, unless their strides are so
/// irregular that a short search cannot tell.
bool overlap(const ArrayLayout &a, const ArrayLayout &b, int64_t distance);

/// Whether a row of `a` can only meet the row of `b` with the same index.
bool rowsCorrespond(const ArrayLayout &a, const ArrayLayout &b,
                    int64_t distance);

} // namespace mla::python

#endif // MLA_BINDINGS_OVERLAP_H
