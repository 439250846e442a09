//===- SimulatorMbarrierTest.cpp - mbarriers and bulk copies --------------===//

#include "SimulatorHarness.h"

using namespace mla::sim::test;

/// Thread 0 feeds one buffer of 512 bytes four times, and all threads sum it.
/// The inline PTX is what MLIR's convert-nvvm-to-llvm emits.
static const char *const pipeline = R"(
    %leader = icmp eq i32 %tid, 0
    call void asm sideeffect "@$2 mbarrier.init.shared.b64 [$0], $1;", "r,r,b"(ptr addrspace(3) @full, i32 1, i1 %leader)
    call void asm sideeffect "@$2 mbarrier.init.shared.b64 [$0], $1;", "r,r,b"(ptr addrspace(3) @empty, i32 128, i1 %leader)
    call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
    br label %loop
  loop:
    %i = phi i32 [0, %entry], [%next, %consume]
    %sum = phi i32 [0, %entry], [%r, %consume]
    %parity = and i32 %i, 1
    br i1 %leader, label %produce, label %consume
  produce:
    %previous = xor i32 %parity, 1
    call i1 @llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta(ptr addrspace(3) @empty, i32 %previous)
    call i64 @llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta(ptr addrspace(3) @full, i32 512)
    %tile = getelementptr [512 x i8], ptr addrspace(1) %in, i32 %i
    call void @llvm.nvvm.cp.async.bulk.global.to.shared.cta(ptr addrspace(3) @shared, ptr addrspace(3) @full, ptr addrspace(1) %tile, i32 512, i64 0, i1 false)
    br label %consume
  consume:
    call void asm sideeffect "{\0A\09.reg .pred       P1; \0A\09LAB_WAIT: \0A\09mbarrier.try_wait.parity.shared.b64 P1, [$0], $1, $2; \0A\09@P1 bra.uni DONE; \0A\09bra.uni     LAB_WAIT; \0A\09DONE: \0A\09}", "r,r,r"(ptr addrspace(3) @full, i32 %parity, i32 1000)
    %x = load i32, ptr addrspace(3) %slot
    call i64 @llvm.nvvm.mbarrier.arrive.shared(ptr addrspace(3) @empty)
    %r = add i32 %sum, %x
    %next = add i32 %i, 1
    %more = icmp ult i32 %next, 4
    br i1 %more, label %loop, label %done
  done:)";

static Harness makeHarness() {
  Harness h("sm_90a", 4);
  h.globals = "@full = addrspace(3) global i64 poison\n"
              "@empty = addrspace(3) global i64 poison";
  return h;
}

/// Runs the pipeline without the lines that contain `key`.
static std::string runWithout(llvm::StringRef key) {
  std::string body;
  for (llvm::StringRef line : llvm::split(pipeline, '\n'))
    if (!line.contains(key))
      body += line.str() + "\n";
  return makeHarness().run(body);
}

TEST(SimulatorMbarrier, RunsAPipeline) {
  makeHarness().expectEach(pipeline,
                           [](unsigned tid) { return 4 * tid + 6 * 128; });
}

TEST(SimulatorMbarrier, ReportsEachMissingStep) {
  EXPECT_THAT(runWithout("mbarrier.init"), HasSubstr("no mbarrier"));
  EXPECT_THAT(runWithout("barrier.cta.sync"), HasSubstr("race"));
  // The producer laps the slower warps, which then miss their phase.
  EXPECT_THAT(runWithout("try.wait"), HasSubstr("deadlock"));
  EXPECT_THAT(runWithout("try_wait"), HasSubstr("in flight"));
  EXPECT_THAT(runWithout("expect.tx"), HasSubstr("deadlock"));
  EXPECT_THAT(runWithout("cp.async.bulk"), HasSubstr("deadlock"));
  EXPECT_THAT(runWithout("arrive.shared"), HasSubstr("deadlock"));
}

TEST(SimulatorMbarrier, ChecksABulkCopy) {
  Harness h = makeHarness();
  EXPECT_THAT(h.run(with(pipeline, "%tile, i32 512", "%tile, i32 504")),
              HasSubstr("multiple of 16"));
  EXPECT_THAT(h.run(with(pipeline, "%tile, i32 512", "%tile, i32 496")),
              HasSubstr("deadlock"));
  h.in.resize(511);
  EXPECT_THAT(h.run(pipeline), HasSubstr("out-of-bounds global"));
}

