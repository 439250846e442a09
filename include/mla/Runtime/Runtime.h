// Loads compiled kernels on devices and launches them.

#ifndef MLA_RUNTIME_RUNTIME_H
#define MLA_RUNTIME_RUNTIME_H

#include "mla/Compiler/Kernel.h"

#include <memory>

namespace mla {

/// A kernel on a device. It may be launched from several threads at once.
class Function {
public:
  static llvm::Expected<std::unique_ptr<Function>> load(const Kernel &kernel,
                                                        MlaDevice device);
  virtual ~Function() = default;

  llvm::Error launch(const MlaLaunch &launch) const;

protected:
  explicit Function(const Kernel &kernel)
      : name(kernel.name), numArguments(kernel.arguments.size()),
        tensorMaps(kernel.tensorMaps), threads(kernel.threads),
        sharedBytes(kernel.sharedBytes) {}

  /// Launches a grid that is not empty, with the right number of arguments.
  virtual llvm::Error run(const MlaLaunch &launch) const = 0;

  std::string name;
  size_t numArguments;
  std::vector<TensorMap> tensorMaps;
  uint32_t threads;
  uint32_t sharedBytes;
};

struct DeviceInfo {
  std::string chip;
  uint32_t computeUnits;
  /// The targets whose code it could run, best first. Not all need exist.
  std::vector<std::string> targets{chip};
  /// The most shared memory for a block, where cards of a target differ in it.
  uint32_t sharedBytes = UINT32_MAX;
  /// The memory's peak bandwidth, where cards of a target differ in it.
  uint32_t gigabytesPerSecond = 0;
};

llvm::Expected<DeviceInfo> queryDevice(MlaDevice device);

/// GPU memory, in the order of the default stream.
llvm::Expected<uint64_t> allocate(MlaDevice device, size_t size);
llvm::Error deallocate(MlaDevice device, uint64_t address);

} // namespace mla

#endif // MLA_RUNTIME_RUNTIME_H
