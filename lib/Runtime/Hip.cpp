// Loads and launches AMD code objects through HIP.

#include "Devices.h"
#include "HipApi.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BuryPointer.h"
#include "llvm/Support/Path.h"

#include <link.h>
#include <mutex>

using namespace llvm;
using namespace mla;

/// A loaded library in which to look up HIP's functions, or "". PyTorch brings
/// its own HIP, and a second copy would know nothing of its streams and memory.
static std::string libraryPath() {
  // A lookup in a library goes on in the libraries that it links.
  constexpr const char *torch = "libtorch_hip.so";
  if (void *loaded = dlopen(torch, RTLD_LAZY | RTLD_NOLOAD)) {
    dlclose(loaded);
    return torch;
  }
  std::string path;
  dl_iterate_phdr(
      [](dl_phdr_info *library, size_t, void *path) {
        if (!sys::path::filename(library->dlpi_name).starts_with("libamdhip64"))
          return 0;
        *static_cast<std::string *>(path) = library->dlpi_name;
        return 1;
      },
      &path);
  return path;
}

namespace {

struct Driver : hip::Api {
  /// A failure is not remembered, as the process may load HIP later.
  static Expected<const Driver &> get() {
    static std::mutex mutex;
    static std::optional<Driver> instance;
    std::lock_guard lock(mutex);
    if (instance)
      return *instance;

    std::string path = libraryPath();
    if (path.empty())
      return createStringError("cannot use HIP: this process has not loaded "
                               "libamdhip64, as PyTorch for ROCm would");
    DriverLibrary library(path);
    Driver api{};
    library.bind(api.getErrorString, {"hipGetErrorString"});
    library.bind(api.getDevice, {"hipGetDevice"});
    library.bind(api.setDevice, {"hipSetDevice"});
    library.bind(api.getDeviceProperties,
                 {"hipGetDevicePropertiesR0600", "hipGetDeviceProperties"});
    library.bind(api.deviceGetAttribute, {"hipDeviceGetAttribute"});
    library.bind(api.threadExchangeStreamCaptureMode,
                 {"hipThreadExchangeStreamCaptureMode"});
    library.bind(api.mallocAsync, {"hipMallocAsync"});
    library.bind(api.freeAsync, {"hipFreeAsync"});
    library.bind(api.moduleLoadData, {"hipModuleLoadData"});
    library.bind(api.moduleGetFunction, {"hipModuleGetFunction"});
    library.bind(api.moduleLaunchKernel, {"hipModuleLaunchKernel"});
    if (Error error = library.check("HIP"))
      return error;
    return instance.emplace(api);
  }

  Error check(int status, const Twine &action) const {
    if (status == 0)
      return Error::success();
    return createStringError("HIP failed to " + action + ": " +
                             getErrorString(status));
  }

  /// Returns the status of `call`, made with `device` as the current one.
  template <typename Call>
  int onDevice(int device, Call call) const {
    int previous = 0;
    if (int status = getDevice(&previous))
      return status;
    if (previous == device)
      return call();
    if (int status = setDevice(device))
      return status;
    scope_exit restore([&] { setDevice(previous); });
    return call();
  }
};

class HipFunction : public mla::Function {
public:
  HipFunction(const Kernel &kernel, const Driver &api, int device, void *handle)
      : Function(kernel), api(api), device(device), handle(handle) {}

private:
  Error run(const MlaLaunch &launch) const override {
    // A dispatch counts its threads in 32 bits. The other two axes are within
    // the limits that all devices share.
    if (uint64_t(launch.grid[0]) * threads > UINT32_MAX)
      return createStringError("kernel '%s' got %u programs along x; with %u "
                               "threads each, HIP's limit is %u",
                               name.c_str(), launch.grid[0], threads,
                               UINT32_MAX / threads);
    auto arguments = argumentAddresses(launch);
    int status = api.onDevice(device, [&] {
      return api.moduleLaunchKernel(handle, launch.grid[0], launch.grid[1],
                                    launch.grid[2], threads, 1, 1, sharedBytes,
                                    launch.stream, arguments.data(), nullptr);
    });
    return api.check(status, Twine("launch '") + name + "'");
  }

  const Driver &api;
  int device;
  void *handle;
};

} // namespace

Expected<DeviceInfo> mla::queryHip(int device) {
  Expected<const Driver &> api = Driver::get();
  if (!api)
    return api.takeError();
  hip::DeviceProperties properties{};
  int units = 0;
  int status = api->getDeviceProperties(&properties, device);
  if (status == 0)
    status =
        api->deviceGetAttribute(&units, hip::deviceMultiprocessorCount, device);
  if (Error error = api->check(status, "open device " + Twine(device)))
    return error;

  // The name is followed by modes, as in "gfx950:sramecc+:xnack-". The search
  // starts at the end, to stay clear of the random bytes of the device's UUID.
  StringRef bytes(properties.rest, sizeof(properties.rest));
  StringRef chip = bytes.substr(bytes.rfind("gfx")).take_while(isAlnum);
  if (chip.empty())
    return createStringError("HIP does not name the chip of device %d", device);
  return DeviceInfo{chip.str(), uint32_t(units)};
}

LoadResult mla::loadOnHip(const Kernel &kernel, int device) {
  Expected<const Driver &> api = Driver::get();
  if (!api)
    return api.takeError();

  // Loading allocates, which a stream capture would otherwise forbid.
  int mode = hip::captureModeRelaxed;
  api->threadExchangeStreamCaptureMode(&mode);
  scope_exit restore([&] { api->threadExchangeStreamCaptureMode(&mode); });

  // HIP may go on reading the image for as long as the module is loaded.
  auto image = std::make_unique<std::string>(kernel.binary);
  void *module = nullptr, *handle = nullptr;
  int status = api->onDevice(device, [&] {
    if (int status = api->moduleLoadData(&module, image->data()))
      return status;
    BuryPointer(std::move(image));
    return api->moduleGetFunction(&handle, module, kernel.name.c_str());
  });
  if (Error error = api->check(status, "load '" + kernel.name + "'"))
    return error;
  return std::make_unique<HipFunction>(kernel, *api, device, handle);
}

Expected<uint64_t> mla::allocateOnHip(int device, size_t size) {
  Expected<const Driver &> api = Driver::get();
  if (!api)
    return api.takeError();
  void *address = nullptr;
  int status = api->onDevice(
      device, [&] { return api->mallocAsync(&address, size, nullptr); });
  if (Error error = api->check(status, "allocate " + Twine(size) + " bytes"))
    return error;
  return reinterpret_cast<uint64_t>(address);
}

Error mla::deallocateOnHip(int device, uint64_t address) {
  Expected<const Driver &> api = Driver::get();
  if (!api)
    return api.takeError();
  int status = api->onDevice(device, [&] {
    return api->freeAsync(reinterpret_cast<void *>(address), nullptr);
  });
  return api->check(status, "free memory");
}
