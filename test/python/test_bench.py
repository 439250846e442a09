"""`mla-jit bench` on tiny shapes, on the CPU and on a GPU if there is one. No speed is asserted."""

import json
import sys
import threading
from dataclasses import replace

import pytest
import stand_in_peers
import torch
from places import TORCH_PLACES
from records import NAMES

from mla_jit._attention import plan
from mla_jit._tools import cli, shapes
from mla_jit._tools.bench import data, libraries, markdown, matrix, sample, saved, suite, timer
from mla_jit._tools.bench.worker import LostError, Worker
from mla_jit._tools.geometry import USUAL
from mla_jit.compat import flash_mla

PEER = """
import os
import torch
from task import input_t, output_t

def attend(data, rows):
    q, config = data[0], data[4]
    rows = rows.view(config["batch_size"], config["kv_seq_len"], 576)
    weights = (q.float() @ rows.mT * config["sm_scale"]).softmax(-1)
    return (weights @ rows[..., :512]).bfloat16()

def custom_kernel(data: input_t) -> output_t:
    rows, scale = data[1]["fp8"]
    return attend(data, rows.float() * scale)

def custom_kernel_bf16(data):
    return attend(data, data[1]["bf16"].float())

def wrong(data):
    return data[0][..., :512] * float("nan")

def broken(data):
    raise KeyError("no such shape")

def exits(data):
    if data[4]["batch_size"] == 2:
        os._exit(3)
    return custom_kernel(data)
"""


@pytest.fixture(params=TORCH_PLACES, ids=str)
def bench(request, tmp_path, monkeypatch):
    monkeypatch.setattr(data, "ROTATION_BYTES", 1 << 20)
    monkeypatch.setattr(timer, "_HOST_SECONDS", 0)

    def run(words, *more):
        file = tmp_path / "results.json"
        # Another process would not see what the tests patch.
        options = ["--device", request.param.device, "--timeout=0", "--json", str(file)]
        return cli.main(["bench", *options, *words.split(), *more]), json.loads(file.read_text())

    return run


@pytest.fixture
def small_matrix(monkeypatch):
    """The matrix's rows, with two short sequences each."""
    for name, case in matrix.MATRIX.items():
        top_k = case.shape.top_k and 64
        shape = replace(case.shape, lengths=(150, 70), top_k=top_k)
        monkeypatch.setitem(matrix.MATRIX, name, replace(case, shape=shape))


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setattr(libraries, "_DEVICES", ("cpu", "cuda"))
    for name, module in stand_in_peers.modules().items():
        monkeypatch.setitem(sys.modules, name, module)


def rows_of(report):
    return {(saved.kind_of(t), row["shape"]): row for t in report["tables"] for row in t["rows"]}


def test_formats_and_pages(bench):
    formats = " ".join(NAMES)
    status, report = bench(f"--shapes 2x100 --formats {formats} --pages 64 --no-jit --no-floor")
    assert status == 0
    assert [table["format"] for table in report["tables"]] == NAMES
    for table in report["tables"]:
        result = table["rows"][0]["results"]["mla-jit"]
        assert 1e-4 < result["error"] < 8e-3
        assert result["plan_us"] > 0


def test_a_model_of_another_geometry(bench, capsys):
    status, report = bench(
        "--shapes 2x100x4x2 --width 160 --v-width 96 --kv-heads 2 --sliding-window 40 --sinks "
        "--no-jit --no-floor"
    )
    assert status == 0
    assert [table["format"] for table in report["tables"]] == ["bf16", "fp8"]
    table = report["tables"][0]
    facts = {"width": 160, "v_width": 96, "kv_heads": 2, "window": 40, "sinks": True}
    assert facts.items() <= table.items()
    assert table["rows"][0]["moved_bytes"] == 2 * 41 * 2 * 320 + 16 * (320 + 192)
    assert "bf16, rows of 160, V of 96, 2 KV heads, window 40, sinks" in capsys.readouterr().out


def test_scales_outside_the_row_with_kv_heads(bench):
    words = "--shapes 2x70x4 --formats v4 mxfp4 --kv-heads 2 --no-jit --no-floor"
    status, report = bench(words)
    assert status == 0
    assert [table["page_size"] for table in report["tables"]] == [64, None]
    assert bench(words, "--pages", "contiguous", "3")[0] == 0


