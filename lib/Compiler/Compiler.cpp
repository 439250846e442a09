// Parses a source and runs the pass pipeline, turning diagnostics into errors.

#include "mla/Compiler/Compiler.h"

#include "Backend.h"
#include "Translate.h"

#include "mla/Dialect/Dialect.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/AsmParser/AsmParserState.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Remarks.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace mla;

void mla::registerCompilerDialects(DialectRegistry &registry) {
  registerDialects(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  registerROCDLDialectTranslation(registry);
}

/// Parses the one file in `files`. The parser would forget arguments' names.
static OwningOpRef<ModuleOp> parseWithNames(const llvm::SourceMgr &files,
                                            MLIRContext *context) {
  Block block;
  AsmParserState state;
  if (failed(parseAsmSourceFile(files, &block, context, &state)))
    return nullptr;
  for (const AsmParserState::BlockDefinition &parsed : state.getBlockDefs()) {
    auto kernel =
        dyn_cast_if_present<func::FuncOp>(parsed.block->getParentOp());
    if (!kernel || !kernel.isPublic() || !parsed.block->isEntryBlock())
      continue;
    for (auto [number, argument] : llvm::enumerate(parsed.arguments)) {
      SMRange place = argument.loc;
      StringRef name(place.Start.getPointer(),
                     place.End.getPointer() - place.Start.getPointer());
      if (!kernel.getArgAttr(number, nameAttrName))
        kernel.setArgAttr(number, nameAttrName,
                          StringAttr::get(context, name.drop_front()));
    }
  }
  StringRef filename =
      files.getMemoryBuffer(files.getMainFileID())->getBufferIdentifier();
  return mlir::detail::constructContainerOpForParserIfNecessary<ModuleOp>(
      &block, context, FileLineColLoc::get(context, filename, 0, 0));
}

using Driver = function_ref<LogicalResult(PassManager &, ModuleOp)>;

/// Parses `source`, and gives `drive` the module and the pipeline for it.
static llvm::Error drivePipeline(const Source &source, Driver drive) {
  PipelineConfig config = source.config;
  config.target = StringRef(config.target).lower();
  if (llvm::Error error = Backend::create(config.target).takeError())
    return error;
  llvm::Expected<StringRef> text = prepareText(source.text, source.filename);
  if (!text)
    return text.takeError();

  DialectRegistry registry;
  registerCompilerDialects(registry);
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr files;
  files.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(*text, source.filename), SMLoc());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  SourceMgrDiagnosticHandler handler(files, &context, stream);

  if (OwningOpRef module = parseWithNames(files, &context)) {
    auto passes = PassManager::on<ModuleOp>(&context);
    buildPipeline(passes, config);
    if (succeeded(drive(passes, *module)))
      return llvm::Error::success();
  }
  return llvm::createStringError(StringRef(messages).rtrim());
}

namespace {

/// Writes a line for each remark, but only once for the copies of an op.
struct RemarkLines : remark::detail::MLIRRemarkStreamerBase {
  explicit RemarkLines(std::string &lines) : lines(lines) {}

  void streamOptimizationRemark(const remark::detail::Remark &made) override {
    std::string line;
    llvm::raw_string_ostream stream(line);
    if (auto place = made.getLocation()->findInstanceOf<FileLineColLoc>())
      stream << place.getFilename().getValue() << ':' << place.getLine() << ':'
             << place.getColumn() << ": ";
    stream << made.getRemarkName()
           << (made.getRemarkType() == llvm::remarks::Type::Passed
                   ? ": "
                   : " declined: ")
           << made.getArgs().front().val << '\n';
    if (seen.insert(line).second)
      lines += line;
  }

  std::string &lines;
  llvm::StringSet<> seen;
};

} // namespace

llvm::Expected<Kernel> mla::compile(const Source &source) {
  FailureOr<Kernel> kernel;
  std::string remarks;
  auto drive = [&](PassManager &passes, ModuleOp module) {
    if (succeeded(remark::enableOptimizationRemarks(
            *module.getContext(), std::make_unique<RemarkLines>(remarks),
            std::make_unique<remark::RemarkEmittingPolicyAll>(),
            {.passed = "mla", .missed = "mla"})) &&
        succeeded(passes.run(module)))
      kernel = translateKernel(module);
    return success(succeeded(kernel));
  };
  if (llvm::Error error =
          catchFatalErrors([&] { return drivePipeline(source, drive); }))
    return error;
  kernel->remarks = std::move(remarks);
  return std::move(*kernel);
}

namespace {

/// Calls `visit` after each run of a pass, with the name of that run.
struct AfterEachPass : PassInstrumentation {
  explicit AfterEachPass(std::function<void(const std::string &)> visit)
      : visit(std::move(visit)) {}

  void runAfterPass(Pass *pass, Operation *) override {
    std::string name = pass->getArgument().str();
    if (name.empty())
      return;
    if (unsigned run = ++runs[name]; run > 1)
      name += ":" + std::to_string(run);
    visit(name);
  }

  std::function<void(const std::string &)> visit;
  llvm::StringMap<unsigned> runs;
};

} // namespace

llvm::Expected<std::string> mla::passNames(const Source &source) {
  std::string names;
  auto drive = [&](PassManager &passes, ModuleOp module) {
    passes.addInstrumentation(std::make_unique<AfterEachPass>(
        [&](const std::string &name) { names += name + "\n"; }));
    return passes.run(module);
  };
  if (llvm::Error error =
          catchFatalErrors([&] { return drivePipeline(source, drive); }))
    return error;
  return names;
}

llvm::Expected<std::string> mla::irAfter(const Source &source, StringRef pass,
                                         bool locations) {
  pass.consume_back(":1");
  OpPrintingFlags flags;
  if (locations)
    flags.enableDebugInfo().useLocalScope();
  std::string ir;
  std::vector<std::string> names;
  auto drive = [&](PassManager &passes, ModuleOp module) {
    passes.addInstrumentation(
        std::make_unique<AfterEachPass>([&](const std::string &name) {
          names.push_back(name);
          if (name != pass)
            return;
          llvm::raw_string_ostream stream(ir);
          module.print(stream, flags);
        }));
    // The IR before a failing pass is just what one wants to see.
    if (succeeded(passes.run(module)) && ir.empty())
      emitError(UnknownLoc::get(module.getContext()))
          << "no pass is called '" << pass << "'; the pipeline runs "
          << llvm::join(names, ", ");
    return success(!ir.empty());
  };
  if (llvm::Error error =
          catchFatalErrors([&] { return drivePipeline(source, drive); }))
    return error;
  return ir;
}
