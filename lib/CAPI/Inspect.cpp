// The functions of mla.h that look inside a compilation or a launch.

#include "Wrap.h"

#include "mla/Simulator/Simulator.h"

#include "llvm/ADT/SmallVectorExtras.h"

using namespace mla;

MlaError *mlaPassNames(const MlaSource *source, MlaString **names) {
  return toC(passNames(fromC(*source)), names);
}

MlaError *mlaIrAfter(const MlaSource *source, const char *pass, bool locations,
                     MlaString **ir) {
  return toC(irAfter(fromC(*source), pass, locations), ir);
}

MlaError *mlaSimulate(const MlaKernel *kernel, const MlaLaunch *launch,
                      MlaStatistics *statistics) {
  const Kernel &simulated = kernel->value;
  auto program = sim::Program::load(simulated.bitcode);
  if (!program)
    return toC(program.takeError());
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
  return toC(std::move(error));
}