def test_floor_geomeans_schedules_and_the_jit(bench, capsys):
    status, report = bench(
        "--shapes 2x100 3x70x16x2 --formats BF16 --pages contiguous 1 --schedule workers=3"
    )
    assert status == 0
    for table in report["tables"]:
        first, second = table["rows"]
        assert first["results"]["workers=3"]["schedule"]["workers"] == 3
        assert first["moved_bytes"] == 200 * 1152 + 32 * (1152 + 1024)
        floor = (first["floor_us"] * second["floor_us"]) ** 0.5
        assert table["geomean_us"]["floor"] == pytest.approx(floor)
    assert report["jit"]["cold_compile_s"] > 0
    assert report["jit"]["disk_load_ms"] > 0
    assert report["device"] in capsys.readouterr().out


def test_peers(bench, tmp_path, capsys):
    peer = tmp_path / "entry.py"
    peer.write_text(PEER)
    peers = [f"--peer={peer}{function}" for function in ("", ":wrong", ":broken")]
    status, report = bench("--shapes 2x100 --no-jit --no-floor", *peers)
    assert status == 0
    bf16, fp8, mxfp4 = (table["rows"][0]["results"] for table in report["tables"])
    assert max(bf16["entry"]["error"], fp8["entry"]["error"]) < 8e-3
    assert "entry" not in mxfp4
    assert bf16["entry:wrong"]["error"] is None
    output = capsys.readouterr().out
    assert "inf)!" in output
    assert "entry:broken failed: KeyError: 'no such shape'" in output


def test_a_peer_that_ends_the_process_loses_only_its_cell(bench, tmp_path):
    peer = tmp_path / "entry.py"
    peer.write_text(PEER)
    words = "--shapes 2x8k 3x8k --formats fp8 --no-jit --no-floor --timeout 3600"
    status, report = bench(words, f"--peer={peer}:exits", f"--peer={peer}")
    assert status == 0
    first, second = (row["results"] for row in report["tables"][0]["rows"])
    assert first.pop("entry:exits")["failure"] == "its process ended with status 3"
    assert {"mla-jit", "entry"} <= set(first) < set(second)
    assert all(result["us"] > 0 for result in (*first.values(), *second.values()))


def hang(subject):
    subject[0]("stuck")
    threading.Event().wait()


def fault(subject):
    subject.append("spoilt")
    raise LostError("illegal address", "wild")


def in_a_list(announce):
    return [announce]


def test_a_process_that_hangs_or_faults_is_replaced():
    worker = Worker(in_a_list, timeout=1)
    for function, step, cause in (hang, "stuck", "timeout of 1 s"), (fault, "wild", "illegal"):
        with pytest.raises(LostError, match=cause) as caught:
            worker.call(function)
        assert caught.value.step == step
    assert worker.call(len) == 1
    worker.close()


@pytest.mark.parametrize("hip, least", [(None, 256 << 20), ("7.0", 1 << 30)])
def test_copies_outgrow_the_last_level_cache(monkeypatch, hip, least):
    monkeypatch.setattr(torch.version, "hip", hip)
    for shape in shapes.LEADERBOARD:
        for kv_format in "bf16", "mxfp4":
            moved = data.moved_bytes(shape, kv_format)
            copies = data.pool_pages([shape], kv_format, 0, USUAL) // sum(shape.lengths)
            assert copies == data.copies_for(moved)
            assert least <= copies * moved <= least + 2 * moved


def test_a_row_that_cannot_be_set_up_loses_no_other(bench, monkeypatch):
    real_workload = suite.Group.workload

    def workload(group, shape, pool):
        if shape.batch == 2:
            raise MemoryError("too large")
        return real_workload(group, shape, pool)

    monkeypatch.setattr(suite.Group, "workload", workload)
    status, report = bench("--shapes 2x100 1x50 --formats bf16 --no-jit")
    first, second = (row["results"]["mla-jit"] for row in report["tables"][0]["rows"])
    assert (status, first["failure"]) == (1, "in setting up the row: MemoryError: too large")
    assert second["error"] < 8e-3


