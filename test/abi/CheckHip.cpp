// Compiles only if our declarations of HIP agree with HIP's own header.

#include "SameAbi.h"
#include "lib/Runtime/HipApi.h"

#include <hip/hip_runtime_api.h>

using namespace mla::hip;

static_assert(deviceMultiprocessorCount ==
              hipDeviceAttributeMultiprocessorCount);
static_assert(captureModeRelaxed == hipStreamCaptureModeRelaxed);
static_assert(hipSuccess == 0);
static_assert(offsetof(DeviceProperties, rest) <=
              offsetof(hipDeviceProp_t, gcnArchName));
CHECK_FUNCTION(Api::getErrorString, hipGetErrorString);
CHECK_FUNCTION(Api::getDevice, hipGetDevice);
CHECK_FUNCTION(Api::setDevice, hipSetDevice);
CHECK_FUNCTION(Api::getDeviceProperties, hipGetDeviceProperties);
CHECK_FUNCTION(Api::deviceGetAttribute, hipDeviceGetAttribute);
CHECK_FUNCTION(Api::threadExchangeStreamCaptureMode,
               hipThreadExchangeStreamCaptureMode);
// The header adds overloads for C++.
CHECK_FUNCTION(
    Api::mallocAsync,
    static_cast<hipError_t (*)(void **, size_t, hipStream_t)>(hipMallocAsync));
CHECK_FUNCTION(Api::freeAsync, hipFreeAsync);
CHECK_FUNCTION(Api::moduleLoadData, hipModuleLoadData);
CHECK_FUNCTION(Api::moduleGetFunction, hipModuleGetFunction);
CHECK_FUNCTION(Api::moduleLaunchKernel, hipModuleLaunchKernel);
