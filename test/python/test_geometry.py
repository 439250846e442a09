"""Widths, KV heads, windows, sinks, a second cache and the limits, against float64."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import records
from attention import (
    as_pair,
    assert_close,
    bounds,
    in_groups,
    in_int64,
    ints,
    padded,
    random_call,
    random_extra,
    slots_of,
)
from places import CPU, HOST_PLACES

import mla_jit

pytestmark = pytest.mark.usefixtures("wide_tiles")

PAGED = {"addressing": "indices", "page_size": 16}
CUTS = [{}, {"splits": 1}, {"splits": 3}, {"schedule": {"workers": 3, "fused": True}}]
each_cut = pytest.mark.parametrize("cut", CUTS, ids=["balanced", "whole", "splits", "fused"])
SINKS = np.linspace(-2, 9, 16, dtype=np.float32)


@pytest.mark.parametrize(
    ("width", "v_width"), [(64, None), (96, 96), (576, 576), (576, 32), (1088, 1088), (800, 448)]
)
def test_widths(place, width, v_width):
    out, _ = place.check(**random_call([150, 20], width=width, v_width=v_width, **PAGED))
    assert out.shape == (2, 16, v_width or width)


@pytest.mark.parametrize(("kv_format", "size"), [("v41", 64), ("mxfp4", 32)])
def test_v_as_wide_as_a_tile_is_long(place, kv_format, size):
    """The scores and the sums then have one type, but are not cut into the same columns."""
    schedule = {"tile": size, "stages": 2}
    place.check(**random_call([150, 20], kv_format=kv_format, v_width=size, schedule=schedule))


def test_the_kernel_is_short_and_names_no_width_or_format():
    text = (Path(mla_jit.__file__).parent / "kernels" / "decode.mlir").read_text()
    lines = text.splitlines()
    assert len(lines) < 200 and max(map(len, lines)) <= 120
    arguments = re.search(r"func\.func @decode\((.*?)\) \{", text, re.DOTALL)[1]
    assert 0 < arguments.count("%") <= 25

    # The only number that could be a width is the default of `tile`.
    numbers = re.findall(r"(?<![\w.])\d+", text.replace("tile = 32", ""))
    assert max(map(int, numbers)) < 32
    names = "|".join([*records.NAMES, "f16", r"f[48]E\w+", "rope", "latent"])
    assert not re.findall(
        rf"(?<![a-z0-9])(?:{names})(?![a-z0-9])", text.replace("fp8_products", "")
    )


@pytest.mark.parametrize("rope", [None, "empty"])
def test_a_pair_may_lack_its_rope_part(rope):
    call = random_call([40], width=512)
    pairs = {name: (call[name], rope and call[name][..., :0]) for name in ("q", "kv")}
    out, lse = mla_jit.decode(**call | pairs, return_lse=True)
    assert_close(out, lse, call)


@each_cut
def test_kv_heads(place, cut):
    place.check(**random_call([150, 20], heads=12, kv_heads=3, q_lens=5, width=128, **PAGED, **cut))


@each_cut
def test_all_of_them_together(place, cut):
    shared = {"kv_heads": 2, "width": 512}
    extra = random_extra([70, 0, 9], kv_format="fp8", addressing="slots", holes=0.2, **shared)
    options = {"window": 50, "sinks": SINKS, "extra": extra, "logit_cap": 8.0, "v_width": 448}
    call = random_call([200, 3, 0], kv_format="v4", q_lens=3, **shared, **PAGED, **options, **cut)
    place.check(**in_groups(call))


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("window", [1, 37])
def test_a_window_reads_nothing_before_it(place, window, causal):
    call = random_call([300, 38, 2], q_lens=[4, 1, 4], window=window, causal=causal)
    assert np.isnan(call["kv"][:250].astype(float)).all()
    place.check(**call)


def test_a_window_limits_the_work():
    """Rows before the window take no share of the workers."""
    call = random_call([2000, 100], window=64, width=64)
    plan = mla_jit.plan(**call)
    assert np.diff(np.asarray(plan._starts)).tolist() == [(64 + 31) // 32] * 2


@each_cut
def test_sinks(place, cut):
    sinks = SINKS.copy()
    sinks[:2] = -np.inf, 200
    call = random_call([150, 0, 1], sinks=sinks, **cut)
    out, lse = place.decode(**call)
    assert not out[:, 1].astype(float).any()
    np.testing.assert_array_equal(lse, place.decode(**call | {"sinks": None})[1])
    assert_close(out, lse, call | {"sinks": np.where(sinks == 200, np.inf, sinks)})


def test_shards_merge_with_sinks(place):
    call = in_groups(random_call([90, 60], q_lens=2, width=160, causal=False, addressing="slots"))
    shards = []
    for parity in (0, 1):
        own = np.where(np.arange(150) % 2 == parity, call["kv_indices"], -1)
        shards.append(place.decode(**call | {"kv_indices": ints(own)}))
    outs, lses = (place.put(np.stack(parts)) for parts in zip(*shards, strict=True))
    merged = mla_jit.merge(outs, lses, sinks=place.put(SINKS), target=place.target)
    assert_close(*map(place.get, merged), call | {"sinks": SINKS})


@pytest.mark.parametrize("scales", [(1e-9, 1.0), (1.0, 1e-9), (1.0, 0.0), (0.0, -2.0)])
def test_two_caches_with_scales_far_apart(place, scales):
    call = random_call([40, 9], kv_format="fp8", sm_scale=1e-4, width=64)
    extra = random_extra([30, 50], kv_format="fp8", width=64) | {"kv_scale": scales[1]}
    place.check(**call | {"kv_scale": np.float32([scales[0]]), "extra": extra})


@pytest.mark.parametrize("addressing", ["contiguous", "indices", "table"])
def test_int64_indices(place, addressing):
    options = {"addressing": addressing, "width": 64}
    call = random_call([150, 20], q_lens=[2, 1], extra=random_extra([5, 70], **options), **options)
    place.check(**in_int64(call))
    place.check(**in_int64(call) | {"extra": None})


@each_cut
def test_queries_in_four_dimensions_with_gaps(place, cut):
    call, rng = in_groups(random_call([90, 4, 60], q_lens=3, **cut)), np.random.default_rng(1)
    out, lse = place.check(**call | {"q": tuple(padded(part, rng) for part in as_pair(call["q"]))})
    assert (out.shape, lse.shape) == ((3, 3, 16, 512), (3, 3, 16))


@pytest.mark.parametrize("window", [None, 100])
def test_512_query_tokens(place, window):
    place.check(**random_call([600, 9, 40], heads=2, q_lens=[512, 1, 30], width=64, window=window))


@pytest.mark.parametrize("cut", [{}, {"splits": 1}], ids=["balanced", "whole"])
def test_a_million_sequences(cut):
    rng, batch = np.random.default_rng(0), 1 << 20
    kv = rng.standard_normal((1000, 64)).astype("bfloat16")
    table, lens = rng.integers(0, 1000, (batch, 1), np.int32), rng.integers(0, 2, batch, np.int32)
    q = np.broadcast_to(kv[:1], (batch, 1, 64))
    out = mla_jit.decode(q, kv, block_table=table, kv_lens=lens, v_width=32, **cut)
    np.testing.assert_array_equal(out[:, 0], np.where(lens[:, None], kv[table[:, 0], :32], 0))


def test_deterministic_bits_with_a_window_and_two_caches(place):
    options = {"window": 150, "sinks": SINKS, "deterministic": True, "addressing": "table"}
    extra = random_extra([10, 300, 0], width=128, addressing="table")
    batch = random_call([700, 421, 5], q_lens=[5, 2, 1], width=128, extra=extra, **options)

    def second(cache):
        return cache | {name: cache[name][1:2] for name in ("block_table", "kv_lens")}

    alone = second(batch) | {"q": batch["q"][5:7], "extra": second(extra)}
    alone |= {"qo_indptr": bounds([2]), "max_q_len": 2}
    for whole, own in zip(place.check(**batch), place.check(**alone), strict=True):
        np.testing.assert_array_equal(whole[5:7].view(np.uint8), own.view(np.uint8))


def test_a_plan_takes_each_layers_sinks_and_second_cache(place):
    def layer(seed):
        extra = random_extra([70, 9], kv_format="fp8", width=128, seed=seed)
        return random_call([200, 60], width=128, window=90, sinks=SINKS + seed, extra=extra)

    first, second = layer(1), layer(2)
    placed, other = place.put(first), place.put(second)
    plan = mla_jit.plan(**placed, target=place.target)
    own = {name: other["extra"][name] for name in ("kv", "kv_scale")}
    for call, given in ((second, {"sinks": other["sinks"], "extra": own}), (first, {})) * 2:
        results = plan.run(placed["q"], placed["kv"], return_lse=True, **given)
        assert_close(*map(place.get, results), call)

    place.write(placed["extra"]["kv_indptr"], [0, 3, 79])
    plan.update()
    first["extra"]["kv_indptr"] = ints([0, 3, 79])
    assert_close(place.get(plan.run(placed["q"], placed["kv"])), None, first)


def test_a_plan_notices_a_second_cache_that_has_changed():
    call = random_call([5, 5], width=64, extra=random_extra([70, 9], width=64))
    plan = mla_jit.plan(**call)
    call["extra"]["kv_indptr"][1] = 3
    with pytest.raises(ValueError, match="length of sequence 0 has changed to 5 and 3 since"):
        plan.run(call["q"], call["kv"])
    with pytest.raises(ValueError, match=r"extra\['kv_indptr'\] is not the plan's"):
        plan.run(call["q"], call["kv"], extra=call["extra"] | {"kv_indptr": ints([0, 3, 79])})


OLD_COPY = Path(__file__).parents[1] / "released" / "my_kernels" / "decode.mlir"
NEWER_OPTIONS = {
    "rows other than 512 + 64": lambda: random_call([9], width=640),
    "the format nvfp4": lambda: random_call([9], kv_format="nvfp4"),
    "the format fp8_e5m2": lambda: random_call([9], kv_format="fp8_e5m2"),
    "v_width": lambda: random_call([9], v_width=576),
    "several KV heads": lambda: random_call([9], kv_heads=2),
    "window": lambda: random_call([9], window=4),
    "sinks": lambda: random_call([9], sinks=SINKS),
    "extra": lambda: random_call([9], extra=random_extra([4])),
    "int64 indices": lambda: in_int64(random_call([9])),
    "q of four dimensions": lambda: in_groups(random_call([9])),
    "over 262144 sequences": lambda: (
        random_call([9], q_lens=[1])
        | dict.fromkeys(("kv_indptr", "qo_indptr"), np.zeros((1 << 18) + 2, np.int32))
    ),
}


@pytest.mark.parametrize("option", NEWER_OPTIONS)
def test_a_copy_from_release_0_1_refuses_a_newer_option(option):
    call = NEWER_OPTIONS[option]() | {"kernel": OLD_COPY}
    message = f"copy from release 0.1, which does not take {re.escape(option)}; .*copy_kernels"
    for function in (mla_jit.decode, mla_jit.plan, partial(mla_jit.warmup, max_batch=1)):
        with pytest.raises(ValueError, match=message):
            function(**call)


def test_a_copy_from_release_0_1_refuses_a_pair_that_is_cut_elsewhere():
    call = random_call([9], kernel=OLD_COPY)
    for name in ("q", "kv"):
        with pytest.raises(ValueError, match=r"does not take rows other than 512 \+ 64"):
            mla_jit.decode(**call | {name: as_pair(call[name], 448)})


def test_a_table_may_descend_except_for_a_copy_from_release_0_1():
    call = random_call([40, 9], addressing="table")
    call |= {"block_table": call["block_table"][::-1], "kv_lens": ints([9, 40])}
    for place in HOST_PLACES:
        place.check(**call)
    with pytest.raises(ValueError, match="with a stride of -41; expected them to ascend"):
        mla_jit.decode(**call, kernel=OLD_COPY)


def refusals():
    call, extra = random_call([20, 5], q_lens=2), random_extra([4, 4])
    q, kv = call["q"], call["kv"]
    return call, {
        "multiple of 32 from 64 to 1088": {"q": q[..., :560]},
        "kv of dtype bfloat16 has last dimension 576; expected 512": {"q": q[..., :512]},
        "v_width is 608; expected 32 to 576": {"v_width": 608},
        "v_width is 500; expected a multiple of 32": {"v_width": 500},
        "window is 0; expected 1 to": {"window": 0},
        r"sinks has shape \(8,\); expected \(16,\)": {"sinks": SINKS[:8]},
        "sinks has dtype float64": {"sinks": SINKS.astype(float)},
        "q has 16 heads; expected a multiple of kv's 3": {"kv": np.stack([kv] * 3, axis=2)},
        "q has 1 sequences of 4 query tokens; expected 2": {"q": q[None]},
        "qo_indptr is given; expected None": {"q": q[None], "qo_indptr": bounds([2, 2])},
        r"kv_indptr\[2\] is 4294967321": {"kv_indptr": np.array([0, 20, 25 + (1 << 32)])},
        "extra is a tuple; expected a mapping": {"extra": (kv,)},
        "extra has the key 'window'": {"extra": extra | {"window": 3}},
        "extra has no 'kv'": {"extra": {"kv_indptr": ints([0])}},
        r"extra\['kv_indptr'\] has shape \(2,\)": {"extra": extra | {"kv_indptr": ints([0, 4])}},
        r"extra\['kv_lens'\]\[1\] is 5": {"extra": extra | {"kv_lens": ints([4, 5])}},
        r"extra\['kv'\] has 2 KV heads": {"extra": random_extra([4, 4], kv_heads=2)},
    }


@pytest.mark.parametrize("message", refusals()[1])
def test_refusals(message):
    call, changes = refusals()
    with pytest.raises((ValueError, TypeError), match=message):
        mla_jit.decode(**call | changes[message])


def test_the_reference_counts_the_window_in_positions():
    """A hole takes a place in the window. Q is 0, so the result is the mean of rows 2 and 4."""
    kv = np.arange(5, dtype=np.float32).repeat(64).reshape(5, 64).astype("bfloat16")
    call = {"q": np.zeros((1, 1, 64), "bfloat16"), "kv": kv, "kv_indptr": ints([0, 5])}
    call |= {"kv_indices": ints([0, 1, 2, -1, 4]), "window": 3}
    assert len(slots_of(call)[0]) == 5
    assert (CPU.check(**call)[0] == 3).all()