def test_a_chart_and_its_redrawing(bench, tmp_path, capsys):
    peer, first, second = (tmp_path / name for name in ("$entry$.py", "first.svg", "second.SVG"))
    peer.write_text(PEER)
    words = "--shapes 2x100 1x50 --formats bf16 fp8 --no-jit"
    status, report = bench(words, f"--peer={peer}", f"--peer={peer}:wrong", f"--chart={first}")
    assert status == 0
    drawn = first.read_text()
    for text in (report["device"], "fp8, contiguous", "1x50", "geomean", "<!-- $entry$ -->"):
        assert text in drawn
    assert "wrong" not in drawn

    saved = tmp_path / "results.json"
    redraw = ["bench", f"--from-json={saved}", f"--chart={second}"]
    assert cli.main(redraw) == 0
    assert second.read_text() == drawn
    saved.write_text('{"device": "H100"}')
    assert cli.main(redraw) == 1
    assert "it lacks the field 'tables'" in capsys.readouterr().err


def test_the_matrix(bench, small_matrix, monkeypatch):
    asked, real_plan = set(), plan.plan

    def noting_plan(q, kv, **options):
        assert not {"max_kv_len", "splits"} & set(options)
        asked.add((q.dtype, kv.dtype, options["deterministic"], str(options["schedule"])))
        return real_plan(q, kv, **options)

    monkeypatch.setattr(plan, "plan", noting_plan)
    names = "ragged-deterministic h32-fp16 h32-fp8 mtp-fp8-products sparse-h64 v4-h128mtp"
    status, report = bench(f"--shapes {names} 64x8k-nvfp4-outliers --no-jit --no-floor")
    assert status == 0
    bf16, fp16, fp8 = torch.bfloat16, torch.float16, torch.float8_e4m3fn
    assert asked == {
        (bf16, bf16, True, "None"),
        (fp16, fp16, False, "None"),
        (bf16, fp8, False, "None"),
        (fp8, fp8, False, "{'fp8_products': True}"),
        (bf16, torch.uint8, False, "None"),
    }
    rows = rows_of(report)
    assert len(rows) == 7
    assert rows["v4", "v4-h128mtp"]["moved_bytes"] == 4 * (64 * 584 + 128 * 2048)
    assert rows["fp8, fp8 Q and products", "mtp"]["moved_bytes"] == 220 * 576 + 128 * (576 + 1024)
    assert ("nvfp4, outliers", "64x8k") in rows


