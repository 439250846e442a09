// Reads where an array's elements lie. This is on the path of every call, so
// what can be known from an object's type is looked up once.

#include "Array.h"

#include "Overlap.h"
#include "Torch.h"

#include <pybind11/numpy.h>

#include <algorithm>
#include <unordered_map>

namespace mla::python {

static constexpr DType dtypes[] = {
    {"bfloat16", {dlpack::Bfloat, 16, 1}},
    {"float16", {dlpack::Float, 16, 1}},
    {"float32", {dlpack::Float, 32, 1}},
    {"int32", {dlpack::Int, 32, 1}},
    {"uint8", {dlpack::UInt, 8, 1}},
    {"float8_e4m3fn", {dlpack::E4m3fn, 8, 1}},
    {"float8_e4m3fnuz", {dlpack::E4m3fnuz, 8, 1}},
    {"float8_e8m0fnu", {dlpack::E8m0fnu, 8, 1}},
    {"float4_e2m1fn_x2", {dlpack::E2m1fn, 4, 2}},
    {"float8_e5m2", {dlpack::E5m2, 8, 1}},
    {"float8_e5m2fnuz", {dlpack::E5m2fnuz, 8, 1}},
    {"float64", {dlpack::Float, 64, 1}},
    {"int8", {dlpack::Int, 8, 1}},
    {"int16", {dlpack::Int, 16, 1}},
    {"int64", {dlpack::Int, 64, 1}},
    {"uint16", {dlpack::UInt, 16, 1}},
    {"uint32", {dlpack::UInt, 32, 1}},
    {"uint64", {dlpack::UInt, 64, 1}},
    {"bool", {dlpack::Bool, 8, 1}},
};

static const DType *findDType(const std::string &name) {
  for (const DType &dtype : dtypes)
    if (name == dtype.name)
      return &dtype;
  throw py::type_error("arrays of dtype " + name + " are not supported");
}

static const DType *findDType(dlpack::DataType encoding) {
  for (const DType &dtype : dtypes)
    if (encoding == dtype.encoding)
      return &dtype;
  throw py::type_error(
      "arrays of DLPack type code " + std::to_string(encoding.code) + " with " +
      std::to_string(encoding.bits) + " bits are not supported");
}

/// Indexed by MlaDeviceKind.
static constexpr const char *deviceKinds[] = {"cpu", "cuda", "rocm"};

MlaDevice parseDevice(const DeviceName &name) {
  const auto *kind = std::ranges::find(deviceKinds, name.first);
  if (kind == std::end(deviceKinds))
    throw py::value_error("unknown device '" + name.first +
                          "'; expected cpu, cuda or rocm");
  return {MlaDeviceKind(kind - deviceKinds),
          kind == deviceKinds ? 0 : name.second};
}

DeviceName nameOf(MlaDevice device) {
  return {deviceKinds[device.kind], device.index};
}

static void setRank(Array &array, size_t rank) {
  if (rank > Array::maxRank)
    throw py::value_error("an array has " + std::to_string(rank) +
                          " dimensions; the limit is " +
                          std::to_string(Array::maxRank));
  array.rank = rank;
}

Array makeArray(uint64_t pointer, const std::string &dtype,
                const std::vector<int64_t> &shape,
                const std::vector<int64_t> &strides, const DeviceName &device,
                py::object owner) {
  if (shape.size() != strides.size())
    throw py::value_error("shape and strides differ in length");
  Array array;
  array.pointer = pointer;
  array.dtype = findDType(dtype);
  array.device = parseDevice(device);
  setRank(array, shape.size());
  std::ranges::copy(shape, array.sizes.begin());
  std::ranges::copy(strides, array.steps.begin());
  array.owner = std::move(owner);
  return array;
}

static MlaDevice deviceOf(const dlpack::Tensor &tensor) {
  switch (tensor.deviceType) {
  case dlpack::Cpu:
  case dlpack::CudaHost:
  case dlpack::RocmHost:
    return {MlaDeviceCpu, 0};
  case dlpack::Cuda:
  case dlpack::CudaManaged:
    return {MlaDeviceCuda, tensor.deviceIndex};
  case dlpack::Rocm:
    return {MlaDeviceRocm, tensor.deviceIndex};
  }
  throw py::value_error("an array is on DLPack device type " +
                        std::to_string(tensor.deviceType) +
                        "; expected the CPU, CUDA or ROCm");
}

static Array fromTensor(const dlpack::Tensor &tensor, py::handle owner) {
  Array array;
  array.pointer = reinterpret_cast<uint64_t>(tensor.data) + tensor.byteOffset;
  array.dtype = findDType(tensor.dtype);
  array.device = deviceOf(tensor);
  setRank(array, tensor.rank);
  int64_t dense = 1;
  for (size_t axis = array.rank; axis-- > 0; dense *= tensor.shape[axis]) {
    array.sizes[axis] = tensor.shape[axis];
    array.steps[axis] = tensor.strides ? tensor.strides[axis] : dense;
  }
  array.owner = py::reinterpret_borrow<py::object>(owner);
  if (!tensor.data && array.extent().size > 0)
    throw py::buffer_error("its storage has no memory");
  return array;
}

/// We never consume the capsule, so it frees the export when it is dropped.
static Array fromDlpack(py::handle object) {
  py::object capsule;
  try {
    capsule = object.attr("__dlpack__")(
        py::arg("max_version") = py::make_tuple(dlpack::majorVersion, 1),
        py::arg("copy") = false);
  } catch (py::error_already_set &error) {
    // This is how a producer from before DLPack 1.0 answers.
    if (!error.matches(PyExc_TypeError))
      throw;
    capsule = object.attr("__dlpack__")();
  }
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor"))
    return fromTensor(*static_cast<dlpack::Tensor *>(
                          PyCapsule_GetPointer(capsule.ptr(), "dltensor")),
                      capsule);
  auto *exported = static_cast<dlpack::VersionedTensor *>(
      PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
  if (!exported)
    throw py::error_already_set();
  if (exported->major != dlpack::majorVersion)
    throw py::type_error("an array uses an unknown major version of DLPack");
  Array array = fromTensor(exported->tensor, capsule);
  array.writable = !(exported->flags & dlpack::readOnlyFlag);
  return array;
}

/// Older PyTorch releases have no exchange table, and export no fp8.
static Array fromTorchAttributes(py::handle tensor) {
  auto dtype = py::str(tensor.attr("dtype")).cast<std::string>();
  auto kind = tensor.attr("device").attr("type").cast<std::string>();
  if (kind == "meta")
    throw py::buffer_error("it is on the meta device");
  return makeArray(tensor.attr("data_ptr")().cast<uint64_t>(),
                   dtype.substr(dtype.find('.') + 1),
                   tensor.attr("shape").cast<std::vector<int64_t>>(),
                   tensor.attr("stride")().cast<std::vector<int64_t>>(),
                   {kind, tensor.attr("get_device")().cast<int>()},
                   py::reinterpret_borrow<py::object>(tensor));
}

static Array fromTorch(py::handle object,
                       const dlpack::ExchangeApi *exchange) try {
  dlpack::Tensor tensor{};
  if (exchange && exchange->tensorFromObject(object.ptr(), &tensor) != 0)
    throw py::error_already_set();
  Array array =
      exchange ? fromTensor(tensor, object) : fromTorchAttributes(object);
  array.isTorch = true;
  if (array.device.kind != MlaDeviceCpu)
    array.device.kind = torch::gpuKind();
  // Without memory, a tensor's address is its offset in its storage. Nearly all
  // real addresses are larger than any offset, and so skip a slow check.
  if (array.pointer < uint64_t{1} << 40)
    torch::checkStorage(array);
  return array;
} catch (py::error_already_set &error) {
  // Sparse, meta and functorch's tensors end up here.
  if (!error.matches(PyExc_RuntimeError))
    throw;
  auto reason = py::str(error.value()).cast<std::string>();
  throw py::buffer_error(reason.substr(0, reason.find('\n')));
}

/// Remembers `compute(type)` for each type, and keeps the type alive.
template <typename Compute>
static auto cachedForType(py::handle type, Compute compute) {
  static std::unordered_map<PyObject *, decltype(compute())> cache;
  if (auto known = cache.find(type.ptr()); known != cache.end())
    return known->second;
  auto result = compute();
  return cache[type.inc_ref().ptr()] = result;
}

/// NumPy does not export the types of ml_dtypes through DLPack.
static Array fromNumpy(py::handle object) {
  auto source = py::reinterpret_borrow<py::array>(object);
  py::dtype dtype = source.dtype();
  if (dtype.byteorder() == '>')
    throw py::type_error("big-endian arrays are not supported");
  Array array;
  array.dtype = cachedForType(py::type::handle_of(dtype), [&] {
    return findDType(dtype.attr("name").cast<std::string>());
  });
  array.pointer = reinterpret_cast<uint64_t>(source.data());
  array.writable = source.writeable();
  setRank(array, source.ndim());
  for (size_t axis = 0; axis < array.rank; ++axis) {
    if (source.strides()[axis] % array.dtype->size() != 0)
      throw py::value_error("an array's stride is not a whole number of "
                            "elements");
    array.sizes[axis] = source.shape()[axis];
    array.steps[axis] = source.strides()[axis] / array.dtype->size();
  }
  array.owner = std::move(source);
  return array;
}

namespace {
struct Producer {
  enum { None, Ours, Torch, Numpy, Dlpack } kind;
  const dlpack::ExchangeApi *exchange = nullptr;
};
} // namespace

/// Never imports `library`: if it is not loaded, the object is not its own.
static bool isInstance(py::handle object, const char *library,
                       const char *type) {
  py::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), library);
  return module && py::hasattr(module, type) &&
         py::isinstance(object, module.attr(type));
}

