// Runs kernels on the CPU: its own through ORC, and a GPU's in the simulator.

#include "Devices.h"
#include "ThreadPool.h"

#include "mla/Runtime/Stack.h"
#include "mla/Simulator/Simulator.h"

#include "llvm/ExecutionEngine/Orc/LLJIT.h"

using namespace llvm;

namespace {

class CpuFunction : public mla::Function {
public:
  CpuFunction(const mla::Kernel &kernel, std::unique_ptr<orc::LLJIT> jit,
              mla::CpuEntry *entry)
      : Function(kernel), jit(std::move(jit)), entry(entry) {}

private:
  Error run(const MlaLaunch &launch) const override {
    uint32_t x = launch.grid[0], y = launch.grid[1], z = launch.grid[2];
    return mla::parallelFor(uint64_t{x} * y * z, [&](uint64_t index) {
      uint32_t id[] = {uint32_t(index % x), uint32_t(index / x % y),
                       uint32_t(index / x / y)};
      entry(launch.arguments, id);
    });
  }

  /// Owns the code that `entry` points to.
  std::unique_ptr<orc::LLJIT> jit;
  mla::CpuEntry *entry;
};

class SimulatedFunction : public mla::Function {
public:
  SimulatedFunction(const mla::Kernel &kernel,
                    std::unique_ptr<mla::sim::Program> program)
      : Function(kernel), program(std::move(program)) {}

private:
  Error run(const MlaLaunch &launch) const override {
    SmallVector<mla::sim::Buffer> buffers;
    for (const MlaBuffer &buffer : ArrayRef(launch.buffers, launch.numBuffers))
      buffers.push_back({buffer.address, buffer.size, buffer.writable});
    return mla::withStack(mla::hostLaunchStackBytes, [&] {
      return program->run({name,
                           std::to_array(launch.grid),
                           threads,
                           sharedBytes,
                           {launch.arguments, launch.numArguments},
                           buffers,
                           tensorMaps});
    });
  }

  std::unique_ptr<mla::sim::Program> program;
};

} // namespace

mla::LoadResult mla::loadOnCpu(const Kernel &kernel) {
  initializeLlvm();
  Expected<std::unique_ptr<orc::LLJIT>> jit = orc::LLJITBuilder().create();
  if (!jit)
    return jit.takeError();
  // The cause of a failed lookup is reported here, and by default is printed.
  auto causes = std::make_shared<std::string>();
  (*jit)->getExecutionSession().setErrorReporter(
      [causes](Error error) { *causes += toString(std::move(error)) + "; "; });
  if (Error error = (*jit)->addObjectFile(
          MemoryBuffer::getMemBufferCopy(kernel.binary, kernel.name)))
    return error;
  auto entry = (*jit)->lookup((kernel.name + cpuEntrySuffix).str());
  if (!entry)
    return createStringError(*causes + toString(entry.takeError()));
  return std::make_unique<CpuFunction>(kernel, std::move(*jit),
                                       entry->toPtr<CpuEntry *>());
}

mla::LoadResult mla::loadInSimulator(const Kernel &kernel) {
  auto program = sim::Program::load(kernel.bitcode);
  if (!program)
    return program.takeError();
  return std::make_unique<SimulatedFunction>(kernel, std::move(*program));
}
