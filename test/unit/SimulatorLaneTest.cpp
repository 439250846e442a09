//===- SimulatorLaneTest.cpp - Cross-lane moves, copies and conversions ---===//

#include "SimulatorHarness.h"

using namespace llvm;
using namespace mla::sim::test;

static void expectCall(const char *chip, const Twine &call,
                       function_ref<uint32_t(unsigned)> expected) {
  Harness(chip).expectEach(("%r = call i32 @llvm." + call).str(), expected);
}

/// Checks the bits of a call's 32-bit result, which is the same in all lanes.
static void expectBits(const char *chip, const char *type, const Twine &call,
                       uint32_t expected) {
  Harness(chip).expectEach(
      with(("%x = call TYPE @llvm." + call + "\n%r = bitcast TYPE %x to i32")
               .str(),
           "TYPE", type),
      [&](unsigned) { return expected; });
}

TEST(SimulatorAmd, CrossLane) {
  const char *chip = "gfx942";
  expectCall(chip, "amdgcn.mbcnt.lo(i32 -1, i32 0)",
             [](unsigned l) { return std::min(l, 32u); });
  expectCall(chip, "amdgcn.mbcnt.hi(i32 -1, i32 32)",
             [](unsigned l) { return std::max(l, 32u); });
  expectCall(chip, "amdgcn.readlane(i32 %tid, i32 41)",
             [](unsigned) { return 41; });
  expectCall(chip, "amdgcn.readfirstlane(i32 %tid)",
             [](unsigned) { return 0; });
  expectCall(chip, "amdgcn.ds.bpermute(i32 %tid, i32 %tid)",
             [](unsigned l) { return l / 4; });
  expectCall(chip, "amdgcn.ds.swizzle(i32 %tid, i32 u0x401f)",
             [](unsigned l) { return l ^ 16; });
  auto dpp = [&](const char *options, function_ref<uint32_t(unsigned)> source) {
    expectCall(chip,
               "amdgcn.update.dpp(i32 99, i32 %tid, " + Twine(options) + ")",
               source);
  };
  dpp("i32 u0x0b1, i32 15, i32 15, i1 0", [](unsigned l) { return l ^ 1; });
  dpp("i32 u0x141, i32 15, i32 15, i1 0", [](unsigned l) { return l ^ 7; });
  dpp("i32 u0x140, i32 5, i32 3, i1 0",
      [](unsigned l) { return l % 32 < 8 ? l ^ 15 : 99; });
  dpp("i32 u0x113, i32 15, i32 15, i1 0",
      [](unsigned l) { return l % 16 < 3 ? 99 : l - 3; });
  dpp("i32 u0x113, i32 15, i32 15, i1 1",
      [](unsigned l) { return l % 16 < 3 ? 0 : l - 3; });
  dpp("i32 u0x123, i32 15, i32 15, i1 0",
      [](unsigned l) { return l % 16 < 3 ? l + 13 : l - 3; });
  dpp("i32 u0x155, i32 15, i32 15, i1 0",
      [](unsigned l) { return l / 16 * 16 + 5; });
  dpp("i32 u0x142, i32 10, i32 15, i1 0",
      [](unsigned l) { return l & 16 ? l / 16 * 16 - 1 : 99; });
  dpp("i32 u0x143, i32 12, i32 15, i1 0",
      [](unsigned l) { return l < 32 ? 99 : 31; });
}

TEST(SimulatorAmd, PermlaneSwap) {
  for (unsigned w : {16, 32}) {
    std::string body = with(R"(
      %b = add i32 %tid, 100
      %both = call {i32, i32} @llvm.amdgcn.permlaneW.swap(i32 %tid, i32 %b, i1 0, i1 0)
      %r = extractvalue {i32, i32} %both, )",
                            "W", Twine(w));
    Harness h("gfx950");
    h.expectEach(body + "0",
                 [&](unsigned l) { return l & w ? 100 + l - w : l; });
    h.expectEach(body + "1",
                 [&](unsigned l) { return l & w ? 100 + l : l + w; });
    EXPECT_THAT(Harness("gfx942").run(body + "0"), HasSubstr("needs gfx950"));
  }
}

