// Reads parameters' values from text, and puts them into a kernel.

#include "Parameters.h"

#include "mla/Compiler/Compiler.h"
#include "mla/Dialect/TileOps.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ScopedPrinter.h"

#include <cmath>

using namespace mlir;
using namespace mla;

static std::string namesIn(ArrayRef<NamedAttribute> params) {
  auto names = llvm::map_range(
      params, [](NamedAttribute param) { return param.getName().getValue(); });
  return params.empty() ? "none" : llvm::join(names, ", ");
}

/// Whether `value` can be a parameter's.
static bool isParameterValue(Attribute value) {
  if (isa<RecordAttr>(value))
    return true;
  if (auto type = dyn_cast<TypeAttr>(value))
    return llvm::is_contained(storedTypes(value.getContext()), type.getValue());
  if (auto integer = dyn_cast<IntegerAttr>(value))
    return integer.getType().isSignlessInteger(1) ||
           integer.getType().isSignlessInteger(32);
  auto real = dyn_cast<FloatAttr>(value);
  return real && real.getType().isF32();
}

/// A value of the kind that a schedule parameter takes, if `name` is one.
static Attribute scheduleExample(Builder builder, StringRef name) {
  if (llvm::is_contained(
          {"warps", "stages", "k_warps", "occupancy", "cpu_lanes"}, name))
    return builder.getI32IntegerAttr(0);
  return llvm::is_contained({"replicate", "bulk", "warp_specialize",
                             "nontemporal", "fp16_products"},
                            name)
             ? builder.getBoolAttr(false)
             : Attribute();
}

/// Reads `text` as a value of the same kind as `example`.
static FailureOr<Attribute> parseValue(Location loc, StringRef name,
                                       StringRef text, Attribute example) {
  Builder builder(loc.getContext());
  auto refuse = [&](const Twine &expected) {
    return emitError(loc) << "parameter '" << name << "' must be " << expected
                          << ", but is '" << text << "'";
  };
  if (isa<BoolAttr>(example)) {
    bool isTrue = text.equals_insensitive("true") || text == "1";
    if (!isTrue && !text.equals_insensitive("false") && text != "0")
      return refuse("true, false, 1 or 0");
    return Attribute(builder.getBoolAttr(isTrue));
  }
  if (isa<IntegerAttr>(example)) {
    int32_t integer = 0;
    if (text.getAsInteger(10, integer))
      return refuse("a 32-bit integer");
    return Attribute(builder.getI32IntegerAttr(integer));
  }
  if (isa<FloatAttr>(example)) {
    APFloat real(0.0F);
    std::optional<APFloat::opStatus> status = llvm::expectedToOptional(
        real.convertFromString(text, APFloat::rmNearestTiesToEven));
    if (!status || (*status & APFloat::opOverflow))
      return refuse("a number that fits an f32");
    return Attribute(builder.getFloatAttr(builder.getF32Type(), real));
  }
  if (isa<RecordAttr>(example)) {
    llvm::Expected<StringRef> nested = prepareText(text, name);
    if (!nested)
      return emitError(loc) << llvm::toString(nested.takeError());
    Attribute record = parseAttribute(*nested, loc.getContext());
    if (!isa_and_present<RecordAttr>(record))
      return refuse("a valid #mla.record");
    return record;
  }
  SmallVector<std::string> names;
  for (Type type : storedTypes(loc.getContext()))
    if (text.equals_insensitive(names.emplace_back(llvm::to_string(type))))
      return Attribute(TypeAttr::get(type));
  return refuse("one of " + llvm::join(names, ", "));
}

FailureOr<DictionaryAttr>
mla::resolveParameters(ModuleOp module, ArrayRef<std::string> settings) {
  Location loc = module.getLoc();
  Builder builder(module);
  Attribute declared = module->getAttr(paramsAttrName);
  if (declared && !isa<DictionaryAttr>(declared))
    return emitError(loc) << "'mla.params' must be a dictionary, but is "
                          << declared;
  NamedAttrList values(cast_if_present<DictionaryAttr>(declared));
  for (NamedAttribute param : values) {
    StringRef name = param.getName();
    if (!isParameterValue(param.getValue()))
      return emitError(loc)
             << "the default of parameter '" << name
             << "' must be an i32, an i1, an f32, a record or a stored "
                "type, but is "
             << param.getValue();
    auto example = cast_if_present<TypedAttr>(scheduleExample(builder, name));
    auto value = dyn_cast<TypedAttr>(param.getValue());
    if (example && (!value || value.getType() != example.getType()))
      return emitError(loc)
             << "the default of schedule parameter '" << name << "' must be an "
             << example.getType() << ", but is " << param.getValue();
  }

  for (StringRef setting : settings) {
    if (!setting.contains('='))
      return emitError(loc) << "a parameter is set as name=value, but found '"
                            << setting << "'";
    StringRef name = setting.split('=').first.trim();
    Attribute example = values.get(name);
    if (!example)
      example = scheduleExample(builder, name);
    if (!example)
      return emitError(loc) << "there is no parameter '" << name
                            << "'; the module declares " << namesIn(values);
    FailureOr<Attribute> value =
        parseValue(loc, name, setting.split('=').second.trim(), example);
    if (failed(value))
      return failure();
    values.set(name, *value);
  }
  return values.getDictionary(module.getContext());
}

