// What each kind of device provides, and what the two GPU drivers share.

#ifndef MLA_LIB_RUNTIME_DEVICES_H
#define MLA_LIB_RUNTIME_DEVICES_H

#include "mla/Runtime/Runtime.h"

#include "llvm/ADT/SmallVector.h"

#include <dlfcn.h>

namespace mla {

using LoadResult = llvm::Expected<std::unique_ptr<Function>>;

LoadResult loadOnCpu(const Kernel &kernel);
LoadResult loadInSimulator(const Kernel &kernel);
LoadResult loadOnCuda(const Kernel &kernel, int device);
LoadResult loadOnHip(const Kernel &kernel, int device);

llvm::Expected<DeviceInfo> queryCuda(int device);
llvm::Expected<DeviceInfo> queryHip(int device);

llvm::Expected<uint64_t> allocateOnCuda(int device, size_t size);
llvm::Expected<uint64_t> allocateOnHip(int device, size_t size);
llvm::Error deallocateOnCuda(int device, uint64_t address);
llvm::Error deallocateOnHip(int device, uint64_t address);

/// A driver's library, which is opened at run time and never closed.
class DriverLibrary {
public:
  explicit DriverLibrary(const std::string &path)
      : handle(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (!handle)
      problem = dlerror();
  }

  /// Sets `function` to the first of `names` that the library has.
  template <typename Signature>
  void bind(Signature *&function, std::initializer_list<const char *> names) {
    if (!handle)
      return;
    for (const char *name : names) {
      function = reinterpret_cast<Signature *>(dlsym(handle, name));
      if (function)
        return;
    }
    problem = dlerror();
  }

  /// Says why the library or one of its functions is missing, if it is.
  llvm::Error check(llvm::StringRef driver) const {
    if (problem.empty())
      return llvm::Error::success();
    return llvm::createStringError("cannot use " + driver + ": " + problem);
  }

private:
  void *handle;
  std::string problem;
};

/// The address of each argument. A narrow value is its word's first bytes.
inline llvm::SmallVector<void *, 64>
argumentAddresses(const MlaLaunch &launch) {
  llvm::SmallVector<void *, 64> addresses;
  addresses.resize_for_overwrite(launch.numArguments);
  for (size_t i = 0; i < launch.numArguments; ++i)
    addresses[i] = const_cast<uint64_t *>(launch.arguments + i);
  return addresses;
}

} // namespace mla

#endif // MLA_LIB_RUNTIME_DEVICES_H
