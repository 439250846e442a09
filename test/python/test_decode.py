"""Each feature of `mla_jit.decode`, against float64."""

import subprocess
import sys

import numpy as np
import pytest
from attention import (
    ADDRESSING,
    KV_FORMATS,
    Q_FORMATS,
    as_pair,
    assert_close,
    bounds,
    ints,
    padded,
    random_call,
)
from places import CPU, HOST_PLACES
from test_cases import assert_same_bits

import mla_jit
from mla_jit._attention import call as _call

pytestmark = pytest.mark.usefixtures("wide_tiles")

# Around every tile size that a schedule may have.
EDGES = [0, 1, 2, 15, 16, 17, 31, 32, 33, 63, 64, 65, 0, 127, 128, 129, 257]


@pytest.mark.parametrize("q_format", Q_FORMATS)
@pytest.mark.parametrize("kv_format", KV_FORMATS)
def test_every_format_with_every_query_type(place, kv_format, q_format):
    place.check(**random_call([1, 0, 65, 300], q_format=q_format, kv_format=kv_format))


@pytest.mark.parametrize("kv_format", ["bf16", "fp8", "mxfp4"])
@pytest.mark.parametrize("workers", [1, 3, 17, 40])
def test_lengths_around_a_tile(place, kv_format, workers):
    place.check(**random_call(EDGES, kv_format=kv_format, schedule={"workers": workers}))


@pytest.mark.parametrize("splits", [1, 2, 3, 7, 40])
def test_forced_splits(place, splits):
    place.check(**random_call([0, 1, 33, 700], splits=splits))


def test_one_long_sequence_among_short_ones(place):
    place.check(**random_call([3, 5000, 0, 40, 1]))


@pytest.mark.parametrize(("heads", "width"), [(16, 576), (5, 128), (3, 1088)])
def test_whole_rows_are_merged_from_any_number_of_partials(place, heads, width):
    """The sequences have about 1, 7, 14 and 45 of them."""
    schedule = {"workers": 70, "parts": 4, "columns": 512, "reduce_warps": 4}
    lengths = [3, 200, 0, 450, *[1] * 14, 1900]
    call = random_call(lengths, heads=heads, q_lens=2, width=width, schedule=schedule)
    reduce = mla_jit.plan(**call, target=place.target)._call.variants["reduce"]
    assert int(dict(reduce.params)["merge_rows"]) > 1
    place.check(**call)