static Producer findProducer(py::handle object) {
  if (py::isinstance<Array>(object))
    return {Producer::Ours};
  if (isInstance(object, "numpy", "ndarray"))
    return {Producer::Numpy};
  py::handle type = py::type::handle_of(object);
  if (!isInstance(object, "torch", "Tensor"))
    return {py::hasattr(type, "__dlpack__") ? Producer::Dlpack
                                            : Producer::None};

  constexpr const char *name = "dlpack_exchange_api";
  py::object table = py::getattr(type, "__dlpack_c_exchange_api__", py::none());
  if (!PyCapsule_IsValid(table.ptr(), name))
    return {Producer::Torch};
  auto *exchange = static_cast<const dlpack::ExchangeApi *>(
      PyCapsule_GetPointer(table.ptr(), name));
  bool usable =
      exchange->major == dlpack::majorVersion && exchange->tensorFromObject;
  return {Producer::Torch, usable ? exchange : nullptr};
}

std::optional<Array> Array::view(py::handle object) {
  Producer producer = cachedForType(py::type::handle_of(object),
                                    [&] { return findProducer(object); });
  switch (producer.kind) {
  case Producer::Ours:
    return object.cast<const Array &>();
  case Producer::Torch:
    return fromTorch(object, producer.exchange);
  case Producer::Numpy:
    return fromNumpy(object);
  case Producer::Dlpack:
    return fromDlpack(object);
  case Producer::None:
    break;
  }
  return std::nullopt;
}

