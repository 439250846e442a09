"""What the AMD kernels' machine code must keep, under the default schedules.

These are counts and models, not timings. To see why one fails, give its case to `mla-jit inspect`.
"""

import functools
import re

import pytest

from mla_jit._attention.formats import FORMATS, NAMES
from mla_jit._runtime import cache
from mla_jit._tools.geometry import usual_page_size
from mla_jit._tools.inspect import report
from mla_jit._tools.inspect.case import Case
from mla_jit._tools.shapes import LEADERBOARD, SERVING

LARGEST = LEADERBOARD[-1]
MANY_HEADS = next(shape for shape in SERVING if shape.heads == 128)
# gfx942's own fp8 is the fnuz encoding.
USUAL = {"gfx950": ("bf16", "fp8", "mxfp4"), "gfx942": ("bf16", "fp8_fnuz", "mxfp4")}
KERNELS = [(target, name) for target, names in USUAL.items() for name in names]

each_kernel = pytest.mark.parametrize(("target", "kv_format"), KERNELS)
each_gfx950_format = pytest.mark.parametrize("kv_format", USUAL["gfx950"])
each_addressing = pytest.mark.parametrize("page_size", [0, 1], ids=["contiguous", "indexed"])


@functools.cache
def report_on(target, kv_format, page_size, shape=LARGEST, stage="decode"):
    return report.report(Case(target, shape, kv_format, page_size), stage)


def leaderboard_reports(target, kv_format, page_size, stage):
    """One for each kernel that the eight shapes need."""
    variants = {
        Case(target, shape, kv_format, page_size).call.variants.get(stage): shape
        for shape in LEADERBOARD
    }
    shapes = [shape for variant, shape in variants.items() if variant]
    return [report_on(target, kv_format, page_size, shape, stage) for shape in shapes]


@pytest.mark.parametrize(
    ("target", "kv_format", "limit"),
    [("gfx950", "bf16", 20), ("gfx942", "bf16", 26.5), ("gfx950", "fp8", 18)],
)
def test_instructions_for_each_token(target, kv_format, limit):
    assert report_on(target, kv_format, 1)["loop"]["instructions_per_token"] < limit


@each_addressing
@each_gfx950_format
def test_every_unit_fits_in_the_time_that_memory_allows(kv_format, page_size):
    cycles = report_on("gfx950", kv_format, page_size)["model"]["cycles_per_token"]
    assert {unit: each for unit, each in cycles.items() if each > cycles["memory"]} == {}


@pytest.mark.parametrize("kv_format", NAMES)
def test_every_format_fits_and_starts_soon(kv_format):
    found = report_on("gfx950", kv_format, usual_page_size(FORMATS[kv_format]) or 1)
    cycles = found["model"]["cycles_per_token"]
    assert max(cycles.values()) == cycles["memory"], cycles
    assert found["entry"]["memory_waits"] <= 6
    assert found["entry"]["instructions"] <= 300


@pytest.mark.parametrize("kv_format", ["fp8", "fp8_fnuz"])
def test_gfx942s_vector_unit_widens_either_fp8_in_the_time_that_memory_allows(kv_format):
    """With e4m3fn the wave's issue does not fit."""
    cycles = report_on("gfx942", kv_format, 1)["model"]["cycles_per_token"]
    assert cycles["vector"] < cycles["memory"]


@each_addressing
@each_gfx950_format
def test_each_cu_keeps_32_kib_in_flight(kv_format, page_size):
    assert report_on("gfx950", kv_format, page_size)["model"]["least_bytes_in_flight"] >= 32 << 10


@each_addressing
@each_gfx950_format
def test_the_main_loop_does_not_drain_its_prefetch(kv_format, page_size):
    """gfx942 has one tile in flight, in registers, so the next test is the one that holds there."""
    model = report_on("gfx950", kv_format, page_size)["model"]
    assert not model["drains"], model["lowest_wait"]


@each_addressing
@each_kernel
def test_loads_are_in_flight_during_every_mfma(target, kv_format, page_size):
    assert report_on(target, kv_format, page_size)["model"]["bytes_in_flight_under_matrix"] > 0


def test_gfx942_scales_wait_for_no_load():
    shape = next(shape for shape in SERVING if shape.heads == 32)
    assert report_on("gfx942", "mxfp4", 1, shape)["model"]["bytes_in_flight_under_matrix"] > 0


@each_addressing
@each_kernel
def test_no_scratch(target, kv_format, page_size):
    for stage in ("decode", "reduce"):
        for found in leaderboard_reports(target, kv_format, page_size, stage):
            assert found["resources"]["scratch_bytes"] == 0, (stage, found["shape"])


@pytest.mark.parametrize("kv_format", NAMES)
@pytest.mark.parametrize("target", USUAL)
def test_no_format_has_scratch(target, kv_format):
    for shape in LARGEST, MANY_HEADS:
        for variant in Case(target, shape, kv_format, 64).call.variants.values():
            assert b".private_segment_fixed_size\0" in cache.kernel(variant).binary, shape.name


