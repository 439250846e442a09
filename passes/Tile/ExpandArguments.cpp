// Turns a kernel's views and arrays of records into pointers and integers, and
// notes how a launch gets those from its arrays:
//
//     %x: !mla.view<2, f32> {mla.name = "x", mla.sizes = ["n", 64]}
//
// becomes a base, the size n and one stride, and this signature:
//
//     {"arguments": [{"name": "x", "kind": "view", "sizes": ["n", 64],
//                     "planes": [{"type": "f32", "align": 16,
//                                 "written": false}]}],
//      "words": [{"argument": 0, "size": 0}, {"argument": 0, "base": 0},
//                {"argument": 0, "base": 0, "stride": 0}]}

#include "Language.h"
#include "Records.h"

#include "mla/Passes/Passes.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/ScopedPrinter.h"

namespace mla {
#define GEN_PASS_DEF_EXPANDARGUMENTSPASS
#include "mla/Passes/TilePasses.h.inc"
} // namespace mla

using namespace mlir;
using namespace mla;
namespace json = llvm::json;

static constexpr StringLiteral sizesAttrName = "mla.sizes";
static constexpr StringLiteral alignAttrName = "mla.align";

namespace {

class ArgumentExpander {
public:
  ArgumentExpander(func::FuncOp kernel, DictionaryAttr params)
      : kernel(kernel), params(params), b(&kernel.front().front()) {}

  /// Gives the signature.
  FailureOr<std::string> run();

private:
  FailureOr<std::string> claimName(BlockArgument argument);
  Value addWord(Type type, json::Object source);
  FailureOr<json::Array> expandSizes(BlockArgument argument, unsigned rank,
                                     Unpacked &unpacked);
  void addPlane(BlockArgument argument, unsigned strides, Unpacked &unpacked);
  FailureOr<json::Object> expandView(BlockArgument argument, ViewType type);
  FailureOr<json::Object> expandRows(BlockArgument argument, RowsType type);

  func::FuncOp kernel;
  DictionaryAttr params;
  FormulaBuilder b;
  json::Array words;
  llvm::StringSet<> names;
  llvm::StringMap<Value> namedSizes;
};

} // namespace

static bool isAccessed(Value array) {
  return !llvm::all_of(array.getUsers(), llvm::IsaPred<SizeOp>);
}

/// Whether any access moves more than single elements.
static bool hasRuns(Value view) {
  return llvm::any_of(view.getUsers(), [](Operation *user) {
    if (auto store = dyn_cast<StoreOp>(user))
      return runsAlongView(store.getValue().getType(), store.getIndices());
    auto load = dyn_cast<LoadOp>(user);
    return load && runsAlongView(load.getType(), load.getIndices());
  });
}

static void replaceSizes(Value array, ValueRange sizes) {
  for (Operation *user : llvm::to_vector(array.getUsers()))
    if (auto size = dyn_cast<SizeOp>(user)) {
      size.replaceAllUsesWith(sizes[size.getAxis()]);
      size.erase();
    }
}

/// The driver notes the names in the source; under mla-opt they are numbers.
FailureOr<std::string> ArgumentExpander::claimName(BlockArgument argument) {
  unsigned number = argument.getArgNumber();
  Attribute given = kernel.getArgAttr(number, nameAttrName);
  auto text = dyn_cast_if_present<StringAttr>(given);
  if (given && !text)
    return emitError(argument.getLoc())
           << "'mla.name' must be a string, but is " << given;
  std::string name = text ? json::fixUTF8(text) : std::to_string(number);
  if (!names.insert(name).second)
    return emitError(argument.getLoc())
           << "two arguments are called '" << name << "'";
  return name;
}

Value ArgumentExpander::addWord(Type type, json::Object source) {
  words.push_back(std::move(source));
  return kernel.front().addArgument(type, b.getLoc());
}

