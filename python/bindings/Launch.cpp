// Turns Python values into a kernel's argument words, and launches.
//
// A prepared launch holds those words ready. Running it only checks the values
// that change between calls, and writes them into their slots.

#include "Handles.h"
#include "Overlap.h"
#include "Torch.h"

#include <bit>
#include <chrono>
#include <span>

namespace mla::python {
namespace {

struct Slot {
  size_t index;
  int64_t offset;
};

/// What a run-time value must be.
struct Expect {
  enum Kind { Nothing, Pointer, Real, Integer } kind;
  ArrayLayout layout{};
  uint64_t alignment = 1;
  bool written = false;
  std::string name;
  /// The values whose rows this one's may replace, one for one.
  std::vector<size_t> inPlaceOf;
};

using Stream = std::optional<uint64_t>;
using Values = std::span<PyObject *const>;
using LaunchSpec = std::tuple<Function, std::vector<int64_t>, py::sequence>;

class Prepared {
public:
  Prepared(const std::vector<LaunchSpec> &specs, const py::sequence &expected);

  bool run(Values values, Stream stream) const;
  py::object launcher(const py::tuple &values, size_t fixed,
                      Stream stream) const;
  double timeBareLaunches(const py::tuple &values, int repeats) const;
  std::vector<MlaStatistics> simulate(const py::tuple &values) const;

private:
  struct Launch {
    Function function;
    std::array<uint32_t, 3> grid;
    size_t firstWord;
  };
  struct Patch {
    size_t word;
    MlaArgumentKind kind;
    int64_t offset;
  };
  struct Input {
    Expect expect;
    std::vector<Patch> patches;
    /// An array's extent, if its pointer were 0.
    MlaBuffer extent{};
    /// A launcher's own value. It is not read again if it `isBound`.
    py::object held;
    bool isBound = false;
  };
  /// One call's own copy of all that can change.
  struct Call {
    std::vector<uint64_t> words;
    std::vector<MlaBuffer> buffers;
    /// A DLPack array's memory is only promised for the life of its export.
    std::vector<py::object> exports;
    void *stream = nullptr;
  };

  void addLaunch(const LaunchSpec &spec);
  void addArgument(py::handle value, MlaArgumentKind kind,
                   const std::string &label);
  void addSlot(Slot slot, MlaArgumentKind kind, const std::string &label);
  void checkDevice(MlaDevice found, const std::string &label) const;
  std::optional<Call> bind(Values values, Stream stream) const;
  void checkOverlaps(const Call &call) const;
  static MlaLaunch toC(const Launch &launch, const Call &call);
  MlaError *launchAll(const Call &call) const;

  std::vector<Launch> launches;
  std::vector<Input> inputs;
  /// How many of the inputs a call gives.
  size_t numGiven = 0;
  /// The pairs of inputs that the launches use, of which the first is written.
  std::vector<std::pair<size_t, size_t>> mustBeApart;
  /// Each input's pointer, and then the launches' arguments.
  std::vector<uint64_t> words;
  std::vector<Array> fixedArrays;
  MlaDevice device{};
};

} // namespace

/// Owned by the module.
static py::handle overlapError;

static Values itemsOf(const py::tuple &values) {
  return {PySequence_Fast_ITEMS(values.ptr()), values.size()};
}

/// The word for a number, or nothing if the number does not fit `kind`.
static std::optional<uint64_t> encode(py::handle number, MlaArgumentKind kind) {
  if (kind == MlaArgumentF32)
    return std::bit_cast<uint32_t>(number.cast<float>());
  int overflow = 0;
  int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow || (kind == MlaArgumentI32 && !std::in_range<int32_t>(value)))
    return std::nullopt;
  return kind == MlaArgumentI32 ? uint64_t{static_cast<uint32_t>(value)}
                                : static_cast<uint64_t>(value);
}

static Expect parseExpectation(py::handle entry) {
  if (entry.is_none())
    return {Expect::Nothing};
  if (entry.is(py::type::handle_of(py::float_())))
    return {Expect::Real};
  if (entry.is(py::type::handle_of(py::int_())))
    return {Expect::Integer};
  if (!py::isinstance<Expect>(entry))
    throw py::type_error("each expectation is an Expect, float, int or None");
  return entry.cast<Expect>();
}

