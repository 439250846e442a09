// Loads and launches PTX through NVIDIA's driver, in the primary context that
// PyTorch and the CUDA runtime use too.

#include "CudaApi.h"
#include "Devices.h"

#include "mla/Target/Target.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace mla;

namespace {

struct Driver : cuda::Api {
  Driver() : cuda::Api{} {
    library.bind(init, {"cuInit"});
    library.bind(getErrorString, {"cuGetErrorString"});
    library.bind(deviceGet, {"cuDeviceGet"});
    library.bind(deviceGetAttribute, {"cuDeviceGetAttribute"});
    library.bind(devicePrimaryCtxRetain, {"cuDevicePrimaryCtxRetain"});
    library.bind(ctxGetCurrent, {"cuCtxGetCurrent"});
    library.bind(ctxSetCurrent, {"cuCtxSetCurrent"});
    library.bind(threadExchangeStreamCaptureMode,
                 {"cuThreadExchangeStreamCaptureMode"});
    library.bind(moduleLoadDataEx, {"cuModuleLoadDataEx"});
    library.bind(moduleGetFunction, {"cuModuleGetFunction"});
    library.bind(funcSetAttribute, {"cuFuncSetAttribute"});
    library.bind(memAllocAsync, {"cuMemAllocAsync"});
    library.bind(memFreeAsync, {"cuMemFreeAsync"});
    library.bind(tensorMapEncodeTiled, {"cuTensorMapEncodeTiled"});
    library.bind(launchKernelEx, {"cuLaunchKernelEx"});
  }

  Error check(int status, const Twine &action) const {
    if (status == 0)
      return Error::success();
    const char *message = nullptr;
    getErrorString(status, &message);
    return createStringError("CUDA failed to " + action + ": " +
                             (message ? message : "unknown error"));
  }

  Expected<int> open(int ordinal) const {
    if (Error error = library.check("CUDA"))
      return error;
    int device = 0;
    int status = init(0);
    if (status == 0)
      status = deviceGet(&device, ordinal);
    if (Error error = check(status, "open device " + Twine(ordinal)))
      return error;
    return device;
  }

  /// Returns the status of `call`, made with `context` as the current one.
  template <typename Call>
  int inContext(void *context, Call call) const {
    void *previous = nullptr;
    ctxGetCurrent(&previous);
    if (previous == context)
      return call();
    if (int status = ctxSetCurrent(context))
      return status;
    scope_exit restore([&] { ctxSetCurrent(previous); });
    return call();
  }

  /// Makes `call` in a device's primary context, which then stays alive.
  Error onDevice(int ordinal, const Twine &action,
                 function_ref<int(void *context)> call) const {
    Expected<int> device = open(ordinal);
    if (!device)
      return device.takeError();
    // A stream capture would otherwise forbid anything that allocates.
    int mode = cuda::captureModeRelaxed;
    threadExchangeStreamCaptureMode(&mode);
    scope_exit restore([&] { threadExchangeStreamCaptureMode(&mode); });
    void *context = nullptr;
    int status = devicePrimaryCtxRetain(&context, *device);
    if (status == 0)
      status = inContext(context, [&] { return call(context); });
    return check(status, action);
  }

  DriverLibrary library{"libcuda.so.1"};
};

const Driver &driver() {
  static const Driver instance;
  return instance;
}

class CudaFunction : public mla::Function {
public:
  CudaFunction(const Kernel &kernel, void *context, void *handle)
      : Function(kernel), context(context), handle(handle),
        overlaps(!findGpuTarget(kernel.target)->awaitPrevious.empty()) {}

private:
  int encode(const TensorMap &map, const TensorMap::Tensor &tensor,
             cuda::EncodedTensorMap &encoded) const {
    constexpr uint32_t steps[TensorMap::maxRank] = {1, 1, 1, 1, 1};
    // A cache's rows are an odd number of 128-byte lines, so a wider promotion
    // would fetch parts of rows that nobody asked for.
    return api.tensorMapEncodeTiled(
        &encoded, cuda::tensorMapDataType(map.elementBytes), map.rank,
        llvm::bit_cast<void *>(tensor.address), tensor.sizes.data(),
        tensor.strides.data(), map.box.data(), steps,
        cuda::tensorMapInterleaveNone, cuda::tensorMapSwizzle(map.swizzleBytes),
        cuda::tensorMapL2Promotion128, cuda::tensorMapFillZeros);
  }

