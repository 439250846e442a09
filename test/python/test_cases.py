"""Small inputs that have broken other MLA kernels.

Unless a test says otherwise q is 0, so that the output is the mean of the visible rows.
"""

import math

import numpy as np
import pytest
from attention import (
    assert_close,
    blank_results,
    bounds,
    ints,
    random_call,
    random_extra,
    reference,
    values_of,
)
from places import Place

import mla_jit
from mla_jit import Format, Scales, Segment, quantize
from mla_jit._attention import variants, work

pytestmark = pytest.mark.usefixtures("wide_tiles")

NAN, NOTHING = math.nan, -math.inf


def rows(values, page_size=1):
    """Row t is filled with values[t]."""
    filled = np.repeat(np.array(values, np.float32), 576)
    return filled.astype("bfloat16").reshape(-1, page_size, 576)


def zeros(tokens=1):
    return np.zeros((tokens, 16, 576), "bfloat16")


def assert_means(results, means, counts):
    """Query token i saw counts[i] rows, whose mean is means[i]."""
    out, lse = results
    expected = np.broadcast_to(np.array(means)[:, None, None], out.shape)
    np.testing.assert_allclose(out.astype(float), expected, rtol=2**-8, equal_nan=False)
    logs = [[math.log(count) if count else NOTHING] * 16 for count in counts]
    np.testing.assert_allclose(lse, logs, atol=1e-3, equal_nan=False)


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_array_equal(a.view(np.uint8), b.view(np.uint8))


def test_masked_rows_do_not_reach_the_values(place):
    kv = rows([1, NAN, NAN, NAN], page_size=4)
    results = place.decode(q=zeros(), kv=kv, kv_indptr=ints([0, 1]), kv_lens=ints([1]))
    assert_means(results, [1], [1])


def test_the_page_size_counts(place):
    results = place.decode(q=zeros(), kv=rows(range(4), page_size=2), kv_indptr=ints([0, 2]))
    assert_means(results, [1.5], [4])


def test_a_padding_sequence_gives_zero(place):
    results = place.decode(q=zeros(2), kv=rows([1]), kv_indptr=ints([0, 1, 1]))
    assert_means(results, [1, 0], [1, 0])


def test_no_state_passes_between_calls(place):
    rng = np.random.default_rng(0)
    call = random_call([2048], addressing="indices")
    scattered = rng.choice(65536, 2050, replace=False)
    pool = np.zeros((65536, 1, 576), "bfloat16")
    pool[scattered] = call["kv"]
    moved = place.put(call | {"kv": pool, "kv_indices": ints(scattered[call["kv_indices"]])})
    first = {splits: place.check(**call, splits=splits) for splits in (1, 8, 16, 32)}
    for splits in list(first) * 20:
        results = mla_jit.decode(**moved, splits=splits, return_lse=True, target=place.target)
        assert_same_bits(map(place.get, results), first[splits])


@pytest.mark.parametrize("count", [3, 5, 6, 7])
def test_query_counts_that_are_no_power_of_two(place, count):
    results = place.decode(q=zeros(count), kv=rows(range(count)), kv_indptr=ints([0, count]))
    assert_means(results, np.arange(count) / 2, range(1, count + 1))


def test_lse_is_a_natural_log(place):
    shards = [
        place.decode(q=zeros(), kv=rows([value] * count), kv_indptr=ints([0, count]))
        for value, count in ((0, 2), (1, 8))
    ]
    assert_means(shards[0], [0], [2])
    assert_means(shards[1], [1], [8])
    outs, lses = (place.put(np.stack(parts)) for parts in zip(*shards, strict=True))
    assert_means(map(place.get, mla_jit.merge(outs, lses, target=place.target)), [0.8], [10])


def test_minus_one_is_not_slot_zero(place):
    indices = ints([1, -1, -1, 1, -1, -1])
    call = {"q": zeros(3), "kv": rows([NAN, 1]), "kv_indptr": bounds([2, 2, 2])}
    assert_means(place.decode(**call, kv_indices=indices), [1, 1, 0], [1, 1, 0])


