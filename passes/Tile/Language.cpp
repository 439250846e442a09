// Checks that a kernel stays within the language that every target lowers, so
// that no later pass meets an op or a type that it does not know.

#include "Language.h"

#include "mla/Dialect/GpuOps.h"

#include "mla/Dialect/TileOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mla;

static constexpr int64_t maxTileElements = 1 << 20;

static LogicalResult checkEach(func::FuncOp function,
                               function_ref<LogicalResult(Operation *)> check) {
  auto visit = [&](Operation *op) -> WalkResult { return check(op); };
  return failure(
      function.getBody().walk<WalkOrder::PreOrder>(visit).wasInterrupted());
}

static bool isNumber(Type type) {
  return type.isSignlessInteger(32) || type.isSignlessInteger(64) ||
         type.isF32();
}

LogicalResult mla::checkSignature(func::FuncOp kernel) {
  if (kernel.getNumResults() != 0)
    return emitError(kernel.getLoc())
           << "a kernel has no results, but @" << kernel.getName() << " has "
           << kernel.getNumResults();
  for (BlockArgument argument : kernel.getArguments())
    if (!isa<PtrType, ViewType, RowsType>(argument.getType()) &&
        !isNumber(argument.getType()))
      return emitError(argument.getLoc())
             << "a kernel's arguments are views, !mla.rows, !mla.ptr, i32, i64 "
                "and f32, but "
                "argument "
             << argument.getArgNumber() << " is " << argument.getType();
  return success();
}

static bool isInLanguage(Operation *op) {
  if (isa_and_nonnull<arith::ArithDialect>(op->getDialect()))
    return op->getNumResults() == 1 &&
           !isa<arith::RemFOp, arith::ScalingExtFOp, arith::ScalingTruncFOp>(
               op);
  return isa<math::ExpOp, math::Exp2Op, math::LogOp, math::Log2Op, math::TanhOp,
             math::SinOp, math::CosOp, math::SqrtOp, math::RsqrtOp,
             math::AbsFOp, math::FmaOp, scf::ForOp, scf::IfOp, scf::YieldOp,
             func::CallOp, func::ReturnOp,
#define GET_OP_LIST
#include "mla/Dialect/TileOps.cpp.inc"
             >(op);
}

LogicalResult mla::checkOps(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return emitError(function.getLoc())
           << "@" << function.getName() << " must have one block, but has "
           << function.getBody().getBlocks().size()
           << "; use scf.if and scf.for";
  return checkEach(function, [](Operation *op) -> LogicalResult {
    if (isInLanguage(op))
      return success();
    InFlightDiagnostic error = emitError(op->getLoc());
    error << "'" << op->getName() << "' is not part of the tile language";
    if (isa_and_nonnull<MlaDialect>(op->getDialect()))
      error << "; only the compiler makes it";
    if (isa_and_nonnull<math::MathDialect>(op->getDialect()))
      error << "; of math it has exp, exp2, log, log2, tanh, sin, cos, sqrt, "
               "rsqrt, absf and fma";
    return error;
  });
}

static LogicalResult checkType(Location loc, Type type) {
  if (isa<PtrType, ViewType, RowsType>(type))
    return success();
  auto tile = dyn_cast<RankedTensorType>(type);
  Type element = tile ? tile.getElementType() : type;
  if (!isNumber(element) && !element.isSignlessInteger(1))
    return emitError(loc) << "scalars and tiles hold i1, i32, i64 or f32, but "
                             "found "
                          << type;
  if (!tile)
    return success();
  if (tile.getRank() != 1 && tile.getRank() != 2)
    return emitError(loc) << "a tile has rank 1 or 2, but found " << type;
  if (!tile.hasStaticShape() || !llvm::isPowerOf2_64(tile.getDimSize(0)) ||
      tile.getShape().back() < 1)
    return emitError(loc) << "a tile's first size is a power of two, and its "
                             "second is positive, but found "
                          << type;
  if (*llvm::max_element(tile.getShape()) > maxTileElements ||
      tile.getNumElements() > maxTileElements)
    return emitError(loc) << "a tile has at most " << maxTileElements
                          << " elements, but found " << type;
  return success();
}

