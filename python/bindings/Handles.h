// Owners for the C API's objects, and its errors as exceptions.

#ifndef MLA_BINDINGS_HANDLES_H
#define MLA_BINDINGS_HANDLES_H

#include "Array.h"

#include <memory>

namespace mla::python {

inline std::string take(MlaString *string) {
  std::string result(mlaStringData(string), mlaStringSize(string));
  mlaStringFree(string);
  return result;
}

/// A message can quote bytes of the user's file, cut at any point.
inline py::str decode(const std::string &text) {
  return py::reinterpret_steal<py::str>(PyUnicode_DecodeUTF8(
      text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

/// Releases the GIL for a call of the core. If the interpreter ends meanwhile,
/// the process waits for the call, and the thread then sleeps for good.
class InCore {
public:
  InCore();
  InCore(const InCore &) = delete;
  InCore &operator=(const InCore &) = delete;
  ~InCore() noexcept(false);

private:
  PyThreadState *state;
};

void prepareForExit();

/// Makes `call` with the GIL released, and raises its error as a `type`.
template <typename Call>
void callCore(py::handle type, Call call) {
  MlaError *error = nullptr;
  {
    InCore released;
    error = call();
  }
  if (!error)
    return;
  PyErr_SetObject(type.ptr(), decode(take(error)).ptr());
  throw py::error_already_set();
}

struct Kernel {
  explicit Kernel(MlaKernel *kernel)
      : handle(kernel, mlaKernelFree), info(mlaKernelInfo(kernel)) {}

  std::shared_ptr<MlaKernel> handle;
  MlaKernelInfo info;
};

struct Function {
  std::shared_ptr<MlaFunction> handle;
  Kernel kernel;
  MlaDevice device;
};

/// Indexed by MlaArgumentKind.
inline constexpr const char *argumentKindNames[] = {"ptr", "i32", "i64", "f32"};

void defineLaunches(py::module_ &module);

} // namespace mla::python

#endif // MLA_BINDINGS_HANDLES_H
