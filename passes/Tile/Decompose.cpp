// Rewrites the composite ops in simpler ones, so that a target has few to
// lower.

#include "Scans.h"
#include "TileBuilder.h"

#include "mla/Passes/Passes.h"

#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/ADT/TypeSwitch.h"

#include <limits>

namespace mla {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "mla/Passes/TilePasses.h.inc"
} // namespace mla

using namespace mlir;
using namespace mla;
using arith::CmpFPredicate;

static constexpr float infinity = std::numeric_limits<float>::infinity();
static constexpr int32_t exponentField = 0x7F800000;

using Results = SmallVector<Value>;

static Results decompose(TileBuilder &b, OnlineSoftmaxOp op) {
  Value scores = op.getScores(), sums = op.getSums(), acc = op.getAcc();
  Value shifted = b.subtract(scores, b.spread(op.getLevel(), scores));
  Value grow =
      b.reduceAll(ReduceKind::Any, b.compare(CmpFPredicate::OGT, shifted,
                                             OnlineSoftmaxOp::slack));
  Results unchanged = {op.getLevel(), sums, acc, shifted};
  auto branch = scf::IfOp::create(b, ValueRange(unchanged).getTypes(), grow,
                                  /*withElseRegion=*/true);

  b.setInsertionPointToStart(branch.thenBlock());
  // A row's bits must not depend on the scores of the others.
  Value top = b.reduceAlong(ReduceKind::Max, scores, 1);
  Value rises = b.compare(CmpFPredicate::OGT, b.subtract(top, op.getLevel()),
                          OnlineSoftmaxOp::slack);
  Value level = b.select(rises, top, op.getLevel());
  Value shrink = b.make<math::Exp2Op>(b.subtract(op.getLevel(), level));
  scf::YieldOp::create(b,
                       Results{level, b.multiply(sums, b.spread(shrink, sums)),
                               b.multiply(acc, b.spread(shrink, acc)),
                               b.subtract(scores, b.spread(level, scores))});
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, unchanged);

  b.setInsertionPointAfter(branch);
  Value weights = b.make<math::Exp2Op>(branch.getResult(3));
  return {weights, branch.getResult(0), b.add(branch.getResult(1), weights),
          branch.getResult(2)};
}

static Results decompose(TileBuilder &b, SplitReduceOp op) {
  Value lse = op.getLse(), partLse = op.getPartLse();
  Value top =
      b.make<arith::MaxNumFOp>(lse, b.reduceAll(ReduceKind::Max, partLse));
  // With a finite top, an lse of -inf gets the weight 0 rather than NaN.
  top = b.make<arith::MaxNumFOp>(
      top, b.real(top, std::numeric_limits<float>::lowest()));
  Value weights = b.exp(b.subtract(partLse, b.spread(top, partLse)));
  Value weight = b.exp(b.subtract(lse, top));
  Value total = b.add(b.reduceAll(ReduceKind::Add, weights), weight);

  auto times = [&](Value rows, Value factors) {
    return b.make<arith::MulFOp>(rows, factors, arith::FastMathFlags::contract);
  };
  auto weigh = [&](Value rows, Value rowLse, Value rowWeights) {
    Value absent =
        b.compare(CmpFPredicate::OEQ, b.spread(rowLse, rows), -infinity);
    return times(b.select(absent, b.real(rows, 0), rows),
                 b.spread(rowWeights, rows));
  };
  // Every warp has all the weights, but needs only the scales of its own rows.
  Value parts = op.getParts(), scales = op.getScales();
  Value merged =
      b.reduceAlong(ReduceKind::Add,
                    scales ? times(parts, b.multiply(b.spread(weights, parts),
                                                     b.spread(scales, parts)))
                           : weigh(parts, partLse, weights),
                    0);
  Value sum = b.add(merged, weigh(op.getRow(), lse, weight));
  Value inverse = b.quickDivide(b.real(total, 1), total);
  Value empty = b.compare(CmpFPredicate::OEQ, total, 0);
  Value norm = b.select(empty, b.real(total, 0), inverse);
  return {b.multiply(sum, b.spread(norm, sum)), b.add(top, b.log(total))};
}

