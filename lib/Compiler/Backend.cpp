// Sets up LLVM for each target, and runs its optimiser and code generator.

#include "Backend.h"

#include "AmdCodeGen.h"
#include "AmdWaitCheck.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

#include <csetjmp>
#include <mutex>

using namespace llvm;
using namespace mla;

// GPU code arrives unrolled, vectorised and pipelined. It needs tidying only;
// anything more costs compile time and undoes choices that we made.
#define TIDY_PASSES(LOOP_PASSES)                                               \
  "always-inline,globaldce,function(sroa,early-cse,simplifycfg,"               \
  "instcombine<no-verify-fixpoint>,loop-mssa(" LOOP_PASSES                     \
  "),early-cse<memssa>,"                                                       \
  "instcombine<no-verify-fixpoint>,adce,simplifycfg)"

namespace {

struct Chip {
  StringRef target;
  std::string triple, cpu, features;
  StringRef passes;
};

/// Gathers errors, which would otherwise end the process.
struct ErrorCollector : DiagnosticHandler {
  bool handleDiagnostics(const DiagnosticInfo &info) override {
    if (info.getSeverity() == DS_Error) {
      raw_string_ostream stream(messages);
      DiagnosticPrinterRawOStream printer(stream);
      info.print(printer);
      stream << "\n";
    }
    return true;
  }
  std::string messages;
};

struct FatalErrorTrap {
  std::jmp_buf resume;
  std::string reason;
};

} // namespace

const std::string &mla::hostFeatures() {
  static const std::string features = [] {
    std::vector<std::string> names;
    for (const auto &feature : sys::getHostCPUFeatures())
      names.push_back(((feature.second ? "+" : "-") + feature.first()).str());
    sort(names);
    return join(names, ",");
  }();
  return features;
}

static ArrayRef<Chip> chips() {
  // The attributor drops the hidden kernel arguments that nothing reads.
  constexpr StringLiteral amdPasses =
      TIDY_PASSES("loop-rotate,licm") ",amdgpu-attributor";
  // Two LDS accesses merged into one meet other banks than we planned for.
  // LLVM 22 can give v_bitop3 a wrong truth table (llvm-project#198556).
  constexpr const char *amdFeatures = "-load-store-opt,-bitop3-insts";
  static const Chip table[] = {
      {"gfx950", "amdgcn-amd-amdhsa", "gfx950", amdFeatures, amdPasses},
      {"gfx942", "amdgcn-amd-amdhsa", "gfx942", amdFeatures, amdPasses},
      // Tensor copies to a block's own memory need PTX 8.6, of CUDA 12.8.
      // ptxas hoists for itself, and knows how many registers it can spare.
      {"sm_90", "nvptx64-nvidia-cuda", "sm_90a", "+ptx86",
       TIDY_PASSES("loop-rotate")},
      // movmatrix needs PTX 7.8, of CUDA 11.8.
      {"sm_80", "nvptx64-nvidia-cuda", "sm_80", "+ptx78",
       TIDY_PASSES("loop-rotate")},
      {"cpu", sys::getProcessTriple(), sys::getHostCPUName().str(),
       hostFeatures(), "default<O2>"},
  };
  return table;
}

static void initializeOnce() {
  InitializeAllTargetInfos();
  InitializeAllTargets();
  InitializeAllTargetMCs();
  InitializeAllAsmPrinters();
  InitializeAllAsmParsers();
  LLVMInitializeAMDGPUDisassembler();
  // Shared addresses then take one register. There is no per-module switch.
  static_cast<cl::opt<bool> *>(cl::getRegisteredOptions()["nvptx-short-ptr"])
      ->setInitialValue(true);
}

void mla::initializeLlvm() {
  static std::once_flag initialized;
  std::call_once(initialized, initializeOnce);
}

Expected<Backend> Backend::create(StringRef target) {
  initializeLlvm();
  const Chip *chip =
      find_if(chips(), [&](const Chip &chip) { return chip.target == target; });
  if (chip == chips().end()) {
    auto names = map_range(chips(), [](auto &chip) { return chip.target; });
    return createStringError("unknown target '" + target +
                             "'; expected one of " + join(names, ", "));
  }
  Triple triple(chip->triple);
  std::string problem;
  const Target *generator = TargetRegistry::lookupTarget(triple, problem);
  if (!generator)
    return createStringError(problem);
  TargetOptions options;
  options.MCOptions.AsmVerbose = true;
  return Backend(std::unique_ptr<TargetMachine>(generator->createTargetMachine(
                     triple, chip->cpu, chip->features, options, Reloc::PIC_,
                     std::nullopt, CodeGenOptLevel::Aggressive)),
                 chip->passes);
}

