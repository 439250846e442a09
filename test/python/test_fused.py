"""Partials that the decode's own launch merges. Every place runs these, `cuda` if present."""

from dataclasses import replace

import numpy as np
import pytest
from attention import assert_close, blank_results, bounds, ints, random_call
from test_plan import captured, layer_of

import mla_jit
from mla_jit._attention import call as _call
from mla_jit._attention import tuning
from mla_jit._attention.problem import Problem
from mla_jit._attention.schedule import schedule_for
from mla_jit._runtime.chips import CHIPS
from mla_jit._tools.bench.moves import moves_from

pytestmark = pytest.mark.usefixtures("wide_tiles")

FUSED = {"fused": True}
# Sequences that are empty, whole, cut into a few parts, and cut into more than one round's four.
LENGTHS = [0, 1, 150, 0, 700, 33]


@pytest.mark.parametrize(
    "cuts",
    [
        {"workers": 1},
        {"workers": 3},
        {"workers": 17},
        {"workers": 60},
        {"splits": 2},
        {"splits": 9},
    ],
    ids=str,
)
def test_any_number_of_partials(place, cuts):
    place.check(**random_call(LENGTHS, schedule=FUSED | cuts))


@pytest.mark.parametrize("cuts", [{"workers": 7}, {"splits": 3}], ids=str)
def test_ragged_queries_over_several_row_tiles(place, cuts):
    paged = {"addressing": "table", "page_size": 16}
    call = random_call([200, 2, 90, 130], heads=12, q_lens=[3, 3, 0, 1], **paged)
    place.check(**call, schedule=FUSED | cuts | {"rows": 16})


@pytest.mark.parametrize(
    "problem", [{"heads": 96}, {"q_format": "fp16", "kv_format": "fp16"}], ids=["wide", "float32"]
)
def test_a_row_tile_that_is_merged_in_several_steps(place, problem):
    place.check(**random_call([200, 70], **problem, schedule=FUSED | {"workers": 3}))


def test_slices_of_the_batch_take_turns_at_the_counters(place, monkeypatch):
    monkeypatch.setattr(_call, "SCRATCH_LIMIT", 1)
    place.check(**random_call([40, 0, 100], splits=4, schedule=FUSED))


def test_runs_of_a_plan_give_the_same_bits(place):
    call = random_call(LENGTHS, schedule=FUSED | {"workers": 17})
    out, lse = place.check(**call)
    arrays = place.put(call)
    plan = mla_jit.plan(**arrays, target=place.target)
    for _ in range(3 if place.is_simulated else 200):
        results = place.put(blank_results(call["q"]))
        plan.run(arrays["q"], arrays["kv"], **results)
        assert place.get(results["out"]).tobytes() == out.tobytes()
        assert place.get(results["lse"]).tobytes() == lse.tobytes()


def test_an_update_repairs_what_bad_indices_did_to_the_counters(place):
    call = random_call([300, 200, 100], schedule=FUSED | {"workers": 8})
    arrays, results = place.put(call), place.put(blank_results(call["q"]))
    plan = mla_jit.plan(**arrays, target=place.target, validate=False)
    place.write(arrays["kv_indptr"], bounds([590, -500, 510]))
    plan.run(arrays["q"], arrays["kv"])
    place.write(arrays["kv_indptr"], bounds([300, 200, 100]))
    plan.update()
    plan.run(arrays["q"], arrays["kv"], **results)
    assert_close(place.get(results["out"]), place.get(results["lse"]), call)


@pytest.mark.parametrize("planned", [True, False], ids=["plan", "decode"])
def test_a_replay_sees_lengths_that_changed(place, planned):
    call = random_call([512] * 3, addressing="table", page_size=64)
    arrays, results = place.put(call), place.put(blank_results(call["q"]))
    options = arrays | {"target": place.target, "schedule": FUSED | {"workers": 7}}
    if planned:
        plan = mla_jit.plan(**options)
        replay = captured(place, lambda: (plan.update(), plan.run(**layer_of(arrays), **results)))
    else:
        replay = captured(place, lambda: mla_jit.decode(**options, **results))
    for lengths in ([512, 0, 65], [0, 0, 0], [3, 500, 129]):
        call["kv_lens"] = ints(lengths)
        place.write(arrays["kv_lens"], lengths)
        replay()
        assert_close(place.get(results["out"]), place.get(results["lse"]), call)


def test_a_worker_with_two_cut_sequences_and_whole_ones_between(place):
    place.check(**random_call([300, 5, 0, 9, 300, 40], schedule=FUSED | {"workers": 3}))


def test_the_tuner_tries_it_and_only_plans_take_it_from_the_file(monkeypatch):
    problem, chip = Problem(batch=4, kv_len=1024, capacity=4096), CHIPS["sm_90"]
    unfused = schedule_for(problem, chip, {"fused": False})
    assert FUSED in moves_from(unfused, problem, chip)
    monkeypatch.setattr(tuning, "entries", lambda: {tuning.key_for(problem, chip): FUSED})
    assert tuning.tuned_schedule(replace(problem, planned=True), chip, None).fused
    assert not tuning.tuned_schedule(problem, chip, None).fused


def test_counters_take_a_word_for_each_program():
    q, kv = np.zeros((500, 32, 576), "bfloat16"), np.zeros((500, 576), "bfloat16")

    def scratch(fused):
        schedule = {"fused": fused, "workers": 10, "rows": 16}
        return mla_jit.plan(q, kv, kv_indptr=bounds([1] * 500), schedule=schedule).scratch_bytes

    assert scratch(True) - scratch(False) == 4 * 10 * 2
