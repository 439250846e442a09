// One description for the arrays of PyTorch, NumPy and any DLPack producer.

#ifndef MLA_BINDINGS_ARRAY_H
#define MLA_BINDINGS_ARRAY_H

#include "Dlpack.h"

#include "mla/mla.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <array>
#include <optional>
#include <span>

inline bool operator==(MlaDevice a, MlaDevice b) {
  return a.kind == b.kind && a.index == b.index;
}

namespace mla::python {

namespace py = pybind11;

/// A device as Python spells it, such as ("cuda", 0).
using DeviceName = std::pair<std::string, int>;
MlaDevice parseDevice(const DeviceName &name);
DeviceName nameOf(MlaDevice device);

struct DType {
  const char *name;
  dlpack::DataType encoding;

  int64_t size() const { return encoding.bits * encoding.lanes / 8; }
};

/// All that a prepared launch relies on, but for the pointer.
struct ArrayLayout {
  static constexpr size_t maxRank = 8;

  std::span<const int64_t> shape() const { return {sizes.data(), rank}; }
  std::span<const int64_t> strides() const { return {steps.data(), rank}; }
  bool matches(const ArrayLayout &other) const;
  /// From the first byte to the last, if element 0 is at `pointer`.
  MlaBuffer extentAt(uint64_t pointer, bool writable = false) const;

  const DType *dtype = nullptr;
  MlaDevice device{};
  size_t rank = 0;
  std::array<int64_t, maxRank> sizes{}, steps{};
};

struct Array : ArrayLayout {
  /// Gives nothing if `object` is no array, and throws if it is one that we
  /// cannot take: BufferError if its data are not there.
  static std::optional<Array> view(py::handle object);
  /// Slower, as it always asks a tensor for the size of its storage.
  static Array describe(py::handle object);

  MlaBuffer extent() const { return extentAt(pointer, writable); }
  /// The stream on which the array's library is now queueing work.
  void *currentStream() const;

  uint64_t pointer = 0;
  bool writable = true;
  bool isTorch = false;
  py::object owner;
};

Array makeArray(uint64_t pointer, const std::string &dtype,
                const std::vector<int64_t> &shape,
                const std::vector<int64_t> &strides, const DeviceName &device,
                py::object owner);

/// A Python or NumPy scalar, and never an array: reading one could wait.
bool isReal(py::handle object);
bool isInteger(py::handle object);

/// A class that refuses to be pickled or copied. By default, pickle's oldest
/// protocols would make pybind11 end the process.
template <typename Type>
py::class_<Type> defineClass(py::module_ &module, const char *name) {
  return py::class_<Type>(module, name).def("__reduce__", [name](py::handle) {
    throw py::type_error(std::string("cannot pickle or copy mla_jit's ") +
                         name + "; make it again in the process that needs it");
  });
}

void defineArrays(py::module_ &module);

} // namespace mla::python

#endif // MLA_BINDINGS_ARRAY_H
