//===- Program.cpp - Load a module and spread its blocks over threads -----===//

#include "Decoder.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Analysis/ConstantFolding.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Support/Allocator.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/Threading.h"

#include <atomic>
#include <mutex>
#include <thread>

using namespace llvm;
using namespace mla::sim;

static constexpr Chip chips[] = {{"gfx942", Arch::Gfx942, 64, 64 << 10},
                                 {"gfx950", Arch::Gfx950, 64, 160 << 10},
                                 {"sm_80", Arch::Nvidia, 32, 163 << 10},
                                 {"sm_90", Arch::Nvidia, 32, 227 << 10},
                                 {"sm_90a", Arch::Nvidia, 32, 227 << 10}};

namespace {
class DecodedProgram final : public Program {
public:
  Error decode(StringRef ir);
  Error run(const Launch &launch) const override;

private:
  Error parse(StringRef ir);
  Expected<GlobalAddresses> allocateGlobals();

  // Errors quote instructions, so the module stays.
  LLVMContext context;
  std::unique_ptr<Module> module;
  BumpPtrAllocator globalMemory;
  SmallVector<Buffer> globalBuffers;
  StringMap<Kernel> kernels;
};
} // namespace

Error DecodedProgram::parse(StringRef ir) {
  ParserCallbacks callbacks(
      [](StringRef triple, StringRef layout) -> std::optional<std::string> {
        Triple target(triple);
        if (layout.empty() && (target.isAMDGCN() || target.isNVPTX()))
          return target.computeDataLayout();
        return std::nullopt;
      });
  SMDiagnostic diagnostic;
  // The text parser needs a terminating zero, which the copy adds.
  module = parseIR(*MemoryBuffer::getMemBufferCopy(ir), diagnostic, context,
                   callbacks);
  if (!module)
    return createStringError(formatv("cannot parse the LLVM IR: line {0}: {1}",
                                     diagnostic.getLineNo(),
                                     diagnostic.getMessage()));
  std::string problems;
  raw_string_ostream stream(problems);
  if (verifyModule(*module, &stream))
    return createStringError("the LLVM IR is invalid: " + problems);
  return Error::success();
}

Expected<GlobalAddresses> DecodedProgram::allocateGlobals() {
  const DataLayout &layout = module->getDataLayout();
  GlobalAddresses addresses;
  for (GlobalVariable &variable : module->globals()) {
    if (variable.getAddressSpace() == 3 || !variable.hasInitializer() ||
        variable.use_empty())
      continue;
    uint64_t size = layout.getTypeAllocSize(variable.getValueType());
    auto *bytes = static_cast<uint8_t *>(
        globalMemory.Allocate(size, layout.getPreferredAlign(&variable)));
    std::fill_n(bytes, size, 0);
    Constant *contents = variable.getInitializer();
    for (uint64_t i = 0; i < size && !contents->isNullValue(); ++i) {
      Constant *byte = ConstantFoldLoadFromConst(
          contents, Type::getInt8Ty(context), APInt(64, i), layout);
      if (!isa_and_present<ConstantInt, UndefValue>(byte))
        return createStringError("the initialiser of '" + variable.getName() +
                                 "' is not plain data");
      bytes[i] = isa<UndefValue>(byte)
                     ? 0xff
                     : cast<ConstantInt>(byte)->getZExtValue();
    }
    addresses[&variable] = reinterpret_cast<uintptr_t>(bytes);
    globalBuffers.push_back(
        {addresses[&variable], size, !variable.isConstant()});
  }
  return addresses;
}

static Expected<const Chip &> chipOf(const Function &kernel) {
  const Triple &triple = kernel.getParent()->getTargetTriple();
  StringRef name = kernel.getFnAttribute("target-cpu").getValueAsString();
  for (const Chip &chip : chips)
    if (chip.name == name &&
        triple.getArch() == (chip.isAmd() ? Triple::amdgcn : Triple::nvptx64))
      return chip;
  return createStringError(
      formatv("kernel '{0}' has \"target-cpu\" '{1}' and triple '{2}', but the "
              "simulator runs only gfx942, gfx950, sm_80 and sm_90",
              kernel.getName(), name, triple.str()));
}

