"""Edits that keep a kernel's meaning keep its remarks and the counts of its main loop."""

import re
import runpy
from collections import Counter

import numpy as np
import pytest
from test_language_examples import FOLDER, FP8, normal

import mla_jit
from mla_jit._runtime import cache
from mla_jit._tools.inspect import report
from mla_jit._tools.inspect.case import Case
from mla_jit._tools.shapes import Shape

SCHEDULES = {"gfx950": {"stages": 2}, "sm_90": {"stages": 3, "bulk": True}}
# An edit that adds arithmetic or a branch must keep these.
WORK = ("matrix", "copy", "load", "barrier")


def ints(*values):
    return np.array(values, np.int32)


def zeros(*shape):
    return np.zeros(shape, np.float32)


CALLS = {
    "gemm": lambda: ((2, 1), normal(70, 136), normal(136, 64), zeros(70, 64)),
    "gemm_fp8": lambda: (
        (1, 1),
        *(normal(64, 384, dtype=FP8), normal(64, 3, dtype="float32")),
        *(normal(64, 384, dtype=FP8, seed=1), normal(1, 3, dtype="float32")),
        zeros(64, 64),
    ),
    "prefill": lambda: (
        (1, 1, 2),
        *(normal(1, 100, 1, 64, seed=seed) for seed in range(3)),
        zeros(1, 100, 1, 64),
    ),
    "mla_decode": lambda: (
        (1, 1),
        *(normal(1, 16, 192), normal(3, 64, 192), ints([2, 0]), ints(100)),
        zeros(1, 16, 128),
        0.1,
    ),
}
GEMM_STEP = "sums += a[i : i + rows, k : k + depth] @ b[k : k + depth, j : j + columns]"
GEMM_LOOP = "for k in range(0, a.shape[1], depth):\n        "

# The example, its text and what replaces that, and whether all instructions stay.
EDITS = {
    "mirrored comparison": ("mla_decode", "token < length", "length > token", True),
    "shift": ("mla_decode", "token // size", "token >> 6", True),
    "mask": ("mla_decode", "token % size", "token & 63", True),
    "scaled scores": (
        "prefill",
        " * (math.log2(math.e) / math.sqrt(q.shape[3]))",
        " / (math.sqrt(q.shape[3]) / math.log2(math.e))",
        False,
    ),
    "scaled keys": (
        "mla_decode",
        "queries @ keys.T",
        "queries @ (keys * scale).T / scale",
        False,
    ),
    "sum spelled out": ("prefill", "acc += weights @ v[seq, at : at + tile, head]",
                        "acc = weights @ v[seq, at : at + tile, head] + acc", True),
    "factor first": ("gemm_fp8", 'ml.dot(left, right.T, precision="fp8") * scales[:, None]',
                     'scales[:, None] * ml.dot(left, right.T, precision="fp8")', True),
    "carried position": (
        "gemm",
        GEMM_LOOP + GEMM_STEP,
        f"k = 0\n    {GEMM_LOOP.replace('k in', '_ in')}{GEMM_STEP}\n        k += depth",
        True,
    ),
    "guarded step": ("gemm", GEMM_STEP, f"if k < b.shape[0]:\n            {GEMM_STEP}", False),
    "guarded load": (
        "gemm",
        "a[i : i + rows, k : k + depth]",
        "(a[i : i + rows, k : k + depth] if k < b.shape[0] else ml.zeros((rows, depth)))",
        False,
    ),
    "small inner loop": (
        "gemm",
        GEMM_STEP,
        f"{GEMM_STEP}\n        for _ in range(b.shape[0] - a.shape[1]):\n            sums *= 2",
        False,
    ),
}  # fmt: skip


def facts(compiled, is_exact):
    remarks = (re.sub(r"^.*?:\d+:\d+: ", "", line) for line in compiled.remarks().splitlines())
    counts = report.any_report(compiled)["loop"]["classes_per_trip"]
    return (
        Counter(remark for remark in remarks if not remark.startswith("normalize")),
        counts if is_exact else {kind: counts.get(kind) for kind in WORK},
    )


def replaced(path, old, new):
    assert old in path.read_text()
    return path.read_text().replace(old, new)