Prepared::Prepared(const std::vector<LaunchSpec> &specs,
                   const py::sequence &expected) {
  for (py::object entry : expected)
    inputs.push_back({parseExpectation(entry), {}});
  numGiven = inputs.size();
  words.resize(inputs.size());
  if (!specs.empty())
    device = std::get<Function>(specs.front()).device;
  for (const LaunchSpec &spec : specs)
    addLaunch(spec);

  std::vector<size_t> used;
  for (size_t i = 0; i < inputs.size(); ++i)
    if (Input &input = inputs[i];
        input.expect.kind == Expect::Pointer && !input.patches.empty()) {
      input.extent = input.expect.layout.extentAt(0);
      used.push_back(i);
    }
  for (size_t i : used)
    for (size_t j : used)
      if (inputs[i].expect.written && (!inputs[j].expect.written || i < j))
        mustBeApart.emplace_back(i, j);
}

void Prepared::checkDevice(MlaDevice found, const std::string &label) const {
  auto spell = [](MlaDevice device) {
    auto [kind, index] = nameOf(device);
    return device.kind == MlaDeviceCpu ? kind
                                       : kind + ":" + std::to_string(index);
  };
  if (found != device)
    throw py::value_error(label + " is on " + spell(found) + "; expected " +
                          spell(device));
}

void Prepared::addLaunch(const LaunchSpec &spec) {
  const auto &[function, sizes, arguments] = spec;
  const MlaKernelInfo &info = function.kernel.info;
  std::string name = std::string("kernel '") + info.name + "'";
  checkDevice(function.device, name);

  std::array<uint32_t, 3> grid = {1, 1, 1};
  if (sizes.empty() || sizes.size() > grid.size() ||
      !std::ranges::all_of(sizes, std::in_range<uint32_t, int64_t>))
    throw py::value_error("the grid of " + name + " is " +
                          py::repr(py::cast(sizes)).cast<std::string>() +
                          "; expected one to three sizes from 0 to 2^31 - 1");
  std::ranges::copy(sizes, grid.begin());
  if (arguments.size() != info.numArguments)
    throw py::type_error(name + " takes " + std::to_string(info.numArguments) +
                         " arguments, but got " +
                         std::to_string(arguments.size()));

  launches.push_back({function, grid, words.size()});
  for (size_t i = 0; i < info.numArguments; ++i)
    addArgument(py::object(arguments[i]), info.arguments[i],
                "argument " + std::to_string(i) + " (" +
                    argumentKindNames[info.arguments[i]] + ") of " + name);
}

void Prepared::addArgument(py::handle value, MlaArgumentKind kind,
                           const std::string &label) {
  if (py::isinstance<Slot>(value))
    return addSlot(value.cast<Slot>(), kind, label);
  auto wrongType = [&](const char *expected) {
    return py::type_error(label + " is " + Py_TYPE(value.ptr())->tp_name +
                          "; expected " + expected);
  };
  if (kind != MlaArgumentPointer) {
    if (kind == MlaArgumentF32 ? !isReal(value) : !isInteger(value))
      throw wrongType(kind == MlaArgumentF32 ? "a number" : "an integer");
    std::optional<uint64_t> word = encode(value, kind);
    if (!word)
      throw py::value_error(label + " cannot hold " +
                            py::str(value).cast<std::string>());
    return words.push_back(*word);
  }
  if (value.is_none())
    return words.push_back(0);
  std::optional<Array> array = Array::view(value);
  if (!array)
    throw wrongType("an array or None");
  checkDevice(array->device, label);
  words.push_back(array->pointer);
  fixedArrays.push_back(std::move(*array));
}

void Prepared::addSlot(Slot slot, MlaArgumentKind kind,
                       const std::string &label) {
  if (slot.index >= inputs.size())
    throw py::value_error(label + " names run-time value " +
                          std::to_string(slot.index) + ", but there are " +
                          std::to_string(inputs.size()));
  Input &input = inputs[slot.index];
  Expect::Kind needed = kind == MlaArgumentPointer ? Expect::Pointer
                        : kind == MlaArgumentF32   ? Expect::Real
                                                   : Expect::Integer;
  bool isNull =
      needed == Expect::Pointer && input.expect.kind == Expect::Nothing;
  if (input.expect.kind != needed && !isNull)
    throw py::type_error(label + " cannot take run-time value " +
                         std::to_string(slot.index));
  if (input.expect.kind == Expect::Pointer)
    checkDevice(input.expect.layout.device, label);
  input.patches.push_back({words.size(), kind, slot.offset});
  words.push_back(0);
}

/// An array that we cannot take is one more that is not as expected. The
/// caller's own checks then say why, and know its name.
static std::optional<Array> viewIfUsable(py::handle value) try {
  return Array::view(value);
} catch (const py::builtin_exception &) {
  return std::nullopt;
}

