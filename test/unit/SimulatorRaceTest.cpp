//===- SimulatorRaceTest.cpp - Races, async copies and statistics ---------===//
//
// Most tests run a correct kernel, then take out one line at a time.
//
//===----------------------------------------------------------------------===//

#include "SimulatorHarness.h"

using namespace mla::sim::test;

/// Expands the short names of the synchronising instructions.
static std::string expand(llvm::StringRef body) {
  std::string text = R"(
    %other = xor i32 %tid, 64
    %theirs = getelementptr i32, ptr addrspace(3) @shared, i32 %other
    %first = mul i32 %wave, 64
    %base = getelementptr i32, ptr addrspace(3) @shared, i32 %first
  )" + body.str();
  for (auto [name, line] : std::initializer_list<std::array<const char *, 2>>{
           {"S_BARRIER", "call void @llvm.amdgcn.s.barrier()"},
           {"LGKMCNT0", "call void @llvm.amdgcn.s.waitcnt(i32 u0xc07f)"},
           {"VMCNT0", "call void @llvm.amdgcn.s.waitcnt(i32 u0x0f70)"},
           {"VMCNT1", "call void @llvm.amdgcn.s.waitcnt(i32 u0x0f71)"},
           {"LOAD_LDS",
            "call void @llvm.amdgcn.global.load.lds(ptr addrspace(1) "
            "%src, ptr addrspace(3) %base, i32 4,"},
           {"BAR_SYNC",
            "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"},
           {"CP_ASYNC", "call void @llvm.nvvm.cp.async.ca.shared.global.4("},
           {"COMMIT", "call void @llvm.nvvm.cp.async.commit.group()"},
           {"WAIT_GROUP", "call void @llvm.nvvm.cp.async.wait.group"}})
    text = with(text, name, line);
  return text;
}

static auto isRace(const char *cause) {
  return AllOf(HasSubstr("race on shared memory"), HasSubstr(cause));
}

TEST(SimulatorRace, AReadNeedsABarrierAfterTheWrite) {
  Harness h("sm_90a", 4);
  const char *body = R"(
    store i32 %tid, ptr addrspace(3) %slot
    BAR_SYNC
    %r = load i32, ptr addrspace(3) %theirs)";
  h.expectEach(expand(body), [](unsigned tid) { return tid ^ 64; });
  EXPECT_THAT(h.run(expand(with(body, "BAR_SYNC", ""))),
              AllOf(isRace("no barrier"), HasSubstr("store i32 %tid"),
                    HasSubstr("%r = load")));
}

TEST(SimulatorRace, AnAmdBarrierOrdersOnlyFinishedAccesses) {
  Harness h("gfx942", 2);
  const char *store = "store i32 %tid, ptr addrspace(3) %slot\n";
  const char *load = "load i32, ptr addrspace(3) %theirs\n";
  for (auto [before, after] :
       {std::pair(store, load), std::pair(load, store)}) {
    auto run = [&](const std::string &between) {
      return h.run(expand(before + between + "\n" + after));
    };
    EXPECT_EQ(run("LGKMCNT0 S_BARRIER"), "");
    EXPECT_EQ(run(R"(fence syncscope("workgroup") release S_BARRIER)"), "");
    for (const char *broken :
         {"S_BARRIER", "LGKMCNT0", "VMCNT0 S_BARRIER", "S_BARRIER LGKMCNT0",
          R"(fence syncscope("wavefront") release S_BARRIER)"})
      EXPECT_THAT(run(broken), isRace("no barrier")) << broken;
  }
}

TEST(SimulatorRace, WritesRaceOnlyIfTheyDiffer) {
  Harness h("sm_90a", 2);
  EXPECT_EQ(h.run("store i32 5, ptr addrspace(3) @shared"), "");
  EXPECT_THAT(h.run("store i32 %wave, ptr addrspace(3) @shared"),
              isRace("no barrier"));
  EXPECT_THAT(h.run("store i32 %lane, ptr addrspace(3) @shared"),
              isRace("another lane"));
  // Two waves may share a word, as long as each keeps to its own bytes.
  EXPECT_EQ(h.run(R"(
    %p = getelementptr [4 x i8], ptr addrspace(3) @shared, i32 %lane, i32 %wave
    %x = trunc i32 %tid to i8
    store i8 %x, ptr addrspace(3) %p)"),
            "");
}

