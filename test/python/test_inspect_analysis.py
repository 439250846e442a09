"""The analysis behind `mla-jit inspect`, on assembly texts small enough to count by eye."""

import pytest

from mla_jit._tools.inspect import amd, layouts, ptx

GFX950, GFX942 = amd.MACHINES["gfx950"], amd.MACHINES["gfx942"]
MFMA = "v_mfma_f32_16x16x32_bf16 v[0:3], v[4:7], v[8:11], v[0:3]"
COPY = "global_load_lds_dwordx4 v[2:3], off"
INDEX = "global_load_dword v1, v[2:3], off"
WIDE_LOAD = "global_load_dwordx4 v[4:7], v[2:3], off"


def loop_of(*lines):
    """A kernel with these lines in a loop at .L."""
    text = ["kernel: ; @kernel", "s_mov_b32 s0, 0", ".L:", *lines, "s_cbranch_scc1 .L", "s_endpgm"]
    return amd.main_loop("\n\t".join(text))


def opcodes(instructions):
    return [each.opcode for each in instructions if each.kind not in ("branch", "matrix")]


def straight(*lines):
    return list(amd.listing("\n".join(lines)))


def test_the_main_loop_is_the_innermost_with_matrix_instructions():
    loop = loop_of(
        "v_outer", MFMA,
        ".Lsearch:", "v_search", "s_cbranch_scc1 .Lsearch",
        ".Linner:", "v_inner", MFMA, "s_cbranch_scc0 .Linner",
        "v_outer",
    )  # fmt: skip
    assert [each.line for each in loop.steady] == [10, 11, 12]
    assert loop.skipped == []


def test_of_two_loops_the_one_with_more_matrix_instructions_is_main():
    loop = loop_of(
        ".La:", "v_a", MFMA, "s_cbranch_scc1 .La", ".Lb:", "v_b", MFMA, MFMA, "s_cbranch_scc1 .Lb"
    )
    assert opcodes(loop.steady) == ["v_b"]


def test_matrix_instructions_outside_loops_make_no_main_loop():
    assert amd.main_loop(f"{MFMA}\n.L:\nv_a\ns_cbranch_scc1 .L\ns_endpgm") is None


def test_rare_blocks_are_skipped_and_listed_wherever_they_lie():
    loop = amd.main_loop(f"""
        .L:
            s_cbranch_vccz .Lmasked
            v_mask
            s_cbranch_scc0 .Lmasked
            v_mask
        .Lmasked:
            s_cbranch_vccnz .Lrescale
        .Lback:
            {MFMA}
            s_cbranch_scc1 .L
            s_endpgm
        .Lrescale:
            v_rescale
            s_branch .Lback
    """)
    assert len(loop.steady) == 4
    assert sorted(map(opcodes, loop.skipped)) == [["v_mask", "v_mask"], ["v_rescale"]]


def test_a_latch_above_the_header_is_part_of_the_trip():
    loop = amd.main_loop(f"""
            s_branch .Lheader
        .Llatch:
            v_latch
            s_cbranch_scc1 .Lexit
        .Lheader:
            v_header
            {MFMA}
            s_branch .Llatch
        .Lexit:
            s_endpgm
    """)
    assert opcodes(loop.steady) == ["v_header", "v_latch"]
    assert len(loop.steady) == 5


@pytest.mark.parametrize("work", [COPY, INDEX, MFMA])
def test_a_block_with_work_is_never_rare(work):
    loop = loop_of("s_cbranch_scc0 .Lskip", "v_address", work, ".Lskip:", MFMA)
    assert "v_address" in opcodes(loop.steady)


def test_a_reload_from_scratch_is_not_work():
    loop = loop_of("s_cbranch_scc0 .Lskip", "scratch_load_dword v1, off, off", ".Lskip:", MFMA)
    assert opcodes(loop.steady) == []


def test_blocks_under_an_exec_mask_count():
    inline = loop_of("s_cbranch_execz .Lskip", "v_masked", ".Lskip:", MFMA)
    apart = loop_of(
        "s_cbranch_execnz .Lmasked", "s_branch .Lskip", ".Lmasked:", "v_masked", "v_masked",
        ".Lskip:", MFMA,
    )  # fmt: skip
    assert opcodes(inline.steady) == ["v_masked"]
    assert opcodes(apart.steady) == ["v_masked"] * 2


def if_else(*between):
    return loop_of(
        "s_mov_b64 s[6:7], -1", "s_cbranch_scc0 .Lflow",
        *["v_then"] * 5, "s_mov_b64 s[6:7], 0",
        ".Lflow:", *between, "s_andn2_b64 vcc, exec, s[6:7]", "s_cbranch_vccnz .Lend",
        "v_else",
        ".Lend:", MFMA,
    )  # fmt: skip


def test_no_path_skips_both_arms_of_an_if():
    steady = opcodes(if_else().steady)
    assert "v_else" in steady
    assert "v_then" not in steady