std::optional<Prepared::Call> Prepared::bind(Values values,
                                             Stream stream) const {
  if (values.size() != numGiven)
    throw py::type_error("expected " + std::to_string(numGiven) +
                         " values, but got " + std::to_string(values.size()));
  Call call{words};
  bool hasTensors = false;
  if (device.kind == MlaDeviceCpu)
    call.buffers.reserve(inputs.size());
  auto use = [&](const Array &array) {
    hasTensors |= array.isTorch;
    if (device.kind == MlaDeviceCpu)
      call.buffers.push_back(array.extent());
    else if (!stream && array.isTorch)
      stream = reinterpret_cast<uint64_t>(array.currentStream());
  };

  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto &[expect, patches, extent, held, isBound] = inputs[i];
    if (isBound)
      continue;
    py::handle value = i < numGiven ? values[i] : held.ptr();
    if (expect.kind == Expect::Nothing) {
      if (!value.is_none())
        return std::nullopt;
    } else if (expect.kind == Expect::Pointer) {
      std::optional<Array> array = viewIfUsable(value);
      if (!array || !array->matches(expect.layout) ||
          array->pointer % expect.alignment != 0 ||
          (expect.written && !array->writable))
        return std::nullopt;
      array->writable = expect.written;
      use(*array);
      if (!array->owner.is(value))
        call.exports.push_back(std::move(array->owner));
      call.words[i] = array->pointer;
      for (const Patch &patch : patches)
        call.words[patch.word] = array->pointer + patch.offset;
    } else {
      if (expect.kind == Expect::Real ? !isReal(value) : !isInteger(value))
        return std::nullopt;
      for (const Patch &patch : patches) {
        std::optional<uint64_t> word = encode(value, patch.kind);
        if (!word)
          return std::nullopt;
        call.words[patch.word] = *word;
      }
    }
  }
  for (const Array &array : fixedArrays)
    use(array);
  if (hasTensors)
    torch::refuseTracing();
  checkOverlaps(call);
  call.stream = reinterpret_cast<void *>(stream.value_or(0));
  return call;
}

void Prepared::checkOverlaps(const Call &call) const {
  for (auto [i, j] : mustBeApart) {
    uint64_t begin = call.words[i] + inputs[i].extent.address;
    uint64_t otherBegin = call.words[j] + inputs[j].extent.address;
    if (begin >= otherBegin + inputs[j].extent.size ||
        otherBegin >= begin + inputs[i].extent.size)
      continue;
    const Expect &written = inputs[i].expect, &other = inputs[j].expect;
    auto distance = static_cast<int64_t>(call.words[j] - call.words[i]);
    bool mayBeInPlace = std::ranges::count(written.inPlaceOf, j) > 0;
    if (mayBeInPlace && rowsCorrespond(written.layout, other.layout, distance))
      continue;
    if (!overlap(written.layout, other.layout, distance))
      continue;
    std::string message = written.name + " overlaps " + other.name +
                          "; expected memory of its own";
    if (mayBeInPlace)
      message += ", or each row in the place of the same row of " + other.name;
    PyErr_SetString(overlapError.ptr(), message.c_str());
    throw py::error_already_set();
  }
}

MlaLaunch Prepared::toC(const Launch &launch, const Call &call) {
  const auto &[function, grid, firstWord] = launch;
  return {{grid[0], grid[1], grid[2]},
          call.words.data() + firstWord,
          function.kernel.info.numArguments,
          call.stream,
          call.buffers.data(),
          call.buffers.size()};
}

MlaError *Prepared::launchAll(const Call &call) const {
  for (const Launch &launch : launches) {
    MlaLaunch bound = toC(launch, call);
    if (MlaError *error = mlaLaunch(launch.function.handle.get(), &bound))
      return error;
  }
  return nullptr;
}

bool Prepared::run(Values values, Stream stream) const {
  std::optional<Call> call = bind(values, stream);
  if (call)
    callCore(PyExc_RuntimeError, [&] { return launchAll(*call); });
  return call.has_value();
}

using Launcher = std::pair<Prepared, Stream>;

