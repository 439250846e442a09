// Lowers mla.reduce to loops.

#ifndef MLA_PASSES_CPU_REDUCTION_H
#define MLA_PASSES_CPU_REDUCTION_H

#include "RowReader.h"

namespace mla::cpu {

/// Builds the reduction, and records its result in `lowered`.
void lowerReduction(VectorBuilder &b, LoweredValues &lowered, ReduceOp op);

} // namespace mla::cpu

#endif // MLA_PASSES_CPU_REDUCTION_H