@pytest.mark.parametrize(
    "writer", ["s_add_i32 s7, s1, 1", "v_mad_i64_i32 v[0:1], s[6:7], v2, s3, v[4:5]"]
)
def test_a_flag_that_is_overwritten_is_forgotten(writer):
    assert "v_else" not in opcodes(if_else(writer).steady)


def test_a_loop_inside_the_main_one_counts_once():
    loop = loop_of(".Lspin:", "v_spin", "s_cbranch_execnz .Lspin", MFMA)
    assert opcodes(loop.steady) == ["v_spin"]


def test_many_branches_do_not_make_the_search_exponential():
    diamonds = [f"s_cbranch_scc0 .L{n}\nv_rare\n.L{n}:" for n in range(60)]
    loop = loop_of(*diamonds, MFMA)
    assert (len(loop.steady), len(loop.skipped)) == (62, 60)


KINDS = {
    MFMA: "matrix",
    "v_exp_f32_e32 v1, v1": "transcendental",
    "v_accvgpr_read_b32 v1, a1": "vector",
    "ds_read_b64_tr_b16 v[0:1], v2": "lds_read",
    "ds_write2_b32 v0, v1, v2 offset1:4": "lds_write",
    "ds_bpermute_b32 v0, v1, v2": "lds_other",
    COPY: "copy",
    "buffer_load_dwordx4 v1, s[4:7], 0 offen lds": "copy",
    "buffer_load_dwordx4 v[4:7], v1, s[4:7], 0 offen": "load",
    "global_store_dword v[0:1], v2, off": "store",
    "s_load_dword s0, s[2:3], 0x0": "scalar",
    "s_waitcnt lgkmcnt(0)": "wait",
    "s_barrier": "barrier",
    "s_nop 7": "nop",
}


def test_classes():
    assert [each.kind for each in straight(*KINDS)] == list(KINDS.values())


F8F6F4 = "v_mfma_f32_16x16x128_f8f6f4 v[0:3], v[4:11], v[12:19], v[0:3]"


@pytest.mark.parametrize(
    ("line", "machine", "unit", "cycles"),
    [
        (MFMA, GFX950, "matrix", 16),
        ("v_mfma_f32_32x32x8_bf16 a[0:15], v[0:1], v[2:3], 0", GFX942, "matrix", 32),
        (F8F6F4, GFX950, "matrix", 32),
        (F8F6F4 + " cbsz:4", GFX950, "matrix", 32),
        (F8F6F4 + " cbsz:4 blgp:4", GFX950, "matrix", 16),
        ("v_add_f32_e32 v0, v1, v2", GFX950, "vector", 4),
        ("v_rcp_f32_e32 v0, v1", GFX950, "vector", 16),
        # 1024 bytes are 4 or 8 cycles of the LDS, and each of those is four SIMD cycles.
        ("ds_read_b128 v[0:3], v4", GFX950, "lds", 16),
        ("ds_read_b128 v[0:3], v4", GFX942, "lds", 32),
        ("ds_read2st64_b64 v[0:3], v4 offset1:4", GFX950, "lds", 16),
        ("ds_read_b64_tr_b8 v[0:1], v4", GFX950, "lds", 8),
        ("ds_read_u8_d16_hi v0, v4", GFX950, "lds", 1),
        ("ds_write_b128 v4, v[0:3]", GFX950, "lds", 32),
        ("ds_bpermute_b32 v0, v1, v2", GFX950, "lds", 8),
        (COPY, GFX950, "lds", 32),
    ],
)
def test_cycles(line, machine, unit, cycles):
    idle = {"matrix": 0, "vector": 0, "lds": 0}
    assert amd.cycles(straight(line, "s_nop 0"), machine) == idle | {unit: cycles}


def test_an_unknown_matrix_instruction_is_not_guessed():
    with pytest.raises(ValueError, match="no cycle count for v_mfma_f32_4x4x4"):
        amd.cycles(straight("v_mfma_f32_4x4x4_16b_f16 v[0:3], v[4:5], v[6:7], 0"), GFX950)


def test_the_time_that_memory_allows():
    assert [round(amd.memory_cycles(n, GFX950, 256)) for n in (1152, 576, 306)] == [354, 177, 94]


def wait(count):
    return f"s_waitcnt vmcnt({count}) lgkmcnt(0)"


@pytest.mark.parametrize(
    ("lines", "least", "most", "under_matrix"),
    [
        ([wait(2), COPY, COPY, MFMA], 2, 4, 4),
        ([wait(6), COPY, COPY, MFMA], 6, 8, 8),
        ([wait(0), COPY, COPY, MFMA], 0, 2, 2),
        # The back end's wait for an index lands every copy before it.
        ([wait(2), COPY, COPY, INDEX, wait(0), MFMA], 0, 2, 0),
        ([wait(3), INDEX, COPY, COPY, wait(2), MFMA], 2, 4, 2),
        # An index takes a place in the queue, and is no prefetch.
        ([wait(2), COPY, COPY, INDEX, MFMA], 1, 3, 3),
        ([wait(1), COPY, COPY, INDEX, MFMA], 0, 2, 2),
        # Through registers.
        ([wait(1), wait(0), WIDE_LOAD, WIDE_LOAD, MFMA], 0, 2, 2),
        ([wait(1), WIDE_LOAD, wait(1), WIDE_LOAD, MFMA], 1, 2, 2),
        # The counter has six bits.
        ([COPY, "s_waitcnt lgkmcnt(0)", MFMA], 63, 63, 63),
    ],
)
def test_kib_in_flight(lines, least, most, under_matrix):
    flight = amd.in_flight(straight(*lines))
    assert flight[1:4] == (least << 10, most << 10, under_matrix << 10)


