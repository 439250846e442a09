// The check of waits in AMD machine code. Each test takes a right sequence, and
// breaks it.

#include "../../lib/Compiler/AmdWaitCheck.h"

#include "mla/Compiler/Kernel.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"

#include <gmock/gmock.h>

using namespace llvm;
using testing::AllOf;
using testing::HasSubstr;

/// The error for `assembly`, with `filling` in place of each "$", or "".
static std::string check(StringRef assembly, StringRef filling = "") {
  mla::initializeLlvm();
  Triple triple("amdgcn-amd-amdhsa");
  std::string problem;
  std::unique_ptr<TargetMachine> machine(
      TargetRegistry::lookupTarget(triple, problem)
          ->createTargetMachine(triple, "gfx950", "", {}, Reloc::PIC_));
  return toString(mla::checkAmdWaitsInAssembly(
      *machine, join(split(assembly, '$'), filling) + "\ns_endpgm\n"));
}

static auto needs(const std::string &count) {
  return HasSubstr("needs s_waitcnt " + count);
}

TEST(AmdWaitCheck, ACopyDoesNotCountOnLgkmcnt) {
  const char *code = R"(
    ds_bpermute_b32 v2, v0, v1
    global_load_lds_dwordx4 v[4:5], off
    s_waitcnt lgkmcnt($)
    v_ashrrev_i32 v3, 31, v2)";
  EXPECT_EQ(check(code, "0"), "");
  EXPECT_THAT(check(code, "1"),
              AllOf(HasSubstr("'v_ashrrev_i32_e32 v3, 31, v2' at 0x14"),
                    HasSubstr("'ds_bpermute_b32 v2, v0, v1' at 0x0"),
                    needs("lgkmcnt(0)")));
}

TEST(AmdWaitCheck, CopiesAndStoresCountOnVmcnt) {
  const char *code = R"(
    global_load_dword v2, v[0:1], off
    global_load_lds_dwordx4 v[4:5], off
    buffer_load_dword v6, s[0:3], 0 offen lds
    scratch_store_dword off, v7, off
    ds_write_b32 v6, v7
    s_waitcnt $
    v_mov_b32 v3, v2)";
  EXPECT_EQ(check(code, "vmcnt(3)"), "");
  for (const char *wait : {"vmcnt(4)", "vmcnt(16)", "lgkmcnt(0)"})
    EXPECT_THAT(check(code, wait), needs("vmcnt(3)"));
}

TEST(AmdWaitCheck, LdsOperationsFinishInOrder) {
  const char *code = R"(
    ds_read_b128 v[0:3], v8
    ds_read_b64_tr_b16 a[4:5], v8
    ds_write_b32 v8, v9
    s_waitcnt lgkmcnt(2)
    $)";
  EXPECT_EQ(check(code, "v_add_f32 v8, v3, v4"), "");
  EXPECT_THAT(check(code, "v_accvgpr_read_b32 v0, a5"), needs("lgkmcnt(1)"));
  EXPECT_THAT(
      check(code, "v_mfma_f32_16x16x32_bf16 a[8:11], v[0:3], a[4:7], 0"),
      needs("lgkmcnt(1)"));
}

TEST(AmdWaitCheck, ScalarLoadsFinishInAnyOrder) {
  const char *code = R"(
    ds_read_b32 v0, v8
    s_load_dwordx2 s[2:3], s[0:1], 0
    s_load_dword s4, s[0:1], 8
    $)";
  EXPECT_EQ(check(code, "s_waitcnt lgkmcnt(0)\nv_add_u32 v1, s3, v0"), "");
  for (const char *use : {"s_waitcnt lgkmcnt(1)\ns_mov_b32 s5, s3",
                          "s_waitcnt lgkmcnt(1)\nv_mov_b32 v1, v0",
                          "s_load_dword s4, s[0:1], 12"})
    EXPECT_THAT(check(code, use), needs("lgkmcnt(0)"));
}

