// Turns a module with parameters and helper functions into one plain kernel.

#include "Language.h"
#include "Parameters.h"

#include "mla/Dialect/TileOps.h"
#include "mla/Passes/Passes.h"
#include "mla/Target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/Inliner.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/StringExtras.h"

namespace mla {
#define GEN_PASS_DEF_SPECIALIZEPASS
#include "mla/Passes/TilePasses.h.inc"
} // namespace mla

using namespace mlir;
using namespace mla;

static constexpr size_t maxCallDepth = 64;
static constexpr size_t maxRegionDepth = 256;
static constexpr size_t maxOps = 20000;

static FailureOr<func::FuncOp> findEntry(ModuleOp module, StringRef name) {
  SmallVector<func::FuncOp> kernels;
  SmallVector<StringRef> names;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.isPublic())
      continue;
    if (function.getName() == name)
      return function;
    kernels.push_back(function);
    names.push_back(function.getName());
  }
  if (kernels.empty())
    return emitError(module.getLoc(), "the module has no public func.func");
  if (!name.empty())
    return emitError(module.getLoc())
           << "there is no kernel '" << name << "'; the module has "
           << llvm::join(names, ", ");
  if (kernels.size() > 1)
    return emitError(module.getLoc())
           << "name an entry; the module has " << llvm::join(names, ", ");
  return kernels.front();
}

/// Later passes recurse over regions, and inlining adds up the depths that the
/// parser let through.
static LogicalResult checkDepth(Operation *op, size_t depth = 0) {
  if (depth > maxRegionDepth)
    return emitError(op->getLoc())
           << "this is nested more than " << maxRegionDepth
           << " deep once calls are inlined";
  for (Region &region : op->getRegions())
    for (Operation &inner : region.getOps())
      if (failed(checkDepth(&inner, depth + 1)))
        return failure();
  return success();
}

namespace {

/// Inlines callees first, so each function is checked and flattened once.
class CallFlattener {
public:
  explicit CallFlattener(ModuleOp module)
      : symbols(module), inliner(module.getContext()) {}

  LogicalResult flatten(func::FuncOp function) {
    if (sizes.contains(function))
      return success();
    if (failed(checkOps(function)))
      return failure();
    size_t size = 0;
    SmallVector<func::CallOp> calls;
    function.walk([&](Operation *op) {
      ++size;
      if (auto call = dyn_cast<func::CallOp>(op))
        calls.push_back(call);
    });

    callers.push_back(function);
    for (func::CallOp call : calls) {
      auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
      if (failed(checkCall(call, callee)) || failed(flatten(callee)))
        return failure();
      size += sizes[callee];
      if (size > maxOps)
        break;
      if (failed(inlineCall(inliner, config.getCloneCallback(), call, callee,
                            &callee.getBody())))
        return emitError(call.getLoc(), "this call cannot be inlined");
      call.erase();
    }
    callers.pop_back();
    if (size > maxOps)
      return emitError(function.getLoc())
             << "@" << function.getName() << " has more than " << maxOps
             << " ops once its calls are inlined";
    sizes[function] = size;
    return checkDepth(function);
  }

private:
  LogicalResult checkCall(func::CallOp call, func::FuncOp callee) {
    if (callee.isDeclaration())
      return emitError(call.getLoc())
             << "@" << callee.getName()
             << " has no body; define it, or import it with 'mla.from'";
    if (llvm::is_contained(callers, callee))
      return emitError(call.getLoc()) << "@" << callee.getName()
                                      << " is recursive, and cannot be inlined";
    if (callers.size() > maxCallDepth)
      return emitError(call.getLoc())
             << "calls are nested more than " << maxCallDepth << " deep";
    return success();
  }

  SymbolTable symbols;
  InlinerInterface inliner;
  InlinerConfig config;
  SmallVector<func::FuncOp> callers;
  /// The number of ops in each function that is flat already.
  DenseMap<func::FuncOp, size_t> sizes;
};

} // namespace

/// Whether `value` is a scalar, or a tile that is known to hold just one.
static bool isUniform(Value value) {
  SplatElementsAttr constant;
  return !isa<TensorType>(value.getType()) || value.getDefiningOp<SplatOp>() ||
         matchPattern(value, m_Constant(&constant));
}

/// The scalar behind a value for which `isUniform` holds.
static Value scalarOf(OpBuilder &builder, Value value) {
  if (auto splat = value.getDefiningOp<SplatOp>())
    return splat.getValue();
  SplatElementsAttr constant;
  if (!matchPattern(value, m_Constant(&constant)))
    return value;
  return arith::ConstantOp::create(builder, value.getLoc(),
                                   constant.getSplatValue<TypedAttr>());
}

/// A constant tile is what upstream's folds, such as x / 1, look for.
static LogicalResult foldConstantSplat(SplatOp op, PatternRewriter &rewriter) {
  TypedAttr value;
  if (!matchPattern(op.getValue(), m_Constant(&value)) ||
      !isa<IntegerAttr, FloatAttr>(value))
    return failure();
  rewriter.replaceOpWithNewOp<arith::ConstantOp>(
      op, SplatElementsAttr::get(op.getType(), Attribute(value)));
  return success();
}

