// The compiling and running functions of mla.h.

#include "Wrap.h"

#include "mla/Runtime/Runtime.h"
#include "mla/Target/Target.h"

using namespace mla;

struct MlaFunction {
  std::unique_ptr<Function> value;
};

Source mla::fromC(const MlaSource &source) {
  return {{source.text, source.size},
          source.filename ? source.filename : "<source>",
          {llvm::StringRef(source.target).str(),
           llvm::StringRef(source.entry).str(),
           {source.params, source.params + source.numParams}}};
}

const char *mlaStringData(const MlaString *string) {
  return string->value.c_str();
}

size_t mlaStringSize(const MlaString *string) { return string->value.size(); }

void mlaStringFree(MlaString *string) { delete string; }

const char *mlaBuildId() { return buildId().c_str(); }

const MlaTarget *mlaTargets(size_t *count) {
  static const std::vector<MlaTarget> targets = [] {
    std::vector<MlaTarget> all;
    // The names are literals, so each ends in a NUL.
    for (llvm::StringRef name : gpuTargetNames()) {
      const GpuTarget *gpu = findGpuTarget(name);
      all.push_back({name.begin(), gpu->units, gpu->sharedBytes, gpu->dies});
    }
    all.push_back({"cpu", 1, 0, 1});
    return all;
  }();
  *count = targets.size();
  return targets.data();
}

MlaError *mlaCompile(const MlaSource *source, MlaKernel **kernel) {
  return produce(kernel, [&] { return compile(fromC(*source)); });
}

MlaKernelInfo mlaKernelInfo(const MlaKernel *kernel) {
  const Kernel &value = kernel->value;
  return {value.target.c_str(),   value.name.c_str(), value.arguments.data(),
          value.arguments.size(), value.threads,      value.sharedBytes,
          value.binary.data(),    value.binary.size()};
}

MlaError *mlaKernelLlvmIr(const MlaKernel *kernel, MlaString **ir) {
  return produce(ir, [&] { return translate(kernel->value, Output::LlvmIr); });
}

MlaError *mlaKernelAssembly(const MlaKernel *kernel, MlaString **assembly) {
  return produce(assembly,
                 [&] { return translate(kernel->value, Output::Assembly); });
}

MlaString *mlaKernelSerialize(const MlaKernel *kernel) {
  return new MlaString{kernel->value.serialize()};
}

MlaError *mlaKernelDeserialize(const char *data, size_t size,
                               MlaKernel **kernel) {
  return produce(kernel, [&] { return Kernel::deserialize({data, size}); });
}

void mlaKernelFree(MlaKernel *kernel) { delete kernel; }

MlaError *mlaQueryDevice(MlaDevice device, MlaDeviceInfo *info) {
  llvm::Expected<DeviceInfo> found = queryDevice(device);
  if (found) {
    *info = {{}, found->computeUnits};
    found->chip.copy(info->chip, sizeof(info->chip) - 1);
  }
  return toC(found.takeError());
}

MlaError *mlaDeviceTarget(MlaDevice device, size_t rank, MlaTarget *target) {
  llvm::Expected<DeviceInfo> found = queryDevice(device);
  if (!found)
    return toC(found.takeError());
  size_t count = 0;
  const MlaTarget *first = mlaTargets(&count);
  *target = {};
  for (const std::string &name : found->targets)
    for (const MlaTarget &known : llvm::ArrayRef(first, count))
      if (name == known.name && rank-- == 0)
        *target = {known.name, found->computeUnits,
                   std::min(known.sharedBytes, found->sharedBytes), known.dies,
                   found->gigabytesPerSecond};
  return nullptr;
}

MlaError *mlaLoad(const MlaKernel *kernel, MlaDevice device,
                  MlaFunction **function) {
  return produce(function,
                 [&] { return Function::load(kernel->value, device); });
}

MlaError *mlaLaunch(const MlaFunction *function, const MlaLaunch *launch) {
  return toC(function->value->launch(*launch));
}

void mlaFunctionFree(MlaFunction *function) { delete function; }

MlaError *mlaAllocate(MlaDevice device, size_t size, uint64_t *address) {
  return toC(allocate(device, size).moveInto(*address));
}

MlaError *mlaDeallocate(MlaDevice device, uint64_t address) {
  return toC(deallocate(device, address));
}