/// Each group of 16 lanes reads a tile of 16 columns, and lane t gets column t.
TEST(SimulatorAmd, TransposingReads) {
  for (unsigned bits : {4, 8, 16}) {
    Harness h("gfx950");
    h.pitch = 8;
    unsigned rows = 64 / bits;
    std::mt19937 random(bits);
    std::vector<uint32_t> tiles(4 * rows * 16);
    for (auto [i, element] : enumerate(tiles))
      h.setBits(i * bits, bits, element = random() % (1u << bits));
    std::string body = with(R"(
      %x = load <2 x i32>, ptr addrspace(1) %src
      store <2 x i32> %x, ptr addrspace(3) %slot
      %y = call <2 x i32> @llvm.amdgcn.ds.read.trW.b64(ptr addrspace(3) %slot)
      store <2 x i32> %y, ptr addrspace(1) %dst)",
                            "W", Twine(bits));
    ASSERT_EQ(h.run(body), "");
    for (unsigned l = 0; l < 64; ++l)
      for (unsigned j = 0; j < rows; ++j)
        ASSERT_EQ(h.out[2 * l + j * bits / 32] >> j * bits % 32 &
                      ((1u << bits) - 1),
                  tiles[(l / 16 * rows + j) * 16 + l % 16]);
    h.threads = 48;
    EXPECT_THAT(h.run(body), HasSubstr("divergence"));
    EXPECT_THAT(Harness("gfx942").run(body), HasSubstr("needs gfx950"));
  }
}

static const std::string descriptors = R"(
  %from = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %in, i16 0, i64 104, i32 u0x20000)
  %to = call ptr addrspace(8) @llvm.amdgcn.make.buffer.rsrc.p8.p1(ptr addrspace(1) %out, i16 0, i64 8, i32 u0x20000)
  %offset = mul i32 %tid, 16
)";

TEST(SimulatorAmd, BuffersAreCheckedByDword) {
  Harness h("gfx942");
  h.in.resize(26);
  for (unsigned i = 0; i < 4; ++i)
    h.expectEach(descriptors + R"(
      %x = call <4 x i32> @llvm.amdgcn.raw.ptr.buffer.load(ptr addrspace(8) %from, i32 %offset, i32 0, i32 0)
      %r = extractelement <4 x i32> %x, i32 )" +
                     std::to_string(i),
                 [&](unsigned l) { return 4 * l + i < 26 ? 4 * l + i : 0; });
  h.expectEach(descriptors + R"(
    %fat = addrspacecast ptr addrspace(8) %from to ptr addrspace(7)
    %p = getelementptr i32, ptr addrspace(7) %fat, i32 %tid
    %r = load i32, ptr addrspace(7) %p)",
               [](unsigned l) { return l < 26 ? l : 0; });
  ASSERT_EQ(h.run(descriptors + R"(
    call void @llvm.amdgcn.raw.ptr.buffer.store(<4 x i32> splat (i32 9), ptr addrspace(8) %to, i32 %offset, i32 0, i32 0))"),
            "");
  EXPECT_THAT(ArrayRef(h.out).take_front(5),
              testing::ElementsAre(9, 9, 2, 3, 4));
  EXPECT_THAT(h.run(descriptors + R"(
    call i32 @llvm.amdgcn.raw.ptr.buffer.load(ptr addrspace(8) %from, i32 0, i32 104, i32 0))"),
              HasSubstr("only the scalar offset"));
}

