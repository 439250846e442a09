// Takes a module in the LLVM dialect through LLVM IR to the back end.
//
// The module names its chip in `mla.target`. Its kernels are the functions with
// `mla.launch`.

#include "Translate.h"

#include "Backend.h"
#include "LaunchAttribute.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Verifier.h"

using namespace mlir;
using namespace mla;

/// Adds the `CpuEntry` that unpacks a launch's words and calls `kernel`.
static void addCpuEntry(llvm::Function &kernel) {
  llvm::IRBuilder<> builder(kernel.getContext());
  llvm::Type *pointer = builder.getPtrTy();
  auto *entry = llvm::Function::Create(
      llvm::FunctionType::get(builder.getVoidTy(), {pointer, pointer}, false),
      llvm::Function::ExternalLinkage, kernel.getName() + cpuEntrySuffix,
      kernel.getParent());
  builder.SetInsertPoint(
      llvm::BasicBlock::Create(kernel.getContext(), "", entry));

  unsigned numWords = kernel.arg_size() - cpuProgramArguments;
  SmallVector<llvm::Value *> values;
  for (llvm::Argument &argument : kernel.args()) {
    unsigned index = argument.getArgNo();
    llvm::Value *address =
        index < numWords
            ? builder.CreateConstGEP1_32(builder.getInt64Ty(), entry->getArg(0),
                                         index)
            : builder.CreateConstGEP1_32(builder.getInt32Ty(), entry->getArg(1),
                                         index - numWords);
    values.push_back(builder.CreateLoad(argument.getType(), address));
  }
  // Inlining would only have the kernel optimised twice.
  builder.CreateCall(&kernel, values)->setIsNoInline();
  builder.CreateRetVoid();
}

/// Refuses what the back end would crash on, or the loader fail to find.
static llvm::Error checkModule(const llvm::Module &module, StringRef target) {
  std::string problems;
  llvm::raw_string_ostream stream(problems);
  if (llvm::verifyModule(module, &stream))
    return llvm::createStringError("invalid LLVM IR: " + problems);

  StringRef ours =
      llvm::Triple::getArchTypePrefix(module.getTargetTriple().getArch());
  for (const llvm::Function &callee : module) {
    if (!callee.isDeclaration() || callee.use_empty())
      continue;
    StringRef name = callee.getName();
    if (callee.getIntrinsicID() == llvm::Intrinsic::not_intrinsic)
      return llvm::createStringError("'" + name +
                                     "' is called but is not defined");
    if (callee.isTargetIntrinsic() && !name.split('.').second.starts_with(ours))
      return llvm::createStringError("'" + name + "' does not exist on " +
                                     target);
  }
  return llvm::Error::success();
}

namespace {

/// A module in its final LLVM IR.
struct Translation {
  static FailureOr<Translation> create(ModuleOp module,
                                       llvm::LLVMContext &context);

  Backend backend;
  std::vector<Kernel> kernels;
  std::unique_ptr<llvm::Module> ir;
};

} // namespace

static LogicalResult report(ModuleOp module, llvm::Error error) {
  return emitError(module.getLoc(), llvm::toString(std::move(error)));
}

FailureOr<Translation> Translation::create(ModuleOp module,
                                           llvm::LLVMContext &context) {
  auto target = module->getAttrOfType<StringAttr>("mla.target");
  if (!target)
    return emitError(module.getLoc(), "the module has no 'mla.target'; lower "
                                      "it with --mla-pipeline first");
  llvm::Expected<Backend> backend = Backend::create(target);
  if (!backend)
    return report(module, backend.takeError());

  std::vector<Kernel> kernels;
  for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
    if (!function->hasAttr("mla.launch"))
      continue;
    FailureOr<Kernel> kernel = describeKernel(function, backend->isHost(),
                                              backend->triple().isNVPTX());
    if (failed(kernel))
      return failure();
    kernel->target = target.str();
    if (auto signature = module->getAttrOfType<StringAttr>("mla.signature"))
      kernel->signature = signature.str();
    kernels.push_back(std::move(*kernel));
  }

  // The order of a value's uses steers LLVM. In a clone it depends on the IR
  // alone, so a module gives the same binary whether or not it was printed.
  OwningOpRef<ModuleOp> copy = module.clone();
  Builder builder(module);
  (*copy)->setAttr(LLVM::LLVMDialect::getTargetTripleAttrName(),
                   builder.getStringAttr(backend->triple().str()));
  (*copy)->setAttr(
      LLVM::LLVMDialect::getDataLayoutAttrName(),
      builder.getStringAttr(backend->dataLayout().getStringRepresentation()));
  std::unique_ptr<llvm::Module> ir = translateModuleToLLVMIR(
      *copy, context, "mla", /*disableVerification=*/true);
  if (!ir)
    return failure();
  if (backend->isHost())
    for (const Kernel &kernel : kernels)
      addCpuEntry(*ir->getFunction(kernel.name));
  if (llvm::Error error = checkModule(*ir, target))
    return report(module, std::move(error));
  if (llvm::Error error = backend->optimize(*ir))
    return report(module, std::move(error));
  return Translation{std::move(*backend), std::move(kernels), std::move(ir)};
}

/// Gives `finish` the final LLVM IR of `module`; all errors become diagnostics.
static LogicalResult
withTranslation(ModuleOp module,
                function_ref<llvm::Error(Translation &)> finish) {
  bool translated = false;
  llvm::Error error = catchFatalErrors([&]() -> llvm::Error {
    llvm::LLVMContext context;
    FailureOr<Translation> translation = Translation::create(module, context);
    translated = succeeded(translation);
    return translated ? finish(*translation) : llvm::Error::success();
  });
  return error ? report(module, std::move(error)) : success(translated);
}

FailureOr<std::string> mla::translate(ModuleOp module, Output output) {
  std::string result;
  if (failed(withTranslation(module, [&](Translation &translation) {
        return translation.backend.emit(*translation.ir, output)
            .moveInto(result);
      })))
    return failure();
  return result;
}

FailureOr<Kernel> mla::translateKernel(ModuleOp module) {
  Kernel kernel;
  auto finish = [&](Translation &translation) -> llvm::Error {
    if (translation.kernels.size() != 1)
      return llvm::createStringError(
          "found %zu kernels; name exactly one as the entry",
          translation.kernels.size());
    kernel = std::move(translation.kernels.front());
    llvm::raw_string_ostream stream(kernel.bitcode);
    llvm::WriteBitcodeToFile(*translation.ir, stream,
                             /*ShouldPreserveUseListOrder=*/true);
    return translation.backend.emit(*translation.ir, Output::Binary)
        .moveInto(kernel.binary);
  };
  if (failed(withTranslation(module, finish)))
    return failure();
  return kernel;
}

llvm::Expected<std::string> mla::translate(const Kernel &kernel,
                                           Output output) {
  llvm::Expected<Backend> backend = Backend::create(kernel.target);
  if (!backend)
    return backend.takeError();
  llvm::LLVMContext context;
  auto ir = llvm::parseBitcodeFile({kernel.bitcode, "mla"}, context);
  if (!ir)
    return ir.takeError();
  return backend->emit(**ir, output);
}