def test_sparse_picks_and_outliers():
    shape = shapes.Shape("sparse", (100, 200), 4, 2, top_k=40)
    pool = data.Pool("bf16", 8, 64, torch.device("cpu"), outliers=True)
    sizes = pool.period_values.square().mean(dim=(0, 1)).sqrt()
    assert ((sizes > 25).sum(), (sizes < 1.3).sum()) == (6, 570)

    picks = data.Workload(shape, pool, copies=1).options["block_table"]
    owned = data.Workload(replace(shape, top_k=None), pool, copies=1).slots().split(shape.lengths)
    for token, row in enumerate(picks.tolist()):
        assert len(set(row)) == 40
        assert set(row) < set(owned[token // 2].tolist())
    assert set(picks[0].tolist()) != set(picks[1].tolist())


def test_libraries(bench, small_matrix, installed):
    names = "mtp-fp16 mtp-fp8 mtp-fp8-products sparse-h64 v4-h128mtp ragged-deterministic"
    status, report = bench(f"--shapes 2x128x16x2 2x70x8 {names} --no-jit --no-floor")
    assert status == 0
    both = ["FlashMLA", "AITER"]
    expected = {
        ("bf16", "2x128x16x2"): both,
        ("fp8", "2x128x16x2"): both,
        ("fp16", "mtp"): ["FlashMLA"],
        ("fp8", "mtp"): both,
        ("fp8, fp8 Q and products", "mtp"): both,
        ("packed", "sparse-h64"): ["FlashMLA"],
        ("v4", "v4-h128mtp"): ["FlashMLA"],
    }
    for key, row in rows_of(report).items():
        results = {name: row["results"][name] for name in both if name in row["results"]}
        assert list(results) == expected.get(key, []), key
        for result in results.values():
            assert result["failure"] is None
            # Rounding a bf16 Q to fp8 counts against a library.
            assert result["error"] < (0.1 if key[0] == "fp8" else 8e-3), key

    words = "--shapes sparse-h64 --formats bf16 packed --no-jit --no-floor"
    bf16, _ = (row["results"] for row in rows_of(bench(words)[1]).values())
    assert bf16["AITER"]["error"] < 8e-3
    _, packed = (row["results"] for row in rows_of(bench(words, "--sinks")[1]).values())
    assert packed["FlashMLA"]["error"] < 8e-3
    assert all(
        list(r["results"]) == ["mla-jit"]
        for r in rows_of(bench(words, "--no-libraries")[1]).values()
    )


def test_our_own_layer_and_a_broken_library_are_no_peers(installed, monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "flash_mla", flash_mla)
    monkeypatch.delitem(sys.modules, "aiter")
    (tmp_path / "aiter.py").write_text("raise OSError('no ROCm')")
    monkeypatch.syspath_prepend(tmp_path)
    assert libraries.installed(torch.device("cpu")) == []
    assert "AITER is left out, as importing it raised OSError('no ROCm')" in capsys.readouterr().out


def test_random_problems(bench, monkeypatch, capsys):
    monkeypatch.setattr(sample, "CPU_TOKENS", 300)
    monkeypatch.setattr(sample, "_GPU_TOKENS", 300)
    status, report = bench("--random 15 --seed 3 --no-jit")
    assert (status, report["tables"]) == (0, [])
    problems = report["random"]["problems"]
    assert [problem["format"] for problem in problems] == NAMES
    for problem in problems:
        bound = problem["bound"]
        assert bound["us"] == 2 * (5 + max(bound["floor_us"], bound["arithmetic_us"]))
        assert problem["within"] == (problem["results"]["mla-jit"]["us"] <= bound["us"])
    within = sum(problem["within"] for problem in problems)
    assert report["random"]["within"] == within
    assert f"{within} of 15 are right and within the bound" in capsys.readouterr().out


def test_what_is_drawn():
    groups = sample.draw(300, 0, on_cpu=False)
    assert groups[:60] == sample.draw(60, 0, on_cpu=False) != sample.draw(60, 1, on_cpu=False)
    drawn = [group.shapes[0] for group in groups]
    rows = [shape.heads * shape.q_len for shape in drawn]
    assert (min(rows), max(rows)) == (1, 256)
    assert len({(bool(shape.top_k), shape.is_uniform) for shape in drawn}) == 4
    assert all((shape.top_k or shape.q_len) <= min(shape.lengths) for shape in drawn)
    assert len({group.geometry.width for group in groups}) > 25


def test_the_bound_of_a_4_bit_record():
    class ByteAMicrosecond:
        microseconds = float

    shape = shapes.Shape("sparse", (8192,) * 3, 100, 2, top_k=1000)
    bound = sample.bound_for(suite.Group("", "v41_fp4", 64, (shape,), USUAL), ByteAMicrosecond)
    assert bound.floor_us == 6 * (1000 * 512 + 100 * 2048)
    assert bound.arithmetic_us == pytest.approx(6 * 1000 * 100 * 2048 / 600e6)


def test_a_table_shows_wins_and_losses(tmp_path, capsys):
    def table(suite, kv_format, *rows):
        def results(times):
            named = zip(("mla-jit", "Other"), times, strict=False)
            return {name: {"ours": name == "mla-jit", "us": us, "error": 0} for name, us in named}

        rows = [{"shape": name, "floor_us": 1, "results": results(times)} for name, *times in rows]
        return {"suite": suite, "format": kv_format, "page_size": None, "rows": rows}

    tables = [
        table("leaderboard", "bf16", ("a", 2, 4), ("b", 8, 16)),
        table("serving", "fp8", ("lost", 6, 4), ("broken", None, 4), ("alone", 3)),
    ]
    tables.append(table("serving", "fp16", ("wrong", 2, 4)) | {"error_bound": 8e-3})
    for result in tables[-1]["rows"][0]["results"].values():
        result["error"] = 0.02
    results = {"device": "card", "tables": tables}
    assert markdown.table(results).splitlines()[4:] == [
        "| leaderboard, geomean of 2 | bf16 | 1.0 | **4.0** | 8.0 | 0.50 | 0.0e+00, 0.0e+00 |",
        "| lost | fp8 | 1.0 | 6.0 | **4.0** | 1.50 | 0.0e+00, 0.0e+00 |",
        "| broken | fp8 | 1.0 | failed | **4.0** |  | 0.0e+00 |",
        "| alone | fp8 | 1.0 | 3.0 |  |  | 0.0e+00 |",
        "| wrong | fp16 | 1.0 | failed | **4.0** |  | 2.0e-02 |",
    ]
    run, *made = (tmp_path / name for name in ("run.json", "run.md", "run.svg"))
    words = [
        "bench",
        f"--from-json={run}",
        "--peers-only",
        f"--table={made[0]}",
        f"--chart={made[1]}",
    ]
    run.write_text(json.dumps(results))
    assert cli.main(words) == 0
    assert all("lost" in file.read_text() and " alone " not in file.read_text() for file in made)
    run.write_text(json.dumps(results | {"tables": [table("serving", "fp8", ("alone", 3))]}))
    assert cli.main(words) == 1
    assert "no peer has a time" in capsys.readouterr().err


def test_a_failure_of_our_own_is_the_exit_status(bench, capsys):
    assert bench("--shapes 1x9 --formats bf16 --schedule tile=3 --no-jit --no-floor")[0] == 1
    assert "tile=3 failed: ValueError: schedule['tile'] is 3" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--shapes 4by1k", "got '4by1k'; expected BATCHxLENGTH"),
        ("--shapes 9999999x1", "has the batch 9999999; expected 1 to 1048576"),
        ("--width 100", "--width is 100; expected a multiple of 32"),
        ("--width 0", "--width is 0; expected"),
        ("--width 320 --formats v4", "kv_format is v4, whose rows have 512 values; expected 320"),
        ("--v-width 576 --formats v4", "v_width is 576; expected"),
        ("--kv-heads 3", "--kv-heads is 3; expected it to divide 16 heads"),
        ("--sliding-window 0", "--sliding-window is 0; expected"),
        ("--pages 0", "got '0'; expected 'contiguous' or"),
        ("--schedule tile", "got 'tile'; expected fields such as"),
        ("--peer missing.py", "peer is 'missing.py'; expected a Python file"),
        ("--chart out.gif", "the chart is 'out.gif'; expected a .svg"),
        ("--chart out.svg --no-floor", "expected the floor, which --chart divides by"),
        ("--from-json run.json", "expected --chart or --table with it"),
        ("--peers-only", "--peers-only is given; expected --chart or --table"),
        ("--shapes h128-fp7", "got 'h128-fp7'; expected one of long, ragged"),
        ("--timeout -1", "--timeout is -1; expected 0 to"),
        ("--peer missing.py --timeout 60", "peer is 'missing.py'; expected a Python file"),
        ("--random 0", "--random is 0; expected"),
        ("--random 5 --no-floor", "expected the floor, which --random's bound needs"),
        ("--random 5 --formats fp8", "--random is given without --shapes"),
        ("--device meta", "device is 'meta'; expected the CPU or a GPU"),
    ],
)
def test_bad_options(words, message, capsys):
    with pytest.raises(SystemExit, match=r"[12]"):
        raise SystemExit(cli.main(["bench", *words.split()]))
    assert message in capsys.readouterr().err


def test_the_named_shapes():
    assert [len(shapes.parse_shapes(name)) for name in ("Leaderboard", "serving")] == [8, 6]
    assert shapes.parse_shapes("32x8K") == (shapes.LEADERBOARD[3],)
    assert shapes.parse_shapes("ragged")[0].lengths[:4] == (65536, 256, 2624, 1152)
    groups = suite.groups_for(torch.device("cuda"), None, None, None, USUAL)
    assert sum(len(group.shapes) for group in groups) == 3 * 8 + len(matrix.MATRIX) == 69
    assert (groups[3].shapes, groups[3].kv_format) == (shapes.SERVING, "bf16")
