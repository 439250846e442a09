// Converts a cpu kernel of loops and vectors to the LLVM dialect.

#include "mla/Passes/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mla {
#define GEN_PASS_DEF_CONVERTMLATOLLVMPASS
#include "mla/Passes/CpuPasses.h.inc"
} // namespace mla

using namespace mlir;

namespace {

struct ConvertToLlvm : mla::impl::ConvertMlaToLlvmPassBase<ConvertToLlvm> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    LLVMTypeConverter types(&getContext());
    RewritePatternSet patterns(&getContext());
    populateSCFToControlFlowConversionPatterns(patterns);
    arith::populateArithToLLVMConversionPatterns(types, patterns);
    cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
    populateFuncToLLVMConversionPatterns(types, patterns);
    populateMathToLLVMConversionPatterns(types, patterns);
    populateVectorToLLVMConversionPatterns(types, patterns);
    LLVMConversionTarget target(getContext());
    target.addLegalOp<ModuleOp>();
    if (failed(applyFullConversion(module, target, std::move(patterns))))
      return signalPassFailure();

    Builder builder(module);
    DictionaryAttr launch = builder.getDictionaryAttr(
        {{"threads", builder.getI32IntegerAttr(1)},
         {"shared_bytes", builder.getI32IntegerAttr(0)}});
    for (auto function : module.getOps<LLVM::LLVMFuncOp>())
      function->setAttr("mla.launch", launch);
  }
};

} // namespace
