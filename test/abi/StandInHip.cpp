// A libamdhip64 for machines with no AMD GPU. It is written against HIP's own
// header, and runs launches in the simulator. test/python/hip_stand_in.py is
// its other half.

#include "mla/mla.h"

#include <hip/hip_runtime_api.h>

#include <cstring>
#include <deque>
#include <string>
#include <vector>

/// Code objects cannot be simulated, so a test says which kernel each one is.
struct ihipModule_t {
  MlaKernelInfo info;
  MlaFunction *simulated;
};

struct ihipModuleSymbol_t {
  ihipModule_t *module;
  int device;
};

namespace {

struct Chip {
  const char *name;
  int computeUnits;
};

using Observer = void (*)(const char *kernel, int device, void *stream,
                          unsigned x, unsigned y, unsigned z, unsigned threads);

const Chip chips[] = {{"gfx950:sramecc+:xnack-", 256},
                      {"gfx942:sramecc+:xnack-", 304}};
std::deque<ihipModule_t> modules;
std::deque<ihipModuleSymbol_t> functions;
std::vector<MlaBuffer> memory;
Observer observer = nullptr;
thread_local int currentDevice = 0;
thread_local hipStreamCaptureMode captureMode = hipStreamCaptureModeGlobal;
thread_local std::string lastError;

hipError_t fail(hipError_t status, std::string message) {
  lastError = std::move(message);
  return status;
}

hipError_t check(MlaError *error) {
  if (!error)
    return hipSuccess;
  hipError_t status = fail(hipErrorLaunchFailure, mlaStringData(error));
  mlaStringFree(error);
  return status;
}

hipError_t checkDevice(int device) {
  return device >= 0 && device < std::ssize(chips)
             ? hipSuccess
             : fail(hipErrorInvalidDevice, "invalid device ordinal");
}

} // namespace

extern "C" hipError_t standInAddKernel(const char *bytes, size_t size) {
  MlaKernel *kernel = nullptr;
  MlaFunction *simulated = nullptr;
  if (hipError_t status = check(mlaKernelDeserialize(bytes, size, &kernel)))
    return status;
  if (hipError_t status = check(mlaLoad(kernel, {MlaDeviceCpu, 0}, &simulated)))
    return status;
  modules.push_back({mlaKernelInfo(kernel), simulated});
  return hipSuccess;
}

extern "C" void standInAddMemory(uint64_t address, uint64_t size) {
  memory.push_back({address, size, /*writable=*/true});
}

/// Forgets all memory, and tells `next` of each launch from now on.
extern "C" void standInReset(Observer next) {
  memory.clear();
  observer = next;
}

const char *hipGetErrorString(hipError_t) { return lastError.c_str(); }

hipError_t hipGetDevice(int *device) {
  *device = currentDevice;
  return hipSuccess;
}

hipError_t hipSetDevice(int device) {
  if (hipError_t status = checkDevice(device))
    return status;
  currentDevice = device;
  return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
  if (hipError_t status = checkDevice(device))
    return status;
  *properties = {};
  std::string("Stand-in for a gfx000").copy(properties->name, 255);
  std::string(chips[device].name).copy(properties->gcnArchName, 255);
  properties->multiProcessorCount = chips[device].computeUnits;
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute,
                                 int device) {
  if (hipError_t status = checkDevice(device))
    return status;
  if (attribute != hipDeviceAttributeMultiprocessorCount)
    return fail(hipErrorInvalidValue, "the stand-in lacks this attribute");
  *value = chips[device].computeUnits;
  return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
  std::swap(*mode, captureMode);
  return hipSuccess;
}

hipError_t hipMallocAsync(void **address, size_t size, hipStream_t) {
  if (posix_memalign(address, 256, size) != 0)
    return fail(hipErrorOutOfMemory, "out of memory");
  // NaN in every float type, so that reading it before writing it shows.
  std::memset(*address, 0xFF, size);
  standInAddMemory(reinterpret_cast<uint64_t>(*address), size);
  return hipSuccess;
}

hipError_t hipFreeAsync(void *address, hipStream_t) {
  std::erase_if(memory, [&](const MlaBuffer &buffer) {
    return buffer.address == reinterpret_cast<uint64_t>(address);
  });
  std::free(address);
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
  for (ihipModule_t &known : modules) {
    // This stops at the first difference, as the image's size is not given.
    const MlaKernelInfo &info = known.info;
    if (!std::equal(info.binary, info.binary + info.binarySize,
                    static_cast<const char *>(image), std::equal_to<>()))
      continue;
    if (!std::string(chips[currentDevice].name).starts_with(info.target))
      return fail(hipErrorNoBinaryForGpu, "the code is for another chip");
    *module = &known;
    return hipSuccess;
  }
  return fail(hipErrorInvalidImage, "the test has not added this kernel");
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module,
                                const char *name) {
  if (std::strcmp(name, module->info.name) != 0)
    return fail(hipErrorNotFound, "the code object has no such kernel");
  *function = &functions.emplace_back(module, currentDevice);
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y,
                                 unsigned z, unsigned blockX, unsigned blockY,
                                 unsigned blockZ, unsigned sharedBytes,
                                 hipStream_t stream, void **arguments,
                                 void **extra) {
  const MlaKernelInfo &info = function->module->info;
  if (function->device != currentDevice)
    return fail(hipErrorInvalidDevice, "the function is on another device");
  if (blockX != info.threads || blockY != 1 || blockZ != 1 || !x || !y || !z ||
      sharedBytes != info.sharedBytes || extra)
    return fail(hipErrorInvalidValue, "the launch does not suit the kernel");

  std::vector<uint64_t> words(info.numArguments);
  for (size_t i = 0; i < words.size(); ++i) {
    bool narrow = info.arguments[i] == MlaArgumentI32 ||
                  info.arguments[i] == MlaArgumentF32;
    std::memcpy(&words[i], arguments[i], narrow ? 4 : 8);
  }
  if (observer)
    observer(info.name, currentDevice, stream, x, y, z, blockX);
  MlaLaunch launch{{x, y, z}, words.data(),  words.size(),
                   nullptr,   memory.data(), memory.size()};
  return check(mlaLaunch(function->module->simulated, &launch));
}