def test_deterministic_bits_do_not_depend_on_the_batch(place):
    lengths = [*range(1, 81, 2), 2048, *range(0, 230, 10)]
    batch = random_call(lengths, deterministic=True)
    alone = batch | {"q": batch["q"][40:41], "kv_indptr": batch["kv_indptr"][40:42]}
    out, lse = place.check(**batch)
    assert len(lengths) == 64
    assert_same_bits(place.check(**alone), (out[40:41], lse[40:41]))


@pytest.mark.parametrize(("length", "mean"), [(8, 3.5), (7, 3)])
def test_splits_shorter_than_a_tile(place, length, mean):
    results = place.decode(q=zeros(), kv=rows(range(8)), kv_indptr=ints([0, length]), splits=2)
    assert_means(results, [mean], [length])


def test_nothing_is_stored_past_the_end(place):
    whole = place.put(blank_results(zeros(5 + 4)))
    call = {"q": zeros(5), "kv": rows(range(5)), "max_q_len": 4}
    call |= {"kv_indptr": bounds([4, 1]), "qo_indptr": bounds([4, 1])}
    used = {name: array[:5] for name, array in whole.items()}
    mla_jit.decode(**place.put(call), **used, target=place.target)
    out, lse = place.get(whole["out"]), place.get(whole["lse"])
    assert_means((out[:5], lse[:5]), [0, 0.5, 1, 1.5, 4], [1, 2, 3, 4, 1])
    assert_same_bits((out[5:], lse[5:]), blank_results(zeros(4)).values())


def one_leading_token(lead):
    """Token 0 has V = 0, and a score that is `lead` above the others."""
    kv = np.random.default_rng(0).standard_normal((4096, 576), np.float32)
    kv[0], kv[:, 512:] = 0, 0
    kv[0, 512] = 4
    q = zeros()
    q[..., 512] = lead / 4
    call = {"q": q, "kv": kv.astype("float8_e4m3fn"), "kv_scale": np.ones(1, np.float32)}
    return call | {"kv_indptr": ints([0, 4096]), "sm_scale": 1.0}


@pytest.mark.parametrize("lead", [16, 48])
@pytest.mark.parametrize("splits", [None, 1])
def test_small_weights_are_not_flushed_to_zero(place, splits, lead):
    out, _ = place.check(**one_leading_token(lead), splits=splits)
    assert out.astype(float).any()


def one_token_each(kv, kv_scale):
    """Each sequence has one token, so its output is that token's row."""
    q = np.zeros((len(kv), 16, 576), "bfloat16")
    return {"q": q, "kv": kv, "kv_scale": kv_scale, "kv_indptr": bounds([1] * len(kv))}


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e4m3fnuz"])
def test_every_fp8_code_reaches_the_output_exactly(place, dtype):
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    is_nan = np.isnan(codes.astype(float))
    kv = np.tile(np.resize(codes[~is_nan], 576), (1 + is_nan.sum(), 1))
    kv[1:, 77] = codes[is_nan]
    out, _ = place.decode(**one_token_each(kv, 1.0))
    np.testing.assert_array_equal(out[0, 3].astype(float), kv[0, :512].astype(float))
    assert np.isnan(out[1:].astype(float)).all()


def test_every_mxfp4_code_reaches_the_output_exactly(place):
    kv = np.tile(np.resize(np.arange(256, dtype=np.uint8), 288), (3, 1))
    scales = np.array([range(111, 129), range(120, 138), range(20, 218, 11)], np.uint8)
    out, _ = place.decode(**one_token_each(kv, scales))
    np.testing.assert_array_equal(out[:, 3].astype(float), values_of(kv, scales)[:, :512])


def test_fp8_products_suit_ordinary_scores_only():
    """This is why they are never chosen for the caller."""
    place, schedule = Place("gfx950", "gfx950"), {"fp8_products": True, "tile": 128, "stages": 2}
    place.check(**random_call([1000], kv_format="fp8"), schedule=schedule)
    with pytest.raises(AssertionError, match="rows are wrong"):
        place.check(**one_leading_token(16), splits=1, schedule=schedule)


