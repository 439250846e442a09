// mla_jit._core: the core's C API for Python. It includes nothing of LLVM, and
// is documented in _core.pyi.

#include "Handles.h"

#include <map>
#include <span>

using namespace mla::python;
using namespace pybind11::literals;

using Params = std::map<std::string, std::string>;

/// Owned by the module.
static py::handle compileError;

/// Calls `use` on an MlaSource, with the GIL released.
template <typename Use>
static void withSource(const std::string &text, const std::string &target,
                       const std::string &entry, const Params &params,
                       const std::string &filename, Use use) {
  std::vector<std::string> settings;
  for (const auto &[name, value] : params) {
    if (name.find('=') != std::string::npos)
      throw py::value_error("the parameter name '" + name + "' contains '='");
    settings.push_back(std::string(name).append("=").append(value));
  }
  // A C string would silently end there.
  auto checked = [](const std::string &string) {
    if (string.find('\0') != std::string::npos)
      throw py::value_error("a name or a parameter contains a NUL character");
    return string.c_str();
  };
  std::vector<const char *> pointers(settings.size());
  std::ranges::transform(settings, pointers.begin(), checked);
  MlaSource source{text.data(),     text.size(),    checked(filename),
                   checked(target), checked(entry), pointers.data(),
                   pointers.size()};
  callCore(compileError, [&] { return use(&source); });
}

static Kernel compile(const std::string &text, const std::string &target,
                      const std::string &entry, const Params &params,
                      const std::string &filename) {
  MlaKernel *kernel = nullptr;
  withSource(text, target, entry, params, filename,
             [&](MlaSource *source) { return mlaCompile(source, &kernel); });
  return Kernel(kernel);
}

static py::object passNames(const std::string &text, const std::string &target,
                            const std::string &entry, const Params &params,
                            const std::string &filename) {
  MlaString *names = nullptr;
  withSource(text, target, entry, params, filename,
             [&](MlaSource *source) { return mlaPassNames(source, &names); });
  return decode(take(names)).attr("split")();
}

static py::str irAfter(const std::string &pass, const std::string &text,
                       const std::string &target, const std::string &entry,
                       const Params &params, const std::string &filename,
                       bool locations) {
  MlaString *ir = nullptr;
  withSource(text, target, entry, params, filename, [&](MlaSource *source) {
    return mlaIrAfter(source, pass.c_str(), locations, &ir);
  });
  return decode(take(ir));
}

template <MlaError *(*print)(const MlaKernel *, MlaString **)>
static py::str textOf(const Kernel &kernel) {
  MlaString *text = nullptr;
  callCore(compileError, [&] { return print(kernel.handle.get(), &text); });
  return decode(take(text));
}

static Kernel fromBytes(const py::bytes &data) {
  std::string_view bytes = data;
  MlaKernel *kernel = nullptr;
  callCore(PyExc_ValueError, [&] {
    return mlaKernelDeserialize(bytes.data(), bytes.size(), &kernel);
  });
  return Kernel(kernel);
}

static Function load(const Kernel &kernel, const DeviceName &name) {
  MlaDevice device = parseDevice(name);
  MlaFunction *function = nullptr;
  callCore(PyExc_RuntimeError,
           [&] { return mlaLoad(kernel.handle.get(), device, &function); });
  return {{function, mlaFunctionFree}, kernel, device};
}

static py::tuple argumentKinds(const Kernel &kernel) {
  py::tuple kinds(kernel.info.numArguments);
  for (size_t i = 0; i < kinds.size(); ++i)
    kinds[i] = argumentKindNames[kernel.info.arguments[i]];
  return kinds;
}

static py::tuple toPython(const MlaTarget &target) {
  return py::make_tuple(target.name, target.computeUnits, target.sharedBytes,
                        target.dies, target.gigabytesPerSecond);
}

static py::list targets() {
  size_t count = 0;
  const MlaTarget *first = mlaTargets(&count);
  py::list all;
  for (const MlaTarget &target : std::span(first, count))
    all.append(toPython(target));
  return all;
}

