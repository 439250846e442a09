// Multiplies tiles that are in buffers.

#ifndef MLA_PASSES_CPU_MATRIXPRODUCT_H
#define MLA_PASSES_CPU_MATRIXPRODUCT_H

#include "VectorBuilder.h"

namespace mla::cpu {

/// result = lhs x rhs, plus its old contents if `accumulate`.
struct MatrixProduct {
  void build(VectorBuilder &b) const;

  Buffer lhs, rhs, result;
  bool accumulate = false;
};

} // namespace mla::cpu

#endif // MLA_PASSES_CPU_MATRIXPRODUCT_H