FailureOr<json::Array> ArgumentExpander::expandSizes(BlockArgument argument,
                                                     unsigned rank,
                                                     Unpacked &unpacked) {
  unsigned number = argument.getArgNumber();
  Attribute given = kernel.getArgAttr(number, sizesAttrName);
  auto sizes = dyn_cast_if_present<ArrayAttr>(given);
  if (given && (!sizes || sizes.size() != rank))
    return emitError(argument.getLoc())
           << "'mla.sizes' must list " << rank << " sizes, but is " << given;
  json::Array described;
  for (unsigned axis = 0; axis < rank; ++axis) {
    Attribute size = sizes ? sizes[axis] : b.getStringAttr("?");
    auto name = dyn_cast<StringAttr>(size);
    if (name && !params.contains(name)) {
      Value unshared;
      Value &word = name == "?" ? unshared : namedSizes[name];
      if (!word && !argument.use_empty())
        word = addWord(b.getI32Type(),
                       json::Object{{"argument", number}, {"size", axis}});
      unpacked.sizes.push_back(word);
      described.push_back(name.str());
      continue;
    }
    auto constant = dyn_cast<IntegerAttr>(name ? params.get(name) : size);
    if (!constant || isa<BoolAttr>(constant) || !constant.getValue().isIntN(31))
      return emitError(argument.getLoc())
             << "a size is a name, or a number or parameter from 0 to "
                "2^31 - 1, but found "
             << (name ? params.get(name) : size);
    unpacked.sizes.push_back(
        b.make<arith::ConstantIntOp>(constant.getValue().getZExtValue(), 32));
    described.push_back(constant.getValue().getZExtValue());
  }
  return described;
}

void ArgumentExpander::addPlane(BlockArgument argument, unsigned strides,
                                Unpacked &unpacked) {
  json::Object source{{"argument", argument.getArgNumber()},
                      {"base", unpacked.planes.size()}};
  Plane plane{addWord(b.getType<PtrType>(), source), {}};
  for (unsigned axis = 0; axis < strides; ++axis) {
    source["stride"] = axis;
    plane.strides.push_back(isOneInteger(unpacked.sizes[axis])
                                ? b.make<arith::ConstantIntOp>(0, 32)
                                : addWord(b.getI32Type(), source));
  }
  unpacked.planes.push_back(plane);
}

FailureOr<json::Object> ArgumentExpander::expandView(BlockArgument argument,
                                                     ViewType type) {
  Attribute given = kernel.getArgAttr(argument.getArgNumber(), alignAttrName);
  auto number = dyn_cast_if_present<IntegerAttr>(given);
  uint64_t align = number ? number.getValue().getLimitedValue() : 16;
  if ((given && !number) || !llvm::isPowerOf2_64(align) || align > 16)
    return emitError(argument.getLoc())
           << "'mla.align' must be 1, 2, 4, 8 or 16, but is " << given;
  uint64_t element =
      llvm::divideCeil(type.getStoredType().getIntOrFloatBitWidth(), 8u);
  align = hasRuns(argument) ? std::max(align, element) : element;

  given = kernel.getArgAttr(argument.getArgNumber(), multipleAttrName);
  number = dyn_cast_if_present<IntegerAttr>(given);
  uint64_t multiple = number ? number.getValue().getLimitedValue() : 1;
  if ((given && !number) || !llvm::isPowerOf2_64(multiple) || multiple > 1024)
    return emitError(argument.getLoc())
           << "'mla.multiple' must be a power of two up to 1024, but is "
           << given;

  Unpacked unpacked;
  FailureOr<json::Array> sizes =
      expandSizes(argument, type.getRank(), unpacked);
  if (failed(sizes))
    return failure();
  json::Object plane{{"type", llvm::to_string(type.getStoredType())},
                     {"align", align},
                     {"written", isWritten(argument)}};
  replaceSizes(argument, unpacked.sizes);
  if (isAccessed(argument)) {
    addPlane(argument, type.getRank() - 1, unpacked);
    auto view = ViewOp::create(b, type, unpacked.planes[0].base, unpacked.sizes,
                               unpacked.planes[0].strides, align);
    if (multiple > 1)
      view->setAttr(multipleAttrName, number);
    argument.replaceAllUsesWith(view);
  }
  json::Object entry{{"kind", "view"},
                     {"sizes", std::move(*sizes)},
                     {"planes", json::Array{std::move(plane)}}};
  if (multiple > 1)
    entry["multiple"] = multiple;
  return entry;
}

