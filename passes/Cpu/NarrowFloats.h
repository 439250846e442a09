// Converts between f32 and the bits of narrower floats.

#ifndef MLA_PASSES_CPU_NARROWFLOATS_H
#define MLA_PASSES_CPU_NARROWFLOATS_H

#include "../Formula.h"

namespace mla::cpu {

/// `bits` holds values of type `narrow` at the low end of i16 lanes. The result
/// is exact, and NaN stays NaN.
mlir::Value widen(FormulaBuilder &b, mlir::Value bits, mlir::Type narrow);

/// Rounds to the nearest bf16 or f16, and gives its bits. A narrower type must
/// hold `wide` exactly.
mlir::Value roundTo(FormulaBuilder &b, mlir::Value wide, mlir::Type narrow);

} // namespace mla::cpu

#endif // MLA_PASSES_CPU_NARROWFLOATS_H