Array Array::describe(py::handle object) {
  if (std::optional<Array> array = view(object)) {
    if (array->isTorch && !py::isinstance<Array>(object))
      torch::checkStorage(*array);
    return std::move(*array);
  }
  throw py::type_error(
      std::string("expected a PyTorch, NumPy or DLPack array, but got ") +
      Py_TYPE(object.ptr())->tp_name);
}

bool ArrayLayout::matches(const ArrayLayout &other) const {
  if (dtype != other.dtype || device != other.device || rank != other.rank)
    return false;
  // Libraries disagree on the stride of an axis that is never stepped along.
  for (size_t axis = 0; axis < rank; ++axis)
    if (sizes[axis] != other.sizes[axis] ||
        (sizes[axis] > 1 && steps[axis] != other.steps[axis]))
      return false;
  return true;
}

MlaBuffer ArrayLayout::extentAt(uint64_t pointer, bool writable) const {
  int64_t first = 0, last = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (sizes[axis] == 0)
      return {pointer, 0, writable};
    (steps[axis] < 0 ? first : last) += (sizes[axis] - 1) * steps[axis];
  }
  return {pointer + first * dtype->size(),
          static_cast<uint64_t>((last - first + 1) * dtype->size()), writable};
}

void *Array::currentStream() const {
  return isTorch && device.kind != MlaDeviceCpu
             ? torch::currentStream(device.index)
             : nullptr;
}