TEST(SimulatorAmd, WideCopyToLds) {
  std::string body = descriptors + R"(
    call void @llvm.amdgcn.raw.ptr.buffer.load.lds(ptr addrspace(8) %from, ptr addrspace(3) BASE, i32 16, i32 %offset, i32 0, i32 16, i32 0)
    call void @llvm.amdgcn.s.waitcnt(i32 0)
    %r = load i32, ptr addrspace(3) %slot)";
  Harness h("gfx950");
  h.expectEach(with(body, "BASE", "@shared"), [](unsigned l) {
    return l < 4 ? 0xffffffff : l < 26 ? l : 0;
  });
  EXPECT_THAT(h.run(with(body, "BASE", "%slot")),
              HasSubstr("LDS pointer must be wave-uniform"));
  EXPECT_THAT(Harness("gfx942").run(with(body, "BASE", "@shared")),
              HasSubstr("needs gfx950"));
}

TEST(SimulatorAmd, Conversions) {
  auto bits = [](float x) { return std::bit_cast<uint32_t>(x); };
  const char *widen = "amdgcn.cvt.f32.fp8(i32 u0x00c40000, i32 2)";
  expectBits("gfx950", "float", widen, bits(-3));
  expectBits("gfx942", "float", widen, bits(-1.5));
  Harness("gfx950").expectEach(R"(
    %x = call <2 x float> @llvm.amdgcn.cvt.pk.f32.fp8(i32 u0x44380000, i1 1)
    %y = extractelement <2 x float> %x, i32 1
    %r = fptoui float %y to i32)",
                               [](unsigned) { return 3; });
  // Overflow gives NaN.
  const char *narrow =
      "amdgcn.cvt.pk.fp8.f32(float 3.0, float 512.0, i32 u0x11223344, i1 1)";
  expectBits("gfx950", "i32", narrow, 0x7f443344);
  expectBits("gfx942", "i32", narrow, 0x804c3344);
  // A scale of -6 counts as 4.
  expectBits(
      "gfx950", "<2 x bfloat>",
      "amdgcn.cvt.scalef32.pk.bf16.fp8(i32 u0xc4380000, float -6.0, i1 1)",
      0xc1404080);
  expectBits("gfx950", "<2 x half>",
             "amdgcn.cvt.scalef32.pk.f16.fp4(i32 u0x00f100, float 2.0, i32 1)",
             0xca003c00);
  expectBits("gfx942", "<2 x half>",
             "amdgcn.cvt.pkrtz(float 1.0, float 4095.0)", 0x6bff3c00);
  expectBits("gfx942", "i32",
             "amdgcn.perm(i32 u0x77665544, i32 u0x33228100, i32 u0x0c080502)",
             0x00ff5522);
  expectBits("gfx942", "float", "amdgcn.fmed3(float 9.0, float 1.0, float 4.0)",
             bits(4));
  expectBits("gfx942", "float", "amdgcn.exp2(float 3.0)", bits(8));
  expectBits("gfx942", "float", "amdgcn.exp2(float -130.0)", 0);
  expectBits("gfx942", "float", "amdgcn.log(float 8.0)", bits(3));
  expectBits("gfx942", "float", "amdgcn.rsq(float 4.0)", bits(0.5));
}

TEST(SimulatorNvidia, Collectives) {
  const char *chip = "sm_90a";
  expectCall(chip, "nvvm.shfl.sync.bfly.i32(i32 -1, i32 %tid, i32 5, i32 31)",
             [](unsigned l) { return l ^ 5; });
  expectCall(chip, "nvvm.shfl.sync.up.i32(i32 -1, i32 %tid, i32 3, i32 0)",
             [](unsigned l) { return l < 3 ? l : l - 3; });
  expectCall(chip,
             "nvvm.shfl.sync.down.i32(i32 -1, i32 %tid, i32 3, i32 u0x181f)",
             [](unsigned l) { return l % 8 < 5 ? l + 3 : l; });
  expectCall(chip,
             "nvvm.shfl.sync.idx.i32(i32 -1, i32 %tid, i32 2, i32 u0x1c1f)",
             [](unsigned l) { return l / 4 * 4 + 2; });
  expectCall(chip, "nvvm.redux.sync.add(i32 %tid, i32 -1)",
             [](unsigned) { return 496; });
  Harness h(chip);
  h.expectEach("%odd = trunc i32 %tid to i1\n"
               "%r = call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 %odd)",
               [](unsigned) { return 0xaaaaaaaa; });
  EXPECT_THAT(h.run(R"(
      %odd = trunc i32 %tid to i1
      br i1 %odd, label %then, label %end
    then:
      call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 0, i32 1, i32 31)
      br label %end
    end:
      store i32 0, ptr addrspace(1) %dst)"),
              HasSubstr("divergence"));
}

