"""Plans, graphs, streams and threads.

Where there is no GPU, a "graph" is its calls made again, and a "stream" is only a thread.
"""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from attention import assert_close, blank_results, bounds, ints, random_call
from places import TORCH_PLACES
from test_cases import assert_same_bits

import mla_jit
from mla_jit import _core
from mla_jit._attention import call as _call
from mla_jit._attention.values import INDICES, Options
from mla_jit._runtime import cache
from mla_jit._tools.export.calls import described, lay_out

PAGED = {"page_size": 64, "addressing": "table"}


def layer_of(call):
    return {name: call[name] for name in ("q", "kv", "q_scale", "kv_scale")}


def captured(place, work):
    """A function that does the work again. On a GPU, no host code runs in it."""
    work()
    if place.name != "cuda":
        return work
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


@pytest.mark.parametrize(
    "options", [{}, PAGED, {"page_size": 64, "addressing": "indices"}, {"splits": 3}], ids=str
)
def test_one_plan_serves_all_layers(place, options):
    call = random_call([300, 0, 17, 1000], sm_scale=0.1, **options)
    plan = mla_jit.plan(**place.put(call), target=place.target)
    for factor in (1, -2, 0.5):
        layer = call | {"kv": (call["kv"] * factor).astype("bfloat16")}
        out, lse = plan.run(**place.put(layer_of(layer)), return_lse=True)
        assert_close(place.get(out), place.get(lse), layer)
    out = plan.run(**place.put(layer_of(call)), sm_scale=0.02)
    assert_close(place.get(out), None, call | {"sm_scale": 0.02})


