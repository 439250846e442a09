"""What users of release 0.1.0 hold, in test/released, keeps working through the public API.

A failure here is a break in the product. Neither the files nor these tests change to follow it.
"""

import copy
import json
import shutil
import subprocess
import sys
from pathlib import Path

import attention
import numpy as np
import pytest
from attention import assert_close, blank_results, bounds, ints, random_call
from numpy.testing import assert_allclose, assert_array_equal
from places import GPU_TARGETS, TARGETS

import mla_jit

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "test" / "released"
EDITED = RELEASED / "my_kernels" / "decode.mlir"
WINDOW = 100

# Each has a sequence that is cut, one that is shorter than the window, and an empty one.
CALLS = {
    "contiguous": {"q_lens": 2},
    "indices-fp8": {"addressing": "indices", "kv_format": "fp8", "q_format": "fp8", "holes": 0.1},
    "table-mxfp4": {"addressing": "table", "page_size": 64, "kv_format": "mxfp4"},
    "splits-packed": {"addressing": "indices", "page_size": 16, "kv_format": "packed", "splits": 3},
    "fused-fp16": {
        "addressing": "table",
        "page_size": 16,
        "kv_format": "fp16",
        "q_format": "fp16",
        "schedule": {"fused": True, "workers": 5},
    },
    "fused-splits-fnuz": {"kv_format": "fp8_fnuz", "splits": 2, "schedule": {"fused": True}},
    "ragged-64-heads": {"heads": 64, "q_lens": [2, 1, 0], "logit_cap": 3.0},
    "deterministic-slots": {"addressing": "slots", "page_size": 4, "deterministic": True},
}


def windowed(call):
    """The call that gives the same results unedited: each query token lists what it sees."""
    sequences = attention.slots_of(call)
    counts = np.diff(call.get("qo_indptr", np.linspace(0, len(call["q"]), len(sequences) + 1)))
    seen = [
        slots[: max(0, len(slots) - later)][-WINDOW:]
        for slots, count in zip(sequences, counts.astype(int), strict=True)
        for later in reversed(range(count))
    ]
    return {name: call.get(name) for name in ("q", "kv", "q_scale", "kv_scale", "logit_cap")} | {
        "kv_indptr": bounds(map(len, seen)),
        "kv_indices": np.concatenate(seen),
        "indices_are_slots": True,
    }


def run_plan(place, plan, call):
    layer = {name: call[name] for name in ("q", "kv", "q_scale", "kv_scale")}
    results = place.put(blank_results(call["q"]))
    plan.run(**place.put(layer), **results)
    return place.get(results["out"]), place.get(results["lse"])


@pytest.mark.parametrize("name", CALLS)
def test_edited_folder(place, name):
    call = random_call([270, 40, 0], **CALLS[name])
    assert_close(*place.decode(**call, kernel=EDITED), windowed(call))

    placed = place.put(call)
    plan = mla_jit.plan(**placed, kernel=str(EDITED), target=place.target)
    assert_close(*run_plan(place, plan, call), windowed(call))
    if "kv_lens" in call:
        call["kv_lens"] = ints([150, 33, 0])
        place.write(placed["kv_lens"], call["kv_lens"])
        plan.update()
        assert_close(*run_plan(place, plan, call), windowed(call))


def test_edited_folder_with_many_parts(place):
    """With max_kv_len, and a schedule's own reduce."""
    schedule = {"workers": 9, "parts": 2, "columns": 128, "reduce_warps": 1}
    call = random_call([330], max_kv_len=330, schedule=schedule)
    assert_close(*place.decode(**call, kernel=EDITED), windowed(call))


def test_edited_folder_keeps_splits_for_a_table_without_lengths(place):
    """Its plan.mlir cannot balance by a table's width."""
    call = random_call([128] * 3, addressing="table", page_size=64)
    call["block_table"] = call["block_table"][:, :2]
    del call["kv_lens"]
    assert_close(*place.decode(**call, kernel=EDITED), windowed(call))
    with pytest.raises(ValueError, match="this call is unbalanced"):
        place.decode(**call, kernel=EDITED, schedule={"splits": 0})


def test_edits_to_the_folders_reduce_take_effect(place, tmp_path):
    folder = shutil.copytree(EDITED.parent, tmp_path / "kernels")
    with (folder / "reduce.mlir").open("a") as file:
        file.write("a mistake")
    with pytest.raises(mla_jit.CompileError, match=r"reduce\.mlir"):
        place.decode(**random_call([270], splits=2), kernel=folder / "decode.mlir")


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("kernel", [None, EDITED], ids=["built-in", "edited"])
def test_tuning_file(target, kernel, monkeypatch):
    path = RELEASED / "tuning.json"
    monkeypatch.setenv("MLA_JIT_TUNING_FILE", str(path))
    (entry,) = (one for one in json.loads(path.read_text())["entries"] if one["target"] == target)
    call = random_call(
        [200, 180],
        heads=entry["heads"],
        q_lens=entry["q_len"],
        kv_format=entry["format"],
        page_size=entry["page_size"] or 1,
        addressing="indices" if entry["page_size"] else "contiguous",
    )
    plan = mla_jit.plan(**call, target=target, kernel=kernel)
    assert entry["schedule"].items() <= plan.schedule.items()
    results = plan.run(call["q"], call["kv"], kv_scale=call["kv_scale"], return_lse=True)
    assert_close(*results, windowed(call) if kernel else call)