static bool isAwkward(Type type) {
  auto tile = dyn_cast<RankedTensorType>(type);
  return tile && !llvm::all_of(tile.getShape(), llvm::isPowerOf2_64);
}

static LogicalResult checkLoop(scf::ForOp loop) {
  if (Type type = loop.getStep().getType(); !type.isSignlessInteger(32))
    return emitError(loop.getLoc())
           << "a loop's bounds must be i32, but are " << type;
  return success();
}

LogicalResult mla::checkTypes(func::FuncOp kernel) {
  return checkEach(kernel, [](Operation *op) -> LogicalResult {
    for (Type type : op->getResultTypes())
      if (failed(checkType(op->getLoc(), type)))
        return failure();
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && failed(checkLoop(loop)))
      return failure();
    if (auto constant = dyn_cast<arith::ConstantOp>(op);
        constant && isa<ShapedType>(constant.getType()) &&
        !isa<SplatElementsAttr>(constant.getValue()))
      return emitError(op->getLoc(), "a constant tile must hold one value "
                                     "throughout; use mla.range or a load");
    if (isa<ArgmaxOp, ScanOp, ReshapeOp, TransposeTileOp>(op))
      for (Type type :
           {op->getOperand(0).getType(), op->getResult(0).getType()})
        if (isAwkward(type))
          return emitError(op->getLoc())
                 << "'" << op->getName()
                 << "' needs sizes that are powers of two, but found " << type;
    // Sizes that were names may now disagree. Our own ops are verified later,
    // so that a branch which the parameters rule out can hold anything.
    if (!isa<MlaDialect>(op->getDialect()))
      return op->getName().verifyInvariants(op);
    return success();
  });
}

/// Checks the constants that decide where the pieces of a tile start.
static LogicalResult checkPieces(Operation *op, Value value, Value viewValue,
                                 ValueRange indices) {
  auto view = viewValue.getDefiningOp<ViewOp>();
  // An argument is checked once it is expanded.
  if (!view)
    return success();
  int64_t pieceBits = int64_t{8} * view.getAlign();
  int64_t elementBits = view.getType().getStoredType().getIntOrFloatBitWidth();
  bool runs = runsAlongView(value.getType(), indices);
  int64_t columns =
      runs ? cast<RankedTensorType>(value.getType()).getShape().back() : 1;
  if (columns * elementBits < 8)
    return emitError(op->getLoc(), "4-bit elements are read in runs of two or "
                                   "more, along the view's last dimension");
  if (!runs)
    return success();
  auto isEven = [](Value count) {
    return getConstantIntValue(count).value_or(1) % 2 == 0;
  };
  if (isa<StoreOp>(op) && elementBits < 8 &&
      !(isEven(indices.back()) && isEven(view.getSizes().back())))
    return emitError(op->getLoc(),
                     "4-bit elements are stored in whole bytes, so the first "
                     "column and the view's last size must be even constants");
  if (isa<TensorType>(indices.back().getType()))
    return emitError(op->getLoc(), "the last index must be a scalar when a "
                                   "tile runs along the view");
  auto check = [&](StringRef what, Value count, int64_t unitBits) {
    int64_t known = getConstantIntValue(count).value_or(0);
    if (known * unitBits % pieceBits == 0)
      return true;
    InFlightDiagnostic error = emitError(op->getLoc());
    error << "with align " << view.getAlign() << ", " << what
          << " must be a multiple of " << pieceBits / unitBits << ", but is "
          << known;
    error.attachNote(view.getLoc()) << "a smaller align can be given here";
    return false;
  };
  return success(check("the first column", indices.back(), elementBits) &&
                 llvm::all_of(view.getStrides(), [&](Value stride) {
                   return check("a stride", stride, 8);
                 }));
}

