// The part of CUDA's driver API that we call, so that building needs no CUDA.
// Enumerations are ints here, and handles are plain pointers.

#ifndef MLA_LIB_RUNTIME_CUDAAPI_H
#define MLA_LIB_RUNTIME_CUDAAPI_H

#include <cstddef>
#include <cstdint>

namespace mla::cuda {

constexpr int deviceMultiprocessorCount = 16;
constexpr int deviceMemoryKilohertz = 36;
constexpr int deviceMemoryBusBits = 37;
constexpr int deviceComputeCapabilityMajor = 75;
constexpr int deviceComputeCapabilityMinor = 76;
constexpr int deviceMaxSharedBytesPerBlockOptIn = 97;
constexpr int functionMaxDynamicSharedBytes = 8;
constexpr int jitErrorLogBuffer = 5;
constexpr int jitErrorLogBufferSize = 6;
constexpr int launchProgrammaticStreamSerialization = 6;
constexpr int captureModeRelaxed = 2;
constexpr int tensorMapInterleaveNone = 0;
constexpr int tensorMapL2Promotion128 = 2;
constexpr int tensorMapFillZeros = 0;

/// The unsigned types of 1, 2 and 4 bytes.
constexpr int tensorMapDataType(unsigned bytes) { return int(bytes / 2); }
/// The swizzles of 0, 32, 64 and 128 bytes.
constexpr int tensorMapSwizzle(unsigned bytes) {
  return bytes == 128 ? 3 : int(bytes / 32);
}

struct alignas(128) EncodedTensorMap {
  uint64_t opaque[16];
};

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
  int (*tensorMapEncodeTiled)(EncodedTensorMap *map, int dataType,
                              uint32_t rank, void *address,
                              const uint64_t *sizes, const uint64_t *strides,
                              const uint32_t *box, const uint32_t *steps,
                              int interleave, int swizzle, int l2Promotion,
                              int fill);
  int (*launchKernelEx)(const LaunchConfig *config, void *function,
                        void **arguments, void **extra);
};

} // namespace mla::cuda

#endif // MLA_LIB_RUNTIME_CUDAAPI_H