static FailureOr<Attribute> lookUp(Location loc, DictionaryAttr values,
                                   StringRef name) {
  if (Attribute value = values.get(name))
    return value;
  return emitError(loc) << "parameter '" << name << "' is not in 'mla.params', "
                        << "which declares " << namesIn(values.getValue());
}

static FailureOr<Type> substituteIn(ViewType view, Location loc,
                                    DictionaryAttr values) {
  auto name = dyn_cast<StringAttr>(view.getStored());
  if (!name)
    return Type(view);
  FailureOr<Attribute> stored = lookUp(loc, values, name);
  if (failed(stored))
    return failure();
  if (!isa<TypeAttr>(*stored))
    return emitError(loc) << "parameter '" << name.getValue()
                          << "' is a view's stored type, but is " << *stored;
  return Type(ViewType::get(view.getContext(), view.getRank(), *stored));
}

static FailureOr<Type> substituteIn(RowsType rows, Location loc,
                                    DictionaryAttr values) {
  auto name = dyn_cast<StringAttr>(rows.getStored());
  if (!name)
    return Type(rows);
  FailureOr<Attribute> record = lookUp(loc, values, name);
  if (failed(record))
    return failure();
  if (!isa<RecordAttr>(*record))
    return emitError(loc) << "parameter '" << name.getValue()
                          << "' is a record, but is " << *record;
  return Type(RowsType::get(rows.getContext(), rows.getRank(), *record));
}

static FailureOr<Type> substituteIn(RankedTensorType tile, Location loc,
                                    DictionaryAttr values) {
  if (tile.hasStaticShape() && !tile.getEncoding())
    return Type(tile);
  auto names = dyn_cast_or_null<ArrayAttr>(tile.getEncoding());
  if (!names || tile.hasStaticShape() ||
      names.size() != tile.getNumDynamicDims() ||
      !llvm::all_of(names, llvm::IsaPred<StringAttr>))
    return emitError(loc)
           << "a tile's encoding names one parameter for each "
              "'?', as in tensor<?x8xf32, [\"rows\"]>, but found "
           << tile;

  SmallVector<int64_t> shape(tile.getShape());
  for (StringRef name : names.getAsValueRange<StringAttr>()) {
    FailureOr<Attribute> value = lookUp(loc, values, name);
    if (failed(value))
      return failure();
    auto size = dyn_cast<IntegerAttr>(*value);
    int64_t *unknown = llvm::find(shape, ShapedType::kDynamic);
    bool isColumns = unknown == shape.begin() + 1;
    if (!size || isa<BoolAttr>(size) || size.getInt() < 1 ||
        !(isColumns || size.getValue().isPowerOf2()))
      return emitError(loc)
             << "parameter '" << name << "' is a tile's size and must be "
             << (isColumns ? "positive" : "a power of two") << ", but is "
             << *value;
    *unknown = size.getInt();
  }
  return Type(RankedTensorType::get(shape, tile.getElementType()));
}

static LogicalResult substituteType(Value value, DictionaryAttr values) {
  FailureOr<Type> type = value.getType();
  if (auto view = dyn_cast<ViewType>(*type))
    type = substituteIn(view, value.getLoc(), values);
  else if (auto rows = dyn_cast<RowsType>(*type))
    type = substituteIn(rows, value.getLoc(), values);
  else if (auto tile = dyn_cast<RankedTensorType>(*type))
    type = substituteIn(tile, value.getLoc(), values);
  if (succeeded(type))
    value.setType(*type);
  return type;
}

static LogicalResult replaceByConstant(ParamOp op, DictionaryAttr values) {
  FailureOr<Attribute> value = lookUp(op.getLoc(), values, op.getName());
  if (failed(value))
    return failure();
  auto typed = dyn_cast<TypedAttr>(*value);
  if (!typed || typed.getType() != op.getType())
    return emitError(op.getLoc())
           << "parameter '" << op.getName() << "' is read as " << op.getType()
           << ", but is " << *value;
  OpBuilder builder(op);
  op.replaceAllUsesWith(
      arith::ConstantOp::create(builder, op.getLoc(), typed).getResult());
  op.erase();
  return success();
}

static LogicalResult substituteStored(RoundOp op, DictionaryAttr values) {
  auto name = dyn_cast<StringAttr>(op.getStored());
  if (!name)
    return success();
  FailureOr<Attribute> stored = lookUp(op.getLoc(), values, name);
  if (failed(stored))
    return failure();
  if (!isa<TypeAttr>(*stored))
    return emitError(op.getLoc())
           << "parameter '" << name.getValue()
           << "' is a type to round to, but is " << *stored;
  op.setStoredAttr(*stored);
  return success();
}

LogicalResult mla::substituteParameters(func::FuncOp kernel,
                                        DictionaryAttr values) {
  auto visit = [&](Operation *op) -> WalkResult {
    if (auto param = dyn_cast<ParamOp>(op))
      return replaceByConstant(param, values);
    if (auto round = dyn_cast<RoundOp>(op);
        round && failed(substituteStored(round, values)))
      return failure();
    SmallVector<Value> defined(op->getResults());
    for (Region &region : op->getRegions())
      llvm::append_range(defined, region.getArguments());
    return success(llvm::all_of(defined, [&](Value value) {
      return succeeded(substituteType(value, values));
    }));
  };
  if (kernel.walk(visit).wasInterrupted())
    return failure();
  kernel.setType(FunctionType::get(kernel.getContext(),
                                   kernel.front().getArgumentTypes(), {}));
  return success();
}