  Error run(const MlaLaunch &launch) const override {
    cuda::LaunchAttribute overlap{cuda::launchProgrammaticStreamSerialization,
                                  {1}};
    cuda::LaunchConfig config{{launch.grid[0], launch.grid[1], launch.grid[2]},
                              {threads, 1, 1},
                              sharedBytes,
                              launch.stream,
                              &overlap,
                              overlaps};
    auto arguments = argumentAddresses(launch);
    std::vector<cuda::EncodedTensorMap> encodedMaps(tensorMaps.size());
    std::string refused;
    int status = api.inContext(context, [&] {
      for (auto [map, encoded] : zip_equal(tensorMaps, encodedMaps)) {
        arguments.push_back(&encoded);
        auto tensor = map.tensorOf(launch.arguments);
        if (int refusal = tensor ? encode(map, *tensor, encoded) : 0) {
          refused = " with " + map.describe(*tensor);
          return refusal;
        }
      }
      return api.launchKernelEx(&config, handle, arguments.data(), nullptr);
    });
    return api.check(status, Twine("launch '") + name + "'" + refused);
  }

  const Driver &api = driver();
  void *context;
  void *handle;
  /// A kernel that begins by waiting for the one before it may be launched
  /// ahead of that one's end.
  bool overlaps;
};

} // namespace

Expected<DeviceInfo> mla::queryCuda(int ordinal) {
  const Driver &api = driver();
  Expected<int> device = api.open(ordinal);
  if (!device)
    return device.takeError();
  int major = 0, minor = 0, units = 0, sharedBytes = 0, kilohertz = 0,
      busBits = 0;
  for (auto [value, attribute] :
       {std::pair(&major, cuda::deviceComputeCapabilityMajor),
        std::pair(&minor, cuda::deviceComputeCapabilityMinor),
        std::pair(&units, cuda::deviceMultiprocessorCount),
        std::pair(&kilohertz, cuda::deviceMemoryKilohertz),
        std::pair(&busBits, cuda::deviceMemoryBusBits),
        std::pair(&sharedBytes, cuda::deviceMaxSharedBytesPerBlockOptIn)})
    if (Error error =
            api.check(api.deviceGetAttribute(value, attribute, *device),
                      "describe device " + Twine(ordinal)))
      return error;
  DeviceInfo info{formatv("sm_{0}{1}", major, minor), uint32_t(units)};
  info.sharedBytes = sharedBytes;
  // Data moves on both edges of the clock.
  info.gigabytesPerSecond = int64_t{2} * kilohertz * (busBits / 8) / 1'000'000;
  // The driver assembles PTX for any later card, unless it is for one alone.
  if (major * 10 + minor > 80)
    info.targets.emplace_back("sm_80");
  return info;
}

LoadResult mla::loadOnCuda(const Kernel &kernel, int ordinal) {
  const Driver &api = driver();
  void *context = nullptr, *module = nullptr, *handle = nullptr;
  char log[4096] = "";
  int options[] = {cuda::jitErrorLogBuffer, cuda::jitErrorLogBufferSize};
  void *values[] = {log, reinterpret_cast<void *>(sizeof(log) - 1)};
  auto load = [&](void *primary) {
    context = primary;
    if (int status = api.moduleLoadDataEx(&module, kernel.binary.c_str(),
                                          std::size(options), options, values))
      return status;
    if (int status =
            api.moduleGetFunction(&handle, module, kernel.name.c_str()))
      return status;
    return api.funcSetAttribute(handle, cuda::functionMaxDynamicSharedBytes,
                                static_cast<int>(kernel.sharedBytes));
  };
  if (Error error = api.onDevice(ordinal, "load '" + kernel.name + "'", load))
    return createStringError(
        StringRef(toString(std::move(error)) + "\n" + log).rtrim());
  return std::make_unique<CudaFunction>(kernel, context, handle);
}

Expected<uint64_t> mla::allocateOnCuda(int ordinal, size_t size) {
  unsigned long long address = 0;
  if (Error error = driver().onDevice(
          ordinal, "allocate " + Twine(size) + " bytes", [&](void *) {
            return driver().memAllocAsync(&address, size, nullptr);
          }))
    return error;
  return address;
}

Error mla::deallocateOnCuda(int ordinal, uint64_t address) {
  return driver().onDevice(ordinal, "free memory", [&](void *) {
    return driver().memFreeAsync(address, nullptr);
  });
}
