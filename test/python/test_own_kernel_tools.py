"""`inspect` and `tune` for kernels of one's own, from Python and from the command line."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from attention import random_call
from compat_places import GPUS
from test_language_examples import FOLDER, example

import mla_jit
import mla_jit.language as ml
from mla_jit._tools import cli
from mla_jit._tools.bench import any_kernel

KERNELS = Path(__file__).parents[2] / "examples" / "kernels"
SCRIPT = f"""
import runpy
import numpy as np
gemm = runpy.run_path({str(FOLDER / "gemm.py")!r})["gemm"]
rmsnorm = runpy.run_path({str(FOLDER / "rmsnorm.py")!r})["rmsnorm"]
a, c = np.ones((64, 64), np.float16), np.zeros((64, 64), np.float32)
for _ in range(2):
    gemm.launch((1, 1), a, a, c, stages=2)
rmsnorm.launch(64, c, c[0], a, 0.0, columns=64)
assert (a == 64).all()
print("the script's own output")
"""


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        assert cli.main(list(map(str, arguments))) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


@pytest.fixture
def script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    return tmp_path / "script.py"


@mla_jit.kernel
def add_one(x, *, size=16):
    assert size > 2
    first = ml.program_id(0) * size
    x[first : first + size] += 1


@pytest.mark.parametrize(("target", "words"), [("gfx950", "VGPRs"), ("sm_90", "shared memory")])
def test_inspect_describes_a_python_kernel(target, words):
    a = np.ones((64, 64), np.float16)
    found = mla_jit.inspect(example("gemm").gemm.compile(a, a, a.copy(), target=target, stages=3))
    assert found.startswith(f"gemm on {target}")
    assert all(each in found for each in (words, "main loop", "matrix", "gemm.py:16:"))


def test_inspect_takes_a_compiled_kernel():
    with pytest.raises(TypeError, match="kernel is a PythonKernel; expected a Kernel"):
        mla_jit.inspect(add_one)


def test_the_command_inspects_a_file_in_the_dialect(run):
    file = KERNELS / "gemm.mlir"
    schedules = "--schedule", "stages=1", "--schedule", "stages=3"
    single, triple = json.loads(run("inspect", file, "--json", *schedules))
    assert triple["resources"]["lds_bytes"] > single["resources"]["lds_bytes"]
    assert triple["loop"]["classes_per_trip"]["matrix"] > 0
    assert "stages: " in run("inspect", file, "--param", "stages=3", "--show", "remarks")
    assert ".entry gemm" in run("inspect", file, "--target", "sm_90", "--show", "asm")


def test_the_command_inspects_what_a_script_launches(run, script):
    assert [each["kernel"] for each in json.loads(run("inspect", script, "--json"))] == [
        "gemm",
        "rmsnorm",
    ]
    assert "v_mfma" in run("inspect", script, "--entry", "gemm", "--show", "loop")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "--show", "asm"], "has 2 kernels to show"),
        (["inspect", "--entry", "other"], "--entry is other; expected one of gemm, rmsnorm"),
        (["inspect", "--format", "fp8"], "--format is for decode"),
        (["inspect", "--param", "size=4"], "there is no parameter 'size'"),
        (["tune", "--kv-heads", "2"], "--kv-heads is for decode"),
    ],
)
def test_the_commands_refuse(run, script, arguments, message):
    assert message in run(arguments[0], script, *arguments[1:], status=1)


def test_a_script_must_launch_something(run, script):
    script.write_text("raise SystemExit(0)")
    assert "launches no kernel" in run("inspect", script, status=1)


def test_the_command_tunes_what_a_script_launches(run, script, tmp_path):
    printed = run("tune", script, "--json", tmp_path / "out.json")
    assert "gemm on a grid of (1, 1)" in printed and "the script's own output" in printed
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    assert [row["kernel"] for row in rows] == ["gemm", "rmsnorm"]
    assert all(row["trials"][0]["microseconds"] > 0 for row in rows)


@pytest.fixture
def modelled_times(monkeypatch):
    """Each candidate runs again, and is said to take least with a size of 32."""

    def time(self, candidate, replays):
        candidate.launch()
        return abs(sum(candidate.choice.values()) - 32)

    monkeypatch.setattr(any_kernel._Trials, "_time", time)


@pytest.mark.parametrize("x", [np.zeros(64, "bfloat16"), torch.zeros(64, dtype=torch.int32)])
def test_tune_picks_the_fastest_and_restores_the_arrays(modelled_times, x):
    best = mla_jit.tune(add_one, lambda named: 64 // named["size"], x, size=[2, 8, 32, 64])
    assert best == {"size": 32} and (x == 0).all()


def test_tune_leaves_out_what_gives_other_results(modelled_times):
    with pytest.warns(UserWarning, match="{'size': 32} is left out, as its results differ"):
        assert mla_jit.tune(add_one, 1, np.zeros(64, np.float32), size=[64, 32]) == {"size": 64}


def test_tune_searches_a_files_parameters(modelled_times):
    y, x = np.ones(64, np.float32), np.ones(64, np.float32)
    axpy = mla_jit.compile(KERNELS.parent / "cpp_host" / "axpy.mlir", target="cpu")
    best = mla_jit.tune(axpy, lambda named: 64 // named["tile"], y, x, 2.0, 64, tile=[16, 32])
    assert best == {"tile": 32} and (y == 1).all()


def test_tune_keeps_to_its_budget(modelled_times, monkeypatch):
    monkeypatch.setattr(any_kernel.os, "sched_getaffinity", lambda _: {0})
    start = time.monotonic()
    monkeypatch.setattr(any_kernel.time, "monotonic", iter([start, start + 9]).__next__)
    trials = any_kernel.search(add_one, 16, (np.zeros(64, np.float32),), {"size": [4, 32]}, 1)
    assert [trial.choice for trial in trials] == [{"size": 4}]


@pytest.mark.parametrize(
    ("named", "error", "message"),
    [
        ({"size": []}, ValueError, "the lists make 0 candidates"),
        ({"size": [1, 2]}, mla_jit.CompileError, "`size > 2` is false"),
        ({"other": [1]}, TypeError, "unexpected keyword argument 'other'"),
        ({"target": "gfx950"}, ValueError, "gfx950 would run in the simulator"),
        ({"budget": 0}, ValueError, "budget is 0"),
    ],
)
def test_tune_refuses(named, error, message):
    with pytest.raises(error, match=message):
        mla_jit.tune(add_one, 1, np.zeros(64, np.float32), **named)


@pytest.mark.parametrize("device", ["cpu", *(place.device for place in GPUS)])
def test_a_tuned_gemm_is_right(device):
    gemm, a = example("gemm").gemm, torch.ones(128, 128, dtype=torch.bfloat16, device=device)
    c = torch.zeros_like(a)

    def grid(named):
        return 128 // named["rows"], 2

    best = mla_jit.tune(gemm, grid, a, a, c, rows=[64, 128], budget=2)
    assert (c == 0).all()
    gemm.launch(grid(best), a, a, c, **best)
    assert (c == 128).all()


@pytest.mark.parametrize("function", [mla_jit.decode, mla_jit.plan])
def test_decode_warns_of_a_field_without_effect(function):
    call = random_call([20], addressing="slots")
    with pytest.warns(UserWarning, match="fp8_products=1 has no effect on decode") as caught:
        function(**call, target="gfx942", schedule={"fp8_products": 1})
    assert caught[0].filename == __file__
