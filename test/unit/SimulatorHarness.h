//===- SimulatorHarness.h - Run a few lines of LLVM IR as a kernel --------===//

#ifndef MLA_TEST_UNIT_SIMULATORHARNESS_H
#define MLA_TEST_UNIT_SIMULATORHARNESS_H

#include "mla/Simulator/Simulator.h"

#include "llvm/ADT/StringExtras.h"

#include <gmock/gmock.h>

#include <cstring>
#include <numeric>
#include <random>

namespace mla::sim::test {

using testing::AllOf;
using testing::HasSubstr;

/// Replaces each `key` in `text`.
inline std::string with(llvm::StringRef text, llvm::StringRef key,
                        const llvm::Twine &value) {
  return llvm::join(llvm::split(text, key), value.str());
}

/// A kernel named "test" with a read-only input and an output. Its body can
/// use:
///   %in, %out, @shared      the buffers and the dynamic shared memory;
///   %tid, %lane, %wave, %block;
///   %src, %dst, %slot       this thread's `pitch` bytes of the three;
///   %map0, %map1, ...       the tensor maps.
struct Harness {
  explicit Harness(std::string chip, unsigned waves = 1)
      : chip(std::move(chip)), lanes(this->chip == "sm_90a" ? 32 : 64),
        threads(waves * lanes) {
    std::iota(in.begin(), in.end(), 0);
  }

  std::string module(llvm::StringRef body) const {
    bool amd = lanes == 64;
    std::string text = R"(
      target triple = "TRIPLE"
      @shared = external addrspace(3) global [0 x i8], align 1024
      GLOBALS
      define CONVENTION void @test(ptr addrspace(1) %in, ptr addrspace(1) %out MAPS)
          "target-cpu"="CHIP" {
      entry:
        %tid = call i32 @llvm.THREAD.x()
        %block = call i32 @llvm.BLOCK.x()
        %lane = urem i32 %tid, LANES
        %wave = udiv i32 %tid, LANES
        %src = getelementptr [PITCH x i8], ptr addrspace(1) %in, i32 %tid
        %dst = getelementptr [PITCH x i8], ptr addrspace(1) %out, i32 %tid
        %slot = getelementptr [PITCH x i8], ptr addrspace(3) @shared, i32 %tid
        BODY
        ret void
      })";
    std::string maps;
    for (size_t i = 0; i < tensorMaps.size(); ++i)
      maps += ", ptr byval([128 x i8]) align 64 %map" + std::to_string(i);
    for (const auto &[key, value] :
         std::initializer_list<std::pair<const char *, std::string>>{
             {"TRIPLE", amd ? "amdgcn-amd-amdhsa" : "nvptx64-nvidia-cuda"},
             {"CONVENTION", amd ? "amdgpu_kernel" : "ptx_kernel"},
             {"THREAD", amd ? "amdgcn.workitem.id" : "nvvm.read.ptx.sreg.tid"},
             {"BLOCK",
              amd ? "amdgcn.workgroup.id" : "nvvm.read.ptx.sreg.ctaid"},
             {"CHIP", chip},
             {"LANES", std::to_string(lanes)},
             {"PITCH", std::to_string(pitch)},
             {"MAPS", maps},
             {"GLOBALS", globals},
             {"BODY", body.str()}})
      text = with(text, key, value);
    return text;
  }

  /// Returns the error of loading or running, or "" if there is none.
  std::string run(llvm::StringRef body) {
    auto program = Program::load(module(body));
    if (!program)
      return llvm::toString(program.takeError());
    uint64_t arguments[] = {reinterpret_cast<uintptr_t>(in.data()),
                            reinterpret_cast<uintptr_t>(out.data())};
    Buffer buffers[] = {{arguments[0], in.size() * 4, false},
                        {arguments[1], out.size() * 4, true}};
    return llvm::toString((*program)->run({"test",
                                           {blocks, 1, 1},
                                           threads,
                                           sharedBytes,
                                           arguments,
                                           buffers,
                                           tensorMaps,
                                           &statistics}));
  }

  /// Runs a body that defines the i32 %r, and checks it for each thread.
  void expectEach(llvm::StringRef body,
                  llvm::function_ref<uint32_t(unsigned)> expected) {
    ASSERT_EQ(run((body + "\nstore i32 %r, ptr addrspace(1) %dst").str()), "");
    for (unsigned tid = 0; tid < threads; ++tid)
      ASSERT_EQ(out[tid * pitch / 4], expected(tid))
          << "thread " << tid << " of " << body.str();
  }

  /// Writes `bits` bits of the input, starting at bit `first`.
  void setBits(size_t first, unsigned bits, uint32_t value) {
    for (size_t i = 0; i < bits; ++i) {
      uint32_t &word = in[(first + i) / 32], bit = 1u << (first + i) % 32;
      word = value >> i & 1 ? word | bit : word & ~bit;
    }
  }

  float outFloat(size_t index) const {
    return std::bit_cast<float>(out[index]);
  }

  std::string chip;
  unsigned lanes;
  uint32_t threads;
  uint32_t blocks = 1;
  uint32_t sharedBytes = 1 << 14;
  unsigned pitch = 4;
  std::string globals;
  std::vector<TensorMap> tensorMaps;
  /// At first, each word holds its own index.
  std::vector<uint32_t> in = std::vector<uint32_t>(1 << 14);
  std::vector<uint32_t> out = std::vector<uint32_t>(1 << 14);
  Statistics statistics;
};

} // namespace mla::sim::test

#endif // MLA_TEST_UNIT_SIMULATORHARNESS_H