FailureOr<json::Object> ArgumentExpander::expandRows(BlockArgument argument,
                                                     RowsType type) {
  Unpacked unpacked;
  FailureOr<json::Array> sizes =
      expandSizes(argument, type.getRank(), unpacked);
  if (failed(sizes))
    return failure();
  RecordAttr record = type.getRecord();
  json::Array planes;
  for (PlaneAttr plane : record.getPlanes()) {
    planes.push_back(json::Object{{"bytes", plane.getBytes()},
                                  {"align", plane.getAlign()},
                                  {"written", isWritten(argument)}});
    if (isAccessed(argument))
      addPlane(argument, type.getRank(), unpacked);
  }
  replaceSizes(argument, unpacked.sizes);
  for (Operation *user : llvm::to_vector(argument.getUsers())) {
    if (auto load = dyn_cast<LoadRowsOp>(user)) {
      RecordBuilder builder(load, record, unpacked, load.getIndices());
      load.replaceAllUsesWith(loadRows(builder));
    } else if (auto store = dyn_cast<StoreRowsOp>(user)) {
      RecordBuilder builder(store, record, unpacked, store.getIndices());
      storeRows(builder, store.getValue());
    } else {
      return emitError(user->getLoc(), "run mla-specialize first");
    }
    user->erase();
  }
  return json::Object{{"kind", "rows"},
                      {"sizes", std::move(*sizes)},
                      {"planes", std::move(planes)}};
}

FailureOr<std::string> ArgumentExpander::run() {
  kernel.walk([](SizeOp size) {
    if (auto view = size.getView().getDefiningOp<ViewOp>()) {
      size.replaceAllUsesWith(view.getSizes()[size.getAxis()]);
      size.erase();
    }
  });
  json::Array described;
  SmallVector<BlockArgument> given(kernel.getArguments());
  for (BlockArgument argument : given) {
    unsigned number = argument.getArgNumber();
    FailureOr<std::string> name = claimName(argument);
    if (failed(name))
      return failure();
    b.setLoc(argument.getLoc());
    FailureOr<json::Object> entry =
        TypeSwitch<Type, FailureOr<json::Object>>(argument.getType())
            .Case([&](ViewType view) { return expandView(argument, view); })
            .Case([&](RowsType rows) { return expandRows(argument, rows); })
            .Default([&](Type type) {
              argument.replaceAllUsesWith(
                  addWord(type, json::Object{{"argument", number}}));
              return json::Object{
                  {"kind", isa<PtrType>(type) ? "ptr" : llvm::to_string(type)}};
            });
    if (failed(entry))
      return failure();
    (*entry)["name"] = *name;
    described.push_back(std::move(*entry));
  }
  kernel.front().eraseArguments(0, given.size());
  kernel.removeArgAttrsAttr();
  kernel.setType(b.getFunctionType(kernel.front().getArgumentTypes(), {}));
  return llvm::formatv("{0}", json::Value(json::Object{
                                  {"arguments", std::move(described)},
                                  {"words", std::move(words)}}))
      .str();
}

namespace {

struct ExpandArguments : mla::impl::ExpandArgumentsPassBase<ExpandArguments> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<func::FuncOp> kernel = findSpecialized(module);
    if (failed(kernel))
      return signalPassFailure();
    auto params = module->getAttrOfType<DictionaryAttr>(paramsAttrName);
    FailureOr<std::string> signature = ArgumentExpander(*kernel, params).run();
    if (failed(signature) || failed(checkFolded(*kernel)))
      return signalPassFailure();
    module->setAttr(signatureAttrName,
                    StringAttr::get(&getContext(), *signature));
  }
};

} // namespace
