//===- SimulatorProgramTest.cpp - Loading, control flow and memory --------===//

#include "SimulatorHarness.h"

using namespace mla::sim;
using namespace mla::sim::test;

static const char *const chips[] = {"gfx942", "gfx950", "sm_90a"};

TEST(SimulatorProgram, RefusesWhatItCannotRun) {
  auto load = [](llvm::StringRef ir) {
    return llvm::toString(Program::load(ir).takeError());
  };
  EXPECT_THAT(load("nonsense"), HasSubstr("cannot parse"));
  EXPECT_THAT(load(""), HasSubstr("no GPU kernel"));
  EXPECT_THAT(Harness("gfx90a").run(""), HasSubstr("'gfx90a'"));
  Harness h("gfx950");
  EXPECT_THAT(h.run("%x = add i32 %x, 1"), HasSubstr("invalid"));
  EXPECT_THAT(h.run("%x = call i64 @llvm.amdgcn.s.memtime()"),
              HasSubstr("does not know this 'llvm.amdgcn.s.memtime'"));
  EXPECT_THAT(h.run("call void @llvm.nvvm.cp.async.wait.all()"),
              HasSubstr("does not know"));
  EXPECT_THAT(h.run(R"(call void asm "s_nop 0", ""())"), HasSubstr("s_nop 0"));
  EXPECT_THAT(h.run("%x = sitofp i32 %tid to fp128"), HasSubstr("fp128"));
}

TEST(SimulatorProgram, RefusesABadLaunch) {
  Harness h("gfx942");
  auto program = llvm::cantFail(Program::load(h.module("")));
  uint64_t two[] = {0, 0};
  auto run = [&](const Launch &launch) {
    return llvm::toString(program->run(launch));
  };
  EXPECT_EQ(run({"test", {1, 1, 1}, 64, 65536, two, {}}), "");
  EXPECT_THAT(run({"other", {1, 1, 1}, 64, 0, two, {}}),
              HasSubstr("no kernel"));
  EXPECT_THAT(run({"test", {1, 1, 1}, 64, 0, {}, {}}),
              HasSubstr("2 arguments"));
  EXPECT_THAT(run({"test", {1, 0, 1}, 64, 0, two, {}}), HasSubstr("grid"));
  EXPECT_THAT(run({"test", {1, 1, 1}, 1025, 0, two, {}}), HasSubstr("threads"));
  EXPECT_THAT(run({"test", {1, 1, 1}, 64, 65537, two, {}}),
              HasSubstr("gfx942 has 65536"));
}

TEST(SimulatorProgram, LanesLeaveALoopAtDifferentTimes) {
  for (const char *chip : chips) {
    Harness h(chip, 2);
    h.threads -= 5;
    h.expectEach(R"(
        br label %loop
      loop:
        %i = phi i32 [0, %entry], [%next, %loop]
        %x = phi i32 [1, %entry], [%y, %loop]
        %y = phi i32 [1000, %entry], [%x, %loop]
        %r = add i32 %i, %x
        %next = add i32 %i, 1
        %more = icmp ult i32 %i, %tid
        br i1 %more, label %loop, label %done
      done:)",
                 [](unsigned tid) { return tid + (tid % 2 ? 1000 : 1); });
  }
}

TEST(SimulatorProgram, LanesMeetAgainAfterDiverging) {
  Harness("gfx950").expectEach(
      R"(
      br label %loop
    done:
      %votes = call i64 @llvm.amdgcn.ballot(i1 true)
      %count = call i64 @llvm.ctpop(i64 %votes)
      %active = trunc i64 %count to i32
      %r = add i32 %sum, %active
      br label %end
    loop:
      %i = phi i32 [0, %entry], [%next, %zero], [%next, %other]
      %sum = phi i32 [0, %entry], [%sum, %zero], [%added, %other]
      call void @llvm.amdgcn.s.barrier()
      %next = add i32 %i, 1
      %more = icmp ult i32 %i, 3
      br i1 %more, label %body, label %done
    body:
      %kind = urem i32 %tid, 3
      switch i32 %kind, label %other [i32 0, label %zero  i32 1, label %one]
    zero:
      br label %loop
    one:
      br label %other
    other:
      %step = phi i32 [100, %one], [1000, %body]
      %added = add i32 %sum, %step
      br label %loop
    end:)",
      [](unsigned tid) { return 64 + std::array{0, 300, 3000}[tid % 3]; });
}

TEST(SimulatorProgram, StopsAKernelThatGoesWrong) {
  Harness h("sm_90a");
  EXPECT_THAT(h.run("call void @llvm.trap()"), HasSubstr("trapped"));
  EXPECT_THAT(h.run("%x = udiv i32 1, %tid"), HasSubstr("division by zero"));
  EXPECT_THAT(h.run("br label %spin\n spin: br label %spin\n end:"),
              HasSubstr("still looping"));
}