TEST(AmdWaitCheck, AFlatLoadNeedsBothCountersAtZero) {
  const char *code = R"(
    flat_load_dword v2, v[0:1]
    flat_load_dword v3, v[0:1]
    s_waitcnt $
    v_mov_b32 v4, v2)";
  EXPECT_EQ(check(code, "vmcnt(0) lgkmcnt(0)"), "");
  EXPECT_THAT(check(code, "vmcnt(1) lgkmcnt(0)"), needs("vmcnt(0)"));
  EXPECT_THAT(check(code, "vmcnt(0)"), needs("lgkmcnt(0)"));
}

TEST(AmdWaitCheck, OnlyTheSameQueueMayOverwriteAPendingRegister) {
  const char *code = "global_load_dwordx2 v[2:3], v[0:1], off\n$";
  EXPECT_EQ(check(code, "global_load_dword v3, v[0:1], off"), "");
  EXPECT_EQ(check(code, "v_mov_b32 v0, 0"), "");
  for (const char *next : {"v_mov_b32 v3, 0", "ds_read_b32 v2, v0",
                           "global_load_dword v2, v[2:3], off",
                           "global_store_dword v[0:1], v3, off"})
    EXPECT_THAT(check(code, next), needs("vmcnt(0)"));
}

TEST(AmdWaitCheck, SeesImplicitOperands) {
  const char *code = "s_load_dwordx2 vcc, s[0:1], 0\n$";
  EXPECT_EQ(check(code, "v_mov_b32 v0, v1"), "");
  for (const char *use : {"s_cbranch_vccz 0", "v_cmp_eq_u32_e32 vcc, v0, v1"})
    EXPECT_THAT(check(code, use), needs("lgkmcnt(0)"));
}

TEST(AmdWaitCheck, TakesTheWorstPath) {
  const char *code = R"(
    ds_read_b32 v0, v8
    $ join
    ds_read_b32 v1, v8
  join:
    s_waitcnt lgkmcnt(1)
    v_mov_b32 v2, v0)";
  EXPECT_EQ(check(code, ";"), "");
  for (const char *branch : {"s_cbranch_scc0", "s_cbranch_execz", "s_branch"})
    EXPECT_THAT(check(code, branch), needs("lgkmcnt(0)"));
}

TEST(AmdWaitCheck, IgnoresWhatNoPathReaches) {
  const char *code = R"(
    ds_read_b32 v0, v8
    $
    v_mov_b32 v2, v0
  end:)";
  EXPECT_EQ(check(code, "s_branch end"), "");
  EXPECT_EQ(check(code, "s_endpgm"), "");
  EXPECT_THAT(check(code, "s_cbranch_scc1 end"), needs("lgkmcnt(0)"));
}

TEST(AmdWaitCheck, FollowsALoadIntoTheNextIteration) {
  const char *code = R"(
  loop:
    s_waitcnt vmcnt($)
    v_add_f32 v3, v3, v2
    global_load_dword v2, v[0:1], off
    global_load_lds_dword v[0:1], off
    s_cbranch_scc1 loop)";
  EXPECT_EQ(check(code, "1"), "");
  EXPECT_THAT(check(code, "2"), needs("vmcnt(1)"));
}

TEST(AmdWaitCheck, FollowsALongBranch) {
  const char *code = R"(
  loop:
    $
    v_mov_b32 v1, v0
    .fill 40000, 4, 0xbf800000
    ds_read_b32 v0, v8
    s_getpc_b64 s[0:1]
  here:
    s_add_u32 s0, s0, (loop - here) & 4294967295
    s_addc_u32 s1, s1, (loop - here) >> 32
    s_setpc_b64 s[0:1])";
  EXPECT_EQ(check(code, "s_waitcnt lgkmcnt(0)"), "");
  EXPECT_THAT(check(code), needs("lgkmcnt(0)"));
}

TEST(AmdWaitCheck, RefusesWhatItCannotRead) {
  EXPECT_THAT(check(".long 0xffffffff"), HasSubstr("no valid instruction"));
  EXPECT_THAT(check("s_branch 100"), HasSubstr("leads to no instruction"));
  EXPECT_THAT(check("v_unknown v0"), HasSubstr("invalid instruction"));
}
