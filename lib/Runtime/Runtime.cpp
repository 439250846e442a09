// Sends a kernel to the right kind of device, and checks what all have in
// common.

#include "mla/Runtime/Runtime.h"

#include "Devices.h"
#include "ThreadPool.h"

#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

Expected<mla::DeviceInfo> mla::queryDevice(MlaDevice device) {
  switch (device.kind) {
  case MlaDeviceCuda:
    return queryCuda(device.index);
  case MlaDeviceRocm:
    return queryHip(device.index);
  case MlaDeviceCpu:
    Expected<unsigned> threads = threadCount();
    if (!threads)
      return threads.takeError();
    return DeviceInfo{"cpu", *threads};
  }
  return createStringError("unknown kind of device %d", device.kind);
}

mla::LoadResult mla::Function::load(const Kernel &kernel, MlaDevice device) {
  if (device.kind == MlaDeviceCpu)
    return kernel.target == "cpu" ? loadOnCpu(kernel) : loadInSimulator(kernel);

  Expected<DeviceInfo> info = queryDevice(device);
  if (!info)
    return info.takeError();
  if (!is_contained(info->targets, kernel.target))
    return createStringError(
        formatv("kernel '{0}' was compiled for {1}, but device {2} is {3}",
                kernel.name, kernel.target, device.index, info->chip));
  if (kernel.sharedBytes > info->sharedBytes)
    return createStringError(formatv(
        "impossible schedule: kernel '{0}' needs {1} bytes of shared memory, "
        "but device {2} has {3}; use fewer stages or smaller tiles",
        kernel.name, kernel.sharedBytes, device.index, info->sharedBytes));
  return device.kind == MlaDeviceCuda ? loadOnCuda(kernel, device.index)
                                      : loadOnHip(kernel, device.index);
}

Error mla::Function::launch(const MlaLaunch &launch) const {
  if (launch.numArguments != numArguments)
    return createStringError(
        formatv("kernel '{0}' takes {1} arguments, but got {2}", name,
                numArguments, launch.numArguments));
  auto [x, y, z] = launch.grid;
  if (x == 0 || y == 0 || z == 0)
    return Error::success();
  // CUDA's limits hold everywhere, so that a launch that works on one device
  // works on the others.
  if (x > INT32_MAX || y > UINT16_MAX || z > UINT16_MAX)
    return createStringError(
        formatv("kernel '{0}' got the grid ({1}, {2}, {3}); the limit is "
                "({4}, {5}, {5})",
                name, x, y, z, INT32_MAX, UINT16_MAX));
  return run(launch);
}

Expected<uint64_t> mla::allocate(MlaDevice device, size_t size) {
  if (device.kind == MlaDeviceCpu)
    return createStringError("only GPU memory can be allocated");
  if (size == 0)
    return 0;
  return device.kind == MlaDeviceCuda ? allocateOnCuda(device.index, size)
                                      : allocateOnHip(device.index, size);
}

Error mla::deallocate(MlaDevice device, uint64_t address) {
  if (address == 0)
    return Error::success();
  return device.kind == MlaDeviceCuda ? deallocateOnCuda(device.index, address)
                                      : deallocateOnHip(device.index, address);
}