def test_planning_many_sequences(place):
    lengths = [100 + seq // 10 if seq % 31 == 0 else 0 for seq in range(600)]
    place.check(**random_call(lengths, **PAGED, schedule={"workers": 29}))


@pytest.mark.parametrize("target", ["cpu", "sm_90", "gfx950", "gfx942"])
def test_planning_is_linear_in_the_batch(target):
    """Each program sums all the lengths before its own, so their number must stop growing."""
    for batch in (1 << 16, 1 << 20):
        arrays = {
            "q": described("bfloat16", batch, 16, 576),
            "kv": described("bfloat16", 16, 64, 576),
            "block_table": described("int32", batch, 1),
            "kv_lens": described("int32", batch),
        }
        first = lay_out(arrays, Options(target=target), None).launches[0]
        assert first.variant.entry == "plan"
        assert first.programs <= 256


@pytest.mark.parametrize("planned", [True, False], ids=["plan", "decode"])
@pytest.mark.parametrize("addressing", ["table", "indices"])
def test_a_replay_sees_lengths_indices_and_scales_that_changed(place, addressing, planned):
    rng = np.random.default_rng(0)
    call = random_call([512] * 4, addressing=addressing, page_size=64, kv_format="fp8")
    arrays, results = place.put(call), place.put(blank_results(call["q"]))
    options = arrays | {"target": place.target}
    if planned:
        plan = mla_jit.plan(**options)
        replay = captured(place, lambda: (plan.update(), plan.run(**layer_of(arrays), **results)))
    else:
        replay = captured(place, lambda: mla_jit.decode(**options, **results))

    for lengths in ([512, 0, 1, 65], [0, 0, 0, 0], [3, 500, 512, 129]):
        changes = {"kv_lens": ints(lengths), "kv_scale": call["kv_scale"] * np.float32(1.5)}
        if addressing == "table":
            changes["block_table"] = rng.permutation(call["block_table"])
        else:
            changes["kv_indices"] = rng.permutation(call["kv_indices"])
            changes["kv_indptr"] = bounds(-(-length // 64) for length in lengths)
        call |= changes
        for name, values in changes.items():
            place.write(arrays[name], values)
        replay()
        assert_close(place.get(results["out"]), place.get(results["lse"]), call)


def test_threads_and_streams_share_no_scratch(place):
    calls = [random_call([900, 300], seed=seed) for seed in range(4)]
    expected = [place.check(**call) for call in calls]

    def work(call):
        on_gpu = place.name == "cuda"
        with torch.cuda.stream(torch.cuda.Stream()) if on_gpu else contextlib.nullcontext():
            arrays = place.put(call) | {"target": place.target}
            plan, results = mla_jit.plan(**arrays), []
            for _ in range(50 if on_gpu else 2):
                results.append(mla_jit.decode(**arrays, return_lse=True))
                results.append(plan.run(**layer_of(arrays), return_lse=True))
            return [tuple(map(place.get, result)) for result in results]

    with ThreadPoolExecutor(len(calls)) as pool:
        for results, wanted in zip(pool.map(work, calls), expected, strict=True):
            for result in results:
                assert_same_bits(result, wanted)


@pytest.mark.parametrize("place", TORCH_PLACES, ids=str)
def test_a_warm_call_neither_checks_nor_compiles_nor_reads(place, monkeypatch):
    call = random_call([100, 200], **PAGED)
    arrays = place.put(call) | {"validate": None if place.name == "cuda" else False}
    plan = mla_jit.plan(**arrays)
    plan.run(**layer_of(arrays))
    mla_jit.decode(**arrays)
    with monkeypatch.context() as patch:
        for owner, name in ((_call, "check_inputs"), (cache, "function"), (torch.Tensor, "cpu")):
            patch.setattr(owner, name, None)
        plan.update()
        outs = plan.run(**layer_of(arrays)), mla_jit.decode(**arrays)
    for out in outs:
        assert_close(place.get(out), None, call)


def test_layers_may_differ_in_their_strides(place):
    call = random_call([100, 200])
    plan = mla_jit.plan(**place.put(call), target=place.target, validate=False)
    pair = call | {name: (call[name][..., :512], call[name][..., 512:]) for name in ("q", "kv")}
    for layer in (call, pair, call, pair):
        assert_close(place.get(plan.run(**place.put(layer_of(layer)))), None, call)


def test_scratch_grows_with_the_chip_and_not_with_the_batch():
    def scratch(batch, length):
        q = np.broadcast_to(np.zeros((16, 576), "bfloat16"), (batch, 16, 576))
        kv = np.broadcast_to(np.zeros(576, "bfloat16"), (batch * length, 576))
        return mla_jit.plan(q, kv, kv_indptr=bounds([length] * batch), target="sm_90").scratch_bytes

    assert 0 < scratch(65536, 1024) <= 4 * scratch(8, 8192)
    # Up to four rounds of workers, so that no share is too long for an accumulator.
    assert scratch(65536, 8192) <= 4 * scratch(65536, 1024)


def test_a_plans_schedule_can_be_given_back():
    for options in ({}, {"splits": 3}):
        call = random_call([300, 40], **options)
        schedule = mla_jit.plan(**call).schedule
        assert mla_jit.plan(**call, schedule=schedule).schedule == schedule


def test_validation_notices_a_missing_update(place):
    arrays = place.put(random_call([300, 40], **PAGED))
    plan = mla_jit.plan(**arrays, target=place.target, validate=True)
    place.write(arrays["kv_lens"], [100, 40])
    with pytest.raises(ValueError, match=r"kv_lens\[0\] has changed to 100 .* update\(\)"):
        plan.run(**layer_of(arrays))


def test_a_layer_that_is_unlike_the_plan_is_refused():
    call = random_call([30, 40])
    plan = mla_jit.plan(**call, validate=False)
    plan.run(**layer_of(call))
    for change, message in (
        ({"q": call["q"][:, :8]}, "heads = 8; expected 16"),
        ({"kv": call["kv"].astype("float16")}, "kv_format = fp16; expected bf16"),
        ({"kv_scale": 2.0}, "kv_scale is given; expected None"),
        ({"q": "q"}, "q is 'q'; expected a PyTorch"),
        ({"out": call["q"]}, r"out has shape \(2, 16, 576\); expected \(2, 16, 512\)"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            plan.run(**layer_of(call) | change)


BAD_INTS = [-(2**31), -(2**30), -2, -1, 0, 1, 7, 1000, 2**24, 2**30, 2**31 - 1]


@pytest.mark.parametrize(
    "options",
    [
        {"addressing": "indices", "q_lens": [2, 4, 1, 3]},
        {"addressing": "indices", "page_size": 64},
        {"addressing": "slots", "page_size": 3},
        {"addressing": "table", "page_size": 64},
        {"splits": 3},
        {"addressing": "table", "page_size": 16, "q_lens": 3, "window": 50},
    ],
    ids=str,
)
def test_bad_indices_and_lengths_touch_nothing_outside_the_arrays(place, options):
    """The simulator refuses any such access; elsewhere guards and a later call must be intact."""
    rng = np.random.default_rng(0)
    call = random_call([100, 30, 0, 200], **options)
    names = [name for name in INDICES if name in call]
    guarded = place.put(blank_results(np.concatenate([call["q"]] * 3)))
    tokens = len(call["q"])
    results = {name: array[tokens:-tokens] for name, array in guarded.items()}
    for name in names * 4:
        bad = call[name].copy()
        bad.flat[rng.integers(bad.size, size=3)] = rng.choice(BAD_INTS, 3)
        arrays = place.put(call | {name: bad})
        mla_jit.decode(**arrays, **results, target=place.target, validate=False)
    for array in map(place.get, guarded.values()):
        assert np.isnan(array[:tokens].astype(float)).all()
        assert np.isnan(array[-tokens:].astype(float)).all()
    place.check(**call)


def test_validation_reports_a_bad_index(place):
    call = random_call([100, 30], addressing="indices")
    call["kv_indices"][7] = 132
    with pytest.raises(ValueError, match=r"kv_indices\[7\] is 132; expected -1 or one of kv's 132"):
        place.decode(**call, validate=True)


def test_arrays_on_another_device_are_refused():
    call = random_call([10])
    kv = _core.describe(call["kv"])
    elsewhere = _core.Array(kv.pointer, kv.dtype, kv.shape, kv.strides, ("cuda", 1))
    with pytest.raises(ValueError, match="kv is on cuda:1; expected cpu"):
        mla_jit.decode(**call | {"kv": elsewhere})


def test_warm_runs_may_change_the_kinds_of_their_scales():
    call = random_call([70, 200], kv_format="fp8")
    planned = mla_jit.plan(**call | {"sm_scale": 0.03}, validate=False)
    in_memory = np.array([0.02], np.float32)
    for kv_scale, sm_scale in [(in_memory, None), (0.01, None), (in_memory, 0.05)] * 2:
        expected = mla_jit.decode(**call | {"kv_scale": kv_scale, "sm_scale": sm_scale or 0.03})
        for _ in range(2):
            out = np.zeros_like(expected)
            layer = {"kv_scale": kv_scale, "sm_scale": sm_scale, "out": out}
            assert planned.run(call["q"], call["kv"], **layer) is out
            assert (out == expected).all()
