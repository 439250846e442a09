// The bodies of mla-opt and mla-translate. They live in the core so that an
// installation holds one copy of LLVM.

#include "mla/Compiler/Compiler.h"
#include "mla/mla.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/ToolOutputFile.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
namespace cl = llvm::cl;

using Buffer = std::unique_ptr<llvm::MemoryBuffer>;

/// Runs `tool` from one file to another, and returns the exit status.
static int runTool(StringRef inputName, StringRef outputName,
                   function_ref<LogicalResult(Buffer, raw_ostream &)> tool) {
  auto fail = [](const Twine &problem) {
    llvm::WithColor::error() << problem << "\n";
    return EXIT_FAILURE;
  };
  std::string problem;
  Buffer input = openInputFile(inputName, &problem);
  if (!input)
    return fail(problem);
  StringRef name = input->getBufferIdentifier();
  llvm::Expected<StringRef> text = mla::prepareText(input->getBuffer(), name);
  if (!text)
    return fail(llvm::toString(text.takeError()));
  auto output = openOutputFile(outputName, &problem);
  if (!output)
    return fail(problem);
  if (failed(tool(llvm::MemoryBuffer::getMemBufferCopy(*text, name),
                  output->os())))
    return EXIT_FAILURE;
  output->keep();
  return EXIT_SUCCESS;
}

int mlaOptMain(int argc, char **argv) {
  mla::registerPasses();
  registerTransformsPasses();
  DialectRegistry registry;
  mla::registerCompilerDialects(registry);
  auto [inputName, outputName] = registerAndParseCLIOptions(
      argc, argv, "Runs passes on a file in the mla dialect", registry);
  auto config = MlirOptMainConfig::createFromCLOptions();
  // These read no input.
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(
        MlirOptMain(argc, argv, inputName, outputName, registry));
  llvm::InitLLVM init(argc, argv);
  return runTool(inputName, outputName, [&](Buffer input, raw_ostream &output) {
    return MlirOptMain(output, std::move(input), registry, config);
  });
}

int mlaTranslateMain(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  cl::OptionCategory category("mla-translate options");
  cl::opt<std::string> inputName(cl::Positional, cl::desc("<input file>"),
                                 cl::init("-"), cl::cat(category));
  cl::opt<std::string> outputName("o", cl::desc("Output file"),
                                  cl::value_desc("file"), cl::init("-"),
                                  cl::cat(category));
  cl::opt<mla::Output> emit(
      "emit", cl::desc("What to write"), cl::init(mla::Output::Assembly),
      cl::values(clEnumValN(mla::Output::LlvmIr, "llvm", "The final LLVM IR"),
                 clEnumValN(mla::Output::Assembly, "asm", "Assembly (default)"),
                 clEnumValN(mla::Output::Binary, "binary",
                            "What the JIT loads: an AMD code object, PTX or a "
                            "host object file")),
      cl::cat(category));
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(
      argc, argv, "Translates the result of mla-opt --mla-pipeline\n");

  return runTool(inputName, outputName, [&](Buffer input, raw_ostream &output) {
    DialectRegistry registry;
    mla::registerCompilerDialects(registry);
    MLIRContext context(registry, MLIRContext::Threading::DISABLED);
    context.printOpOnDiagnostic(false);
    llvm::SourceMgr files;
    files.AddNewSourceBuffer(std::move(input), SMLoc());
    SourceMgrDiagnosticHandler handler(files, &context);
    OwningOpRef module = parseSourceFile<ModuleOp>(files, &context);
    if (!module)
      return failure();
    FailureOr<std::string> result = mla::translate(*module, emit);
    if (succeeded(result))
      output << *result;
    return success(succeeded(result));
  });
}