bool isInteger(py::handle object) {
  return PyLong_Check(object.ptr()) || isInstance(object, "numpy", "integer");
}

bool isReal(py::handle object) {
  return PyFloat_Check(object.ptr()) || isInteger(object) ||
         isInstance(object, "numpy", "floating");
}

static void appendKey(std::vector<int64_t> &key, py::handle value) {
  enum Tag { None = -1, Number = -2, Tuple = -3 };
  if (value.is_none()) {
    key.push_back(None);
  } else if (std::optional<Array> array = Array::view(value)) {
    key.insert(key.end(), {array->dtype - dtypes, array->device.kind,
                           array->device.index, int64_t(array->pointer % 16),
                           array->writable, int64_t(array->rank)});
    key.insert(key.end(), array->shape().begin(), array->shape().end());
    key.insert(key.end(), array->strides().begin(), array->strides().end());
  } else if (PyTuple_Check(value.ptr())) {
    key.insert(key.end(), {Tuple, int64_t(py::len(value))});
    for (py::handle item : value)
      appendKey(key, item);
  } else if (isReal(value)) {
    key.push_back(Number);
  } else {
    Array::describe(value);
  }
}

static std::vector<int64_t> layoutsOf(const py::tuple &values) {
  std::vector<int64_t> key;
  key.reserve(128);
  for (py::handle value : values)
    appendKey(key, value);
  return key;
}

static py::bytes toBytes(std::span<const int64_t> key) {
  return {reinterpret_cast<const char *>(key.data()), key.size_bytes()};
}

/// A type's address stands for it. Viewing a value keeps its type alive, and
/// the key holds the named ones.
static py::tuple callKey(const py::tuple &values, const py::dict &named,
                         py::handle grid, py::handle target) {
  std::vector<int64_t> words = layoutsOf(values);
  auto addType = [&](py::handle value) {
    words.push_back(reinterpret_cast<intptr_t>(Py_TYPE(value.ptr())));
  };
  for (py::handle value : values)
    addType(value);
  py::tuple key(2 * named.size() + 3);
  size_t at = 0;
  for (auto [name, value] : named) {
    addType(value);
    key[at++] = name;
    key[at++] = value;
  }
  key[at++] = grid;
  key[at++] = target;
  key[at] = toBytes(words);
  return key;
}

static py::tuple toTuple(std::span<const int64_t> values) {
  py::tuple tuple(values.size());
  for (size_t i = 0; i < values.size(); ++i)
    tuple[i] = values[i];
  return tuple;
}

void defineArrays(py::module_ &module) {
  using namespace py::literals;
  defineClass<Array>(module, "Array")
      .def(py::init(&makeArray), "pointer"_a, "dtype"_a, "shape"_a, "strides"_a,
           "device"_a, "owner"_a = py::none())
      .def_readonly("pointer", &Array::pointer)
      .def_readonly("writable", &Array::writable)
      .def_property_readonly("dtype",
                             [](const Array &a) { return a.dtype->name; })
      .def_property_readonly("itemsize",
                             [](const Array &a) { return a.dtype->size(); })
      .def_property_readonly("shape",
                             [](const Array &a) { return toTuple(a.shape()); })
      .def_property_readonly(
          "strides", [](const Array &a) { return toTuple(a.strides()); })
      .def_property_readonly("device",
                             [](const Array &a) { return nameOf(a.device); });
  module.def("describe", &Array::describe, "array"_a);
  module.def("layout_key",
             [](const py::args &values) { return toBytes(layoutsOf(values)); });
  module.def("call_key", &callKey);
  module.def("overlap", [](const Array &a, const Array &b) {
    return a.device == b.device &&
           overlap(a, b, static_cast<int64_t>(b.pointer - a.pointer));
  });
  module.def(
      "current_stream",
      [](py::handle array) {
        return reinterpret_cast<uint64_t>(
            Array::describe(array).currentStream());
      },
      "array"_a);
}

} // namespace mla::python
