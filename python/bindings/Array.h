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

  const DType *dtype = nullptr;
  MlaDevice device{};
  size_t rank = 0;
  std::array<int64_t, maxRank> sizes{}, steps{};
};

struct Array : ArrayLayout {
  /// Gives nothing if `object` is no array, and throws if it is one that we
  /// cannot take.
  static std::optional<Array> view(py::handle object);
  static Array describe(py::handle object);

  /// From the first byte to the last.
  MlaBuffer extent() const;
  /// The stream on which the array's library is now queueing work.
  void *currentStream() const;

  uint64_t pointer = 0;
  bool writable = true;
  bool isTorch = false;
  const dlpack::ExchangeApi *exchange = nullptr;
  py::object owner;
};

Array makeArray(uint64_t pointer, const std::string &dtype,
                const std::vector<int64_t> &shape,
                const std::vector<int64_t> &strides, const DeviceName &device,
                py::object owner);

/// A Python or NumPy scalar, and never an array: reading one could wait.
bool isReal(py::handle object);
bool isInteger(py::handle object);

void defineArrays(py::module_ &module);

} // namespace mla::python

#endif // MLA_BINDINGS_ARRAY_H