@pytest.mark.parametrize("batch", [256, 257, 700])
def test_more_sequences_than_workers(place, batch):
    lengths = np.random.default_rng(batch).integers(0, 4, batch)
    lengths[[5, batch // 2, -1]] = 400
    place.check(**random_call(lengths.tolist(), schedule={"workers": 29}))


def test_the_largest_batch(place):
    """Most sequences are empty and have no query, so that the simulator is quick too."""
    owners = [0, 255, 256, 40000, 65535]
    counts = np.zeros(65536, int)
    counts[owners] = 1
    call = random_call([70] * len(owners), q_lens=[1] * len(owners))
    if place.is_simulated:
        counts = counts[:2000]
        call["q"] = call["q"][: counts.sum()]
    place.check(**call | {"kv_indptr": bounds(70 * counts), "qo_indptr": bounds(counts)})


@pytest.mark.parametrize("page_size", [3, 64])
@pytest.mark.parametrize("addressing", ADDRESSING)
def test_paged_caches(place, addressing, page_size):
    call = random_call([130, 0, 1, 64, 200], addressing=addressing, page_size=page_size, holes=0.2)
    out = place.check(**call)
    assert_same_bits(place.decode(**call | {"kv": call["kv"][:, :, None]}), out)


@pytest.mark.parametrize("schedule", [None, {"splits": 0, "workers": 2}], ids=["split", "balanced"])
def test_top_k_lists_as_a_table_of_slots(place, schedule):
    call = random_call([96] * 3, addressing="slots", page_size=64, holes=0.3, kv_format="packed")
    table = call.pop("kv_indices").reshape(3, 96)
    table[1, :64] = -1
    del call["kv_indptr"]
    place.check(**call, block_table=padded(table, np.random.default_rng(0)), schedule=schedule)


def test_index_arrays_need_not_start_at_zero(place):
    call = random_call([50, 70, 90, 10], q_lens=[2, 4, 1, 3], addressing="indices")
    whole = place.check(**call)
    later = call | {name: call[name][1:] for name in ("kv_indptr", "qo_indptr")}
    for splits in (None, 3):
        out, lse = place.decode(**later, splits=splits)
        assert np.isnan(lse[:2]).all()
        out[:2], lse[:2] = whole[0][:2], whole[1][:2]
        assert_close(out, lse, call)


@pytest.mark.parametrize(("heads", "q_len"), [(1, 1), (12, 2), (32, 1), (96, 1), (128, 2), (5, 8)])
def test_heads_and_query_tokens(place, heads, q_len):
    place.check(**random_call([1, 70, 0, 33], heads=heads, q_lens=q_len))


@pytest.mark.parametrize("kv_format", ["bf16", "fp16", "fp8", "mxfp4", "packed"])
@pytest.mark.parametrize(("heads", "q_format"), [(32, "fp8"), (128, "bf16"), (128, "fp16")])
def test_the_chosen_schedule_fits_with_many_heads(place, kv_format, heads, q_format):
    formats = {"q_format": q_format, "kv_format": kv_format}
    place.check(**random_call([70], heads=heads, addressing="indices", splits=1, **formats))


@pytest.mark.parametrize("causal", [True, False])
def test_ragged_queries(place, causal):
    place.check(**random_call([2, 100, 33, 0, 65], q_lens=[4, 3, 0, 2, 1], causal=causal))


def test_query_tokens_of_no_sequence_come_out_empty(place):
    call = random_call([40, 9], q_lens=[4, 3]) | {"qo_indptr": ints([0, 4, 5])}
    out, lse = mla_jit.decode(**place.put(call), return_lse=True, target=place.target)
    assert_close(place.get(out), place.get(lse), call)


@pytest.mark.parametrize("cap", [0, 0.5, 30.0, 1e4])
def test_logit_cap(place, cap):
    place.check(**random_call([1, 100], logit_cap=cap, sm_scale=0.7))


@pytest.mark.parametrize("sm_scale", [0, -0.135, np.float32(0.135), 3])
def test_softmax_scales(place, sm_scale):
    place.check(**random_call([1, 100], sm_scale=sm_scale))


def test_scales_as_numbers_or_arrays(place):
    call = random_call([100], q_format="fp8", kv_format="fp8")
    place.check(**call | {name: call[name].reshape(()) for name in ("q_scale", "kv_scale")})
    place.check(**call | {name: float(call[name][0]) for name in ("q_scale", "kv_scale")})


@pytest.mark.parametrize("kv_format", ["bf16", "fp8", "mxfp4", "packed"])
@pytest.mark.parametrize("exponent", [-60, -20, 20, 60])
def test_any_magnitude(place, kv_format, exponent):
    magnitudes = {"q_magnitude": 2.0**-exponent, "kv_magnitude": 2.0**exponent}
    place.check(**random_call([1, 150], kv_format=kv_format, **magnitudes))


@pytest.mark.parametrize("direction", [1, -1])
def test_scores_that_keep_rising_or_falling(place, direction):
    call = random_call([400], sm_scale=1.0, q_magnitude=0.01)
    call["q"][..., -1] = direction * np.linspace(0, 1, 16)
    call["kv"][:400, 0, -1] = np.arange(400) * 2
    place.check(**call)
    place.check(**call, splits=1)


@pytest.mark.parametrize("kv_format", ["bf16", "fp8", "mxfp4"])
def test_a_nan_that_is_seen_reaches_only_its_own_sequence(place, kv_format):
    call = random_call([40, 40], kv_format=kv_format)
    clean = place.check(**call)
    if kv_format == "mxfp4":
        call["kv_scale"][45, 3] = 255
    else:
        call["kv"][45, 0, 100] = np.nan
    out, lse = place.decode(**call)
    assert np.isnan(out[1, :, 100].astype(float)).all()
    assert_same_bits((out[0], lse[0]), (clean[0][0], clean[1][0]))


@pytest.mark.parametrize("kv_format", ["bf16", "fp8", "mxfp4"])
def test_separate_latent_and_rope_with_gaps(place, kv_format):
    rng = np.random.default_rng(0)
    call = random_call([70, 5], kv_format=kv_format)
    dense = place.check(**call)
    for name in ("q", "kv"):
        call[name] = tuple(padded(part, rng) for part in as_pair(call[name]))
    if kv_format == "mxfp4":
        call["kv_scale"] = np.pad(call["kv_scale"], ((0, 3), (1, 2)), constant_values=255)[:, 1:]
    assert_same_bits(place.decode(**call), dense)


def test_results_with_heads_outermost(place):
    call = random_call([70, 500, 3])
    out = place.put(np.zeros((16, 3, 520), "bfloat16").swapaxes(0, 1)[..., :512])
    lse = place.put(np.zeros((3, 19), np.float32)[:, 1:17])
    results = mla_jit.decode(
        **place.put(call), out=out, lse=lse, return_lse=True, target=place.target
    )
    assert results[0] is out
    assert results[1] is lse
    assert_close(place.get(out), place.get(lse), call)


@pytest.mark.parametrize("place", HOST_PLACES, ids=str)
def test_negative_and_zero_strides(place):
    call = random_call([70, 30])
    call["kv"] = call["kv"][::-1].copy()[::-1]
    call["q"] = np.broadcast_to(call["q"][::-1, :1], call["q"].shape)
    out = np.zeros((2, 16, 512), "bfloat16")[::-1, ::-1]
    assert_close(mla_jit.decode(**call, out=out, target=place.target), None, call)


@pytest.mark.parametrize(("page_size", "spacing"), [(1, 576), (64, 64 * 576), (64, 1 << 29)])
def test_a_pool_far_past_four_gibibytes(place, page_size, spacing):
    call = random_call([3 * page_size, page_size], addressing="indices", page_size=page_size)
    pages = (9 << 29) // spacing
    pool = place.untouched(pages * spacing).reshape(pages, spacing)[:, : page_size * 576]
    pool = pool.reshape(pages, page_size, 576)
    far = [pages - 1, pages // 2 + 1, 0, pages // 4 + 1]
    for page, near in zip(far, call["kv_indices"], strict=True):
        place.write(pool[page], call["kv"][near])
    moved = place.put(call | {"kv_indices": ints(far)}) | {"kv": pool}
    assert_close(place.get(mla_jit.decode(**moved, target=place.target)), None, call)


def test_a_huge_list_makes_the_units_of_work_coarser(place):
    call = random_call([100, 1000], addressing="indices", page_size=64)
    call["kv_indices"] = np.pad(call["kv_indices"], (0, 1 << 22), constant_values=-1)
    place.check(**call, validate=False, schedule={"workers": 1024})


@pytest.mark.parametrize(
    "options", [{}, {"q_lens": [4, 0, 1, 3, 2]}, {"addressing": "table", "page_size": 3}], ids=str
)
def test_slices_of_the_batch_share_the_scratch(place, options, monkeypatch):
    call = random_call([40, 0, 300, 7, 90], splits=16, **options)
    whole = place.check(**call)
    scratch = mla_jit.plan(**place.put(call), target=place.target).scratch_bytes
    monkeypatch.setattr(_call, "SCRATCH_LIMIT", scratch // 2)
    plan = mla_jit.plan(**place.put(call), target=place.target)
    assert plan.scratch_bytes == scratch * 2 // 5
    results = plan.run(place.put(call["q"]), place.put(call["kv"]), return_lse=True)
    assert_same_bits(map(place.get, results), whole)


def test_deterministic_bits_do_not_depend_on_other_sequences_queries(place):
    batch = random_call([700, 50], q_lens=[1, 4], deterministic=True)
    alone = {"q": batch["q"][:1], "kv": batch["kv"], "kv_indptr": batch["kv_indptr"][:2]}
    out, lse = place.check(**batch)
    assert_same_bits(place.check(**alone, deterministic=True), (out[:1], lse[:1]))


def test_a_rows_bits_do_not_depend_on_the_other_rows_scores(place):
    call = random_call([400], splits=1)
    out, lse = place.check(**call)
    call["q"][:, 1:] *= 32
    other_out, other_lse = place.check(**call)
    assert_same_bits((other_out[:, :1], other_lse[:, :1]), (out[:, :1], lse[:, :1]))


def test_nothing_to_do(place):
    call = random_call([0, 0])
    place.check(**call | {"kv": call["kv"][:0]})
    out, lse = place.decode(**call | {"q": call["q"][:0], "kv_indptr": ints([0])})
    assert (out.shape, lse.shape) == ((0, 16, 512), (0, 16))


def test_the_length_hint_is_only_a_hint(place):
    place.check(**random_call([500, 20], max_kv_len=1))


def test_a_target_in_another_letter_case():
    call = random_call([20])
    assert_close(mla_jit.decode(**call, target="GFX950"), None, call)


class Foreign:
    """An array of some other library."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def asarray(array):
        return Foreign(array)


def test_other_dlpack_arrays():
    call = random_call([20, 70], q_format="fp16", kv_format="fp16")
    foreign = {name: Foreign(call[name]) for name in ("q", "kv", "kv_indptr")}
    out, lse = mla_jit.decode(**foreign, return_lse=True)
    assert isinstance(out, Foreign)
    assert_same_bits((out.array, lse.array), CPU.check(**call))


def test_a_call_keeps_no_array_alive():
    call = random_call([21, 5])
    counts = [sys.getrefcount(call[name]) for name in ("q", "kv", "kv_indptr")]
    mla_jit.decode(**call)
    assert [sys.getrefcount(call[name]) for name in ("q", "kv", "kv_indptr")] == counts


def test_the_package_works_without_pytorch():
    script = """
import sys
sys.modules["torch"] = None
import numpy as np, mla_jit
kv, scale = mla_jit.quantize.fp8(np.ones((5, 576)))
q, kv_indptr = np.zeros((1, 16, 576), "bfloat16"), np.array([0, 5], np.int32)
print(mla_jit.decode(q, kv, kv_scale=scale, kv_indptr=kv_indptr).min())
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) == 1