TEST(SimulatorNvidia, MatrixLoadsAndStores) {
  for (bool transposed : {false, true}) {
    Harness h("sm_90a");
    h.pitch = 16;
    for (unsigned i = 0; i < 256; ++i)
      h.setBits(16 * i, 16, i);
    auto run = [&](StringRef body) {
      return h.run(with(body, ".T", transposed ? ".trans" : ""));
    };
    ASSERT_EQ(run(R"(
      %x = load <4 x i32>, ptr addrspace(1) %src
      store <4 x i32> %x, ptr addrspace(3) %slot
      %y = call {i32, i32, i32, i32} @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.T.b16.p3(ptr addrspace(3) %slot)
      store {i32, i32, i32, i32} %y, ptr addrspace(1) %dst)"),
              "");
    for (unsigned l = 0; l < 32; ++l) {
      for (unsigned m = 0; m < 4; ++m) {
        auto element = [&](unsigned row, unsigned column) {
          return 64 * m + (transposed ? 8 * column + row : 8 * row + column);
        };
        ASSERT_EQ(h.out[4 * l + m], element(l / 4, l % 4 * 2) |
                                        element(l / 4, l % 4 * 2 + 1) << 16);
      }
    }
    // stmatrix undoes it.
    std::swap(h.in, h.out);
    std::vector<uint32_t> original = h.out;
    ASSERT_EQ(run(R"(
      %x = load [2 x i32], ptr addrspace(1) %src
      %a = extractvalue [2 x i32] %x, 0
      %b = extractvalue [2 x i32] %x, 1
      call void @llvm.nvvm.stmatrix.sync.aligned.m8n8.x2.T.b16.p3(ptr addrspace(3) %slot, i32 %a, i32 %b)
      %y = load <4 x i32>, ptr addrspace(3) %slot
      store <4 x i32> %y, ptr addrspace(1) %dst)"),
              "");
    for (unsigned i = 0; i < 128; ++i)
      ASSERT_EQ(h.out[i], i < 64 ? original[i] : 0xffffffff);
  }
}

TEST(SimulatorNvidia, MovmatrixTransposes) {
  // Element (row, column) holds 8 * row + column.
  Harness("sm_90a").expectEach(R"(
    %both = mul i32 %lane, u0x20002
    %x = add i32 %both, u0x10000
    %r = call i32 asm "movmatrix.sync.aligned.m8n8.trans.b16 $0, $1;", "=r,r"(i32 %x))",
                               [](unsigned l) {
                                 unsigned first = 8 * (l % 4 * 2) + l / 4;
                                 return first | (first + 8) << 16;
                               });
}

TEST(SimulatorNvidia, Lop3FollowsItsTable) {
  // The PTX ISA defines a table as the result for these three operands.
  const char *body = R"(
    %r = call i32 asm "lop3.b32 $0, $1, $2, $3, TABLE;", "=r,r,r,r"(i32 u0xf0f0f0f0, i32 u0xcccccccc, i32 u0xaaaaaaaa))";
  Harness h("sm_90a");
  for (unsigned table = 0; table < 256; ++table)
    h.expectEach(
        with(body, "TABLE",
             table % 2 ? std::to_string(table) : "0x" + llvm::utohexstr(table)),
        [&](unsigned) { return table * 0x01010101; });
  EXPECT_THAT(h.run(with(body, "TABLE", "256")), HasSubstr("does not know"));
}

