// Gives one form to kernels that mean the same, so that the later passes find
// their dots' operands and their loops' indices however those were spelled.

#include "../Remarks.h"
#include "GuardedLoads.h"
#include "Language.h"
#include "TileBuilder.h"

#include "mla/Passes/Passes.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mla {
#define GEN_PASS_DEF_NORMALIZEPASS
#include "mla/Passes/TilePasses.h.inc"
} // namespace mla

using namespace mlir;
using namespace mla;

static bool isZero(Value tile) { return matchPattern(tile, m_AnyZeroFloat()); }

static LogicalResult addInDot(arith::AddFOp sum, PatternRewriter &rewriter) {
  for (unsigned side : {1, 0}) {
    auto dot = sum->getOperand(side).getDefiningOp<DotOp>();
    if (!dot || !dot->hasOneUse() || !isZero(dot.getAcc()) ||
        dot->getBlock() != sum->getBlock())
      continue;
    auto adding = cast<DotOp>(rewriter.clone(*dot));
    adding.getAccMutable().set(sum->getOperand(1 - side));
    rewriter.replaceOp(sum, adding);
    return success();
  }
  return failure();
}

/// Blocks' sums that each have a scale then take one instruction an element.
static LogicalResult addScaledDot(arith::AddFOp sum,
                                  PatternRewriter &rewriter) {
  for (unsigned side : {1, 0}) {
    auto product = sum->getOperand(side).getDefiningOp<arith::MulFOp>();
    if (!product || !product->hasOneUse() ||
        llvm::none_of(product->getOperands(), [](Value factor) {
          return factor.getDefiningOp<DotOp>();
        }))
      continue;
    rewriter.replaceOpWithNewOp<math::FmaOp>(
        sum, product.getLhs(), product.getRhs(), sum->getOperand(1 - side));
    return success();
  }
  return failure();
}

static LogicalResult transposeInDot(DotOp dot, PatternRewriter &rewriter) {
  auto turned = dot.getRhs().getDefiningOp<TransposeTileOp>();
  if (!turned)
    return failure();
  rewriter.modifyOpInPlace(dot, [&] {
    dot.getRhsMutable().set(turned.getSource());
    dot.setTransposed(!dot.getTransposed());
  });
  return success();
}

/// Whether a dot could take the tile as it is stored.
static bool isLoadedNarrow(Value tile) {
  Operation *op = tile.getDefiningOp();
  if (auto load = dyn_cast_if_present<LoadOp>(op))
    return !load.getView().getType().getStoredType().isF32();
  if (isa_and_present<SliceOp, DequantizeOp>(op))
    return isLoadedNarrow(op->getOperand(0));
  if (isa_and_present<ConcatOp>(op))
    return llvm::all_of(op->getOperands(), isLoadedNarrow);
  return isa_and_present<LoadRowsOp>(op);
}

namespace {

/// A product or a quotient of a tile and one number, or one for each row or
/// for each column.
struct Scaled {
  static std::optional<Scaled> match(Value value);

  /// Scales another tile, along `along` unless there is just one number.
  Value applyTo(TileBuilder &b, Value other, unsigned along) const;

  Operation *op;
  Value tile, factor;
  /// The axis along which the factors are repeated.
  std::optional<unsigned> axis;
};

} // namespace

std::optional<Scaled> Scaled::match(Value value) {
  Operation *op = value.getDefiningOp();
  if (!isa_and_present<arith::MulFOp, arith::DivFOp>(op))
    return std::nullopt;
  for (unsigned side : {0, 1}) {
    Value tile = op->getOperand(side), factor = op->getOperand(1 - side);
    SplatElementsAttr constant;
    if (side && isa<arith::DivFOp>(op))
      break;
    if (factor.getDefiningOp<SplatOp>() ||
        matchPattern(factor, m_Constant(&constant)))
      return Scaled{op, tile, factor, std::nullopt};
    if (auto spread = factor.getDefiningOp<BroadcastOp>())
      return Scaled{op, tile, factor, spread.getAxis()};
  }
  return std::nullopt;
}

