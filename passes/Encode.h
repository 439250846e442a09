// The bits of a float of 8 bits or fewer, for targets that cannot convert.

#ifndef MLA_PASSES_ENCODE_H
#define MLA_PASSES_ENCODE_H

#include "Formula.h"

#include <cmath>

namespace mla {

/// The code of `x` in `type`, as an i32. `type` must hold `x` exactly.
inline mlir::Value encodeExactly(FormulaBuilder &b, mlir::Value x,
                                 mlir::FloatType type) {
  using namespace mlir;
  Value size = b.make<math::AbsFOp>(x);
  if (isa<Float8E8M0FNUType>(type))
    return b.with<arith::ShRUIOp>(b.bitsOf(size), 23);

  // With the biases made equal, the fields line up, for subnormals too.
  const llvm::fltSemantics &semantics = type.getFloatSemantics();
  Value rebiased = b.multiply(
      size, std::ldexp(1.0F, -126 - APFloat::semanticsMinExponent(semantics)));
  Value magnitude = b.with<arith::ShRUIOp>(
      b.bitsOf(rebiased), 24 - APFloat::semanticsPrecision(semantics));
  Value sign = b.with<arith::ShLIOp>(b.with<arith::ShRUIOp>(b.bitsOf(x), 31),
                                     type.getWidth() - 1);
  Value code = b.make<arith::OrIOp>(sign, magnitude);
  if (!APFloat::semanticsHasNaN(semantics))
    return code;
  auto nan =
      int64_t(APFloat::getNaN(semantics).bitcastToAPInt().getZExtValue());
  return b.select(b.compare(arith::CmpFPredicate::UNO, x, 0),
                  b.integer(code, nan), code);
}

} // namespace mla

#endif // MLA_PASSES_ENCODE_H
