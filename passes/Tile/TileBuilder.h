// A builder for formulas on tiles, with the elementary functions.

#ifndef MLA_PASSES_TILE_TILEBUILDER_H
#define MLA_PASSES_TILE_TILEBUILDER_H

#include "../Formula.h"

#include "mla/Dialect/TileOps.h"

#include "mlir/IR/TypeUtilities.h"

#include <limits>
#include <numbers>

namespace mla {

struct TileBuilder : FormulaBuilder {
  using FormulaBuilder::FormulaBuilder;

  /// Repeats a scalar, or each element of a 1-D tile, along the last axis.
  Value spread(Value source, Value like) {
    mlir::Type type = shaped(like, mlir::getElementTypeOrSelf(source));
    if (!llvm::isa<mlir::TensorType>(source.getType()))
      return make<SplatOp>(type, source);
    return make<BroadcastOp>(type, source, 1);
  }

  Value reduceAll(ReduceKind kind, Value tile) {
    return make<ReduceOp>(mlir::getElementTypeOrSelf(tile), kind, tile,
                          mlir::IntegerAttr());
  }

  Value reduceAlong(ReduceKind kind, Value tile, int axis) {
    auto type = llvm::cast<mlir::RankedTensorType>(tile.getType());
    return make<ReduceOp>(type.clone({type.getDimSize(1 - axis)}), kind, tile,
                          getI32IntegerAttr(axis));
  }

  Value reshape(Value tile, llvm::ArrayRef<int64_t> shape) {
    auto type = llvm::cast<mlir::RankedTensorType>(tile.getType());
    return type.getShape() == shape ? tile
                                    : make<ReshapeOp>(type.clone(shape), tile);
  }

  Value transpose(Value tile) {
    auto type = llvm::cast<mlir::RankedTensorType>(tile.getType());
    return make<TransposeTileOp>(
        type.clone({type.getDimSize(1), type.getDimSize(0)}), tile);
  }

  /// Each element's place along the last axis.
  Value placesIn(Value tile) {
    auto type = llvm::cast<mlir::RankedTensorType>(tile.getType());
    Value range =
        make<RangeOp>(type.clone({type.getShape().back()}, getI32Type()),
                      make<mlir::arith::ConstantIntOp>(0, 32));
    return type.getRank() == 1
               ? range
               : make<BroadcastOp>(type.clone(getI32Type()), range, 0);
  }

  Value fromBits(Value bits) {
    return make<mlir::arith::BitcastOp>(shaped(bits, getF32Type()), bits);
  }

  Value exp(Value x) {
    return make<mlir::math::Exp2Op>(multiply(x, std::numbers::log2e_v<float>));
  }
  Value log(Value x) {
    return multiply(make<mlir::math::Log2Op>(x), std::numbers::ln2_v<float>);
  }
  Value quickDivide(Value x, Value y) {
    return make<mlir::arith::DivFOp>(x, y, mlir::arith::FastMathFlags::afn);
  }

  /// A minimax fit, good to 2e-8 before rounding. Past 9, tanh rounds to 1.
  Value tanh(Value x) {
    x = clamp(x, -9, 9);
    Value square = multiply(x, x);
    Value odd = polynomial(square, {1.34194342e-08F, 2.06609897e-05F,
                                    3.49897994e-03F, 0.133839669F, 1});
    Value even = polynomial(square, {7.80457249e-07F, 3.29101165e-04F,
                                     2.58901455e-02F, 0.467172883F, 1});
    return quickDivide(multiply(x, odd), even);
  }

  /// sin(x + quarters * pi / 2), by Taylor's series around the nearest quarter
  /// turn. Past 2^22, where f32 steps by halves, it is NaN.
  Value sine(Value x, int quarters) {
    using namespace mlir;
    // The sum's last bits count the quarter turns.
    Value large = real(x, 0x1.8p23F);
    Value sum = make<math::FmaOp>(x, real(x, 0.636619772F), large);
    Value turns = subtract(sum, large), rest = x;
    for (float part : {1.57079637F, -4.37113883e-8F, -1.71512451e-15F})
      rest = make<math::FmaOp>(turns, real(x, -part), rest);
    Value square = multiply(rest, rest);
    Value odd = multiply(rest, polynomial(square, {1.F / 362880, -1.F / 5040,
                                                   1.F / 120, -1.F / 6, 1}));
    Value even = polynomial(
        square, {-1.F / 3628800, 1.F / 40320, -1.F / 720, 1.F / 24, -0.5F, 1});
    Value quadrant = with<arith::AddIOp>(bitsOf(sum), quarters);
    auto has = [&](int bit) {
      return compare(arith::CmpIPredicate::ne,
                     with<arith::AndIOp>(quadrant, bit), 0);
    };
    Value result = select(has(1), even, odd);
    result = select(has(2), make<arith::NegFOp>(result), result);
    return select(
        compare(arith::CmpFPredicate::OLE, make<math::AbsFOp>(x), 0x1p22F),
        result, real(x, std::numeric_limits<float>::quiet_NaN()));
  }
};

} // namespace mla

#endif // MLA_PASSES_TILE_TILEBUILDER_H
