"""`mla-jit tune` and the tuning file. No speed is asserted: searches run on made-up times."""

import dataclasses
import functools
import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from attention import random_call, random_extra
from places import TORCH_PLACES

import mla_jit
from mla_jit._attention import tuning
from mla_jit._runtime import cache
from mla_jit._tools import cli
from mla_jit._tools.bench import data, search, timer
from mla_jit._tools.shapes import parse_shapes

RELEASED = Path(__file__).parents[1] / "released" / "tuning.json"
TUNED = {"tile": 16, "workers": 3}


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "ROTATION_BYTES", 1)
    monkeypatch.setattr(timer, "_HOST_SECONDS", 0)
    monkeypatch.setenv("MLA_JIT_TUNING_FILE", str(tmp_path / "tuning.json"))
    return tmp_path / "tuning.json"


def key_of(call):
    planned = mla_jit.plan(**call, schedule={})._call
    return tuning.key_for(planned.problem, planned.chip)


def is_tuned(call, **options):
    return TUNED.items() <= mla_jit.plan(**call, **options).schedule.items()


def start_search(monkeypatch, cost, target="cpu", budget=math.inf, shape="2x200"):
    """`cost` gives a schedule's time and error."""
    monkeypatch.setattr(search, "time_plan", lambda workload, plan, replays: cost(plan.schedule))
    pool = data.Pool("bf16", 4096, 0, torch.device("cpu"))
    workload = data.Workload(parse_shapes(shape)[0], pool)
    workload.options["target"] = target
    return search.Search(workload, budget, lambda count: None)


@pytest.mark.parametrize("device", [place.device for place in TORCH_PLACES])
@pytest.mark.parametrize(
    "words",
    [
        "--shapes 2x100x4 3x70x2x2 --pages 64",
        "--shapes 1x90x4 --formats FP8 --q-dtype float8_e4m3fn --pages 1",
        "--shapes 1x90x4 --formats fp16",
        "--shapes 2x90x4 --formats v4 --v-width 256 --kv-heads 2 --sliding-window 40 --sinks",
    ],
)
def test_the_command(device, words, file, tmp_path, capsys):
    saved = tmp_path / "results.json"
    options = ["--device", device, "--budget", "0.7", "--json", str(saved), *words.split()]
    assert cli.main(["tune", *options]) == 0
    results, output = json.loads(saved.read_text()), capsys.readouterr().out
    rows = results["rows"]
    assert tuning.read(file) == {tuning.Key(**row["key"]): row["winner"] for row in rows}
    ratios = [row["default_us"] / row["winner_us"] for row in rows]
    assert results["geomean_ratio"] == pytest.approx(math.prod(ratios) ** (1 / len(rows)))
    assert f"{results['geomean_ratio']:.3f}" in output
    for row in rows:
        assert 0 < row["winner_error"] < 8e-3
        assert not any("wrong" in trial for trial in row["trials"])
        assert row["shape"] in output


def test_the_search_climbs_and_leaves_out_wrong_and_refused_candidates(monkeypatch):
    def cost(schedule):
        if schedule["columns"] == 256:
            raise RuntimeError("too many resources")
        if schedule["workers"] == 1:
            return 0.1, math.inf
        return 1 + abs(math.log2(schedule["tile"] / 128)) + abs(schedule["workers"] - 2), 1e-3

    outcome = start_search(monkeypatch, cost, shape="1x200x1").run()
    assert outcome.winner == outcome.default | {"tile": 128, "workers": 2}
    assert (outcome.winner_us, outcome.converged) == (1, True)
    assert "errs by inf" in [trial.get("wrong") for trial in outcome.trials]
    assert "too many resources" in [trial.get("skipped") for trial in outcome.trials]
    tried = [json.dumps(trial["schedule"]) for trial in outcome.trials]
    assert len(set(tried)) == len(tried)


def test_a_gain_that_does_not_repeat_is_dropped(monkeypatch):
    times = iter([2.0])
    outcome = start_search(monkeypatch, lambda _: (next(times, 1.0), 0), shape="1x9x1").run()
    assert outcome.winner == outcome.default


def test_the_budget_ends_a_search(monkeypatch):
    outcome = start_search(monkeypatch, lambda _: (1.0, 0), budget=0).run()
    assert (outcome.trials, outcome.converged, outcome.winner) == ([], False, outcome.default)


def test_a_wrong_default_is_an_error(monkeypatch):
    with pytest.raises(RuntimeError, match=r"the default schedule errs by 5\.0e-01"):
        start_search(monkeypatch, lambda _: (1.0, 0.5)).run()


