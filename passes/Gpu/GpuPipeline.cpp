// Puts the GPU passes in order.

#include "mla/Passes/Gpu.h"
#include "mla/Target/Target.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace mla {

namespace generated {
#define GEN_PASS_REGISTRATION
#include "mla/Passes/GpuPasses.h.inc"
} // namespace generated

void registerGpuPasses() { generated::registerGpuPasses(); }

void buildGpuPipeline(OpPassManager &passes, const GpuTarget &target) {
  passes.addPass(createSelectInstructionsPass());
  if (target.groupInstruction) {
    passes.addPass(createCSEPass());
    passes.addPass(createTabulateScalesPass());
  }
  passes.addPass(createStageOperandsPass());
  if (target.groupInstruction) {
    passes.addPass(createPartitionWarpsPass());
    passes.addPass(createHoldOperandsPass());
  }
  passes.addPass(createFindRunsPass());
  passes.addPass(createAssignLayoutsPass());
  if (target.groupInstruction) {
    passes.addPass(createFoldSumsPass());
    passes.addPass(createParkRowsPass());
  }
  passes.addPass(createHoistInvariantsPass());
  passes.addPass(createCSEPass());
  passes.addPass(createPipelineLoopsPass());
  passes.addPass(createExpandExchangesPass());
  passes.addPass(createSpeculateStoresPass());
  passes.addPass(createUseBulkCopiesPass());
  passes.addPass(createChooseSwizzlesPass());
  passes.addPass(createAllocateSharedPass());
  passes.addPass(createInsertBarriersPass());
  passes.addPass(createOrderGlobalAccessesPass());
  if (target.countedAccesses)
    passes.addPass(createHoistReadsPass());
  if (target.groupInstruction)
    passes.addPass(createOverlapDotsPass());
  passes.addPass(createConvertToLanesPass());
  passes.addPass(createCSEPass());
  passes.addPass(target.family == GpuTarget::Amd ? createConvertToRocdlPass()
                                                 : createConvertToNvvmPass());
}

} // namespace mla
