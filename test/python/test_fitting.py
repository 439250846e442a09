"""A default schedule that the compiler cannot fit gives way to the chip's next candidate."""

from dataclasses import replace

import pytest
from attention import assert_close, random_call
from places import GPU_TARGETS

import mla_jit
from mla_jit._attention import fitting, tiling
from mla_jit._attention.formats import FP8
from mla_jit._attention.problem import Problem
from mla_jit._attention.schedule import choose
from mla_jit._runtime import cache
from mla_jit._runtime.chips import CHIPS

# The KV tiles of each chip's first candidate fit, but not with Q beside them.
CALLS = {
    "gfx950": {"width": 896, "heads": 32, "kv_format": "fp8"},
    "gfx942": {"width": 896, "heads": 32},
    "sm_90": {"width": 1088, "q_format": "fp16"},
}


@pytest.fixture(params=CALLS)
def call(request, monkeypatch, wide_tiles):
    monkeypatch.setattr(fitting, "_too_large", set())
    monkeypatch.setattr(cache, "_kernels", {})
    monkeypatch.setattr(cache, "_functions", {})
    return random_call([70, 9], **CALLS[request.param], target=request.param)


def test_a_call_takes_the_next_candidate(call):
    assert_close(*mla_jit.decode(**call, return_lse=True), call)
    assert fitting._too_large


def test_a_warm_up_compiles_the_next_candidate(call):
    mla_jit.warmup(**call, max_batch=2, progress=False)
    refused, compiled = set(fitting._too_large), set(cache._kernels)
    assert refused
    layer = {name: call[name] for name in ("q", "kv", "kv_scale")}
    assert_close(*mla_jit.plan(**call).run(**layer, return_lse=True), call)
    assert (fitting._too_large, set(cache._kernels)) == (refused, compiled)


def test_tiles_of_the_callers_own_are_not_replaced(call):
    with pytest.raises(mla_jit.CompileError, match="impossible schedule"):
        mla_jit.decode(**call, schedule={"tile": 128, "stages": 3})


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_small_call_is_cut_by_rows_before_tokens(target):
    def rows(lengths):
        call = random_call(lengths, heads=128, kv_format="fp8", width=128)
        return mla_jit.plan(**call, target=target).schedule["rows"]

    assert (rows([100]), rows([9000] * 4)) == (16, 64)


def test_a_default_that_would_spill_gives_way(wide_tiles, monkeypatch):
    crowded = tiling.Tiling(64, 64, warps=4, stages=2, replicate=True)
    monkeypatch.setitem(
        tiling._CANDIDATES, "gfx950", [("", crowded), *tiling._CANDIDATES["gfx950"]]
    )
    pages = {"addressing": "indices", "page_size": 64}
    call = random_call([999], heads=128, kv_format="packed", **pages, target="gfx950")

    def spills(schedule):
        variant = mla_jit.plan(**call, schedule=schedule)._call.variants["decode"]
        return "; ScratchSize: 0\n" not in cache.kernel(variant).assembly()

    assert spills({"tile": 64, "stages": 2})
    assert not spills(None)


def test_other_fields_give_way_to_the_callers_own(wide_tiles):
    """With the default's 64 rows, these tiles would not fit."""
    call = random_call([200], heads=128, kv_format="fp8", target="gfx950")
    schedule = mla_jit.plan(**call, schedule={"tile": 128, "stages": 2}).schedule
    assert (schedule["rows"], schedule["tile"], schedule["stages"]) == (32, 128, 2)


@pytest.mark.parametrize(("gigabytes_per_second", "stages"), [(0, 2), (3352, 2), (4814, 3)])
def test_faster_memory_gets_more_narrow_tiles_in_flight(gigabytes_per_second, stages):
    chip = replace(CHIPS["sm_90"], gigabytes_per_second=gigabytes_per_second)
    problem = Problem(batch=64, kv_len=8192, capacity=64 * 8192, kv_format=FP8)
    assert tiling.candidates(problem, chip)[0].stages == stages


@pytest.mark.parametrize(
    ("batch", "top_k", "splits"),
    [(33, 2048, 2), (66, 2048, 1), (82, 2048, 0), (40, 2048, 0), (82, 128, 1), (30, 128, 1)],
)
def test_equal_lengths_are_balanced_if_splits_would_leave_units_idle(
    batch, top_k, splits, wide_tiles
):
    """132 compute units have room for 66 workers of 128 heads."""
    problem = Problem(batch=batch, heads=128, kv_len=top_k, capacity=batch * top_k, tabled=True)
    assert choose(problem, CHIPS["sm_90"]).splits == splits
    assert choose(replace(problem, has_unmarked_kernels=True), CHIPS["sm_90"]).splits > 0
