// Puts the passes in order, and registers them and their dialects.

#include "mla/Passes/Pipeline.h"

#include "mla/Dialect/Dialect.h"
#include "mla/Passes/Gpu.h"
#include "mla/Passes/Passes.h"
#include "mla/Target/Target.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mla;

namespace {

#define GEN_PASS_REGISTRATION
#include "mla/Passes/TilePasses.h.inc"
#define GEN_PASS_REGISTRATION
#include "mla/Passes/CpuPasses.h.inc"

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target", llvm::cl::init("cpu"),
                             llvm::cl::desc("The chip to compile for")};
  Option<std::string> entry{
      *this, "entry",
      llvm::cl::desc("The kernel; by default the only public function")};
  ListOption<std::string> params{
      *this, "params", llvm::cl::desc("Parameters, each as name=value")};
};

} // namespace

void mla::registerDialects(DialectRegistry &registry) {
  registry.insert<MlaDialect, arith::ArithDialect, cf::ControlFlowDialect,
                  func::FuncDialect, LLVM::LLVMDialect, math::MathDialect,
                  NVVM::NVVMDialect, ROCDL::ROCDLDialect, scf::SCFDialect,
                  ub::UBDialect, vector::VectorDialect>();
  func::registerInlinerExtension(registry);
}

void mla::registerPasses() {
  registerCanonicalizerPass();
  registerCSEPass();
  registerTilePasses();
  registerCpuPasses();
  registerGpuPasses();
  PassPipelineRegistration<PipelineOptions>(
      "mla-pipeline", "Lowers a kernel to the LLVM dialect for one target",
      [](OpPassManager &passes, const PipelineOptions &options) {
        buildPipeline(passes, {options.target,
                               options.entry,
                               {options.params.begin(), options.params.end()}});
      });
}

static void buildCpuPipeline(OpPassManager &passes) {
  passes.addPass(createConvertMlaToVectorPass());
  passes.addPass(createExpandArithmeticPass());
  passes.addPass(createCSEPass());
  passes.addPass(createConvertMlaToLlvmPass());
}

void mla::buildPipeline(OpPassManager &passes, const PipelineConfig &config) {
  passes.addPass(createLinkImportsPass());
  passes.addPass(createSpecializePass(
      {config.target, config.entry, llvm::to_vector(config.params)}));
  passes.addPass(createNormalizePass());
  passes.addPass(createExpandArgumentsPass());
  // mla-specialize reports a target that is neither a GPU nor the CPU.
  const GpuTarget *gpu = findGpuTarget(config.target);
  if (gpu && gpu->groupInstruction)
    passes.addPass(createSplitSoftmaxPass());
  passes.addPass(createDecomposePass());
  if (gpu && gpu->groupInstruction)
    passes.addPass(createSplitScaledDotsPass());
  passes.addPass(createSplitColumnsPass());
  passes.addPass(createCSEPass());
  if (gpu)
    buildGpuPipeline(passes, *gpu);
  else
    buildCpuPipeline(passes);
}
