// Reads and checks a kernel's signature and its attribute:
//
//   mla.launch = {threads = 128, shared_bytes = 4096, tensor_maps = [
//     {base = 0, element_bytes = 2, sizes = [512, {argument = 1}],
//      strides = [{argument = 2}], box = array<i32: 64, 32>,
//      swizzle_bytes = 128}]}
//
// `tensor_maps` is optional. Its limits are those of cuTensorMapEncodeTiled.

#include "LaunchAttribute.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mla;

static std::optional<MlaArgumentKind> argumentKind(Type type) {
  if (isa<LLVM::LLVMPointerType>(type))
    return MlaArgumentPointer;
  if (type.isInteger(32))
    return MlaArgumentI32;
  if (type.isInteger(64))
    return MlaArgumentI64;
  if (type.isF32())
    return MlaArgumentF32;
  return std::nullopt;
}

static std::optional<int32_t> asInt32(Attribute attribute) {
  auto integer = dyn_cast_if_present<IntegerAttr>(attribute);
  if (!integer || !integer.getValue().isSignedIntN(32))
    return std::nullopt;
  return integer.getValue().getSExtValue();
}

static bool isTensorMapParameter(LLVM::LLVMFuncOp function, unsigned index) {
  auto pointee = function.getArgAttrOfType<TypeAttr>(
      index, LLVM::LLVMDialect::getByValAttrName());
  Type bytes = LLVM::LLVMArrayType::get(
      IntegerType::get(function.getContext(), 8), TensorMap::parameterBytes);
  return pointee && pointee.getValue() == bytes &&
         asInt32(function.getArgAttr(index,
                                     LLVM::LLVMDialect::getAlignAttrName())) >=
             int32_t{TensorMap::parameterAlignment} &&
         function.getArgAttr(index,
                             NVVM::NVVMDialect::getGridConstantAttrName());
}

/// The argument that `attribute` names, if it is of the given kind.
static std::optional<int32_t> asArgument(Attribute attribute,
                                         ArrayRef<MlaArgumentKind> arguments,
                                         MlaArgumentKind kind) {
  std::optional<int32_t> index = asInt32(attribute);
  if (!index || size_t(*index) >= arguments.size() || arguments[*index] != kind)
    return std::nullopt;
  return index;
}

/// Fills `numbers` from a list of the same length.
static bool readNumbers(ArrayAttr list, ArrayRef<MlaArgumentKind> arguments,
                        MutableArrayRef<TensorMap::Number> numbers) {
  if (!list || list.size() != numbers.size())
    return false;
  for (auto [entry, number] : llvm::zip_equal(list, numbers)) {
    auto named = dyn_cast<DictionaryAttr>(entry);
    std::optional<int32_t> value =
        named ? asArgument(named.get("argument"), arguments, MlaArgumentI32)
              : asInt32(entry);
    if (!value)
      return false;
    (named ? number.argument : number.constant) = *value;
  }
  return true;
}

