"""Results that share memory with other arrays are refused, or right."""

import numpy as np
import pytest
from attention import assert_close, random_call
from numpy.lib.stride_tricks import as_strided

import mla_jit


def test_an_output_on_the_tail_of_q_is_refused_on_every_path(place):
    call = random_call([70, 200, 9])
    arrays = place.put(call) | {"target": place.target, "validate": False}
    q, kv = arrays["q"], arrays["kv"]
    apart = place.put(np.zeros((3, 16, 512), "bfloat16"))
    tail = q.reshape(-1)[3 * 16 * 64 :].reshape(3, 16, 512)
    planned = mla_jit.plan(**arrays)
    for run in (
        lambda out: mla_jit.decode(**arrays, out=out),
        lambda out: planned.run(q, kv, out=out),
    ):
        # The second time, the call is warm.
        for _ in range(2):
            with pytest.raises(ValueError, match="out overlaps q; expected memory of its own"):
                run(tail)
            assert_close(place.get(run(apart)), None, call)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"splits": 1},
        {"splits": 3},
        {"schedule": {"fused": True, "workers": 5}},
        {"schedule": {"rows": 16, "workers": 2}},
    ],
    ids=str,
)
def test_an_output_may_replace_the_rows_of_q(place, options):
    call = random_call([70, 0, 300, 9], q_lens=2)
    arrays = place.put(call | {"q": call["q"].copy()})
    out = mla_jit.decode(**arrays, **options, out=arrays["q"][..., :512], target=place.target)
    assert_close(place.get(out), None, call)


@pytest.mark.parametrize("written", ["out", "lse"])
@pytest.mark.parametrize("other", ["kv", "kv_indptr", "kv_indices", "kv_scale", "out"])
def test_no_result_overlaps_any_other_array(written, other):
    call = random_call([70, 9], kv_format="fp8", addressing="indices")
    call |= {"out": np.zeros((2, 16, 512), "bfloat16"), "lse": np.zeros((2, 16), np.float32)}
    other = "lse" if other == written else other
    memory = np.zeros(1 << 17, np.uint8)
    for name in (written, other):
        view = memory[: call[name].nbytes].view(call[name].dtype).reshape(call[name].shape)
        view[...] = call[name]
        call[name] = view
    with pytest.raises(ValueError, match=f"{written} overlaps {other}|{other} overlaps {written}"):
        mla_jit.decode(**call)
    out, lse = call.pop("out"), call.pop("lse")
    planned = mla_jit.plan(**call, validate=False)
    layer = {"q": call["q"], "kv": call["kv"], "kv_scale": call["kv_scale"]}
    planned.run(**layer, out=out.copy(), lse=lse.copy())
    with pytest.raises(ValueError, match="overlaps"):
        planned.run(**layer, out=out, lse=lse)


def test_views_of_one_buffer_are_refused_only_if_they_meet():
    rng, call, verdicts = np.random.default_rng(0), random_call([5, 3], heads=2), []
    memory = np.zeros(1 << 14, "bfloat16")

    def view(width):
        head = 192 * rng.choice([3, 6, 6, 6, 12])
        strides = np.array([2 * head + 576 * rng.integers(3), head, 1]) * 2
        flipped = as_strided(
            memory[64 * rng.choice([0, 1, 2, 9, 10, 18]) :], (2, 2, width), strides
        )
        return flipped[:: rng.choice([1, -1])]

    for _ in range(300):
        q, out = view(576), view(512)
        q[...] = call["q"]
        rows = [(token, head) for token in range(2) for head in range(2)]
        met = {a == b for a in rows for b in rows if np.shares_memory(q[a], out[b])}
        try:
            mla_jit.decode(**call | {"q": q}, out=out)
        except ValueError as error:
            assert met and "out overlaps q" in str(error)
            verdicts.append("refused")
        else:
            assert False not in met
            assert_close(out, None, call)
            verdicts.append("ran")
    assert min(map(verdicts.count, ("refused", "ran"))) >= 10


@pytest.mark.parametrize("parts", [2, 40])
def test_a_merge_into_one_of_its_parts(place, parts):
    rng = np.random.default_rng(0)
    outs = place.put(rng.standard_normal((parts, 2, 4, 512), np.float32))
    lses = place.put(rng.standard_normal((parts, 2, 4), np.float32))
    expected = mla_jit.merge(outs, lses, target=place.target)
    merged = mla_jit.merge(outs, lses, out=outs[0], lse=lses[0], target=place.target)
    for found, wanted in zip(merged, expected, strict=True):
        assert (place.get(found) == place.get(wanted)).all()
    with pytest.raises(ValueError, match="out overlaps lse"):
        mla_jit.merge(outs, lses, out=outs[0], lse=outs[0].reshape(-1)[:8].reshape(2, 4))
