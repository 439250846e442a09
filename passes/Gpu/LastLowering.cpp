// What the NVVM and ROCDL lowerings share.

#include "LastLowering.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"

using namespace mlir;

namespace mla {

static LogicalResult convertUpstreamOps(ModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateSCFToControlFlowConversionPatterns(patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  ub::populateUBToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateFuncToLLVMConversionPatterns(types, patterns);
  ConversionTarget target(*context);
  target.addLegalOp<ModuleOp>();
  target.addLegalDialect("llvm", "nvvm", "rocdl");
  ConversionConfig options;
  options.allowPatternRollback = false;
  options.foldingMode = DialectConversionFoldingMode::Never;
  return applyFullConversion(module, target, std::move(patterns), options);
}

FailureOr<LLVM::LLVMFuncOp>
lowerKernel(func::FuncOp kernel, const GpuConfig &config,
            function_ref<Lowered(LaneBuilder &, Operation *)> lower) {
  auto module = kernel->getParentOfType<ModuleOp>();
  if (!findSharedMemory(module))
    return emitError(kernel.getLoc(), "this kernel is not one lane's program; "
                                      "run convert-mla-to-lanes first");
  LaneBuilder b(kernel, config);
  for (Operation *op : collect<Operation *>(kernel)) {
    b.setInsertionPoint(op);
    b.setLoc(op->getLoc());
    if (Lowered results = lower(b, op)) {
      op->replaceAllUsesWith(*results);
      op->erase();
    }
  }
  StringAttr name = kernel.getNameAttr();
  if (failed(convertUpstreamOps(module)))
    return failure();
  return module.lookupSymbol<LLVM::LLVMFuncOp>(name);
}

SmallVector<Value> callIntrinsic(LaneBuilder &b, StringRef name,
                                 TypeRange results, ValueRange operands) {
  SmallVector<Type> returned(results);
  if (results.size() > 1)
    returned = {LLVM::LLVMStructType::getLiteral(b.getContext(), returned)};
  auto call = LLVM::CallIntrinsicOp::create(
      b, returned, b.getStringAttr(name), operands, LLVM::FastmathFlagsAttr());
  if (results.size() <= 1)
    return call->getResults();
  return llvm::map_to_vector(
      llvm::seq<int64_t>(results.size()), [&](int64_t i) -> Value {
        return LLVM::ExtractValueOp::create(b, call->getResult(0), i);
      });
}

void setLaunch(LLVM::LLVMFuncOp kernel, unsigned threads,
               unsigned dynamicSharedBytes, ArrayAttr tensorMaps) {
  Builder b(kernel);
  NamedAttrList launch(
      {{"threads", b.getI32IntegerAttr(threads)},
       {"shared_bytes", b.getI32IntegerAttr(dynamicSharedBytes)}});
  if (tensorMaps)
    launch.append("tensor_maps", tensorMaps);
  kernel->setAttr("mla.launch", launch.getDictionary(b.getContext()));
}

LLVM::GlobalOp findSharedMemory(ModuleOp module) {
  return module.lookupSymbol<LLVM::GlobalOp>(sharedMemoryName);
}

Type operandElementType(Builder &b, const MatrixInstruction &instruction) {
  if (instruction.takesIntegers)
    return b.getI16Type();
  return instruction.operands == NumberFormat::F16 ? Type(b.getF16Type())
                                                   : b.getBF16Type();
}

} // namespace mla