static LogicalResult checkOrder(DequantizeOp op) {
  std::optional<ArrayRef<int32_t>> order = op.getOrder();
  if (!order || movesWholeBits(*order))
    return success();
  return emitError(op.getLoc())
         << "order must be an aligned run of columns, or one whose bits are "
            "permuted, but is "
         << op.getOrderAttr();
}

static LogicalResult checkDivision(Operation *op) {
  APInt dividend, divisor;
  if (!matchPattern(op->getOperand(1), m_ConstantInt(&divisor)))
    return success();
  if (divisor.isZero())
    return emitError(op->getLoc(), "this divides by zero");
  if (!isa<arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp>(op) &&
      matchPattern(op->getOperand(0), m_ConstantInt(&dividend)) &&
      dividend.isMinSignedValue() && divisor.isAllOnes())
    return emitError(op->getLoc())
           << "dividing " << dividend.getSExtValue() << " by -1 overflows";
  return success();
}

static LogicalResult checkShift(Operation *op) {
  APInt places;
  if (!matchPattern(op->getOperand(1), m_ConstantInt(&places)) ||
      places.ult(places.getBitWidth()))
    return success();
  return emitError(op->getLoc())
         << "a shift must be by 0 to " << places.getBitWidth() - 1
         << " places, but is by " << places.getSExtValue();
}

static LogicalResult checkConversion(Operation *op) {
  APFloat number(0.0F);
  if (!matchPattern(op->getOperand(0), m_ConstantFloat(&number)))
    return success();
  Type type = getElementTypeOrSelf(op->getResult(0));
  bool isUnsigned = isa<arith::FPToUIOp>(op), isExact = false;
  llvm::APSInt integer(type.getIntOrFloatBitWidth(), isUnsigned);
  if (number.convertToInteger(integer, APFloat::rmTowardZero, &isExact) !=
      APFloat::opInvalidOp)
    return success();
  return emitError(op->getLoc())
         << number.convertToDouble() << " does not fit in "
         << (isUnsigned ? "an unsigned " : "a signed ") << type;
}

static LogicalResult checkStep(scf::ForOp loop) {
  if (int64_t step = getConstantIntValue(loop.getStep()).value_or(1); step < 1)
    return emitError(loop.getLoc())
           << "a loop's step must be positive, but is " << step;
  return success();
}

/// Reports constant operands that leave `op` without a meaning. Folding leaves
/// such an op alone, and LLVM would make a trap or poison of it.
static LogicalResult checkDefined(Operation *op) {
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<arith::DivSIOp, arith::CeilDivSIOp, arith::FloorDivSIOp,
            arith::RemSIOp, arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp>(
          checkDivision)
      .Case<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(checkShift)
      .Case<arith::FPToSIOp, arith::FPToUIOp>(checkConversion)
      .Case<scf::ForOp>(checkStep)
      .Default(success());
}

LogicalResult mla::checkFolded(func::FuncOp kernel) {
  return checkEach(kernel, [](Operation *op) -> LogicalResult {
    if (auto view = dyn_cast<ViewOp>(op)) {
      for (Value size : view.getSizes())
        if (int64_t known = getConstantIntValue(size).value_or(0); known < 0)
          return emitError(op->getLoc())
                 << "a view's sizes may not be negative, but one is " << known;
      return success();
    }
    if (llvm::any_of(op->getResultTypes(),
                     llvm::IsaPred<PtrType, ViewType, RowsType>))
      return emitError(op->getLoc(),
                       "a view or a pointer cannot be chosen at run time; put "
                       "the load or store in each branch");
    if (auto slice = dyn_cast<SliceOp>(op);
        slice && !getConstantIntValue(slice.getFirst()))
      return emitError(op->getLoc(),
                       "a slice's first column must be known when compiling");
    if (auto load = dyn_cast<LoadOp>(op))
      return checkPieces(op, load, load.getView(), load.getIndices());
    if (auto store = dyn_cast<StoreOp>(op))
      return checkPieces(op, store.getValue(), store.getView(),
                         store.getIndices());
    if (auto dequantize = dyn_cast<DequantizeOp>(op))
      return checkOrder(dequantize);
    return checkDefined(op);
  });
}

