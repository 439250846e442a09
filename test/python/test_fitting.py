"""A default schedule that the compiler cannot fit gives way to the chip's next candidate."""

import pytest
from attention import assert_close, random_call

import mla_jit
from mla_jit._attention import fitting
from mla_jit._runtime import cache

# The KV tiles of each chip's first candidate fit, but not with the two terms of an fp16 Q.
WIDTHS = {"gfx950": 1088, "gfx942": 896, "sm_90": 1088}


@pytest.fixture(params=WIDTHS)
def call(request, monkeypatch):
    monkeypatch.setattr(fitting, "_too_large", set())
    monkeypatch.setattr(cache, "_kernels", {})
    monkeypatch.setattr(cache, "_functions", {})
    return random_call([70, 9], width=WIDTHS[request.param], q_format="fp16", target=request.param)


def test_a_call_takes_the_next_candidate(call):
    assert_close(*mla_jit.decode(**call, return_lse=True), call)
    assert fitting._too_large


def test_a_warm_up_compiles_the_next_candidate(call):
    mla_jit.warmup(**call, max_batch=2, progress=False)
    refused, compiled = set(fitting._too_large), set(cache._kernels)
    assert refused
    assert_close(*mla_jit.plan(**call).run(call["q"], call["kv"], return_lse=True), call)
    assert (fitting._too_large, set(cache._kernels)) == (refused, compiled)


def test_tiles_of_the_callers_own_are_not_replaced(call):
    with pytest.raises(mla_jit.CompileError, match="impossible schedule"):
        mla_jit.decode(**call, schedule={"tile": 64, "stages": 3})
