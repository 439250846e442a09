// The part of HIP's API that we call, so that building needs no ROCm.
// Enumerations are ints here, and handles are plain pointers. The stand-in HIP
// library under test/ checks all of this against HIP's own headers.

#ifndef MLA_LIB_RUNTIME_HIPAPI_H
#define MLA_LIB_RUNTIME_HIPAPI_H

#include <cstddef>

namespace mla::hip {

constexpr int deviceMultiprocessorCount = 63;
constexpr int captureModeRelaxed = 2;

/// Room for any release's hipDeviceProp_t. All begin with the product's name,
/// but hold the chip's name at different offsets.
struct alignas(8) DeviceProperties {
  char productName[256];
  char rest[8192];
};

struct Api {
  const char *(*getErrorString)(int status);
  int (*getDevice)(int *device);
  int (*setDevice)(int device);
  int (*getDeviceProperties)(DeviceProperties *properties, int device);
  int (*deviceGetAttribute)(int *value, int attribute, int device);
  int (*threadExchangeStreamCaptureMode)(int *mode);
  int (*mallocAsync)(void **address, size_t size, void *stream);
  int (*freeAsync)(void *address, void *stream);
  int (*moduleLoadData)(void **module, const void *image);
  int (*moduleGetFunction)(void **function, void *module, const char *name);
  int (*moduleLaunchKernel)(void *function, unsigned gridX, unsigned gridY,
                            unsigned gridZ, unsigned blockX, unsigned blockY,
                            unsigned blockZ, unsigned sharedBytes, void *stream,
                            void **arguments, void **extra);
};

} // namespace mla::hip

#endif // MLA_LIB_RUNTIME_HIPAPI_H
