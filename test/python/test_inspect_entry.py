"""The path from a kernel's entry to its first load of KV, on texts small enough to count by eye."""

import pytest

from mla_jit._tools.inspect import amd, entry

# Q's pointer is at 0 among the arguments, and the cache's is at 8.
ARGUMENTS = "s_load_dwordx4 s[4:7], s[0:1], 0x0"
Q_LOAD = "global_load_dwordx4 v[4:7], v0, s[4:5]"
KV_LOAD = "global_load_dwordx4 v[4:7], v0, s[6:7]"
SCALAR = "s_load_dword s9, s[10:11], 0x0"


def path_of(*lines):
    return entry.path_to_load("\n".join([*lines, "s_endpgm"]), 8)


def marks(path):
    return [each.opcode for each in path if each.opcode.startswith("v_")]


def test_a_load_is_known_by_its_pointer_and_not_by_its_width():
    assert [each.line for each in path_of(ARGUMENTS, Q_LOAD, KV_LOAD, KV_LOAD)] == [1, 2, 3]


THROUGH_V2 = "global_load_lds_dwordx4 v[2:3], off"
ADDRESS = "v_mad_i64_i32 v[2:3], s[8:9], v0, s20, s[6:7]"
SPILL = "scratch_store_dwordx2 off, v[2:3], off offset:8"


@pytest.mark.parametrize(
    ("lines", "found"),
    [
        ([ADDRESS, THROUGH_V2], True),
        ([ADDRESS, "v_cndmask_b32_e32 v2, v8, v2, vcc", "v_mov_b32 v3, 0", THROUGH_V2], True),
        ([ADDRESS, "ds_write_b64 v2, v[8:9]", "s_cmp_eq_u32 s6, 0", THROUGH_V2], True),
        (["s_mov_b64 s[12:13], s[6:7]", "buffer_load_dword v1, s[12:15], 0 offen lds"], True),
        ([ADDRESS, "v_mov_b64_e32 v[2:3], s[4:5]", THROUGH_V2], False),
        # A load's result is not its address, and neither is a carry.
        ([ADDRESS, "global_load_dwordx2 v[2:3], v0, s[4:5]", THROUGH_V2], False),
        ([ADDRESS, "global_load_dword v1, v0, s[8:9]"], False),
        (["s_load_dwordx2 s[6:7], s[4:5], 0x8", KV_LOAD], False),
        (["s_mov_b64 s[2:3], s[0:1]", "s_load_dwordx2 s[4:5], s[2:3], 0x8", Q_LOAD], True),
        (["v_writelane_b32 v9, s6, 3", "v_readlane_b32 s4, v9, 3", Q_LOAD], True),
        (["v_writelane_b32 v9, s6, 3", "v_readlane_b32 s4, v9, 2", Q_LOAD], False),
        ([ADDRESS, SPILL, "scratch_load_dwordx2 v[2:3], off, off offset:8", THROUGH_V2], True),
        ([ADDRESS, SPILL, "scratch_load_dwordx2 v[2:3], off, off", THROUGH_V2], False),
    ],
)
def test_the_pointer_is_followed_through_registers(lines, found):
    assert len(path_of(ARGUMENTS, *lines)) == (1 + len(lines) if found else 0)


def test_a_search_behind_a_scalar_branch_is_skipped():
    search = "s_cbranch_vccnz .Lfound", ".Lsearch:", "v_probe", "s_cbranch_scc1 .Lsearch"
    assert marks(path_of(ARGUMENTS, *search, ".Lfound:", "v_after", KV_LOAD)) == ["v_after"]


@pytest.mark.parametrize("branch", ["s_cbranch_scc1", "s_cbranch_execnz"])
def test_a_loop_on_the_way_runs_once(branch):
    assert marks(path_of(ARGUMENTS, ".L:", "v_probe", f"{branch} .L", KV_LOAD)) == ["v_probe"]


def test_a_block_under_an_exec_mask_is_on_the_way():
    path = path_of(ARGUMENTS, "s_cbranch_execz .L", "v_masked", ".L:", KV_LOAD)
    assert marks(path) == ["v_masked"]


def test_of_two_loads_the_nearer_is_first():
    far = "v_far", "v_far", KV_LOAD
    path = path_of(ARGUMENTS, "s_cbranch_scc0 .L", *far, ".L:", "v_near", KV_LOAD, *["v_late"] * 9)
    assert marks(path) == ["v_near"]


@pytest.mark.parametrize(("preloaded", "instructions", "waits"), [(0, 5, 1), (4, 2, 0)])
def test_the_prologue_for_preloaded_arguments_is_not_counted(preloaded, instructions, waits):
    path = path_of(
        ARGUMENTS, "s_waitcnt lgkmcnt(0)", "s_branch .L", ".p2align 8", ".L:", Q_LOAD, KV_LOAD,
        f".amdhsa_user_sgpr_kernarg_preload_length {preloaded}",
    )  # fmt: skip
    assert (len(path), len(entry.waits_in_a_row(path))) == (instructions, waits)


@pytest.mark.parametrize(
    ("lines", "counted"),
    [
        ([SCALAR, "lgkmcnt(0)", SCALAR, SCALAR, "lgkmcnt(0)", Q_LOAD, "vmcnt(0)"], [2, 5, 7]),
        # Loads that set out together come back together.
        ([Q_LOAD, Q_LOAD, SCALAR, "vmcnt(1)", "vmcnt(0)", "lgkmcnt(0)"], [4]),
        ([Q_LOAD, SCALAR, "lgkmcnt(0)", Q_LOAD, "vmcnt(1)", "vmcnt(0)"], [3, 6]),
        # These wait for no load from memory.
        ([Q_LOAD, "vmcnt(1)", "lgkmcnt(0)"], []),
        ([SCALAR, "ds_read_b32 v0, v1", "lgkmcnt(1)", "vmcnt(0)"], []),
        (["ds_read_b32 v0, v1", "global_store_dword v0, v1, s[4:5]", "vmcnt(0) lgkmcnt(0)"], []),
    ],
)
def test_waits_in_a_row(lines, counted):
    text = "\n".join(f"s_waitcnt {line}" if "cnt" in line else line for line in lines)
    assert [wait.line for wait in entry.waits_in_a_row(list(amd.listing(text)))] == counted