def test_the_wait_that_drains_is_named():
    assert amd.in_flight(straight(wait(2), COPY, INDEX, wait(0), COPY, MFMA)).wait.line == 4


@pytest.mark.parametrize(
    ("machine", "registers", "lds", "waves", "waves_per_simd", "blocks"),
    [
        (GFX950, 64, 0, 1, 8, 32),
        (GFX950, 65, 0, 4, 7, 7),
        (GFX950, 256, 80 << 10, 4, 2, 2),
        (GFX950, 257, 1024, 4, 1, 1),
        (GFX950, 128, (80 << 10) + 4, 8, 2, 1),
        (GFX942, 128, 40 << 10, 2, 0.5, 1),
    ],
)
def test_occupancy(machine, registers, lds, waves, waves_per_simd, blocks):
    text = (
        f"; TotalNumSgprs: 30\n; NumVgprs: {registers - 4}\n; NumAgprs: 4\n"
        f"; TotalNumVgprs: {registers}\n; ScratchSize: 12\n; LDSByteSize: {lds} bytes/workgroup"
    )
    expected = registers - 4, 4, 30, 12, lds, waves_per_simd, blocks
    assert amd.resources(text, machine, waves) == expected


def test_ptx():
    loop = ptx.main_loop("""
    .visible .entry kernel(.param .u32 n) .reqntid 128 {
        .reg .b32 %r<9>;
    $L__BB0_1:    // a comment; with a semicolon
        cp.async.wait_group 1;
        @%p1 bra $L__BB0_3;
        cp.async.cg.shared::cta.global [%r1], [%rd1], 16, %r2;
    $L__BB0_3:
        @!%p2 bra $L__BB0_5;
        ex2.approx.ftz.f32 %r3, %r3;
    $L__BB0_5:
        { .reg .b16 t; mov.b32 {t, _}, %r4; cvt.f32.f16 %r5, t; }
        mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32
            {%r1, %r2, %r3, %r4},
            {%r5, %r6};
        @%p3 ret;
        bra.uni $L__BB0_1;
    }""")
    assert [(each.line, each.kind) for each in loop.steady] == [
        (5, "wait"), (6, "branch"), (7, "copy"), (9, "branch"), (12, "arithmetic"),
        (12, "arithmetic"), (13, "matrix"), (16, "arithmetic"), (17, "branch"),
    ]  # fmt: skip
    assert [[each.kind for each in piece] for piece in loop.skipped] == [["transcendental"]]


def table(text, window=(8, 8)):
    lines = layouts.draw(layouts.parse_tile(text), window).splitlines()
    return [line.split() for line in lines if line.lstrip()[0].isdigit()]


def test_a_layout_in_registers():
    assert table("2x8 #mla.layout<[1, 8], [2, 0], [4]>") == [
        ["0-1", "2-3", "4-5", "6-7"],
        ["0", "w0.l0.r0", "w0.l1.r0", "w1.l0.r0", "w1.l1.r0"],
        ["1", "w0.l0.r2", "w0.l1.r2", "w1.l0.r2", "w1.l1.r2"],
    ]


def test_a_swizzled_layout_in_shared_memory():
    assert table("tensor<2x8xf32, #mla.layout<[1, 2, 4, 12], [], []>>") == [
        ["0-3", "4-7"],
        ["0", "0", "16"],
        ["1", "48", "32"],
    ]


def test_the_window_cuts_a_drawing():
    assert table("2x2x4 #mla.layout<[], [1, 2, 4, 8], []>", (3, 1)) == [
        ["0"], ["0,0", "l0.r0"], ["0,1", "l4.r0"], ["1,0", "l8.r0"],
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#mla.layout<[1], [], []>", "expected a shape and a layout"),
        ("3x4 #mla.layout<[1], [], []>", "expected powers of two"),
        ("4 #mla.layout<[1, 4], [], []>", "the entry 4; expected less than 4"),
        ("4 #mla.layout<[1, 1], [], []>", "reaches 2 elements; expected all 4"),
        (f"4 #mla.layout<{[1] * 40}, [], []>", "40 entries; expected at most"),
        (f"{1 << 70} #mla.layout<[{1 << 69}], [], []>", "elements; expected at most"),
    ],
)
def test_bad_layouts(text, message):
    with pytest.raises(ValueError, match=message):
        table(text)