Value Scaled::applyTo(TileBuilder &b, Value other, unsigned along) const {
  auto type = cast<RankedTensorType>(other.getType());
  SplatElementsAttr constant;
  Value source = matchPattern(factor, m_Constant(&constant))
                     ? nullptr
                     : factor.getDefiningOp()->getOperand(0);
  Value spread = !source ? b.make<arith::ConstantOp>(constant.resizeSplat(type))
                 : axis  ? b.make<BroadcastOp>(type, source, along)
                         : b.make<SplatOp>(type, source);
  return isa<arith::DivFOp>(op) ? b.make<arith::DivFOp>(other, spread)
                                : b.multiply(other, spread);
}

static bool isScaledLoad(Value value) {
  std::optional<Scaled> scaled = Scaled::match(value);
  return scaled && (isLoadedNarrow(scaled->tile) || isScaledLoad(scaled->tile));
}

static LogicalResult sliceBeforeScaling(SliceOp slice,
                                        PatternRewriter &rewriter) {
  std::optional<Scaled> scaled = Scaled::match(slice.getSource());
  if (!scaled || !isScaledLoad(slice.getSource()) || scaled->axis == 0U)
    return failure();
  TileBuilder b({slice.getLoc(), rewriter});
  Value part = b.make<SliceOp>(slice.getType(), scaled->tile, slice.getFirst());
  rewriter.replaceOp(slice, scaled->applyTo(b, part, 1));
  return success();
}

/// Whether mla-split-columns may cut the tile, in which case no factors can be
/// repeated down its columns.
static bool mayBeCut(DotOp dot) {
  return !dot.getTransposed() &&
         (!llvm::isPowerOf2_64(dot.getType().getDimSize(1)) ||
          !Scaled::match(dot.getRhs())->tile.getDefiningOp<LoadOp>());
}

static LogicalResult scaleAfterDot(DotOp dot, PatternRewriter &rewriter) {
  TileBuilder b({dot.getLoc(), rewriter});
  for (OpOperand *operand : {&dot.getRhsMutable(), &dot.getLhsMutable()}) {
    std::optional<Scaled> scaled = Scaled::match(operand->get());
    if (!scaled || !isScaledLoad(operand->get()))
      continue;
    bool isRhs = operand == &dot.getRhsMutable();
    unsigned k = !isRhs || dot.getTransposed();
    bool variesWithK = scaled->axis && scaled->axis != k;
    bool lhsIsComputed =
        !isLoadedNarrow(dot.getLhs()) && !isScaledLoad(dot.getLhs());
    // An lhs that is rounded anyway spares the sums a second tile.
    bool goesOnLhs = isRhs && lhsIsComputed &&
                     (variesWithK ? !dot.getTransposed()
                                  : !scaled->axis && !isZero(dot.getAcc()));
    if (!goesOnLhs && (variesWithK || (isRhs && scaled->axis && mayBeCut(dot))))
      continue;

    Value lhs = goesOnLhs ? scaled->applyTo(b, dot.getLhs(), 0) : dot.getLhs();
    Value acc = goesOnLhs ? dot.getAcc() : b.real(dot, 0);
    auto plain = cast<DotOp>(b.clone(*dot));
    plain->setOperands({lhs, dot.getRhs(), acc});
    plain->setOperand(operand->getOperandNumber(), scaled->tile);
    if (goesOnLhs || !isRhs)
      plain.removeLhsBelowExp2Attr();
    Value result = goesOnLhs ? plain : scaled->applyTo(b, plain, !isRhs);
    if (!goesOnLhs && !isZero(dot.getAcc()))
      result = b.add(dot.getAcc(), result);
    remarkDone(scaled->op, "normalize",
               goesOnLhs ? "this factor goes on the dot's other operand"
                         : "this factor goes on the dot's result");
    rewriter.replaceOp(dot, result);
    return success();
  }
  return failure();
}

