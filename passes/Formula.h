// A builder for formulas that read the same on scalars, vectors and tiles.

#ifndef MLA_PASSES_FORMULA_H
#define MLA_PASSES_FORMULA_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Builders.h"

namespace mla {

class FormulaBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using Value = mlir::Value;

  /// Inserts before `op`, with its location.
  explicit FormulaBuilder(mlir::Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op) {}
  /// Inserts where `other` does.
  explicit FormulaBuilder(const mlir::ImplicitLocOpBuilder &other)
      : ImplicitLocOpBuilder(other) {}

  template <typename Op, typename... Args>
  Value make(Args &&...args) {
    return Op::create(*this, getLoc(), std::forward<Args>(args)...)
        ->getResult(0);
  }

  /// The type that has the shape of `like`, if any, and holds `element`.
  static mlir::Type shaped(Value like, mlir::Type element) {
    auto shape = llvm::dyn_cast<mlir::ShapedType>(like.getType());
    return shape ? shape.clone(element) : element;
  }

  /// Constants of the type of `like`.
  Value real(Value like, float value) {
    return mlir::createScalarOrSplatConstant(*this, getLoc(), like.getType(),
                                             llvm::APFloat(value));
  }
  Value integer(Value like, int64_t value) {
    return mlir::createScalarOrSplatConstant(*this, getLoc(), like.getType(),
                                             value);
  }

  Value add(Value x, Value y) { return make<mlir::arith::AddFOp>(x, y); }
  Value subtract(Value x, Value y) { return make<mlir::arith::SubFOp>(x, y); }
  Value multiply(Value x, Value y) { return make<mlir::arith::MulFOp>(x, y); }
  Value multiply(Value x, float y) { return multiply(x, real(x, y)); }
  Value compare(mlir::arith::CmpFPredicate predicate, Value x, float y) {
    return make<mlir::arith::CmpFOp>(predicate, x, real(x, y));
  }
  Value compare(mlir::arith::CmpIPredicate predicate, Value x, int64_t y) {
    return make<mlir::arith::CmpIOp>(predicate, x, integer(x, y));
  }
  Value select(Value condition, Value then, Value otherwise) {
    return make<mlir::arith::SelectOp>(condition, then, otherwise);
  }

  /// The bits of an f32.
  Value bitsOf(Value x) {
    return make<mlir::arith::BitcastOp>(shaped(x, getI32Type()), x);
  }

  /// Applies an integer op to `x` and a constant.
  template <typename Op>
  Value with(Value x, int64_t y) {
    return make<Op>(x, integer(x, y));
  }

  /// `x` brought within the bounds. NaN stays NaN.
  Value clamp(Value x, float low, float high) {
    using Predicate = mlir::arith::CmpFPredicate;
    x = select(compare(Predicate::OLT, x, low), real(x, low), x);
    return select(compare(Predicate::OGT, x, high), real(x, high), x);
  }

  /// The highest power's coefficient comes first.
  Value polynomial(Value x, llvm::ArrayRef<float> coefficients) {
    Value sum = real(x, coefficients.front());
    for (float coefficient : coefficients.drop_front())
      sum = make<mlir::math::FmaOp>(sum, x, real(x, coefficient));
    return sum;
  }
};

} // namespace mla

#endif // MLA_PASSES_FORMULA_H
