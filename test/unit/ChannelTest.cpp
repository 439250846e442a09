//===- ChannelTest.cpp - The simulator on a partitioned kernel's channels -===//

#include "mla/Compiler/Compiler.h"
#include "mla/Passes/Gpu.h"
#include "mla/Simulator/Simulator.h"

#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Regex.h"

#include <gmock/gmock.h>

using namespace mla;
using namespace testing;

/// Takes scheduled IR the rest of the way and runs it on eight tiles. Returns
/// the simulator's error, or "".
static std::string simulate(const Kernel &kernel, llvm::StringRef scheduled) {
  mlir::DialectRegistry registry;
  registerCompilerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(scheduled, &context);
  mlir::PassManager passes(&context);
  passes.addPass(createConvertToLanesPass());
  passes.addPass(createConvertToNvvmPass());
  if (!module || mlir::failed(passes.run(*module)))
    return "the kernel did not compile";
  auto program = sim::Program::load(
      translate(*module, Output::LlvmIr).value_or(std::string()));
  if (!program)
    return llvm::toString(program.takeError());

  constexpr size_t tokens = 512, rowWords = 1024;
  std::vector<uint32_t> in(tokens * rowWords), out(65 * rowWords);
  // Stores of equal bytes do not race.
  for (auto [i, word] : llvm::enumerate(in))
    word = (i * 2654435761u >> 8 & 0x0f0f0f0f) | 0x30303030;
  auto address = [](uint32_t &word) {
    return reinterpret_cast<uintptr_t>(&word);
  };
  uint64_t arguments[] = {address(in[0]), address(in[0]), address(out[0]),
                          address(out[64 * rowWords]), tokens};
  sim::Buffer buffers[] = {{arguments[0], in.size() * 4, false},
                           {arguments[2], out.size() * 4, true}};
  return llvm::toString((*program)->run({kernel.name,
                                         {1, 1, 1},
                                         kernel.threads,
                                         kernel.sharedBytes,
                                         arguments,
                                         buffers}));
}

class Channels : public TestWithParam<const char *> {};

TEST_P(Channels, AMissingStepIsAnError) {
  auto file = llvm::MemoryBuffer::getFile(ATTENTION);
  ASSERT_TRUE(file);
  Source source{(*file)->getBuffer(),
                ATTENTION,
                {"sm_90",
                 "",
                 {"warp_specialize=1", std::string("kv_type=") + GetParam()}}};
  Kernel kernel = llvm::cantFail(compile(source));
  std::string scheduled =
      llvm::cantFail(irAfter(source, "mla-overlap-dots", false));
  ASSERT_EQ(simulate(kernel, scheduled), "");

  auto lines = llvm::to_vector(llvm::split(scheduled, '\n'));
  llvm::Regex step(
      R"(mla\.block\.(acquire|commit_to|await|release) .*shared<[23],)");
  std::vector<std::string> reported, harmless;
  llvm::StringRef partition;
  for (llvm::StringRef &line : lines) {
    if (line.contains("mla.block.partition"))
      partition = line.split('"').second.split('"').first;
    llvm::SmallVector<llvm::StringRef> parts;
    if (!step.match(line, &parts))
      continue;
    llvm::StringRef dropped = std::exchange(line, "");
    std::string error = simulate(kernel, llvm::join(lines, "\n"));
    if (error.empty())
      harmless.push_back((partition + " " + parts[1]).str());
    else
      reported.push_back(error);
    line = dropped;
  }
  EXPECT_THAT(reported,
              AllOf(SizeIs(9), Each(ContainsRegex("race|deadlock|in flight"))));
  // The weights come after their tile, and the sums release that after the
  // scores.
  EXPECT_THAT(harmless, ElementsAre("sums await", "scores release"));
}

INSTANTIATE_TEST_SUITE_P(InPlaceAndWidened, Channels,
                         Values("bf16", "f8E4M3FN"));
