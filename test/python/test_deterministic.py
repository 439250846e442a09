"""A deterministic batch is balanced, and a sequence's bits still depend on nothing else in it."""

import attention
import numpy as np
import pytest
from attention import bounds, ints, random_call
from test_cases import assert_same_bits

import mla_jit
from mla_jit._attention import call as _call
from mla_jit._attention import cuts, work
from mla_jit._runtime.arrays import read_ints

TABLE = {"addressing": "table", "page_size": 16, "width": 128, "deterministic": True}


@pytest.fixture
def fine_cuts(monkeypatch):
    """Short sequences then have as many splits as long ones would."""
    monkeypatch.setattr(cuts, "_SHORT_TOKENS", 1)
    monkeypatch.setattr(cuts, "_LONG_TOKENS", 1)


def subset(call, sequences):
    return call | {name: call[name][sequences] for name in ("q", "block_table", "kv_lens")}


def test_splits_follow_a_sequences_own_length():
    lengths = [0, 1, 256, 257, 2048, 4096, 4097, 65536, 1 << 20]
    table = np.zeros((len(lengths), 1 << 14), np.int32)
    q, kv = np.zeros((len(lengths), 16, 576), "bfloat16"), np.zeros((1, 64, 576), "bfloat16")
    options = {"deterministic": True, "target": "sm_90", "schedule": {"splits": 8}}
    plan = mla_jit.plan(q, kv, block_table=table, kv_lens=ints(lengths), **options)
    assert (np.diff(read_ints(plan._starts)) + 1).tolist() == [1, 1, 1, 2, 8, 8, 9, 128, 128]


@pytest.mark.usefixtures("fine_cuts")
def test_bits_do_not_depend_on_which_teams_merge(place):
    """Each of the reduce's three tiles is used by one team, and by several."""
    schedule = {"tile": 32, "splits": 2, "parts": 2}
    batch = random_call([700, 0, 150, 40, 20, 3, 9, 1, 1], schedule=schedule, **TABLE)
    out, lse = place.check(**batch)
    for sequences in ([0], [2], [3], [2, 0, 0, 3], [1, 1, 4, 5, 6, 7, 8, 2]):
        assert_same_bits(place.decode(**subset(batch, sequences)), (out[sequences], lse[sequences]))


@pytest.mark.usefixtures("fine_cuts")
def test_bits_do_not_depend_on_the_workers(place, monkeypatch):
    batch = random_call([500, 0, 33, 260], **TABLE)
    whole = place.check(**batch)
    monkeypatch.setattr(work, "_DEALT_PROGRAMS_PER_UNIT", 0)
    plan = mla_jit.plan(**place.put(batch), target=place.target)
    assert plan._call.work.workers == plan._call.chip.dies
    results = plan.run(place.put(batch["q"]), place.put(batch["kv"]), return_lse=True)
    assert_same_bits(map(place.get, results), whole)


def test_bits_do_not_depend_on_how_lengths_are_given(place):
    call = random_call([1024, 1024], width=128, page_size=64, deterministic=True)
    whole = place.check(**call)
    del call["kv_indptr"]
    call.pop("kv_lens", None)
    table = np.arange(32, dtype=np.int32).reshape(2, 16)
    assert_same_bits(place.decode(**call, block_table=table), whole)
    roomy = np.pad(table, ((0, 0), (0, 2000)))
    assert_same_bits(place.decode(**call, block_table=roomy, kv_lens=ints([1024] * 2)), whole)


@pytest.mark.every_target
@pytest.mark.parametrize("length", [900, 967, 1094])
def test_a_windows_bits_do_not_depend_on_other_sequences_queries(place, length):
    """The window's first tile has only a few tokens, which rows of later queries would not see."""
    batch = random_call([length, 600], q_lens=[1, 40], heads=1, window=200, **TABLE)
    alone = subset(batch, [0]) | {"qo_indptr": bounds([1]), "max_q_len": 1}
    out, lse = place.check(**batch)
    assert_same_bits(place.check(**alone), (out[:1], lse[:1]))


@pytest.mark.parametrize("options", [{}, {"q_lens": [4, 0, 1, 3, 2]}], ids=str)
def test_slices_of_the_batch_share_the_scratch(place, options, monkeypatch):
    call = random_call([40, 0, 600, 7, 300], **TABLE, **options)
    whole = place.check(**call)
    scratch = mla_jit.plan(**place.put(call), target=place.target).scratch_bytes
    monkeypatch.setattr(_call, "SCRATCH_LIMIT", scratch // 2 // _call._DEALT_SCRATCH_FACTOR)
    plan = mla_jit.plan(**place.put(call), target=place.target)
    assert plan.scratch_bytes == scratch * 2 // 5
    results = plan.run(place.put(call["q"]), place.put(call["kv"]), return_lse=True)
    assert_same_bits(map(place.get, results), whole)


def test_more_sequences_than_one_launch_takes():
    call = random_call([3, 0, 1] * 1000 + [600], heads=1, width=64, deterministic=True)
    attention.assert_close(*mla_jit.decode(**call, return_lse=True), call)


def test_a_plan_follows_new_lengths(place):
    call = random_call([900, 40], **TABLE)
    arrays = place.put(call | {"kv_lens": ints([100, 40])})
    plan = mla_jit.plan(**arrays, target=place.target, validate=True)
    place.write(arrays["kv_lens"], [900, 40])
    with pytest.raises(ValueError, match=r"kv_lens\[0\] has changed to 900 .* update\(\)"):
        plan.run(arrays["q"], arrays["kv"])
    plan.update()
    results = plan.run(arrays["q"], arrays["kv"], return_lse=True)
    assert_same_bits(map(place.get, results), place.check(**call))