TEST(SimulatorNvidia, ElectsOneLaneOfEachWarp) {
  Harness("sm_90a", 2)
      .expectEach(R"(
    %pair = call {i32, i1} @llvm.nvvm.elect.sync(i32 -1)
    %elected = extractvalue {i32, i1} %pair, 1
    %r = zext i1 %elected to i32)",
                  [](unsigned tid) { return tid % 32 == 0; });
}

TEST(SimulatorNvidia, ABarrierCanTakeAVote) {
  for (unsigned voter : {0, 37, 127, 128})
    Harness("sm_90a", 4)
        .expectEach(with(R"(
      store i32 %tid, ptr addrspace(3) %slot
      %mine = icmp eq i32 %tid, VOTER
      %any = call i1 @llvm.nvvm.barrier.cta.red.or.aligned.all(i32 0, i1 %mine)
      %last = load i32, ptr addrspace(3) getelementptr (i32, ptr addrspace(3) @shared, i32 127)
      %none = call i1 @llvm.nvvm.barrier.cta.red.or.aligned.all(i32 0, i1 false)
      %first = select i1 %any, i32 %last, i32 0
      %r = select i1 %none, i32 -1, i32 %first)",
                         "VOTER", std::to_string(voter)),
                    [&](unsigned) { return voter < 128 ? 127 : 0; });
}

TEST(SimulatorNvidia, StmatrixStoresFourMatrices) {
  Harness h("sm_90a");
  h.pitch = 16;
  // Lane l gets row l % 8 of matrix l / 8, whose first word lane 4 * row held.
  h.expectEach(R"(
    %b = add i32 %lane, 32
    %c = add i32 %lane, 64
    %d = add i32 %lane, 96
    call void @llvm.nvvm.stmatrix.sync.aligned.m8n8.x4.b16.p3(ptr addrspace(3) %slot, i32 %lane, i32 %b, i32 %c, i32 %d)
    %r = load i32, ptr addrspace(3) %slot)",
               [](unsigned l) { return l / 8 * 32 + l % 8 * 4; });
}

TEST(SimulatorNvidia, AShortCopyFillsWithZeros) {
  Harness h("sm_90a");
  h.pitch = 16;
  h.in.resize(6);
  h.expectEach(R"(
    %start = mul i32 %tid, 16
    %left = call i32 @llvm.usub.sat(i32 24, i32 %start)
    %size = call i32 @llvm.umin(i32 %left, i32 16)
    call void @llvm.nvvm.cp.async.cg.shared.global.16.s(ptr addrspace(3) %slot, ptr addrspace(1) %src, i32 %size)
    call void @llvm.nvvm.cp.async.wait.all()
    %x = load <4 x i32>, ptr addrspace(3) %slot
    %r = call i32 @llvm.vector.reduce.add(<4 x i32> %x))",
               [](unsigned l) { return l == 0   ? 6
                                       : l == 1 ? 9
                                                : 0; });
}

TEST(SimulatorNvidia, Conversions) {
  const char *chip = "sm_90a";
  expectBits(chip, "<2 x half>", "nvvm.e4m3x2.to.f16x2.rn(i16 u0xc438)",
             0xc2003c00);
  expectBits(chip, "<2 x bfloat>", "nvvm.ff2bf16x2.rn(float 1.0, float 2.0)",
             0x3f804000);
  expectBits(chip, "i32",
             "nvvm.prmt(i32 u0x33228100, i32 u0x77665544, i32 u0x7952)",
             0x77ff5522);
  expectBits(chip, "float", "nvvm.ex2.approx.ftz(float -130.0)", 0);
  expectBits(chip, "float", "nvvm.ex2.approx(float -130.0)", 1 << 19);
  // Overflow saturates.
  Harness(chip).expectEach(R"(
    %x = call i16 @llvm.nvvm.ff.to.e4m3x2.rn(float 512.0, float 3.0)
    %r = zext i16 %x to i32)",
                           [](unsigned) { return 0x7e44; });
}
