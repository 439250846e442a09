#include "Torch.h"

namespace mla::python::torch {
namespace {

/// Looked up once, as each launch calls some of these. Never released.
struct Api {
  static const Api &get() {
    // The GIL guards this. A static's own guard could deadlock with it.
    static const Api *instance = nullptr;
    if (!instance)
      instance = new Api;
    return *instance;
  }

  py::module_ package = py::module_::import("torch");
  py::object native = package.attr("_C");
  bool isRocm = !package.attr("version").attr("hip").is_none();
  /// A build for the CPU alone has none.
  py::object currentStream =
      py::getattr(native, "_cuda_getCurrentRawStream", py::none());
  /// TorchScript is on its way out.
  py::object isJitTracing = py::getattr(native, "_is_tracing", py::none());
  py::object countModes = native.attr("_len_torch_dispatch_stack");
  py::object isKeyIncluded =
      native.attr("_dispatch_tls_is_dispatch_key_included");
  py::object preDispatchKey = native.attr("DispatchKey").attr("PreDispatch");
};

} // namespace

static py::object call(py::handle function, py::handle argument = {}) {
  PyObject *result = argument
                         ? PyObject_CallOneArg(function.ptr(), argument.ptr())
                         : PyObject_CallNoArgs(function.ptr());
  if (!result)
    throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

MlaDeviceKind gpuKind() {
  return Api::get().isRocm ? MlaDeviceRocm : MlaDeviceCuda;
}

// DLPack's exchange table has a function for this too. But other libraries
// install tables on torch.Tensor, and some give the null stream on ROCm.
void *currentStream(int32_t deviceIndex) {
  return PyLong_AsVoidPtr(
      call(Api::get().currentStream, py::int_(deviceIndex)).ptr());
}

void checkStorage(const Array &tensor) {
  uint64_t size = tensor.extent().size;
  if (size == 0)
    return;
  uint64_t offset = tensor.owner.attr("storage_offset")().cast<uint64_t>() *
                    tensor.dtype->size();
  auto held =
      tensor.owner.attr("untyped_storage")().attr("nbytes")().cast<uint64_t>();
  if (held < offset + size)
    throw py::buffer_error("its storage has " + std::to_string(held) +
                           " bytes, and its elements need " +
                           std::to_string(offset + size));
  if (tensor.pointer == offset)
    throw py::buffer_error("its storage has no memory");
}

void refuseTracing() {
  const Api &api = Api::get();
  bool isTracing =
      !api.isJitTracing.is_none() && py::bool_(call(api.isJitTracing));
  // Modes that only watch, such as FlopCounterMode, do no harm.
  if (!isTracing && (py::bool_(call(api.countModes)) ||
                     py::bool_(call(api.isKeyIncluded, api.preDispatchKey))))
    isTracing = !py::module_::import("torch.fx.experimental.proxy_tensor")
                     .attr("get_proxy_mode")()
                     .is_none();
  if (isTracing)
    throw std::runtime_error(
        "PyTorch is tracing, and its trace would lack this launch; "
        "use mla_jit.ops.decode, or a torch.library.custom_op of your own");
}

} // namespace mla::python::torch