@pytest.mark.parametrize(
    ("target", "kv_format", "limit"),
    [
        ("gfx950", "bf16", 80),
        ("gfx950", "fp8", 100),
        *(("gfx950", name, 115) for name in ("packed", "v4", "mxfp4", "nvfp4", "v41_fp4")),
        ("gfx942", "bf16", 125),
        ("gfx942", "fp8_fnuz", 145),
    ],
)
def test_128_heads(target, kv_format, limit):
    found = report_on(target, kv_format, 64 if kv_format == "v4" else 1, MANY_HEADS)
    assert found["loop"]["instructions_per_token"] < limit
    assert found["resources"]["scratch_bytes"] == 0
    assert found["model"]["fetches"]["from_memory"] == 1
    assert found["model"]["bytes_in_flight_under_matrix"] > 0


def test_an_fp8_q_goes_to_the_fp8_mfma_as_it_is():
    options = {"schedule": {"fp8_products": True}, "q_dtype": "float8_e4m3fn"}
    found = report.report(Case("gfx950", MANY_HEADS, "fp8", 1, **options))
    assert found["loop"]["instructions_per_token"] < 49.5
    assert found["resources"]["scratch_bytes"] == 0


def test_gfx942_multiplies_its_own_fp8_q_as_it_is():
    found = report.report(Case("gfx942", MANY_HEADS, "fp8_fnuz", 1, q_dtype="float8_e4m3fnuz"))
    assert "v_mfma_f32_16x16x32_fp8_fp8" in found["loop"]["opcodes_per_token"]
    assert found["loop"]["instructions_per_token"] < 90


@pytest.mark.parametrize("stage", ["decode", "reduce"])
def test_arguments_are_preloaded(stage):
    assembly = cache.kernel(Case("gfx950", LEADERBOARD[0], "bf16").variant(stage)).assembly()
    assert re.search(r"\.amdhsa_user_sgpr_kernarg_preload_length 1[34]", assembly)


@pytest.mark.parametrize("target", USUAL)
@pytest.mark.parametrize("nontemporal", [False, True])
def test_nontemporal_marks_the_loads_of_tiles(target, nontemporal):
    case = Case(target, LARGEST, "bf16", 1, schedule={"nontemporal": nontemporal})
    loop = report.main_loop(target, cache.kernel(case.variant("decode")).assembly())
    loads = [each for each in loop.steady if re.match("global_load.*x4", each.opcode)]
    assert {each.operands.endswith(" nt") for each in loads} == {nontemporal}


@each_addressing
@each_kernel
def test_no_bank_conflict_in_the_main_loop(target, kv_format, page_size):
    for found in leaderboard_reports(target, kv_format, page_size, "decode"):
        assert found["simulated"]["conflict_cycles_per_token"] == 0, found["shape"]


@each_kernel
def test_cus_are_as_busy_as_the_size_allows(target, kv_format):
    """A large tile is no excuse: a CU can be given as few as 64 tokens."""
    for shape in LEADERBOARD:
        spread = report.spread(Case(target, shape, kv_format, 1))
        possible = max(spread["possible_units"], min(spread["units"], sum(shape.lengths) // 64))
        # A schedule may leave a few idle, so that sequences of one length are cut alike.
        assert spread["busy_units"] >= 0.95 * possible, shape.name


@each_kernel
def test_the_main_loop_multiplies_with_mfma(target, kv_format):
    assert report_on(target, kv_format, 1)["loop"]["classes_per_token"]["matrix"] > 0


@pytest.mark.parametrize(
    ("kv_format", "pattern"),
    [
        *[(name, "(global_load_lds|buffer_load)_dwordx4") for name in USUAL["gfx950"]],
        # mxfp4 is read along its rows, where eight elements share a scale.
        ("bf16", "ds_read_b64_tr_b16"),
        ("fp8", "ds_read_b64_tr_b8"),
        ("bf16", "v_mfma_f32_16x16x32_bf16"),
        ("fp8", "v_cvt_scalef32_pk_bf16_fp8"),
        ("mxfp4", r"v_cvt_scalef32_pk_\w+_fp4"),
    ],
)
def test_gfx950_instructions_in_the_main_loop(kv_format, pattern):
    loop = report_on("gfx950", kv_format, 1)["loop"]
    assert loop["classes_per_token"]["copy"] > 0
    assert any(re.fullmatch(pattern, opcode) for opcode in loop["opcodes_per_token"])


def test_fp8_products_take_fewer_instructions_on_the_fp8_mfma():
    case = Case("gfx950", LARGEST, "fp8", 1, schedule={"fp8_products": True})
    loop = report.report(case, "decode")["loop"]
    assert loop["instructions_per_token"] < 11.5
    assert any(opcode.endswith("f8f6f4") for opcode in loop["opcodes_per_token"])


@pytest.mark.parametrize("pattern", [r"v_permlane(16|32)_swap", r"v_\w+_dpp"])
def test_gfx950_instructions_in_some_kernel(pattern):
    cases = [Case("gfx950", LARGEST, name, 1) for name in USUAL["gfx950"]]
    variants = [variant for case in cases for variant in case.call.variants.values()]
    assert any(re.search(pattern, cache.kernel(variant).assembly()) for variant in variants)