TEST(SimulatorRace, ALateRaceIsFoundInALongRun) {
  Harness h("sm_90a", 4);
  const char *body = R"(
      br label %loop
    loop:
      %i = phi i32 [0, %entry], [%next, %loop]
      store i32 %i, ptr addrspace(3) %slot
      BAR_SYNC
      load i32, ptr addrspace(3) %theirs
      BAR_SYNC
      %next = add i32 %i, 1
      %more = icmp ult i32 %next, 5000
      br i1 %more, label %loop, label %done
    done:
      load i32, ptr addrspace(3) %theirs
      LAST)";
  EXPECT_EQ(h.run(expand(with(body, "LAST", ""))), "");
  EXPECT_THAT(
      h.run(expand(with(body, "LAST", "store i32 0, ptr addrspace(3) %slot"))),
      isRace("no barrier"));
}

TEST(SimulatorRace, AmdCopiesLandInOrder) {
  Harness h("gfx942", 2);
  const char *body = R"(
    LOAD_LDS i32 0, i32 0)
    LOAD_LDS i32 1024, i32 0)
    VMCNT1
    S_BARRIER
    %p = getelementptr i8, ptr addrspace(3) %theirs, i32 OFFSET
    %r = load i32, ptr addrspace(3) %p
    VMCNT0)";
  std::string early = with(body, "OFFSET", "0"),
              late = with(body, "OFFSET", "1024");
  h.expectEach(expand(early), [](unsigned tid) { return tid ^ 64; });
  EXPECT_THAT(h.run(expand(late)), isRace("in flight"));
  EXPECT_THAT(h.run(expand(with(early, "VMCNT1", ""))), isRace("in flight"));
  EXPECT_THAT(h.run(expand(with(early, "S_BARRIER", ""))), HasSubstr("race"));
  EXPECT_THAT(h.run(expand(with(early, "VMCNT0", ""))),
              HasSubstr("still in flight at the end"));
  // The immediate moves both addresses.
  h.expectEach(expand(with(late, "VMCNT1", "VMCNT0")),
               [](unsigned tid) { return 256 + (tid ^ 64); });
}

TEST(SimulatorRace, ACopysOffsetCannotMakeUpForANegativeM0) {
  Harness h("gfx950");
  const char *body = R"(
    %m0 = getelementptr i8, ptr addrspace(3) @shared, i32 START
    call void @llvm.amdgcn.global.load.lds(ptr addrspace(1) %src, ptr addrspace(3) %m0, i32 4, i32 256, i32 0)
    VMCNT0)";
  EXPECT_EQ(h.run(expand(with(body, "START", "0"))), "");
  EXPECT_THAT(h.run(expand(with(body, "START", "-256"))),
              HasSubstr("m0, is negative"));
}

TEST(SimulatorRace, ACopyMustNotOvertakeOtherAccesses) {
  Harness h("gfx942", 2);
  const char *body = R"(
    load i32, ptr addrspace(3) %theirs
    LGKMCNT0
    S_BARRIER
    LOAD_LDS i32 0, i32 0)
    VMCNT0)";
  EXPECT_EQ(h.run(expand(body)), "");
  EXPECT_THAT(h.run(expand(with(body, "LGKMCNT0", ""))),
              isRace("finished read"));
  EXPECT_THAT(h.run(expand(
                  with(body, "VMCNT0", "store i32 0, ptr addrspace(3) %slot"))),
              isRace("in flight"));
}

TEST(SimulatorRace, NvidiaCopiesLandByGroup) {
  Harness h("sm_90a", 4);
  const char *body = R"(
    CP_ASYNC ptr addrspace(3) %slot, ptr addrspace(1) %src)
    COMMIT
    COMMIT
    WAIT_GROUP(i32 1)
    BAR_SYNC
    %r = load i32, ptr addrspace(3) %theirs)";
  h.expectEach(expand(body), [](unsigned tid) { return tid ^ 64; });
  EXPECT_THAT(h.run(expand(with(body, "i32 1", "i32 2"))), isRace("in flight"));
  EXPECT_THAT(h.run(expand(with(body, "COMMIT", ""))), isRace("in flight"));
  EXPECT_THAT(h.run(expand(with(body, "BAR_SYNC", ""))), HasSubstr("race"));
}

TEST(SimulatorRace, BarriersMustBeReachedByAll) {
  const char *body = R"(
      %some = icmp ult i32 %tid, COUNT
      br i1 %some, label %then, label %end
    then:
      BAR_SYNC
      br label %end
    end:
      store i32 0, ptr addrspace(1) %dst)";
  Harness h("sm_90a", 2);
  EXPECT_EQ(h.run(expand(with(body, "COUNT", "64"))), "");
  EXPECT_THAT(h.run(expand(with(body, "COUNT", "32"))), HasSubstr("deadlock"));
  EXPECT_THAT(h.run(expand(with(body, "COUNT", "40"))),
              HasSubstr("divergence"));
}

