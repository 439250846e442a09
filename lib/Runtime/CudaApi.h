// The part of CUDA's driver API that we call, so that building needs no CUDA.
// Enumerations are ints here, and handles are plain pointers.

#ifndef MLA_LIB_RUNTIME_CUDAAPI_H
#define MLA_LIB_RUNTIME_CUDAAPI_H

#include <cstddef>

namespace mla::cuda {

constexpr int deviceMultiprocessorCount = 16;
constexpr int deviceComputeCapabilityMajor = 75;
constexpr int deviceComputeCapabilityMinor = 76;
constexpr int functionMaxDynamicSharedBytes = 8;
constexpr int jitErrorLogBuffer = 5;
constexpr int jitErrorLogBufferSize = 6;
constexpr int launchProgrammaticStreamSerialization = 6;
constexpr int captureModeRelaxed = 2;

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned sharedBytes;
  void *stream;
  LaunchAttribute *attributes;
  unsigned numAttributes;
};

struct Api {
  int (*init)(unsigned flags);
  int (*getErrorString)(int status, const char **message);
  int (*deviceGet)(int *device, int ordinal);
  int (*deviceGetAttribute)(int *value, int attribute, int device);
  int (*devicePrimaryCtxRetain)(void **context, int device);
  int (*ctxGetCurrent)(void **context);
  int (*ctxSetCurrent)(void *context);
  int (*threadExchangeStreamCaptureMode)(int *mode);
  int (*moduleLoadDataEx)(void **module, const void *image, unsigned numOptions,
                          int *options, void **values);
  int (*moduleGetFunction)(void **function, void *module, const char *name);
  int (*funcSetAttribute)(void *function, int attribute, int value);
  int (*memAllocAsync)(unsigned long long *address, size_t size, void *stream);
  int (*memFreeAsync)(unsigned long long address, void *stream);
  int (*launchKernelEx)(const LaunchConfig *config, void *function,
                        void **arguments, void **extra);
};

} // namespace mla::cuda

#endif // MLA_LIB_RUNTIME_CUDAAPI_H
