// The functions of mla.h that look inside a compilation or a launch.

#include "Wrap.h"

#include "mla/Simulator/Simulator.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/JSON.h"

using namespace mla;

MlaError *mlaPassNames(const MlaSource *source, MlaString **names) {
  return produce(names, [&] { return passNames(fromC(*source)); });
}

MlaError *mlaIrAfter(const MlaSource *source, const char *pass, bool locations,
                     MlaString **ir) {
  return produce(ir, [&] { return irAfter(fromC(*source), pass, locations); });
}

static llvm::json::Array toJson(llvm::ArrayRef<TensorMap::Number> numbers) {
  llvm::json::Array list;
  for (auto [constant, argument] : numbers)
    if (argument < 0)
      list.push_back(constant);
    else
      list.push_back(llvm::json::Object{{"argument", argument}});
  return list;
}

MlaString *mlaKernelTensorMaps(const MlaKernel *kernel) {
  llvm::json::Array maps;
  for (const TensorMap &map : kernel->value.tensorMaps)
    maps.push_back(llvm::json::Object{
        {"base", map.base},
        {"element_bytes", map.elementBytes},
        {"sizes", toJson({map.sizes.data(), map.rank})},
        {"strides", toJson({map.strides.data(), map.rank - 1})},
        {"box", llvm::json::Array(llvm::ArrayRef(map.box.data(), map.rank))},
        {"swizzle_bytes", map.swizzleBytes}});
  return new MlaString{
      llvm::formatv("{0}", llvm::json::Value(std::move(maps)))};
}

MlaString *mlaKernelSignature(const MlaKernel *kernel) {
  return new MlaString{kernel->value.signature};
}

MlaString *mlaKernelRemarks(const MlaKernel *kernel) {
  return new MlaString{kernel->value.remarks};
}

static llvm::Error simulate(const Kernel &simulated, const MlaLaunch *launch,
                            MlaStatistics *statistics) {
  auto program = sim::Program::load(simulated.bitcode);
  if (!program)
    return program.takeError();
  auto buffers = llvm::map_to_vector(
      llvm::ArrayRef(launch->buffers, launch->numBuffers),
      [](MlaBuffer buffer) {
        return sim::Buffer{buffer.address, buffer.size, buffer.writable};
      });
  sim::Statistics counts;
  llvm::Error error =
      (*program)->run({simulated.name,
                       std::to_array(launch->grid),
                       simulated.threads,
                       simulated.sharedBytes,
                       {launch->arguments, launch->numArguments},
                       buffers,
                       simulated.tensorMaps,
                       &counts});
  *statistics = {counts.idealCycles, counts.conflictCycles,
                 counts.leastBytesInFlight};
  return error;
}

MlaError *mlaSimulate(const MlaKernel *kernel, const MlaLaunch *launch,
                      MlaStatistics *statistics) {
  return toC(withStack(compilerStackBytes, [&] {
    return simulate(kernel->value, launch, statistics);
  }));
}
