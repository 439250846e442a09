// Gives each `mla.from` declaration its body from the file that it names.

#include "mla/Compiler/Compiler.h"
#include "mla/Dialect/Dialect.h"
#include "mla/Passes/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

namespace mla {
#define GEN_PASS_DEF_LINKIMPORTSPASS
#include "mla/Passes/TilePasses.h.inc"
} // namespace mla

using namespace mlir;
using namespace mla;

static constexpr size_t maxImportDepth = 32;
static constexpr uint64_t maxFileBytes = 4 << 20;

/// Adds the parameters of `library` that `module` does not declare itself.
static void mergeDefaults(ModuleOp module, ModuleOp library) {
  auto theirs = library->getAttrOfType<DictionaryAttr>(paramsAttrName);
  Attribute ours = module->getAttr(paramsAttrName);
  // mla-specialize reports a malformed list.
  if (!theirs || (ours && !isa<DictionaryAttr>(ours)))
    return;
  NamedAttrList merged(cast_if_present<DictionaryAttr>(ours));
  for (NamedAttribute param : theirs)
    if (!merged.get(param.getName()))
      merged.push_back(param);
  module->setAttr(paramsAttrName, merged.getDictionary(module.getContext()));
}

namespace {

class Linker {
public:
  LogicalResult link(ModuleOp module);

private:
  FailureOr<func::FuncOp> findDefinition(func::FuncOp declaration);
  FailureOr<ModuleOp> open(func::FuncOp declaration, StringRef path);

  /// Each file that has been read, already linked, by its real path.
  llvm::StringMap<OwningOpRef<ModuleOp>> libraries;
  /// The files that are being linked, outermost first.
  SmallVector<std::string> chain;
};

} // namespace

FailureOr<ModuleOp> Linker::open(func::FuncOp declaration, StringRef path) {
  auto refuse = [&] {
    return emitError(declaration.getLoc())
           << "cannot import '" << path << "': ";
  };
  SmallString<128> realPath;
  if (std::error_code error = llvm::sys::fs::real_path(path, realPath))
    return refuse() << error.message();
  if (auto known = libraries.find(realPath); known != libraries.end())
    return *known->second;
  if (llvm::is_contained(chain, realPath))
    return refuse() << "the imports form a cycle: " << llvm::join(chain, " -> ")
                    << " -> " << realPath;
  if (chain.size() == maxImportDepth)
    return refuse() << "imports are nested more than " << maxImportDepth
                    << " deep";
  llvm::sys::fs::file_status status;
  if (llvm::sys::fs::status(realPath, status) || !is_regular_file(status) ||
      status.getSize() > maxFileBytes)
    return refuse() << "it is not a regular file of at most 4 MiB";

  auto file = llvm::MemoryBuffer::getFile(realPath);
  if (!file)
    return refuse() << file.getError().message();
  llvm::Expected<StringRef> text = prepareText((*file)->getBuffer());
  if (!text)
    return refuse() << llvm::toString(text.takeError());
  OwningOpRef<ModuleOp> library =
      parseSourceString<ModuleOp>(*text, declaration.getContext(), path);
  if (!library)
    return refuse() << "it is not valid";

  chain.emplace_back(realPath);
  if (failed(link(*library)))
    return failure();
  chain.pop_back();
  return *(libraries[realPath] = std::move(library));
}

FailureOr<func::FuncOp> Linker::findDefinition(func::FuncOp declaration) {
  Location loc = declaration.getLoc();
  auto name = declaration->getAttrOfType<StringAttr>(fromAttrName);
  if (!name || !declaration.isDeclaration())
    return emitError(loc) << "'mla.from' must be a file's name, on a function "
                             "without a body";
  SmallString<128> path;
  auto place = loc->findInstanceOf<FileLineColLoc>();
  if (place && llvm::sys::path::is_relative(name.getValue()))
    path = llvm::sys::path::parent_path(place.getFilename().getValue());
  llvm::sys::path::append(path, name.getValue());
  FailureOr<ModuleOp> library = open(declaration, path);
  if (failed(library))
    return failure();

  auto definition = library->lookupSymbol<func::FuncOp>(declaration.getName());
  if (!definition || definition.isDeclaration())
    return emitError(loc) << "'" << path << "' does not define @"
                          << declaration.getName();
  if (definition.getFunctionType() == declaration.getFunctionType())
    return definition;
  InFlightDiagnostic error = emitError(loc);
  error << "@" << declaration.getName() << " is declared as "
        << declaration.getFunctionType() << ", but defined as "
        << definition.getFunctionType();
  error.attachNote(definition.getLoc()) << "the definition is here";
  return error;
}

LogicalResult Linker::link(ModuleOp module) {
  // Each function of a library, and what stands for it in `module`.
  llvm::MapVector<func::FuncOp, func::FuncOp> copies;
  for (auto declaration : module.getOps<func::FuncOp>()) {
    if (!declaration->hasAttr(fromAttrName))
      continue;
    FailureOr<func::FuncOp> definition = findDefinition(declaration);
    if (failed(definition))
      return failure();
    mergeDefaults(module, (*definition)->getParentOfType<ModuleOp>());
    declaration->removeAttr(fromAttrName);
    copies[*definition] = declaration;
  }

  SymbolTable symbols(module);
  SymbolTableCollection librarySymbols;
  // The list grows as callees are found.
  for (size_t next = 0; next < copies.size(); ++next) {
    auto [original, copy] = copies.begin()[next];
    IRMapping mapping;
    original.getBody().cloneInto(&copy.getBody(), mapping);
    copy.walk([&](func::CallOp call) {
      auto callee = librarySymbols.lookupSymbolIn<func::FuncOp>(
          original->getParentOp(), call.getCalleeAttr());
      // A call in a nested module names a function of that module.
      if (call->getParentOfType<ModuleOp>() != module)
        return;
      func::FuncOp &ours = copies[callee];
      if (!ours) {
        ours = callee.cloneWithoutRegions();
        ours.setPrivate();
        symbols.insert(ours);
      }
      call.setCallee(ours.getName());
    });
  }
  return success();
}

namespace {

struct LinkImports : mla::impl::LinkImportsPassBase<LinkImports> {
  void runOnOperation() override {
    if (failed(Linker().link(getOperation())))
      signalPassFailure();
  }
};

} // namespace