TEST(SimulatorMbarrier, CpAsyncCanSignalIt) {
  const char *body = R"(
    %leader = icmp eq i32 %tid, 0
    br i1 %leader, label %init, label %copy
  init:
    call void @llvm.nvvm.mbarrier.init.shared(ptr addrspace(3) @full, i32 128)
    br label %copy
  copy:
    call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
    call void @llvm.nvvm.cp.async.ca.shared.global.4(ptr addrspace(3) %slot, ptr addrspace(1) %src)
    call void @llvm.nvvm.cp.async.mbarrier.arrive.noinc.shared(ptr addrspace(3) @full)
  )";
  Harness h = makeHarness();
  EXPECT_THAT(h.run(body), HasSubstr("still in flight at the end"));
  h.expectEach(std::string(body) + R"(
    call i1 @llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta(ptr addrspace(3) @full, i32 0)
    %r = load i32, ptr addrspace(3) getelementptr (i32, ptr addrspace(3) @shared, i32 127))",
               [](unsigned) { return 127; });
}

/// Each of 100 rounds has a new mbarrier in a new place, which tracks cp.async
/// and whose bytes then hold a number.
static const char *const rounds = R"(
    %leader = icmp eq i32 %tid, 0
    br label %loop
  loop:
    %i = phi i32 [0, %entry], [%next, %end]
    %sum = phi i32 [0, %entry], [%r, %end]
    %bar = getelementptr [64 x i64], ptr addrspace(3) @shared, i32 1, i32 %i
    br i1 %leader, label %init, label %copy
  init:
    call void @llvm.nvvm.mbarrier.init.shared(ptr addrspace(3) %bar, i32 128)
    call void @llvm.nvvm.fence.mbarrier_init.release.cluster() ; early
    br label %copy
  copy:
    call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
    call void @llvm.nvvm.cp.async.ca.shared.global.4(ptr addrspace(3) %slot, ptr addrspace(1) %src)
    call void @llvm.nvvm.cp.async.mbarrier.arrive.shared(ptr addrspace(3) %bar)
    call i64 @llvm.nvvm.mbarrier.arrive.scope.cta.space.cta(ptr addrspace(3) %bar, i32 1)
    br label %spin
  spin:
    %over = call i1 @llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta(ptr addrspace(3) %bar, i32 0)
    br i1 %over, label %use, label %spin
  use:
    %x = load i32, ptr addrspace(3) getelementptr (i32, ptr addrspace(3) @shared, i32 127)
    call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 1)
    br i1 %leader, label %inval, label %end
  inval:
    call void @llvm.nvvm.mbarrier.inval.shared(ptr addrspace(3) %bar)
    store i32 %i, ptr addrspace(3) %bar ; late
    br label %end
  end:
    %r = add i32 %sum, %x
    %next = add i32 %i, 1
    %more = icmp ult i32 %next, 100
    br i1 %more, label %loop, label %done
  done:)";

TEST(SimulatorMbarrier, CanBeInvalidatedAndMadeAgain) {
  for (const char *place : {"i32 1, i32 %i", "i32 1, i32 0"})
    makeHarness().expectEach(with(rounds, "i32 1, i32 %i", place),
                             [](unsigned) { return 100 * 127; });
}

TEST(SimulatorMbarrier, ChecksItsLifetime) {
  Harness h = makeHarness();
  const char *inval = "call void @llvm.nvvm.mbarrier.inval.shared";
  EXPECT_THAT(h.run(with(with(rounds, inval, ";"), "1, i32 %i", "1, i32 0")),
              HasSubstr("without having been invalidated"));
  EXPECT_THAT(
      h.run(with(rounds, "; early", "\nstore i8 0, ptr addrspace(3) %bar")),
      HasSubstr("overwritten"));
  EXPECT_THAT(h.run(with(rounds, "; late",
                         "\ncall i64 @llvm.nvvm.mbarrier.arrive.shared(ptr "
                         "addrspace(3) %bar)")),
              HasSubstr("no mbarrier"));
  // The other warps may still be waiting.
  EXPECT_THAT(
      h.run(with(rounds,
                 "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 1)",
                 "")),
      testing::AnyOf(HasSubstr("race"), HasSubstr("no mbarrier")));
}
