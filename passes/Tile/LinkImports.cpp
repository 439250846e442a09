// Gives each `mla.from` declaration its body from the file that it names.

#include "mla/Compiler/Compiler.h"
#include "mla/Dialect/TileOps.h"
#include "mla/Passes/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/AttrTypeSubElements.h"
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

static constexpr StringLiteral withAttrName = "mla.with";

namespace {

/// An import's `mla.with`: the importer's name for some of the parameters.
struct Renaming {
  StringAttr operator()(StringAttr name) const {
    auto ours = names ? names.getAs<StringAttr>(name) : nullptr;
    return ours ? ours : name;
  }

  Type operator()(Type type) const {
    AttrTypeReplacer replacer;
    replacer.addReplacement([&](StringAttr name) { return (*this)(name); });
    return replacer.replace(type);
  }

  void applyTo(func::FuncOp function) const {
    function.setType(cast<FunctionType>((*this)(function.getFunctionType())));
    function.walk([&](Operation *op) {
      if (auto param = dyn_cast<ParamOp>(op))
        param.setNameAttr((*this)(param.getNameAttr()));
      if (auto round = dyn_cast<RoundOp>(op))
        if (auto name = dyn_cast<StringAttr>(round.getStored()))
          round.setStoredAttr((*this)(name));
      SmallVector<Value> defined(op->getResults());
      for (Region &region : op->getRegions())
        llvm::append_range(defined, region.getArguments());
      for (Value value : defined)
        value.setType((*this)(value.getType()));
    });
  }

  DictionaryAttr names;
};

} // namespace

static FailureOr<Renaming> readRenaming(func::FuncOp declaration,
                                        ModuleOp library) {
  Attribute given = declaration->getAttr(withAttrName);
  auto names = dyn_cast_if_present<DictionaryAttr>(given);
  if (!given)
    return Renaming();
  if (!names || !llvm::all_of(names, [](NamedAttribute name) {
        return isa<StringAttr>(name.getValue());
      }))
    return emitError(declaration.getLoc())
           << "'mla.with' gives parameters other names, as in {size = "
              "\"rows\"}, but is "
           << given;
  auto declared = library->getAttrOfType<DictionaryAttr>(paramsAttrName);
  for (NamedAttribute name : names)
    if (!declared || !declared.contains(name.getName()))
      return emitError(declaration.getLoc())
             << "'mla.with' names " << name.getName()
             << ", which is not a parameter of the imported file";
  return Renaming{names};
}

/// Adds the parameters of `library` that `module` does not declare itself.
static void mergeDefaults(ModuleOp module, ModuleOp library, Renaming rename) {
  auto theirs = library->getAttrOfType<DictionaryAttr>(paramsAttrName);
  Attribute ours = module->getAttr(paramsAttrName);
  // mla-specialize reports a malformed list.
  if (!theirs || (ours && !isa<DictionaryAttr>(ours)))
    return;
  NamedAttrList merged(cast_if_present<DictionaryAttr>(ours));
  for (NamedAttribute param : theirs)
    if (StringAttr name = rename(param.getName()); !merged.get(name))
      merged.append(name, param.getValue());
  module->setAttr(paramsAttrName, merged.getDictionary(module.getContext()));
}

namespace {

class Linker {
public:
  LogicalResult link(ModuleOp module);

private:
  /// A function of a library, and what stands for it in the importer.
  struct Import {
    func::FuncOp original, copy;
    Renaming rename;
  };

  /// Gives a body to each declaration that has the attribute `mark`.
  LogicalResult define(ModuleOp module, StringRef mark);
  FailureOr<Import> findDefinition(func::FuncOp declaration);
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
  llvm::Expected<StringRef> text = prepareText((*file)->getBuffer(), path);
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

FailureOr<Linker::Import> Linker::findDefinition(func::FuncOp declaration) {
  Location loc = declaration.getLoc();
  auto library = declaration->getParentOfType<ModuleOp>();
  SmallString<128> path("this file");
  if (declaration->hasAttr(fromAttrName)) {
    auto name = declaration->getAttrOfType<StringAttr>(fromAttrName);
    if (!name || !declaration.isDeclaration())
      return emitError(loc) << "'mla.from' must be a file's name, on a "
                               "function without a body";
    path.clear();
    auto place = loc->findInstanceOf<FileLineColLoc>();
    if (place && llvm::sys::path::is_relative(name.getValue()))
      path = llvm::sys::path::parent_path(place.getFilename().getValue());
    llvm::sys::path::append(path, name.getValue());
    FailureOr<ModuleOp> opened = open(declaration, path);
    if (failed(opened))
      return failure();
    library = *opened;
  }

  auto symbol = declaration->getAttrOfType<StringAttr>(nameAttrName);
  if (!symbol)
    symbol = declaration.getNameAttr();
  auto definition = library.lookupSymbol<func::FuncOp>(symbol);
  if (!definition || definition.isDeclaration())
    return emitError(loc) << "'" << path << "' does not define @"
                          << symbol.getValue();
  FailureOr<Renaming> rename = readRenaming(declaration, library);
  if (failed(rename))
    return failure();
  Type defined = (*rename)(definition.getFunctionType());
  if (defined == declaration.getFunctionType())
    return Import{definition, declaration, *rename};
  InFlightDiagnostic error = emitError(loc);
  error << "@" << declaration.getName() << " is declared as "
        << declaration.getFunctionType() << ", but defined as " << defined;
  error.attachNote(definition.getLoc()) << "the definition is here";
  return error;
}

LogicalResult Linker::link(ModuleOp module) {
  // A second instance of one of the file's own functions may call its imports.
  return success(succeeded(define(module, fromAttrName)) &&
                 succeeded(define(module, nameAttrName)));
}

LogicalResult Linker::define(ModuleOp module, StringRef mark) {
  SmallVector<Import> imports;
  DenseMap<std::pair<func::FuncOp, Attribute>, func::FuncOp> copies;
  for (auto declaration : module.getOps<func::FuncOp>()) {
    if (!declaration->hasAttr(mark) ||
        (mark == nameAttrName && !declaration.isDeclaration()))
      continue;
    FailureOr<Import> found = findDefinition(declaration);
    if (failed(found))
      return failure();
    mergeDefaults(module, found->original->getParentOfType<ModuleOp>(),
                  found->rename);
    for (StringRef name : {fromAttrName, nameAttrName, withAttrName})
      declaration->removeAttr(name);
    copies[{found->original, found->rename.names}] = declaration;
    imports.push_back(*found);
  }

  SymbolTable symbols(module);
  SymbolTableCollection librarySymbols;
  // The list grows as callees are found.
  for (size_t next = 0; next < imports.size(); ++next) {
    auto [original, copy, rename] = imports[next];
    IRMapping mapping;
    original.getBody().cloneInto(&copy.getBody(), mapping);
    copy.setType(original.getFunctionType());
    if (rename.names)
      rename.applyTo(copy);
    copy.walk([&](func::CallOp call) {
      auto callee = librarySymbols.lookupSymbolIn<func::FuncOp>(
          original->getParentOp(), call.getCalleeAttr());
      // A call in a nested module names a function of that module.
      if (call->getParentOfType<ModuleOp>() != module)
        return;
      if (callee->getParentOp() == module &&
          (!rename.names || callee.isDeclaration()))
        return;
      func::FuncOp &ours = copies[{callee, rename.names}];
      if (!ours) {
        ours = callee.cloneWithoutRegions();
        ours.setPrivate();
        symbols.insert(ours);
        imports.push_back({callee, ours, rename});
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