static py::list deviceTargets(const DeviceName &name) {
  MlaDevice device = parseDevice(name);
  py::list all;
  for (size_t rank = 0;; ++rank) {
    MlaTarget target{};
    callCore(PyExc_RuntimeError,
             [&] { return mlaDeviceTarget(device, rank, &target); });
    if (!target.name)
      return all;
    all.append(toPython(target));
  }
}

static py::tuple queryDevice(const DeviceName &name) {
  MlaDevice device = parseDevice(name);
  MlaDeviceInfo info{};
  callCore(PyExc_RuntimeError, [&] { return mlaQueryDevice(device, &info); });
  return py::make_tuple(std::string(info.chip), info.computeUnits);
}

static Array allocate(size_t size, const DeviceName &name) {
  struct Allocation {
    // A destructor has nobody to report to.
    ~Allocation() { mlaStringFree(mlaDeallocate(device, address)); }

    MlaDevice device;
    uint64_t address = 0;
  };
  auto memory = std::make_unique<Allocation>(parseDevice(name));
  callCore(PyExc_RuntimeError,
           [&] { return mlaAllocate(memory->device, size, &memory->address); });
  uint64_t address = memory->address;
  py::capsule owner(memory.release(), [](void *owned) {
    delete static_cast<Allocation *>(owned);
  });
  return makeArray(address, "uint8", {static_cast<int64_t>(size)}, {1}, name,
                   owner);
}

template <auto field>
static auto infoField(const Kernel &kernel) {
  return kernel.info.*field;
}

PYBIND11_MODULE(_core, module) {
  prepareForExit();
  module.attr("BUILD_ID") = mlaBuildId();
  compileError =
      PyErr_NewException("mla_jit.CompileError", PyExc_ValueError, nullptr);
  module.attr("CompileError") = compileError;
  defineArrays(module);

  defineClass<Kernel>(module, "Kernel")
      .def_property_readonly("target", infoField<&MlaKernelInfo::target>)
      .def_property_readonly("name", infoField<&MlaKernelInfo::name>)
      .def_property_readonly("threads", infoField<&MlaKernelInfo::threads>)
      .def_property_readonly("shared_bytes",
                             infoField<&MlaKernelInfo::sharedBytes>)
      .def_property_readonly("argument_kinds", argumentKinds)
      .def_property_readonly("binary",
                             [](const Kernel &self) {
                               return py::bytes(self.info.binary,
                                                self.info.binarySize);
                             })
      .def("llvm_ir", textOf<mlaKernelLlvmIr>)
      .def("assembly", textOf<mlaKernelAssembly>)
      .def("signature_json",
           [](const Kernel &self) {
             return take(mlaKernelSignature(self.handle.get()));
           })
      .def("remarks",
           [](const Kernel &self) {
             return take(mlaKernelRemarks(self.handle.get()));
           })
      .def("tensor_maps_json",
           [](const Kernel &self) {
             return take(mlaKernelTensorMaps(self.handle.get()));
           })
      .def("to_bytes",
           [](const Kernel &self) {
             return py::bytes(take(mlaKernelSerialize(self.handle.get())));
           })
      .def_static("from_bytes", fromBytes, "data"_a)
      .def("load", load, "device"_a);
  defineLaunches(module);

  module.def("allocate", allocate, "size"_a, "device"_a);
  module.def("targets", targets);
  module.def("device_targets", deviceTargets, "device"_a);
  module.def("query_device", queryDevice, "device"_a);
  module.def("compile", compile, "source"_a, "target"_a, "entry"_a = "",
             "params"_a = py::dict(), "filename"_a = "<source>");
  module.def("ir_after", irAfter, "pass_name"_a, "source"_a, "target"_a,
             "entry"_a = "", "params"_a = py::dict(), "filename"_a = "<source>",
             "locations"_a = false);
  module.def("pass_names", passNames, "source"_a, "target"_a, "entry"_a = "",
             "params"_a = py::dict(), "filename"_a = "<source>");
}