static Error collectErrors(LLVMContext &context, function_ref<void()> work) {
  auto collector = std::make_unique<ErrorCollector>();
  const std::string &messages = collector->messages;
  context.setDiagnosticHandler(std::move(collector));
  work();
  if (messages.empty())
    return Error::success();
  return createStringError(StringRef(messages).rtrim());
}

/// A product of two extended words is one instruction, but only if instruction
/// selection finds the extensions in the product's own block.
static void extendBesideProducts(Function &function) {
  for (Instruction &product : instructions(function)) {
    if (product.getOpcode() != Instruction::Mul)
      continue;
    for (Use &factor : product.operands())
      if (isa<SExtInst, ZExtInst>(factor)) {
        auto *extension = cast<Instruction>(factor);
        bool isSigned = isa<SExtInst>(extension) || extension->hasNonNeg();
        factor = CastInst::CreateIntegerCast(extension->getOperand(0),
                                             product.getType(), isSigned, "",
                                             product.getIterator());
      }
  }
}

Error Backend::optimize(Module &module) {
  // Version 5 is the newest that every ROCm 6 can load.
  if (triple().isAMDGPU())
    module.setModuleFlag(Module::Error, "amdhsa_code_object_version", 500);
  for (Function &function : module) {
    if (function.isDeclaration())
      continue;
    function.addFnAttr("target-cpu", machine->getTargetCPU());
    function.setDoesNotThrow();
    // A tile on the stack can be larger than the guard page.
    if (isHost())
      function.addFnAttr("probe-stack", "inline-asm");
  }

  PipelineTuningOptions tuning;
  tuning.LoopUnrolling = tuning.LoopVectorization = false;
  PassBuilder builder(machine.get(), tuning);
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager callGraph;
  ModuleAnalysisManager modules;
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  ModulePassManager pipeline;
  if (Error error = builder.parsePassPipeline(pipeline, passes))
    return error;
  return collectErrors(module.getContext(), [&] {
    pipeline.run(module, modules);
    if (triple().isNVPTX())
      for_each(module, extendBesideProducts);
    if (triple().isAMDGPU())
      for_each(module, prepareForAmd);
  });
}

Expected<std::string> Backend::emit(Module &module, Output output) {
  SmallString<0> bytes;
  raw_svector_ostream stream(bytes);
  if (output == Output::LlvmIr) {
    stream << module;
    return std::string(bytes);
  }
  // NVIDIA's driver does the assembling, so there the binary is PTX.
  bool asText = output == Output::Assembly || triple().isNVPTX();
  auto generator = triple().isAMDGPU()
                       ? createAmdCodeGenerator(module)
                       : std::make_unique<legacy::PassManager>();
  machine->addPassesToEmitFile(*generator, stream, nullptr,
                               asText ? CodeGenFileType::AssemblyFile
                                      : CodeGenFileType::ObjectFile);
  if (Error error =
          collectErrors(module.getContext(), [&] { generator->run(module); }))
    return error;
  if (!triple().isAMDGPU())
    return std::string(bytes);
  if (Error error = asText ? checkAmdWaitsInAssembly(*machine, bytes)
                           : checkAmdWaits(*machine, bytes))
    return error;
  return asText ? std::string(bytes) : linkCodeObject(bytes);
}

static thread_local FatalErrorTrap *activeTrap = nullptr;

static void onFatalError(void *, const char *reason, bool) {
  if (!activeTrap) {
    errs() << "LLVM ERROR: " << reason << "\n";
    return;
  }
  activeTrap->reason = reason;
  // LLVM is built without exceptions, and its own CrashRecoveryContext would
  // take over the signal handlers of the whole process.
  std::longjmp(activeTrap->resume, 1);
}

Error mla::catchFatalErrors(function_ref<Error()> work) {
  static std::once_flag installed;
  std::call_once(installed, install_fatal_error_handler, onFatalError, nullptr);

  const auto trap = std::make_unique<FatalErrorTrap>();
  FatalErrorTrap *const outer = std::exchange(activeTrap, trap.get());
  if (setjmp(trap->resume)) {
    activeTrap = outer;
    return createStringError("LLVM cannot compile this: " + trap->reason);
  }
  Error result = work();
  activeTrap = outer;
  return result;
}
