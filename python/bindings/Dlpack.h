// The parts of the DLPack 1.x ABI that we read. A test checks them against the
// header that PyTorch ships.

#ifndef MLA_BINDINGS_DLPACK_H
#define MLA_BINDINGS_DLPACK_H

#include <cstdint>

namespace mla::dlpack {

enum DeviceType : int32_t {
  Cpu = 1,
  Cuda = 2,
  CudaHost = 3,
  Rocm = 10,
  RocmHost = 11,
  CudaManaged = 13
};

enum TypeCode : uint8_t {
  Int = 0,
  UInt = 1,
  Float = 2,
  Bfloat = 4,
  Bool = 6,
  E4m3fn = 10,
  E4m3fnuz = 11,
  E5m2 = 12,
  E5m2fnuz = 13,
  E8m0fnu = 14,
  E2m1fn = 17
};

struct DataType {
  bool operator==(const DataType &) const = default;

  TypeCode code;
  uint8_t bits;
  uint16_t lanes;
};

struct Tensor {
  void *data;
  DeviceType deviceType;
  int32_t deviceIndex;
  int32_t rank;
  DataType dtype;
  const int64_t *shape;
  /// In elements. Before DLPack 1.2, null stands for a row-major layout.
  const int64_t *strides;
  uint64_t byteOffset;
};

constexpr uint32_t majorVersion = 1;
constexpr uint64_t readOnlyFlag = 1;

struct VersionedTensor {
  uint32_t major, minor;
  void *manager, *deleter;
  uint64_t flags;
  Tensor tensor;
};

/// The table in a type's `__dlpack_c_exchange_api__`. Its functions return 0,
/// or set a Python error. We use none after these.
struct ExchangeApi {
  uint32_t major, minor;
  void *olderApi, *allocate, *managedFromObject, *managedToObject;
  int (*tensorFromObject)(void *object, Tensor *tensor);
};

} // namespace mla::dlpack

#endif // MLA_BINDINGS_DLPACK_H