Error DecodedProgram::decode(StringRef ir) {
  if (Error error = parse(ir))
    return error;
  Expected<GlobalAddresses> globals = allocateGlobals();
  if (!globals)
    return globals.takeError();
  for (Function &function : *module) {
    if (function.isDeclaration() || !function.hasKernelCallingConv())
      continue;
    Expected<const Chip &> chip = chipOf(function);
    if (!chip)
      return chip.takeError();
    if (Error error = decodeKernel(function, *chip, *globals)
                          .moveInto(kernels[function.getName()]))
      return error;
  }
  if (kernels.empty())
    return createStringError("the LLVM IR defines no GPU kernel");
  return Error::success();
}

static Error checkLaunch(const Kernel &kernel, const Launch &launch) {
  auto refuse = [&](const Twine &message) {
    return createStringError("kernel '" + kernel.name + "': " + message);
  };
  if (launch.arguments.size() != kernel.arguments.size())
    return refuse(formatv("it takes {0} arguments, but the launch has {1}",
                          kernel.arguments.size(), launch.arguments.size()));
  if (launch.tensorMaps.size() != kernel.numTensorMaps)
    return refuse(formatv("it takes {0} tensor maps, but the launch has {1}",
                          kernel.numTensorMaps, launch.tensorMaps.size()));
  auto isMisaligned = [](uint64_t bytes) {
    return bytes % mla::TensorMap::granule != 0;
  };
  for (const mla::TensorMap &map : launch.tensorMaps)
    if (auto tensor = map.tensorOf(launch.arguments.data());
        tensor && (isMisaligned(tensor->address) ||
                   any_of(tensor->strides, isMisaligned)))
      return refuse(map.describe(*tensor) + " is not aligned to 16 bytes");
  if (launch.threads < kernel.leastThreads ||
      launch.threads > kernel.mostThreads)
    return refuse(formatv("a block may have {0} to {1} threads, not {2}",
                          kernel.leastThreads, kernel.mostThreads,
                          launch.threads));
  uint64_t shared = kernel.staticSharedBytes + launch.dynamicSharedBytes;
  if (shared > kernel.chip->sharedCapacity)
    return refuse(formatv("it needs {0} bytes of shared memory; {1} has {2}",
                          shared, kernel.chip->name,
                          kernel.chip->sharedCapacity));
  auto [x, y, z] = launch.grid;
  if (!x || !y || !z || !isInt<32>(x) || !isUInt<16>(y) || !isUInt<16>(z))
    return refuse(formatv("the grid ({0}, {1}, {2}) is empty or larger than "
                          "(2147483647, 65535, 65535)",
                          x, y, z));
  return Error::success();
}

static Error runBlocks(const Kernel &kernel, const Launch &launch,
                       ArrayRef<Buffer> buffers) {
  uint64_t width = launch.grid[0], area = width * launch.grid[1];
  uint64_t numBlocks = area * launch.grid[2];
  std::atomic<uint64_t> next = 0;
  std::mutex mutex;
  // Blocks start in order and all that start finish, so the first of these does
  // not depend on the threads' timing.
  std::map<uint64_t, std::string> errors;
  Statistics statistics;
  auto work = [&] {
    Block block(kernel, launch, buffers);
    for (uint64_t index = next++; index < numBlocks; index = next++) {
      if (auto error = block.run({uint32_t(index % width),
                                  uint32_t(index % area / width),
                                  uint32_t(index / area)})) {
        next = numBlocks;
        std::scoped_lock lock(mutex);
        errors[index] = *error;
      }
    }
    std::scoped_lock lock(mutex);
    addTo(statistics, block.statistics);
  };

  // A lasting pool would not survive a fork, which Python programs do.
  std::vector<std::thread> helpers(
      std::min<uint64_t>(numBlocks,
                         hardware_concurrency().compute_thread_count()) -
      1);
  for (std::thread &helper : helpers)
    helper = std::thread(work);
  work();
  for (std::thread &helper : helpers)
    helper.join();

  if (!errors.empty())
    return createStringError(errors.begin()->second);
  if (launch.statistics)
    *launch.statistics = statistics;
  return Error::success();
}

Error DecodedProgram::run(const Launch &launch) const {
  auto found = kernels.find(launch.kernel);
  if (found == kernels.end())
    return createStringError("the module has no kernel '" + launch.kernel +
                             "'");
  if (Error error = checkLaunch(found->second, launch))
    return error;
  SmallVector<Buffer> buffers(launch.buffers);
  buffers.append(globalBuffers);
  return runBlocks(found->second, launch, buffers);
}

Expected<std::unique_ptr<Program>> Program::load(StringRef ir) {
  auto program = std::make_unique<DecodedProgram>();
  if (Error error = program->decode(ir))
    return error;
  return program;
}