def test_a_schedule_that_does_not_fit_is_skipped(monkeypatch):
    monkeypatch.setattr(search, "moves_from", lambda *_: [{"tile": 128, "stages": 4}, {"tile": 3}])
    (trial,) = start_search(monkeypatch, lambda _: (1.0, 0), "sm_90").run().trials
    assert "shared memory" in trial["skipped"]


@pytest.mark.parametrize("target", ["sm_90", "gfx950"])
def test_gpu_moves_reach_every_field_but_the_inaccurate_one(target):
    call = mla_jit.plan(**random_call([300] * 2, q_lens=2), target=target)._call
    moves = search.moves_from(call.schedule, call.problem, call.chip)
    moved = {name for move in moves for name in move}
    assert vars(call.schedule).keys() - moved - {"bulk", "warp_specialize"} == {
        "fp8_products",
        "splits",
    }
    assert ("bulk" in moved) == ("warp_specialize" in moved) == (target == "sm_90")


def test_calls_take_the_entry_for_their_key(file):
    call = random_call([200, 250])
    tuning.add(file, {key_of(call): TUNED})
    assert is_tuned(call)
    assert is_tuned(random_call([10, 400]))
    for other in ([200, 400], [200, 200, 200]):
        assert not is_tuned(random_call(other))
    assert not is_tuned(random_call([200, 250], kv_format="fp8"))
    assert not is_tuned(random_call([200, 250], addressing="indices"))
    for options in ({"deterministic": True}, {"splits": 2}, {"schedule": {}}, {"target": "sm_90"}):
        assert mla_jit.plan(**call, **options).schedule["tile"] != TUNED["tile"]


def own_format(block=32, **rules):
    scales = mla_jit.Scales("float16", block, **rules)
    return mla_jit.Format("own", [mla_jit.Segment(128, "float8_e4m3fn", scales)], row_bytes=144)


def test_entries_tell_geometries_and_formats_apart(file):
    geometries = [{}, {"width": 512}, {"v_width": 256}, {"kv_heads": 2}]
    geometries += [{"window": window} for window in (200, 201)]
    geometries += [{"kv_format": each} for each in ("v41", own_format(), own_format(64))]
    keys = [key_of(random_call([200, 250], **each)) for each in geometries]
    tuning.add(file, {key: {"workers": nth} for nth, key in enumerate(keys, 11)})
    assert list(tuning.read(file)) == keys
    for nth, each in enumerate(geometries, 11):
        assert mla_jit.plan(**random_call([200, 250], **each)).schedule["workers"] == nth
    with_extra = random_call([200, 250], extra=random_extra([1, 1]))
    assert mla_jit.plan(**with_extra).schedule["workers"] < 11


def test_a_format_is_known_by_how_it_is_read():
    def label(kv_format):
        return key_of(random_call([9], kv_format=kv_format)).format

    assert label(dataclasses.replace(mla_jit.Format.named("v41"), name="renamed")) == "v41"
    # Users' files hold this hash.
    impostor = dataclasses.replace(own_format(rule="nearest"), name="bf16")
    assert label(own_format()) == label(impostor) == "#79bddbf09eb2"


def test_the_command_takes_a_format_from_a_file(file, tmp_path):
    source = tmp_path / "mine.py"
    source.write_text(f"from mla_jit import Format, Scales, Segment\nOWN = {own_format()!r}\n")
    words = ["--device", "cpu", "--budget", "0.01", "--shapes", "2x200"]
    assert cli.main(["tune", *words, "--formats", f"{source}:OWN"]) == 0
    assert list(tuning.read(file)) == [key_of(random_call([200, 200], kv_format=own_format()))]


def test_adding_to_a_released_file_loses_nothing(file):
    file.write_bytes(RELEASED.read_bytes())
    old = json.loads(file.read_text())["entries"]
    for options, version in (({}, 1), ({"width": 320}, 2)):
        call = random_call([200, 250], **options)
        tuning.add(file, {key_of(call): TUNED})
        document = json.loads(file.read_text())
        assert (document["version"], document["entries"][: len(old)]) == (version, old)
        assert is_tuned(call)
    released = random_call([200, 180]) | {"target": "sm_90"}
    assert old[1]["schedule"].items() <= mla_jit.plan(**released).schedule.items()


def test_decode_and_warmup_consult_the_file(file, monkeypatch):
    call = random_call([211] * 23, heads=3)
    tuning.add(file, {key_of(call): TUNED})
    monkeypatch.setattr(cache, "_kernels", {})
    mla_jit.warmup(**call, max_batch=24, max_kv_len=300, progress=False)
    assert "16" in [dict(variant.params).get("tile") for variant in cache._kernels]
    expected = mla_jit.decode(**call, schedule=TUNED)
    assert (mla_jit.decode(**call) == expected).all()
    assert (mla_jit.decode(**call, schedule={}) != expected).any()


