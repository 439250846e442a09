// Compiles only if our declarations of DLPack agree with its own header.

#include "SameAbi.h"
#include "python/bindings/Dlpack.h"

#include <ATen/dlpack.h>

using namespace mla::dlpack;

static_assert(+Cpu == kDLCPU && +Cuda == kDLCUDA && +CudaHost == kDLCUDAHost &&
              +Rocm == kDLROCM && +RocmHost == kDLROCMHost &&
              +CudaManaged == kDLCUDAManaged);
static_assert(+Int == kDLInt && +UInt == kDLUInt && +Float == kDLFloat &&
              +Bfloat == kDLBfloat && +Bool == kDLBool &&
              +E4m3fn == kDLFloat8_e4m3fn && +E4m3fnuz == kDLFloat8_e4m3fnuz &&
              +E5m2 == kDLFloat8_e5m2 && +E5m2fnuz == kDLFloat8_e5m2fnuz &&
              +E8m0fnu == kDLFloat8_e8m0fnu && +E2m1fn == kDLFloat4_e2m1fn);
static_assert(majorVersion == DLPACK_MAJOR_VERSION);
static_assert(readOnlyFlag == DLPACK_FLAG_BITMASK_READ_ONLY);
static_assert(sizeof(Tensor) == sizeof(DLTensor));
CHECK_OFFSET(DataType, bits, DLDataType, bits);
CHECK_OFFSET(DataType, lanes, DLDataType, lanes);
CHECK_OFFSET(Tensor, deviceType, DLTensor, device.device_type);
CHECK_OFFSET(Tensor, deviceIndex, DLTensor, device.device_id);
CHECK_OFFSET(Tensor, rank, DLTensor, ndim);
CHECK_OFFSET(Tensor, dtype, DLTensor, dtype);
CHECK_OFFSET(Tensor, shape, DLTensor, shape);
CHECK_OFFSET(Tensor, strides, DLTensor, strides);
CHECK_OFFSET(Tensor, byteOffset, DLTensor, byte_offset);
CHECK_OFFSET(VersionedTensor, flags, DLManagedTensorVersioned, flags);
CHECK_OFFSET(VersionedTensor, tensor, DLManagedTensorVersioned, dl_tensor);
CHECK_OFFSET(ExchangeApi, tensorFromObject, DLPackExchangeAPI,
             dltensor_from_py_object_no_sync);
CHECK_FUNCTION(ExchangeApi::tensorFromObject,
               DLPackExchangeAPI::dltensor_from_py_object_no_sync);