/// `size` rounded to `semantics`, as if that had no largest exponent. Adding a
/// power of two whose last bit is worth one step does the rounding. `size` must
/// be far enough below f32's largest to leave room for that.
static Value roundSize(TileBuilder &b, Value size,
                       const llvm::fltSemantics &semantics) {
  int64_t lowest = 127 + APFloat::semanticsMinExponent(semantics);
  int64_t dropped = 24 - APFloat::semanticsPrecision(semantics);
  Value power = b.with<arith::MaxUIOp>(
      b.with<arith::AndIOp>(b.bitsOf(size), exponentField), lowest << 23);
  Value large = b.fromBits(b.with<arith::AddIOp>(power, dropped << 23));
  return b.subtract(b.add(size, large), large);
}

static Value roundToPowerOfTwo(TileBuilder &b, Value size) {
  size = b.clamp(size, 0, 0x1p127F);
  Value nearest = b.fromBits(b.with<arith::AndIOp>(
      b.with<arith::AddIOp>(b.bitsOf(size), 1 << 22), exponentField));
  // The lowest power is a subnormal.
  return b.select(b.compare(CmpFPredicate::OLT, size, 0x1.8p-127F),
                  b.real(size, 0x1p-127F), nearest);
}

static Value roundTo(TileBuilder &b, Value x, FloatType type) {
  if (type.isF32())
    return x;
  Value isNan = b.compare(CmpFPredicate::UNO, x, 0);
  if (type.isBF16()) {
    Value bits = b.bitsOf(x);
    Value odd = b.with<arith::AndIOp>(b.with<arith::ShRUIOp>(bits, 16), 1);
    bits = b.make<arith::AddIOp>(bits, b.with<arith::AddIOp>(odd, 0x7FFF));
    return b.select(isNan, x, b.fromBits(b.with<arith::AndIOp>(bits, -65536)));
  }
  Value size = b.make<math::AbsFOp>(x);
  if (isa<Float8E8M0FNUType>(type))
    return b.select(isNan, x, roundToPowerOfTwo(b, size));

  const llvm::fltSemantics &semantics = type.getFloatSemantics();
  float largest = APFloat::getLargest(semantics).convertToFloat();
  size = roundSize(b, b.clamp(size, 0, 2 * largest), semantics);
  size = b.select(b.compare(CmpFPredicate::OGT, size, largest),
                  b.real(size, type.isF16() ? infinity : largest), size);
  Value rounded = b.fromBits(
      b.make<arith::OrIOp>(b.with<arith::AndIOp>(b.bitsOf(size), INT32_MAX),
                           b.with<arith::AndIOp>(b.bitsOf(x), INT32_MIN)));
  if (isa<Float8E4M3FNUZType>(type))
    return b.select(b.compare(CmpFPredicate::OEQ, size, 0), b.real(x, 0),
                    rounded);
  return APFloat::semanticsHasNaN(semantics)
             ? rounded
             : b.select(isNan, b.real(x, 0), rounded);
}

static Results decompose(TileBuilder &b, RoundOp op) {
  Type type = cast<TypeAttr>(op.getStored()).getValue();
  return {roundTo(b, op.getSource(), cast<FloatType>(type))};
}

/// The type that `tile` was loaded in, if it has been left as it was.
static Type loadedType(Value tile) {
  auto extend = tile.getDefiningOp<arith::ExtFOp>();
  return getElementTypeOrSelf(extend ? extend.getIn() : tile);
}

/// Gives a dot of `bf16x2` a further one for what each operand would lose.
static void splitOperands(TileBuilder &b, DotOp dot) {
  dot.setPrecision(Precision::Bf16);
  auto scaled = dot.getRhs().getDefiningOp<DequantizeOp>();
  if (!loadedType(dot.getLhs()).isF32() &&
      !loadedType(scaled ? scaled.getValues() : dot.getRhs()).isF32())
    return;
  SmallVector<std::pair<unsigned, Value>> rests;
  for (OpOperand *operand : {&dot.getLhsMutable(), &dot.getRhsMutable()}) {
    Value whole = operand->get();
    if (!loadedType(whole).isF32() && !loadedType(whole).isF16())
      continue;
    operand->set(roundTo(b, whole, b.getBF16Type()));
    rests.emplace_back(operand->getOperandNumber(),
                       b.subtract(whole, operand->get()));
  }
  for (auto [number, rest] : rests) {
    Operation *further = b.clone(*dot);
    further->setOperand(number, rest);
    dot.getAccMutable().set(further->getResult(0));
  }
}