/// Two numbers that scale a dot's result are multiplied first.
static LogicalResult joinFactors(arith::MulFOp product,
                                 PatternRewriter &rewriter) {
  std::optional<Scaled> outer = Scaled::match(product);
  if (!outer || outer->axis || !outer->tile.hasOneUse())
    return failure();
  std::optional<Scaled> inner = Scaled::match(outer->tile);
  if (!inner || inner->axis || !inner->tile.getDefiningOp<DotOp>())
    return failure();
  TileBuilder b({product.getLoc(), rewriter});
  auto scalarOf = [&](Value factor) -> Value {
    SplatElementsAttr constant;
    if (matchPattern(factor, m_Constant(&constant)))
      return b.make<arith::ConstantOp>(constant.getSplatValue<TypedAttr>());
    return factor.getDefiningOp<SplatOp>().getValue();
  };
  Value x = scalarOf(outer->factor), y = scalarOf(inner->factor);
  Value both = isa<arith::DivFOp>(inner->op) ? b.make<arith::DivFOp>(x, y)
                                             : b.multiply(x, y);
  rewriter.replaceOp(product, b.multiply(inner->tile, b.spread(both, product)));
  return success();
}

/// The scalar that an i32 tile holds throughout, or the scalar itself.
static Value uniformOf(TileBuilder &b, Value value) {
  SplatElementsAttr constant;
  if (matchPattern(value, m_Constant(&constant)))
    return b.make<arith::ConstantOp>(constant.getSplatValue<TypedAttr>());
  if (auto splat = value.getDefiningOp<SplatOp>())
    return splat.getValue();
  return isa<TensorType>(value.getType()) ? nullptr : value;
}

/// Has the loop's body work out a carried position. The loop goes on carrying
/// it only if that result is used.
static void countPosition(scf::ForOp loop, BlockArgument carried) {
  auto next = loop.getTiedLoopYieldedValue(carried)
                  ->get()
                  .getDefiningOp<arith::AddIOp>();
  if (!next || !getElementTypeOrSelf(carried).isInteger(32) ||
      !llvm::is_contained(next->getOperands(), carried) || carried.hasOneUse())
    return;
  TileBuilder b(&loop.getBody()->front());
  Value other = next.getLhs() == carried ? next.getRhs() : next.getLhs();
  Value stride = uniformOf(b, other);
  if (!stride || (!loop.isDefinedOutsideOfLoop(stride) &&
                  !matchPattern(stride, m_Constant())))
    return;
  b.setLoc(next.getLoc());
  Value moved = b.createOrFold<arith::SubIOp>(loop.getInductionVar(),
                                              loop.getLowerBound());
  if (!isEqualConstantIntOrValue(stride, loop.getStep()))
    moved = b.createOrFold<arith::MulIOp>(
        b.createOrFold<arith::DivUIOp>(moved, loop.getStep()), stride);
  Value first = loop.getTiedLoopInit(carried)->get();
  Value position;
  if (auto range = first.getDefiningOp<RangeOp>())
    position =
        b.make<RangeOp>(range.getType(),
                        b.createOrFold<arith::AddIOp>(moved, range.getStart()));
  else if (isa<TensorType>(first.getType()))
    position =
        b.make<arith::AddIOp>(first, b.make<SplatOp>(first.getType(), moved));
  else
    position = b.createOrFold<arith::AddIOp>(moved, first);
  OpOperand *yielded = loop.getTiedLoopYieldedValue(carried);
  carried.replaceAllUsesWith(position);
  b.setInsertionPoint(yielded->getOwner());
  yielded->set(loop.getTiedLoopResult(carried).use_empty()
                   ? carried
                   : b.make<arith::AddIOp>(carried, other));
  remarkDone(next, "normalize", "this position follows the loop's counter");
}

namespace {

struct Normalize : mla::impl::NormalizePassBase<Normalize> {
  void runOnOperation() override {
    FailureOr<func::FuncOp> kernel = findSpecialized(getOperation());
    if (failed(kernel))
      return signalPassFailure();
    kernel->walk([](scf::ForOp loop) {
      for (BlockArgument carried : loop.getRegionIterArgs())
        countPosition(loop, carried);
    });
    RewritePatternSet patterns(&getContext());
    patterns.add(addInDot)
        .add(transposeInDot)
        .add(sliceBeforeScaling)
        .add(scaleAfterDot)
        .add(joinFactors);
    scf::ForOp::getCanonicalizationPatterns(patterns, &getContext());
    (void)applyPatternsGreedily(*kernel, std::move(patterns));
    kernel->walk(hoistGuardedLoads);
    // This comes last, as it hides the products from the others.
    RewritePatternSet fusions(&getContext());
    (void)applyPatternsGreedily(*kernel, std::move(fusions.add(addScaledDot)));
    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, *kernel);
  }
};

} // namespace