def test_an_entry_that_does_not_fit_the_chip_is_named(file):
    fields, error = {"warps": 32}, mla_jit.CompileError
    call = random_call([200, 250]) | {"target": "gfx942"}
    key = key_of(call)
    tuning.add(file, {key._replace(batch=77): TUNED, key: fields})
    warmup = functools.partial(mla_jit.warmup, max_batch=2, max_kv_len=256, progress=False)
    for use in (mla_jit.decode, mla_jit.plan, warmup):
        with pytest.raises(error) as raised:
            use(**call)
        assert f"entry 2 of the tuning file {file}" in str(raised.value)
        assert json.dumps(fields) in str(raised.value)
    with pytest.raises(error) as raised:
        mla_jit.decode(**call, schedule=fields)
    assert "tuning" not in str(raised.value)


def test_writers_merge(file):
    key = key_of(random_call([9]))
    keys = [key._replace(batch=batch) for batch in range(1, 25)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: tuning.add(file, {key: {"tile": 64}}), keys))
    tuning.add(file, {keys[0]: TUNED})
    assert tuning.entries() == {key: {"tile": 64} for key in keys} | {keys[0]: TUNED}


def test_an_edited_file(file):
    call = random_call([200, 250])
    tuning.add(file, {key_of(call): TUNED})
    text = file.read_text().replace("bf16", "BF16").replace('"length": 256', '"length": 200')
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert is_tuned(call)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("]}", "", "Expecting ',' delimiter: line"),
        ('"version": 1', '"version": 3', "version is 3; expected 1 or 2"),
        ('"q_len": 1', '"q_len": 1, "width": 100', "width is 100; expected a multiple of 32"),
        ('"bf16"', '"v4", "width": 576', "v4, whose rows have 512 values; expected 576"),
        ('"bf16"', '"#0123456789ab"', "in entry 1, width is None"),
        ('"q_len": 1', '"q_len": 1, "v_width": 608', "in entry 1, v_width is 608"),
        ('"q_len": 1', '"q_len": 1, "kv_heads": 3', "kv_heads is 3; expected it to divide heads"),
        ('"q_len": 1', '"q_len": 1, "window": 0', "in entry 1, window is 0"),
        ('"heads"', '"head"', "entry 1 has the field 'head'"),
        ('"q_len": 1, ', "", "entry 1 lacks the field 'q_len'"),
        ('"q_len": 1', '"q_len": 1, "q_len": 2', "has the field 'q_len' twice"),
        ('"batch": 1', '"batch": "1"', "in entry 1, batch is '1'; expected an integer"),
        ('"batch": 2', '"batch": 1', "entries 1 and 2 have the same key"),
        ('"bf16"', '"int4"', "format is 'int4'; expected one of"),
        ('{"tile": 16}', "16", "schedule is 16; expected an object"),
        ('"tile": 16', '"tile": 48', "schedule['tile'] is 48; expected a power of two"),
        ('"tile": 16', '"fp8_products": true', "fp8_products is set"),
    ],
)
def test_a_bad_file_is_named_and_left_alone(old, new, message, file, capsys):
    call = random_call([9])
    tuning.add(file, {key_of(call)._replace(batch=batch): {"tile": 16} for batch in (1, 2)})
    text = file.read_text().replace(old, new)
    file.write_text(text)
    with pytest.raises(ValueError, match="cannot use the tuning file") as raised:
        mla_jit.plan(**call)
    assert message in str(raised.value) and str(file) in str(raised.value)
    assert cli.main(["tune", "--shapes", "1x9"]) == 1
    assert message in capsys.readouterr().err
    assert file.read_text() == text


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--budget soon", "got 'soon'; expected a positive number"),
        ("--formats int4", "got 'int4'; expected one of bf16,"),
        (f"--formats {__file__}:TUNED", "defines no mla_jit.Format called 'TUNED'"),
        (f"--formats {RELEASED}:OWN", "tuning.json raised NameError"),
        ("--budget nan", "got 'nan'; expected a positive number"),
        ("--file a.json --json a.json", "expected another file than the tuning file"),
    ],
)
def test_bad_options(words, message, capsys):
    with pytest.raises(SystemExit, match=r"[12]"):
        raise SystemExit(cli.main(["tune", "--shapes", "1x9", *words.split()]))
    assert message in capsys.readouterr().err