static void exposeWidening(TileBuilder &b, LoadOp op) {
  Type wide = op.getType();
  Type stored = b.shaped(op, op.getView().getType().getStoredType());
  if (stored == wide)
    return;
  b.setInsertionPointAfter(op);
  op.getResult().setType(stored);
  Value widened = getElementTypeOrSelf(wide).isInteger()
                      ? b.make<arith::TruncIOp>(wide, op.getResult())
                      : b.make<arith::ExtFOp>(wide, op.getResult());
  op.getResult().replaceAllUsesExcept(widened, widened.getDefiningOp());
}

static void exposeRounding(TileBuilder &b, StoreOp op) {
  Value value = op.getValue();
  Type element = op.getView().getType().getStoredType();
  Type stored = b.shaped(value, element);
  if (stored == value.getType())
    return;
  if (element.getIntOrFloatBitWidth() <= 8)
    value = roundTo(b, value, cast<FloatType>(element));
  op.getValueMutable().set(b.make<arith::TruncFOp>(stored, value));
}

static void decomposeOp(Operation *op) {
  TileBuilder b(op);
  auto replace = [&](const Results &results) {
    op->replaceAllUsesWith(results);
    op->erase();
  };
  TypeSwitch<Operation *>(op)
      .Case<OnlineSoftmaxOp, SplitReduceOp, RoundOp>(
          [&](auto composite) { replace(decompose(b, composite)); })
      .Case([&](math::ExpOp exp) { replace({b.exp(exp.getOperand())}); })
      .Case([&](math::LogOp log) { replace({b.log(log.getOperand())}); })
      .Case([&](math::TanhOp tanh) { replace({b.tanh(tanh.getOperand())}); })
      .Case([&](math::SinOp sin) { replace({b.sine(sin.getOperand(), 0)}); })
      .Case([&](math::CosOp cos) { replace({b.sine(cos.getOperand(), 1)}); })
      .Case([&](ScanOp scan) {
        replace({runningSums(b, scan.getSource(), scan.getAxis())});
      })
      .Case([&](ArgmaxOp argmax) {
        replace({placeOfLargest(b, argmax.getSource(), argmax.getAxis())});
      })
      .Case([&](DotOp dot) {
        auto module = dot->getParentOfType<ModuleOp>();
        // The CPU rounds nothing.
        if (dot.getPrecision() == Precision::Bf16x2 &&
            module->getAttrOfType<StringAttr>(targetAttrName) != "cpu")
          splitOperands(b, dot);
      })
      .Case([&](LoadOp load) { exposeWidening(b, load); })
      .Case([&](StoreOp store) { exposeRounding(b, store); });
}

/// Leaves `mla.splat` as the only way for a scalar to become a tile.
static void exposeSplat(Operation *op) {
  TileBuilder b(op);
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    Value condition = select.getCondition();
    if (isa<TensorType>(select.getType()) &&
        !isa<TensorType>(condition.getType()))
      select.getConditionMutable().set(b.spread(condition, select));
    return;
  }
  auto constant = dyn_cast<arith::ConstantOp>(op);
  auto tile = constant ? dyn_cast<SplatElementsAttr>(constant.getValue())
                       : SplatElementsAttr();
  if (!tile)
    return;
  Value scalar = b.make<arith::ConstantOp>(tile.getSplatValue<TypedAttr>());
  constant.replaceAllUsesWith(b.spread(scalar, constant));
  constant.erase();
}

namespace {

struct Decompose : mla::impl::DecomposePassBase<Decompose> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!module->hasAttr(targetAttrName)) {
      emitError(module.getLoc(), "the module has no 'mla.target'; run "
                                 "mla-specialize first");
      return signalPassFailure();
    }
    RewritePatternSet divisions(&getContext());
    arith::populateCeilFloorDivExpandOpsPatterns(divisions);
    (void)applyPatternsGreedily(module, std::move(divisions));
    module.walk(decomposeOp);
    module.walk(exposeSplat);
  }
};

} // namespace
