// Expands the arithmetic that would otherwise call a library or trap.

#include "../Formula.h"

#include "mla/Passes/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

#include <limits>
#include <numbers>

namespace mla {
#define GEN_PASS_DEF_EXPANDARITHMETICPASS
#include "mla/Passes/CpuPasses.h.inc"
} // namespace mla

using namespace mlir;
using namespace mla;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

static constexpr int mantissaBits = 23, exponentBias = 127;
static constexpr float infinity = std::numeric_limits<float>::infinity();

static Value toBits(FormulaBuilder &b, Value real) {
  return b.make<arith::BitcastOp>(b.shaped(real, b.getI32Type()), real);
}

static Value fromBits(FormulaBuilder &b, Value bits) {
  return b.make<arith::BitcastOp>(b.shaped(bits, b.getF32Type()), bits);
}

/// 2^x = 2^n * 2^(x - n) for the nearest integer n. A result below the least
/// normal number is 0, because subnormals slow down whatever uses them.
static Value expandExp2(FormulaBuilder &b, Value x) {
  // Adding this leaves no bits for a fraction, and the integer in the low ones.
  constexpr float rounder = 0x1.8p23F;
  Value bounded = b.clamp(x, -126, 129);
  Value shifted = b.add(bounded, b.real(x, rounder));
  Value fraction = b.subtract(bounded, b.add(shifted, b.real(x, -rounder)));
  Value power =
      b.polynomial(fraction, {1.53533734e-4F, 1.33988789e-3F, 9.61843736e-3F,
                              5.55033246e-2F, 0.240226479F, 0.693147203F, 1});
  // 2^n goes in as two factors, since 2^128 is not a float.
  Value n = b.with<arith::SubIOp>(toBits(b, shifted),
                                  llvm::bit_cast<int32_t>(rounder));
  Value half = b.with<arith::ShRSIOp>(n, 1);
  for (Value exponent : {half, b.make<arith::SubIOp>(n, half)}) {
    Value biased = b.with<arith::AddIOp>(exponent, exponentBias);
    power = b.multiply(
        power, fromBits(b, b.with<arith::ShLIOp>(biased, mantissaBits)));
  }
  return b.select(b.compare(CmpFPredicate::OLT, x, -126), b.real(x, 0), power);
}

/// With x = 2^n * m and m within a factor sqrt(2) of 1,
/// log2(x) = n + 2 atanh(s) / ln(2), where s = (m - 1) / (m + 1).
static Value expandLog2(FormulaBuilder &b, Value x) {
  Value tiny =
      b.compare(CmpFPredicate::OLT, x, std::numeric_limits<float>::min());
  Value bits = toBits(b, b.select(tiny, b.multiply(x, 0x1p24F), x));
  auto lowest = llvm::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2);
  Value n =
      b.with<arith::ShRSIOp>(b.with<arith::SubIOp>(bits, lowest), mantissaBits);
  Value m = fromBits(
      b, b.make<arith::SubIOp>(bits, b.with<arith::ShLIOp>(n, mantissaBits)));
  n = b.select(tiny, b.with<arith::SubIOp>(n, 24), n);

  Value below = b.add(m, b.real(x, -1));
  Value s = b.make<arith::DivFOp>(below, b.add(m, b.real(x, 1)));
  Value series = b.polynomial(b.multiply(s, s),
                              {0.149357127F, 0.199887787F, 0.333333881F, 1});
  Value scaled = b.multiply(s, 2 * std::numbers::log2e_v<float>);
  Value log = b.make<math::FmaOp>(scaled, series,
                                  b.make<arith::SIToFPOp>(x.getType(), n));

  auto except = [&](CmpFPredicate predicate, float bound, float result) {
    Value special = b.compare(predicate, x, bound);
    log = b.select(special, b.real(x, result), log);
  };
  except(CmpFPredicate::OEQ, infinity, infinity);
  except(CmpFPredicate::OEQ, 0, -infinity);
  except(CmpFPredicate::ULT, 0, std::numeric_limits<float>::quiet_NaN());
  return log;
}

/// x86 traps on a division by 0, and on the lowest integer divided by -1. Both
/// divide by 1 instead.
static void guardDivision(Operation *op, bool isSigned) {
  APInt known;
  if (matchPattern(op->getOperand(1), m_ConstantInt(&known)) &&
      known.isStrictlyPositive())
    return;
  FormulaBuilder b(op);
  Value dividend = b.make<LLVM::FreezeOp>(op->getOperand(0));
  Value divisor = b.make<LLVM::FreezeOp>(op->getOperand(1));
  Value traps = b.compare(CmpIPredicate::eq, divisor, 0);
  if (isSigned) {
    int64_t lowest =
        llvm::minIntN(getElementTypeOrSelf(divisor).getIntOrFloatBitWidth());
    Value isLowest = b.compare(CmpIPredicate::eq, dividend, lowest);
    Value negates = b.compare(CmpIPredicate::eq, divisor, -1);
    traps =
        b.make<arith::OrIOp>(traps, b.make<arith::AndIOp>(isLowest, negates));
  }
  op->setOperands({dividend, b.select(traps, b.integer(divisor, 1), divisor)});
}

/// Whether `op` gives a scalar or a 1-D vector, with elements that `accepts`.
static bool gives(Operation *op, bool (Type::*accepts)() const) {
  if (op->getNumResults() != 1)
    return false;
  Type type = op->getResult(0).getType();
  if (auto vector = dyn_cast<VectorType>(type); vector && vector.getRank() == 1)
    type = vector.getElementType();
  return (type.*accepts)();
}

namespace {

struct ExpandArithmetic
    : mla::impl::ExpandArithmeticPassBase<ExpandArithmetic> {
  void runOnOperation() override {
    auto replace = [](Operation *op, Value expansion) {
      op->replaceAllUsesWith(ValueRange(expansion));
      op->erase();
    };
    getOperation().walk([&](Operation *op) {
      if (isa<arith::DivUIOp, arith::RemUIOp, arith::DivSIOp, arith::RemSIOp>(
              op) &&
          gives(op, &Type::isSignlessInteger))
        return guardDivision(op, isa<arith::DivSIOp, arith::RemSIOp>(op));
      if (!isa<math::Exp2Op, math::Log2Op>(op) || !gives(op, &Type::isF32))
        return;
      FormulaBuilder b(op);
      Value x = op->getOperand(0);
      replace(op, isa<math::Exp2Op>(op) ? expandExp2(b, x) : expandLog2(b, x));
    });
    // Where the CPU cannot fuse them, this is a multiply and an add.
    getOperation().walk([&](math::FmaOp op) {
      if (gives(op, &Type::isF32))
        replace(op, FormulaBuilder(op).make<LLVM::FMulAddOp>(
                        op.getA(), op.getB(), op.getC()));
    });
  }
};

} // namespace