TEST(SimulatorProgram, GlobalsAllocasAndGenericPointers) {
  for (const char *chip : chips) {
    Harness h(chip);
    h.globals = R"(
      @table = addrspace(4) constant {i8, [3 x i16]} {i8 1, [3 x i16] [i16 10, i16 20, i16 30]}
      @cells = addrspace(3) global [64 x i32] poison)";
    h.expectEach(R"(
      %stack = alloca [2 x i32], addrspace(5)
      %second = getelementptr i32, ptr addrspace(5) %stack, i32 1
      %local = addrspacecast ptr addrspace(5) %second to ptr
      %cell = getelementptr i32, ptr addrspacecast (ptr addrspace(3) @cells to ptr), i32 %tid
      %odd = trunc i32 %tid to i1
      %either = select i1 %odd, ptr %local, ptr %cell
      store i32 7, ptr addrspace(3) %slot
      store i32 %tid, ptr %either
      %back = addrspacecast ptr %cell to ptr addrspace(3)
      %fromShared = load i32, ptr addrspace(3) %back
      %fromStack = load i32, ptr addrspace(5) %second
      %stored = select i1 %odd, i32 %fromStack, i32 %fromShared
      %i = urem i32 %tid, 3
      %at = getelementptr {i8, [3 x i16]}, ptr addrspace(4) @table, i32 0, i32 1, i32 %i
      %entry16 = load i16, ptr addrspace(4) %at
      %entry32 = zext i16 %entry16 to i32
      %seven = load i32, ptr addrspace(3) %slot
      %scaled = mul i32 %entry32, %seven
      %r = add i32 %stored, %scaled)",
                 [](unsigned tid) { return tid + 70 * (tid % 3 + 1); });
  }
}

TEST(SimulatorProgram, MaskedAccessesSkipElements) {
  Harness h("sm_90a");
  h.pitch = 8;
  h.in.resize(63);
  ASSERT_EQ(h.run(R"(
    %inside = icmp ult i32 %tid, 31
    %mask = insertelement <2 x i1> splat (i1 true), i1 %inside, i32 1
    %x = call <2 x i32> @llvm.masked.load.v2i32.p1(ptr addrspace(1) align 4 %src, <2 x i1> %mask, <2 x i32> splat (i32 99))
    call void @llvm.masked.store.v2i32.p1(<2 x i32> %x, ptr addrspace(1) align 4 %dst, <2 x i1> <i1 0, i1 1>))"),
            "");
  EXPECT_THAT(llvm::ArrayRef(h.out).slice(60, 4),
              testing::ElementsAre(0, 61, 0, 99));
}

TEST(SimulatorProgram, AtomicsHoldAcrossBlocks) {
  Harness h("gfx950", 2);
  h.blocks = 50;
  ASSERT_EQ(h.run(R"(
    %p1 = getelementptr i32, ptr addrspace(1) %out, i32 1
    %p2 = getelementptr i32, ptr addrspace(1) %out, i32 2
    %p3 = getelementptr i32, ptr addrspace(1) %out, i32 3
    %p4 = getelementptr i32, ptr addrspace(1) %out, i32 4
    atomicrmw add ptr addrspace(1) %out, i32 1 syncscope("agent") acq_rel
    atomicrmw fadd ptr addrspace(1) %p1, float 0.5 monotonic
    atomicrmw umax ptr addrspace(1) %p2, i32 %block monotonic
    atomicrmw add ptr addrspace(3) @shared, i32 1 monotonic
    %tried = cmpxchg ptr addrspace(1) %p3, i32 0, i32 5 monotonic monotonic
    %won = extractvalue {i32, i1} %tried, 1
    %wins = zext i1 %won to i32
    atomicrmw add ptr addrspace(1) %p4, i32 %wins monotonic)"),
            "");
  EXPECT_THAT(
      llvm::ArrayRef(h.out).take_front(5),
      testing::ElementsAre(6400, std::bit_cast<uint32_t>(3200.0f), 49, 5, 1));
}

TEST(SimulatorProgram, ChecksEveryAccess) {
  Harness h("gfx950", 2);
  h.blocks = 3;
  h.in.resize(129);
  h.sharedBytes = 127 * 4;
  EXPECT_THAT(h.run(R"(
    %p = getelementptr i32, ptr addrspace(1) %src, i32 %block
    %culprit = load i32, ptr addrspace(1) %p)"),
              AllOf(HasSubstr("kernel 'test', block (2, 0, 0), wave 1"),
                    HasSubstr("out-of-bounds global access: lane 63"),
                    HasSubstr("%culprit = load")));
  EXPECT_THAT(h.run("store i32 0, ptr addrspace(1) %src"),
              HasSubstr("read-only"));
  EXPECT_THAT(h.run("store i32 0, ptr addrspace(3) %slot"),
              HasSubstr("out-of-bounds shared access: lane 63"));
  EXPECT_THAT(h.run("load i64, ptr addrspace(1) %src, align 8"),
              HasSubstr("misaligned"));
  EXPECT_THAT(h.run("load i64, ptr addrspace(3) %slot, align 8"),
              HasSubstr("misaligned"));
  EXPECT_THAT(h.run("%p = alloca i32, addrspace(5)\n"
                    "load i64, ptr addrspace(5) %p, align 4"),
              HasSubstr("out-of-bounds private"));
}

TEST(SimulatorProgram, SharedMemoryStartsAsNaN) {
  Harness("sm_90a").expectEach("%r = load i32, ptr addrspace(3) %slot",
                               [](unsigned) { return 0xffffffff; });
}