def outlier_column():
    """Column 7 is far larger than the rest and alike in all rows, and three tokens lead."""
    rng = np.random.default_rng(0)
    kv, q = rng.standard_normal((256, 576)), 0.3 * rng.standard_normal((8, 128, 576))
    kv[:, 7], q[..., 7] = rng.uniform(258, 274, 256), 0
    kv[:, 512:515], q[..., 512:515] = 0, rng.uniform(7, 11, (8, 128, 3))
    kv[[20, 100, 200], [512, 513, 514]] = 24
    return {"q": q.astype("bfloat16"), "kv_indptr": ints([0, 256]), "splits": 2}, kv


@pytest.mark.parametrize("sinks", [None, np.full(128, 9, np.float32)], ids=["plain", "sinks"])
def test_roundings_do_not_add_up(place, sinks):
    call, kv = outlier_column()
    call |= {"kv": kv.astype("bfloat16"), "sinks": sinks}
    out, expected = place.check(**call)[0].astype(float), reference(call)[0]
    # FlashMLA's tests allow this much.
    assert 1 - 2 * (out * expected).sum() / (out**2 + expected**2).sum() < 5e-6


def test_scales_that_are_no_power_of_two_add_no_rounding(place):
    call, kv = outlier_column()
    exact = Segment(512, "float8_e4m3fn", Scales("float32", 128, rule="nearest"))
    stored, _ = quantize.cache(kv, Format("exact", [exact, Segment(64, "bfloat16")]))
    place.check(**call, kv=stored)


def repeated_pages(pages, **options):
    """One sequence that lists a page of 4096 rows again and again, and the same for it once."""
    rng = np.random.default_rng(0)
    kv = rng.normal(1.3, 0.1, (1, 4096, 64)).astype("bfloat16")
    once = {"q": rng.standard_normal((1, 1, 64)).astype("bfloat16"), "kv": kv}
    once["block_table"] = ints([[0]])
    return once | {"block_table": ints([[0] * pages]), **options}, once


def test_a_long_sum(place):
    """A simulated GPU is too slow for the length, and test_sums_in_chunks stands in."""
    call, once = repeated_pages(2 if place.is_simulated else 4096, splits=1)
    assert_close(place.decode(**call)[0], None, once)


@pytest.mark.parametrize("cut", [{"splits": 1}, {"schedule": {"workers": 2}}], ids=str)
@pytest.mark.parametrize("lengths", [[700, 30, 200], [100, 30, 20]], ids=str)
def test_sums_in_chunks(place, monkeypatch, cut, lengths):
    """With a short limit, long items take several chunks, or further rounds of workers."""
    for module in (variants, work):
        monkeypatch.setattr(module, "GPU_SUM_TOKENS", 128)
    monkeypatch.setattr(variants, "CPU_SUM_TOKENS", 128)
    call = random_call([700, 30, 200], width=64, addressing="indices") | cut
    call["kv_lens"] = ints(lengths)
    if "splits" in cut:
        call["extra"] = random_extra([300, 0, 9], width=64, kv_format="fp8")
    plan = mla_jit.plan(**place.put(call), target=place.target)
    assert {"chunk", "rounds"} & dict(plan._call.variants["decode"].params).keys()
    results = plan.run(*place.put((call["q"], call["kv"])), return_lse=True)
    assert_close(*map(place.get, results), call)


@pytest.mark.parametrize("cap", [np.finfo(np.float32).max, 1e30, 1e-30, 1e-45])
def test_a_cap_of_any_magnitude(place, cap):
    place.check(**random_call([100], width=64, logit_cap=float(cap)))


def test_a_scale_that_would_overflow_is_refused():
    with pytest.raises(ValueError, match=r"kv_scale is 3e\+38; expected at most 1.7e\+38"):
        mla_jit.decode(**random_call([1], width=64, sm_scale=3e38))


@pytest.mark.parametrize(
    "lengths",
    [[3000] + [5] * 40, [5] * 20 + [900] + [70] * 20, [2000, 0, 2000] + [1] * 200],
    ids=len,
)
def test_one_long_sequence_needs_no_hint(place, lengths):
    """It leaves far more partials than the reduce's tile was chosen for."""
    place.check(**random_call(lengths, heads=2, width=512), schedule={"workers": 120})