def launch(place, file, params, grid, *arguments):
    """Returns the arguments as the kernel left them."""
    target = "cpu" if place.name == "torch" else place.target
    kernel = mla_jit.compile(RELEASED / "own_kernels" / file, target=target, **params)
    placed = place.put(copy.deepcopy(arguments))
    kernel.launch(grid, *placed)
    return [place.get(value) if hasattr(value, "shape") else value for value in placed]


def normal(seed, *shape, dtype="bfloat16"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def test_own_gemm(place):
    a, b, c = normal(0, 70, 104), normal(1, 104, 72), np.zeros((70, 72), np.float32)
    c = launch(place, "gemm.mlir", {}, (2, 2), a, 208, b, 144, c, 288, 70, 72, 104)[4]
    assert_allclose(c, a.astype(float) @ b.astype(float), atol=1e-4)


def test_own_rmsnorm(place):
    x, weight = normal(0, 7, 1096, dtype="float32"), normal(1, 1096, dtype="float32")
    arguments = x, weight, np.zeros_like(x), x.strides[0], *x.shape, 0.25
    y = launch(place, "rmsnorm.mlir", {"type": "f32"}, 2, *arguments)[2]
    assert_allclose(y, x / np.sqrt((x * x).mean(1, keepdims=True) + 0.25) * weight, rtol=1e-5)


def test_own_attention(place):
    q, k, v = normal(0, 1, 2, 4, 128), normal(1, 150, 2, 128), normal(2, 150, 2, 128)
    arguments = q, k, v, np.zeros_like(q), ints([0, 150]), 1, 0.1
    out = launch(place, "gqa_decode.mlir", {"kv_heads": 2, "group": 4}, (1, 2), *arguments)[3]
    q, k, v, out = (array.astype(float) for array in (q[0], k, v, out[0]))
    weights = np.exp(np.einsum("hgd,thd->hgt", q, k) * 0.1)
    expected = np.einsum("hgt,thd->hgd", weights / weights.sum(2, keepdims=True), v)
    assert np.linalg.norm(out - expected) <= 4e-3 * np.linalg.norm(expected)


def test_own_tile_ops(place):
    def run(entry, grid, *arguments, **params):
        return launch(place, "tile_ops.mlir", {"entry": entry, **params}, grid, *arguments)

    x, scales = normal(0, 16, 64, dtype="float32"), normal(1, 16, 2, dtype="float32")
    assert_array_equal(run("dequantize", 1, x, scales, blocks=2)[0], x * scales.repeat(32, 1))

    results = (np.zeros(size, np.float32) for size in (16, 64, 1))
    _, sums, maxima, least = run("reduce", 1, x, *results, rows=16, columns=64)
    assert_allclose(sums, x.sum(1), atol=1e-5)
    assert_array_equal(maxima, x.max(0))
    assert least == x.min()

    lse, carried = np.float32([1, 2, -np.inf, 0, 3]), np.float32([*x[4], 3, 3, 3, 3])
    merged = run("split_reduce", 1, x[:4], lse[:4], carried, rows=4)[2]
    assert_allclose(merged[:64], np.exp(lse - np.logaddexp.reduce(lse)) @ x[:5], atol=1e-6)

    counters, _, sums, *_ = run("arrive", 6, ints([0] * 3), ints([0] * 6), ints([0] * 3), 3, 3, 6)
    assert_array_equal(sums, [3, 5, 7])
    assert not counters.any()


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def test_bench_json(tmp_path):
    saved, chart = RELEASED / "bench.json", tmp_path / "chart.svg"
    run(sys.executable, "-m", "mla_jit", "bench", "--from-json", saved, "--chart", chart)
    drawn = chart.read_text()
    for label in ("Xeon", "bf16", "fp8", "2x256", "4x128", "mla-jit", "tile=32", "torch f32"):
        assert label in drawn


def test_program(tmp_path):
    assert "All of it works." in run(sys.executable, RELEASED / "program.py", cwd=tmp_path)


def test_c_example(tmp_path):
    """Built again, and as a binary from the old header that meets the new library."""
    example, prefix = RELEASED / "cpp_host", tmp_path / "installed"
    run("cmake", "--install", ROOT / "build", "--prefix", prefix)
    settings = "-DCMAKE_CXX_COMPILER=clang++-22", f"-DCMAKE_PREFIX_PATH={prefix}"
    run("cmake", "-S", example, "-B", tmp_path, "-G", "Ninja", *settings)
    run("cmake", "--build", tmp_path)
    library = f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lmla"
    run("clang++-22", example / "main.cpp", f"-I{RELEASED}/include", *library, cwd=tmp_path)
    for program in ("axpy", "a.out"):
        for target in TARGETS:
            output = run(tmp_path / program, example / "axpy.mlir", target)
            assert output == f"The first 1000 odd numbers add up to 1000000 on {target}.\n"
    shutil.rmtree(prefix)