static bool hasStoredType(Value value, ViewType view) {
  return getElementTypeOrSelf(value) == view.getStoredType();
}

static bool isDecomposed(Operation *op) {
  if (auto load = dyn_cast<LoadOp>(op))
    return hasStoredType(load, load.getView().getType());
  if (auto store = dyn_cast<StoreOp>(op))
    return hasStoredType(store.getValue(), store.getView().getType());
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return !isa<ShapedType>(constant.getType());
  // Folding can make these out of a wide product.
  if (isa<arith::MulSIExtendedOp, arith::MulUIExtendedOp>(op))
    return true;
  if (isa<AnyInRowsOp, ColumnOp>(op))
    return true;
  return isInLanguage(op) &&
         !isa<ParamOp, SizeOp, LoadRowsOp, StoreRowsOp, RoundOp,
              OnlineSoftmaxOp, SplitReduceOp, math::ExpOp, math::LogOp,
              math::TanhOp, math::SinOp, math::CosOp, ArgmaxOp, ScanOp,
              arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp,
              func::CallOp>(op);
}

LogicalResult mla::checkDecomposed(func::FuncOp kernel) {
  auto refuse = [](Operation *op) {
    return emitError(op->getLoc())
           << "cannot lower this '" << op->getName()
           << "'; run mla-specialize and mla-decompose first";
  };
  if (llvm::any_of(kernel.getArgumentTypes(),
                   llvm::IsaPred<ViewType, RowsType>))
    return emitError(kernel.getLoc(), "run mla-expand-arguments first");
  if (!kernel.getBody().hasOneBlock())
    return refuse(kernel);
  auto check = [&](Operation *op) -> LogicalResult {
    if (!isDecomposed(op))
      return refuse(op);
    for (Value result : op->getResults()) {
      // A narrow float comes straight from a load, or goes straight to a store.
      auto users = result.getUsers();
      bool isNarrow =
          isa<LoadOp>(op)
              ? llvm::all_of(users, llvm::IsaPred<arith::ExtFOp, StoreOp>)
              : isa<arith::TruncFOp>(op) &&
                    llvm::all_of(users, llvm::IsaPred<StoreOp>);
      Type wide = Float32Type::get(op->getContext());
      if (auto tile = dyn_cast<RankedTensorType>(result.getType()))
        wide = tile.clone(wide);
      if (failed(checkType(op->getLoc(), isNarrow ? wide : result.getType())))
        return failure();
    }
    return success();
  };
  return success(succeeded(checkSignature(kernel)) &&
                 succeeded(checkEach(kernel, check)) &&
                 succeeded(checkFolded(kernel)));
}

LogicalResult mla::checkSplit(func::FuncOp kernel) {
  return checkEach(kernel, [&](Operation *op) -> LogicalResult {
    if (isa<SliceOp, ConcatOp>(op) ||
        llvm::any_of(op->getResultTypes(), isAwkward))
      return emitError(op->getLoc()) << "cannot lower this '" << op->getName()
                                     << "'; run mla-split-columns first";
    return success();
  });
}

FailureOr<func::FuncOp> mla::findSpecialized(ModuleOp module) {
  auto kernels = module.getOps<func::FuncOp>();
  if (!module->hasAttr(targetAttrName) ||
      !module->getAttrOfType<DictionaryAttr>(paramsAttrName) ||
      !llvm::hasSingleElement(kernels) || (*kernels.begin()).isDeclaration())
    return emitError(module.getLoc(), "run mla-specialize first");
  return *kernels.begin();
}