static LogicalResult foldUniformBroadcast(BroadcastOp op,
                                          PatternRewriter &rewriter) {
  if (!isUniform(op.getSource()))
    return failure();
  rewriter.replaceOpWithNewOp<SplatOp>(op, op.getType(),
                                       scalarOf(rewriter, op.getSource()));
  return success();
}

/// A uniform index becomes a scalar, provided another index keeps the rows.
template <typename AccessOp>
static LogicalResult foldUniformIndex(AccessOp op, PatternRewriter &rewriter) {
  if (llvm::all_of(op.getIndices(), isUniform))
    return failure();
  for (OpOperand &index : op.getIndicesMutable()) {
    if (!isa<TensorType>(index.get().getType()) || !isUniform(index.get()))
      continue;
    Value scalar = scalarOf(rewriter, index.get());
    rewriter.modifyOpInPlace(op, [&] { index.set(scalar); });
    return success();
  }
  return failure();
}

namespace {

/// Arithmetic on uniform tiles is done once, on their scalars.
struct FoldUniformArithmetic : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    Type tile = op->getResult(0).getType();
    if (op->getNumResults() != 1 || !isa<TensorType>(tile) ||
        !llvm::all_of(op->getOperands(), isUniform))
      return failure();
    SmallVector<Value> scalars;
    for (Value operand : op->getOperands())
      scalars.push_back(scalarOf(rewriter, operand));
    Operation *scalar =
        clone(rewriter, op, getElementTypeOrSelf(tile), scalars);
    rewriter.replaceOpWithNewOp<SplatOp>(op, tile, scalar->getResult(0));
    return success();
  }
};

/// Upstream would quietly delete a loop whose step is not positive. This keeps
/// one of its patterns off such a loop, which `checkFolded` then reports.
class IfStepIsValid : public OpRewritePattern<scf::ForOp> {
public:
  explicit IfStepIsValid(std::unique_ptr<RewritePattern> pattern)
      : OpRewritePattern(pattern->getContext(), pattern->getBenefit()),
        pattern(std::move(pattern)) {}

  LogicalResult matchAndRewrite(scf::ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (getConstantIntValue(loop.getStep()).value_or(1) < 1)
      return failure();
    return pattern->matchAndRewrite(loop, rewriter);
  }

private:
  std::unique_ptr<RewritePattern> pattern;
};

} // namespace

static void simplify(func::FuncOp kernel) {
  MLIRContext *context = kernel.getContext();
  RewritePatternSet patterns(context);
  for (RegisteredOperationName op : context->getRegisteredOperations())
    if (llvm::is_contained({"arith", "math", "scf"}, op.getDialectNamespace()))
      op.getCanonicalizationPatterns(patterns, context);
  OperationName loop(scf::ForOp::getOperationName(), context);
  for (std::unique_ptr<RewritePattern> &pattern : patterns.getNativePatterns())
    if (pattern->getRootKind() == loop)
      pattern = std::make_unique<IfStepIsValid>(std::move(pattern));
  patterns.add<FoldUniformArithmetic>(context)
      .add(foldConstantSplat)
      .add(foldUniformBroadcast)
      .add(foldUniformIndex<LoadOp>)
      .add(foldUniformIndex<StoreOp>)
      .add(foldUniformIndex<LoadRowsOp>)
      .add(foldUniformIndex<StoreRowsOp>);
  FrozenRewritePatternSet frozen(std::move(patterns));

  // Merging duplicates lets more folds apply, and those leave more duplicates.
  IRRewriter rewriter(context);
  for (int round = 0; round < 2; ++round) {
    (void)applyPatternsGreedily(kernel, frozen,
                                GreedyRewriteConfig().setUseTopDownTraversal());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, kernel);
  }
}

namespace {

struct Specialize : mla::impl::SpecializePassBase<Specialize> {
  using SpecializePassBase::SpecializePassBase;

  void runOnOperation() override {
    if (failed(specialize(getOperation())))
      signalPassFailure();
  }

  LogicalResult specialize(ModuleOp module) {
    std::string chip = StringRef(target).lower();
    if (chip != "cpu" && !findGpuTarget(chip))
      return emitError(module.getLoc())
             << "unknown target '" << target << "'; expected one of "
             << llvm::join(gpuTargetNames(), ", ") << ", cpu";
    FailureOr<DictionaryAttr> values = resolveParameters(module, *params);
    if (failed(values))
      return failure();
    FailureOr<func::FuncOp> kernel = findEntry(module, entry);
    if (failed(kernel) || failed(checkSignature(*kernel)) ||
        failed(CallFlattener(module).flatten(*kernel)))
      return failure();

    for (Operation &op : llvm::make_early_inc_range(module)) {
      if (&op == *kernel)
        continue;
      op.dropAllUses();
      op.erase();
    }
    module->setAttr(targetAttrName, StringAttr::get(&getContext(), chip));
    module->setAttr(paramsAttrName, *values);
    if (failed(substituteParameters(*kernel, *values)) ||
        failed(checkTypes(*kernel)))
      return failure();
    simplify(*kernel);
    return success(succeeded(verify(*kernel)) &&
                   succeeded(checkFolded(*kernel)));
  }
};

} // namespace
