"""The kernels of examples/python, against float64."""

import ast
import importlib.util
import math
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "python"
FP8 = "float8_e4m3fn"


def example(name):
    spec = importlib.util.spec_from_file_location(name, FOLDER / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def normal(*shape, dtype="bfloat16", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def launch(place, kernel, grid, *arguments, written, **named):
    placed = place.put(arguments)
    kernel.launch(grid, *placed, target=place.target, **named)
    return place.get(placed[written]).astype(float)


def assert_near(found, expected, bound):
    errors = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < bound


def attend(q, k, v, seen=True):
    scores = np.where(seen, q.astype(float) @ k.astype(float).T / math.sqrt(q.shape[-1]), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v.astype(float)


def test_rmsnorm(place):
    x, weight = normal(5, 700), normal(700)
    arguments = x, weight, np.zeros_like(x), 1e-3
    y = launch(place, example("rmsnorm").rmsnorm, 5, *arguments, written=2, columns=1024)
    x = x.astype(float)
    assert_near(y, x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-3) * weight.astype(float), 4e-3)


def test_gemm(place):
    a, b, c = normal(70, 200), normal(200, 88), np.zeros((70, 88), np.float32)
    found = launch(place, example("gemm").gemm, (2, 2), a, b, c, written=2)
    assert_near(found, a.astype(float) @ b.astype(float), 1e-5)


def test_gemm_fp8(place):
    a, b = normal(70, 384, dtype=FP8), normal(160, 384, dtype=FP8)
    a_scales, b_scales = normal(70, 3, dtype="float32"), normal(2, 3, dtype="float32")
    arguments = a, a_scales, b, b_scales, np.zeros((70, 160), np.float32)
    found = launch(place, example("gemm_fp8").gemm_fp8, (2, 3), *arguments, written=4)
    right = b.astype(float) * b_scales.repeat(128, 0).repeat(128, 1)[:160]
    assert_near(found, a.astype(float) * a_scales.repeat(128, 1) @ right.T, 1e-3)


def test_prefill(place):
    q, k, v = normal(1, 100, 2, 96), normal(1, 100, 2, 96, seed=1), normal(1, 100, 2, 64)
    arguments = q, k, v, np.zeros_like(v)
    out = launch(place, example("prefill").prefill, (2, 1, 2), *arguments, written=3)
    for head in range(2):
        expected = attend(q[0, :, head], k[0, :, head], v[0, :, head], np.tri(100, dtype=bool))
        assert_near(out[0, :, head], expected, 8e-3)


def test_index_scores(place):
    q, weights = normal(2, 64, 128, dtype=FP8), normal(2, 64, dtype="float32")
    keys, scales = normal(7, 64, 128, dtype=FP8), normal(7, 64, dtype="float32")
    table, lengths = np.int32([[3, 0, 6, 2], [5, 1, 4, 4]]), np.int32([256, 100])
    arguments = q, weights, keys, scales, table, lengths, np.zeros((2, 256), np.float32)
    kernel = example("indexer").index_scores
    scores = launch(place, kernel, (2, 2), *arguments, written=6, share=128)
    for seq, length in enumerate(lengths):
        dots = keys[table[seq]].astype(float) @ q[seq].astype(float).T
        expected = (np.maximum(dots, 0) @ weights[seq] * scales[table[seq]]).ravel()
        assert_near(scores[seq, :length], expected[:length], 1e-3)


def test_top_k(place):
    scores, lengths = normal(4, 1000, dtype="float32"), np.int32([1000, 30, 900, 500])
    scores[2] = scores[2].round()
    scores[3] = -abs(scores[3])
    arguments = scores, lengths, np.zeros((4, 100), np.int32)
    picks = launch(place, example("indexer").top_k, 4, *arguments, written=2, tokens=1024)
    for own, row, length in zip(picks.astype(int), scores, lengths, strict=True):
        assert len(set(own[:length])) == min(length, 100)
        np.testing.assert_array_equal(np.sort(row[own[:length]]), np.sort(row[:length])[-100:])
        assert (own[length:] == -1).all()


@pytest.mark.parametrize("dtype", ["bfloat16", FP8])
def test_mla_decode(place, dtype):
    q, kv = normal(3, 16, 576), normal(5, 64, 576, dtype=dtype)
    table, lengths = np.int32([[3, 0], [4, 1], [2, 2]]), np.int32([100, 7, 0])
    arguments = q, kv, table, lengths, np.ones((3, 16, 512), "bfloat16"), 576**-0.5
    kernel = example("mla_decode").mla_decode
    out = launch(place, kernel, (3, 1), *arguments, written=4, stages=2)
    for seq in range(2):
        keys = kv[table[seq]].reshape(-1, 576)[: lengths[seq]]
        assert_near(out[seq], attend(q[seq], keys, keys[:, :512]), 8e-3)
    assert not out[2].any()


def lines_of_kernels(file):
    """Without blank lines, comments and docstrings."""
    text, found = file.read_text(), {}
    for node in ast.parse(text).body:
        if isinstance(node, ast.FunctionDef):
            lines = [line.strip() for line in ast.get_source_segment(text, node).splitlines()]
            count = sum(bool(line) and not line.startswith("#") for line in lines)
            docstring = (ast.get_docstring(node) or "").splitlines()
            found[node.name] = count - sum(map(bool, docstring))
    return found


def test_the_examples_are_about_as_short_as_in_triton():
    theirs = lines_of_kernels(FOLDER / "benchmark" / "in_triton.py")
    ours = {name: n for file in FOLDER.glob("*.py") for name, n in lines_of_kernels(file).items()}
    assert ours.keys() - theirs.keys() == {"mla_decode"}
    assert all(ours[name] <= 1.3 * theirs[name] for name in theirs), (ours, theirs)