TEST(SimulatorRace, ANamedBarrierOrdersOnlyItsOwnWarps) {
  Harness h("sm_90a", 4);
  const char *body = R"(
    store i32 %tid, ptr addrspace(3) %slot
    %id = PAIRING
    call void @llvm.nvvm.barrier.cta.sync.aligned.count(i32 %id, i32 64)
    load i32, ptr addrspace(3) %theirs)";
  EXPECT_EQ(h.run(expand(with(body, "PAIRING", "and i32 %wave, 1"))), "");
  EXPECT_THAT(h.run(expand(with(body, "PAIRING", "lshr i32 %wave, 1"))),
              isRace("no barrier"));
}

TEST(SimulatorRace, ArrivingReleasesButDoesNotWait) {
  const char *body = R"(
      store i32 %tid, ptr addrspace(3) %slot
      %producer = icmp uge i32 %tid, 64
      br i1 %producer, label %produce, label %consume
    produce:
      call void asm sideeffect "bar.arrive $0, $1;", "r,r"(i32 1, i32 128)
      PEEK
      br label %end
    consume:
      call void @llvm.nvvm.barrier.cta.sync.aligned.count(i32 1, i32 128)
      load i32, ptr addrspace(3) %theirs
      br label %end
    end:)";
  Harness h("sm_90a", 4);
  EXPECT_EQ(h.run(expand(with(body, "PEEK", ""))), "");
  EXPECT_THAT(
      h.run(expand(with(body, "PEEK", "load i32, ptr addrspace(3) %theirs"))),
      isRace("no barrier"));
}

TEST(SimulatorStatistics, CountsBankCycles) {
  struct Case {
    const char *chip, *access;
    unsigned pitch, ideal, conflicts;
  };
  const char *read4 = "load i32, ptr addrspace(3) %slot";
  const char *read8 = "load i64, ptr addrspace(3) %slot, align 8";
  const char *read16 = "load <4 x i32>, ptr addrspace(3) %slot";
  const char *write8 = "store i64 0, ptr addrspace(3) %slot, align 8";
  const char *matrices =
      "call {i32, i32} @llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.b16.p3("
      "ptr addrspace(3) %slot)";
  for (Case c : {Case{"sm_90a", read4, 4, 1, 0},
                 {"sm_90a", read4, 0, 1, 0},
                 {"sm_90a", read4, 128, 1, 31},
                 {"sm_90a", read16, 16, 4, 0},
                 {"sm_90a", matrices, 128, 2, 14},
                 {"sm_90a", matrices, 144, 2, 0},
                 {"gfx942", read4, 8, 2, 2},
                 {"gfx942", read8, 8, 4, 0},
                 {"gfx942", read16, 16, 8, 0},
                 {"gfx942", read16, 128, 8, 56},
                 {"gfx950", read4, 8, 2, 2},
                 {"gfx950", read8, 8, 2, 0},
                 {"gfx950", write8, 8, 4, 0},
                 {"gfx950", read16, 16, 4, 0},
                 {"gfx950", read16, 128, 4, 28}}) {
    SCOPED_TRACE(testing::Message()
                 << c.chip << ' ' << c.access << ' ' << c.pitch);
    Harness h(c.chip);
    h.pitch = c.pitch;
    ASSERT_EQ(h.run(c.access), "");
    EXPECT_EQ(h.statistics.sharedAccesses, 1u);
    EXPECT_EQ(h.statistics.idealCycles, c.ideal);
    EXPECT_EQ(h.statistics.conflictCycles, c.conflicts);
  }
}

TEST(SimulatorStatistics, CountsBytesInFlight) {
  Harness h("gfx950", 2);
  h.blocks = 3;
  ASSERT_EQ(h.run(expand(R"(
    LOAD_LDS i32 0, i32 0)
    LOAD_LDS i32 512, i32 0)
    LOAD_LDS i32 1024, i32 0)
    call void @llvm.amdgcn.s.waitcnt(i32 u0x0f72)
    LGKMCNT0
    LOAD_LDS i32 1536, i32 0)
    VMCNT1
    LOAD_LDS i32 2048, i32 0)
    VMCNT0
    load i32, ptr addrspace(3) %slot)")),
            "");
  EXPECT_EQ(h.statistics.pipelinedWaits, 3 * 2u);
  EXPECT_EQ(h.statistics.leastBytesInFlight, 512u);
  EXPECT_EQ(h.statistics.mostBytesInFlight, 1024u);
  EXPECT_EQ(h.statistics.sharedBytesWritten, 3 * 5 * 512u);
  EXPECT_EQ(h.statistics.sharedBytesRead, 3 * 512u);
}