/// pybind11's dispatch would be a good part of a warm call's time.
static PyObject *callLauncher(PyObject *capsule, PyObject *const *values,
                              Py_ssize_t count) {
  const auto &[prepared, stream] =
      *static_cast<Launcher *>(PyCapsule_GetPointer(capsule, nullptr));
  try {
    return PyBool_FromLong(prepared.run({values, size_t(count)}, stream));
  } catch (py::error_already_set &error) {
    error.restore();
  } catch (const py::builtin_exception &error) {
    error.set_error();
  } catch (const std::exception &error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

py::object Prepared::launcher(const py::tuple &values, size_t fixed,
                              Stream stream) const {
  std::optional<Call> call = bind(itemsOf(values), uint64_t{0});
  if (!call || fixed > inputs.size())
    throw py::value_error("a launcher needs the expected values");
  Prepared rest = *this;
  rest.words = call->words;
  rest.numGiven = inputs.size() - fixed;
  for (size_t i = rest.numGiven; i < inputs.size(); ++i) {
    Input &input = rest.inputs[i];
    input.held = values[i];
    // Another library may move its array's elements, so we ask it each time.
    bool isOurs = py::isinstance<Array>(input.held);
    input.isBound = isOurs || input.expect.kind != Expect::Pointer;
    if (isOurs)
      rest.fixedArrays.emplace_back(input.held.cast<Array>()).writable =
          input.expect.written;
  }
  static PyMethodDef method{
      "launch",
      reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(callLauncher)),
      METH_FASTCALL, nullptr};
  py::capsule state(new Launcher(std::move(rest), stream), [](void *launcher) {
    delete static_cast<Launcher *>(launcher);
  });
  return py::reinterpret_steal<py::object>(
      PyCFunction_New(&method, state.ptr()));
}

double Prepared::timeBareLaunches(const py::tuple &values, int repeats) const {
  std::optional<Call> call = bind(itemsOf(values), std::nullopt);
  if (!call || repeats < 1)
    throw py::value_error("timing needs the expected values and a repeat");
  std::chrono::duration<double> elapsed{};
  callCore(PyExc_RuntimeError, [&] {
    MlaError *error = nullptr;
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats && !error; ++i)
      error = launchAll(*call);
    elapsed = std::chrono::steady_clock::now() - start;
    return error;
  });
  return elapsed.count() / repeats;
}

std::vector<MlaStatistics> Prepared::simulate(const py::tuple &values) const {
  std::optional<Call> call = bind(itemsOf(values), std::nullopt);
  if (!call || device.kind != MlaDeviceCpu)
    throw py::value_error("simulating needs the expected values, on the host");
  std::vector<MlaStatistics> statistics;
  for (const Launch &launch : launches) {
    MlaLaunch bound = toC(launch, *call);
    callCore(PyExc_RuntimeError, [&] {
      return mlaSimulate(launch.function.kernel.handle.get(), &bound,
                         &statistics.emplace_back());
    });
  }
  return statistics;
}

static Expect expectLike(py::handle like, uint64_t alignment, bool written,
                         std::string name, std::vector<size_t> inPlaceOf) {
  if (!std::has_single_bit(alignment))
    throw py::value_error("alignment must be a power of two");
  return {Expect::Pointer, Array::describe(like), alignment,
          written,         std::move(name),       std::move(inPlaceOf)};
}

void defineLaunches(py::module_ &module) {
  using namespace py::literals;
  overlapError = PyErr_NewException("mla_jit._core.OverlapError",
                                    PyExc_ValueError, nullptr);
  module.attr("OverlapError") = overlapError;
  defineClass<Function>(module, "Function")
      .def_readonly("kernel", &Function::kernel)
      .def_property_readonly(
          "device", [](const Function &self) { return nameOf(self.device); })
      .def(
          "launch",
          [](const Function &self, const std::vector<int64_t> &grid,
             const py::sequence &arguments, Stream stream) {
            Prepared({{self, grid, arguments}}, py::tuple()).run({}, stream);
          },
          "grid"_a, "arguments"_a, "stream"_a = py::none());
  defineClass<Slot>(module, "Slot")
      .def(py::init<size_t, int64_t>(), "index"_a, "offset"_a = 0);
  defineClass<Expect>(module, "Expect")
      .def(py::init(&expectLike), "like"_a, "alignment"_a = 16,
           "written"_a = false, "name"_a = "an array",
           "in_place_of"_a = py::tuple())
      .def_readonly("alignment", &Expect::alignment);
  defineClass<MlaStatistics>(module, "Statistics")
      .def_readonly("ideal_cycles", &MlaStatistics::idealCycles)
      .def_readonly("conflict_cycles", &MlaStatistics::conflictCycles)
      .def_readonly("least_bytes_in_flight",
                    &MlaStatistics::leastBytesInFlight);
  defineClass<Prepared>(module, "Prepared")
      .def(py::init<const std::vector<LaunchSpec> &, const py::sequence &>(),
           "launches"_a, "expected"_a)
      .def(
          "run",
          [](const Prepared &self, const py::tuple &values, Stream stream) {
            return self.run(itemsOf(values), stream);
          },
          "values"_a, "stream"_a = py::none())
      .def("launcher", &Prepared::launcher, "values"_a, "fixed"_a, "stream"_a)
      .def("simulate", &Prepared::simulate, "values"_a)
      .def("time_bare_launches", &Prepared::timeBareLaunches, "values"_a,
           "repeats"_a);
}

} // namespace mla::python