static llvm::Expected<TensorMap>
readTensorMap(Attribute attribute, ArrayRef<MlaArgumentKind> arguments) {
  using llvm::createStringError;
  auto fields = dyn_cast<DictionaryAttr>(attribute);
  if (!fields)
    return createStringError("expected a dictionary");
  TensorMap map;
  std::optional<int32_t> base =
      asArgument(fields.get("base"), arguments, MlaArgumentPointer);
  if (!base)
    return createStringError("'base' must be the index of a pointer argument");
  map.base = *base;
  map.elementBytes = asInt32(fields.get("element_bytes")).value_or(-1);
  if (!llvm::is_contained({1u, 2u, 4u}, map.elementBytes))
    return createStringError("'element_bytes' must be 1, 2 or 4");
  map.swizzleBytes = asInt32(fields.get("swizzle_bytes")).value_or(-1);
  if (!llvm::is_contained({0u, 32u, 64u, 128u}, map.swizzleBytes))
    return createStringError("'swizzle_bytes' must be 0, 32, 64 or 128");

  auto box = fields.getAs<DenseI32ArrayAttr>("box");
  if (!box || box.size() < 2 || box.size() > TensorMap::maxRank ||
      llvm::any_of(box.asArrayRef(), [](int n) { return n < 1 || n > 256; }))
    return createStringError(
        "'box' must be an array<i32> of 2 to 5 sizes from 1 to 256");
  map.rank = box.size();
  llvm::copy(box.asArrayRef(), map.box.begin());
  uint32_t rowBytes = map.box[0] * map.elementBytes;
  if (map.swizzleBytes ? rowBytes != map.swizzleBytes
                       : rowBytes % TensorMap::granule != 0)
    return createStringError(
        "the box has rows of %u bytes; expected a multiple "
        "of 16, and 'swizzle_bytes' unless that is 0",
        rowBytes);

  for (auto [name, numbers] :
       {std::pair("sizes", MutableArrayRef(map.sizes.data(), map.rank)),
        std::pair("strides",
                  MutableArrayRef(map.strides.data(), map.rank - 1))})
    if (!readNumbers(fields.getAs<ArrayAttr>(name), arguments, numbers))
      return createStringError("'%s' must list %zu, each an i32 or {argument = "
                               "the index of an i32 argument}",
                               name, numbers.size());
  for (TensorMap::Number stride : map.strides)
    if (stride.constant % TensorMap::granule)
      return createStringError("the stride %d is not a multiple of 16",
                               stride.constant);
  return map;
}

FailureOr<Kernel> mla::describeKernel(LLVM::LLVMFuncOp function, bool isHost,
                                      bool hasTensorMaps) {
  auto launch = function->getAttrOfType<DictionaryAttr>("mla.launch");
  auto threads = launch ? launch.getAs<IntegerAttr>("threads") : nullptr;
  auto shared = launch ? launch.getAs<IntegerAttr>("shared_bytes") : nullptr;
  if (!threads || !shared)
    return function.emitError(
        "'mla.launch' needs the integers 'threads' and 'shared_bytes'");
  if (function.isExternal() || function.getLinkage() != LLVM::Linkage::External)
    return function.emitError("a kernel needs a body and external linkage");

  ArrayRef<Type> types = function.getArgumentTypes();
  if (isHost) {
    if (types.size() < cpuProgramArguments ||
        !llvm::all_of(types.take_back(cpuProgramArguments),
                      [](Type type) { return type.isInteger(32); }))
      return function.emitError(
          "a cpu kernel must end with three i32 arguments: "
          "the program's id");
    types = types.drop_back(cpuProgramArguments);
  }
  while (hasTensorMaps && !types.empty() &&
         isTensorMapParameter(function, types.size() - 1))
    types = types.drop_back();

  Kernel kernel;
  kernel.name = function.getName();
  kernel.threads = threads.getValue().getLimitedValue(UINT32_MAX);
  kernel.sharedBytes = shared.getValue().getLimitedValue(UINT32_MAX);
  for (auto [index, type] : llvm::enumerate(types)) {
    std::optional<MlaArgumentKind> kind = argumentKind(type);
    if (!kind)
      return function.emitError("kernel argument ")
             << index << " is " << type
             << "; expected a pointer, i32, i64 or f32";
    if (function.getArgAttr(index, LLVM::LLVMDialect::getByValAttrName()))
      return function.emitError("kernel argument ")
             << index
             << " is 'byval', which only a tensor map may be: on sm_90, after "
                "all other arguments, of 128 bytes, aligned to 64 and "
                "'nvvm.grid_constant'";
    kernel.arguments.push_back(*kind);
  }

  Attribute listed = launch.get("tensor_maps");
  auto maps = dyn_cast_if_present<ArrayAttr>(listed);
  size_t numMaps = isHost ? 0 : function.getNumArguments() - types.size();
  if ((listed && !maps) || (maps ? maps.size() : 0) != numMaps)
    return function.emitError("'tensor_maps' must be a list with an entry for "
                              "each of the kernel's ")
           << numMaps << " tensor map parameters";
  for (size_t index = 0; index < numMaps; ++index) {
    llvm::Expected<TensorMap> map =
        readTensorMap(maps[index], kernel.arguments);
    if (!map)
      return function.emitError("tensor map ")
             << index << ": " << llvm::toString(map.takeError());
    kernel.tensorMaps.push_back(*map);
  }
  return kernel;
}
