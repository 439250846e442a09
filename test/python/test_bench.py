"""`mla-jit bench` on tiny shapes, on the CPU and on a GPU if there is one. No speed is asserted."""

import json

import pytest
from places import TORCH_PLACES
from records import NAMES

from mla_jit._tools import cli, shapes
from mla_jit._tools.bench import data, timer

PEER = """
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
"""


@pytest.fixture(params=TORCH_PLACES, ids=str)
def bench(request, tmp_path, monkeypatch):
    monkeypatch.setattr(data, "ROTATION_BYTES", 1 << 20)
    monkeypatch.setattr(timer, "_HOST_SECONDS", 0)

    def run(words, *more):
        file = tmp_path / "results.json"
        options = ["--device", request.param.device, "--json", str(file), *words.split(), *more]
        return cli.main(["bench", *options]), json.loads(file.read_text())

    return run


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
        ("--from-json run.json", "expected --chart with it"),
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