@pytest.mark.parametrize("target", SCHEDULES)
@pytest.mark.parametrize("edit", EDITS)
def test_an_example(tmp_path, edit, target):
    name, old, new, is_exact = EDITS[edit]
    original, edited = FOLDER / f"{name}.py", tmp_path / f"{name}.py"
    edited.write_text(replaced(original, old, new))
    found, results = [], []
    for file in (original, edited):
        kernel, (grid, *arguments) = runpy.run_path(str(file))[name], CALLS[name]()
        compiled = kernel.compile(*arguments, target=target, **SCHEDULES[target])
        found.append(facts(compiled._compiled, is_exact))
        kernel.launch(grid, *arguments, target=target, **SCHEDULES[target])
        results.append([each for each in arguments if isinstance(each, np.ndarray)][-1])
    assert found[1] == found[0]
    assert any(remark.startswith("stages: ") for remark in found[0][0])
    assert results[0].any()
    np.testing.assert_allclose(results[1], results[0], rtol=1e-2, atol=1e-2)


DECODE_EDITS = {
    "mirrored comparison": (
        "pages.mlir", "cmpi slt, %position, %end_t", "cmpi sgt, %end_t, %position", True,
    ),
    "signed division": ("pages.mlir", "divui %position", "divsi %position", False),
    "commuted sum": ("pages.mlir", "addi %first_entry_t, %nth", "addi %nth, %first_entry_t", True),
    "scaled keys": (
        "decode.mlir",
        """%dots = mla.dot %q, transposed %k, %zeros : !q, !k -> !scores
    %scores = func.call @log2_scores(%dots, %scale, %cap)""",
        """%factors = mla.splat %scale : !k
    %scaled = arith.mulf %k, %factors : !k
    %one = arith.constant 1.0 : f32
    %dots = mla.dot %q, transposed %scaled, %zeros : !q, !k -> !scores
    %scores = func.call @log2_scores(%dots, %one, %cap)""",
        False,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("target", "heads"), [("gfx950", 16), ("sm_90", 16), ("sm_90", 128)])
@pytest.mark.parametrize("edit", DECODE_EDITS)
def test_decode(tmp_path, edit, target, heads):
    file, old, new, is_exact = DECODE_EDITS[edit]
    copy = mla_jit.copy_kernels(tmp_path / "kernels")
    path = copy.parent / file
    path.write_text(replaced(path, old, new))
    shape = Shape("test", (4096,) * 64, heads)
    before, after = (
        facts(
            cache.kernel(Case(target, shape, page_size=64, kernel=each).variant("decode")), is_exact
        )
        for each in (None, str(copy))
    )
    assert after == before


CLAMPED = """
!tile = tensor<64x64xf32>
func.func @clamped(%x: !mla.ptr, %rows: i32, %out: !mla.view<2, f32>) {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %stride = arith.constant 128 : i32
  %size = arith.maxsi %rows, %c0 : i32
  %view = mla.view %x[%size, %c64] strides [%stride] : !mla.view<2, bf16>
  %zeros = arith.constant dense<0.0> : !tile
  %c128 = arith.constant 128 : i32
  %sum = scf.for %at = %c0 to %c128 step %c64 iter_args(%acc = %zeros) -> !tile : i32 {
    %range = mla.range %at : tensor<64xi32>
    %tile = mla.load %view[%range, %c0] : !mla.view<2, bf16>[tensor<64xi32>, i32] -> !tile
    %next = mla.dot %tile, transposed %tile, %acc : !tile, !tile -> !tile
    scf.yield %next : !tile
  }
  %first = mla.range %c0 : tensor<64xi32>
  mla.store %sum, %out[%first, %c0] : !tile -> !mla.view<2, f32>[tensor<64xi32>, i32]
  return
}
"""


@pytest.mark.parametrize(("rows", "expected"), [(128, 128), (64, 64), (-5, 0)])
def test_a_clamped_size_keeps_tma(tmp_path, rows, expected):
    (tmp_path / "clamped.mlir").write_text(CLAMPED)
    kernel = mla_jit.compile(tmp_path / "clamped.mlir", target="sm_90", stages=2, bulk=True)
    assert any("TMA fetches" in line for line in kernel.remarks)
    out = np.full((64, 64), np.nan, np.float32)
    kernel.launch(1, np.ones((128, 64), "bfloat16"), rows, out)
    assert (out == expected).all()
