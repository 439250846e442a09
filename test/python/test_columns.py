"""Tiles whose columns are not a power of two, and slices and concatenations, against NumPy."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn
from places import TARGETS

import mla_jit

pytestmark = pytest.mark.parametrize("target", TARGETS)

WIDTHS = [96, 160, 288, 320, 448, 1088]
DTYPES = {"f32": np.float32, "bf16": bfloat16, "f16": np.float16, "f8E4M3FN": float8_e4m3fn}

SOURCE = """
!index = tensor<16xi32>
!column = tensor<16xf32>
!square = tensor<16x16xf32>
!wide = tensor<16x?xf32, ["width"]>
!flags = tensor<16x?xi1, ["width"]>
!ints = tensor<16x?xi32, ["width"]>
!part = tensor<16x?xf32, ["part"]>
!rest = tensor<16x?xf32, ["rest"]>
!scales = tensor<16x?xf32, ["blocks"]>
!in = !mla.view<2, "type">
!queries = !mla.view<2, bf16>
!out = !mla.view<2, f32>
!list = !mla.view<1, f32>

module attributes {mla.params = {
  type = f32, width = 96 : i32, part = 64 : i32, rest = 32 : i32, first = 0 : i32,
  blocks = 2 : i32, warps = 1 : i32
}} {

// y = the sum of x's tiles of rows, without negative numbers in every other tile.
func.func @accumulate(%x: !in, %y: !out, %sums: !list, %tops: !list, %totals: !list) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c16 = arith.constant 16 : i32
  %zero = arith.constant 0.0 : f32
  %zeros = mla.splat %zero : !wide
  %count = mla.size %x[0] : !in
  %sum = scf.for %at = %c0 to %count step %c16 iter_args(%before = %zeros) -> !wide : i32 {
    %row = mla.range %at : !index
    %tile = mla.load %x[%row, %c0] : !in[!index, i32] -> !wide
    %bit = arith.andi %at, %c16 : i32
    %odd = arith.cmpi ne, %bit, %c0 : i32
    %kept = scf.if %odd -> !wide {
      %negative = arith.cmpf olt, %tile, %zeros : !wide
      %clipped = arith.select %negative, %zeros, %tile : !flags, !wide
      scf.yield %clipped : !wide
    } else {
      scf.yield %tile : !wide
    }
    %after = arith.addf %before, %kept : !wide
    scf.yield %after : !wide
  }
  %row_sums = mla.reduce add %sum along 1 : !wide -> !column
  %row_tops = mla.reduce max %sum along 1 : !wide -> !column
  %shift = mla.broadcast %row_tops along 1 : !column to !wide
  %shifted = arith.subf %sum, %shift : !wide
  %row = mla.range %c0 : !index
  mla.store %shifted, %y[%row, %c0] : !wide -> !out[!index, i32]
  mla.store %row_sums, %sums[%c0] : !column -> !list[i32]
  mla.store %row_tops, %tops[%c0] : !column -> !list[i32]
  %least = mla.reduce min %sum : !wide -> f32
  %whole = arith.fptosi %sum : !wide to !ints
  %total = mla.reduce add %whole : !ints -> i32
  %real = arith.sitofp %total : i32 to f32
  mla.store %least, %totals[%c0] : f32 -> !list[i32]
  mla.store %real, %totals[%c1] : f32 -> !list[i32]
  return
}

// out = (q kv^T) kv[:, first : first + part], which has the width on K and the part on N.
func.func @attend(%q: !queries {mla.sizes = [16, "width"]}, %kv: !in {mla.sizes = ["?", "width"]},
                  %out: !out {mla.sizes = [16, "part"]}) {
  %c0 = arith.constant 0 : i32
  %c16 = arith.constant 16 : i32
  %first = mla.param "first" : i32
  %zero = arith.constant 0.0 : f32
  %no_scores = mla.splat %zero : !square
  %zeros = mla.splat %zero : !part
  %row = mla.range %c0 : !index
  %queries = mla.load %q[%row, %c0] : !queries[!index, i32] -> !wide
  %count = mla.size %kv[0] : !in
  %sum = scf.for %at = %c0 to %count step %c16 iter_args(%before = %zeros) -> !part : i32 {
    %token = mla.range %at : !index
    %k = mla.load %kv[%token, %c0] : !in[!index, i32] -> !wide
    %v = mla.slice %k[%first] : !wide to !part
    %scores = mla.dot %queries, transposed %k, %no_scores : !wide, !wide -> !square
    %after = mla.dot %scores, %v, %before : !square, !part -> !part
    scf.yield %after : !part
  }
  mla.store %sum, %out[%row, %c0] : !part -> !out[!index, i32]
  return
}

// y = x with its columns rotated by `part`, plus x. Both start at a column given at run time.
func.func @rotate(%x: !in, %y: !in, %from: i32) {
  %c0 = arith.constant 0 : i32
  %part = mla.param "part" : i32
  %row = mla.range %c0 : !index
  %tile = mla.load %x[%row, %from] : !in[!index, i32] -> !wide
  %left = mla.slice %tile[%c0] : !wide to !part
  %right = mla.slice %tile[%part] : !wide to !rest
  %turned = mla.concat %right, %left : !rest, !part to !wide
  %sum = arith.addf %turned, %tile : !wide
  mla.store %sum, %y[%row, %from] : !wide -> !in[!index, i32]
  return
}

// y = x times a scale for each block, from column `first` on.
func.func @dequantize(%x: !in, %factors: !out, %y: !out) {
  %c0 = arith.constant 0 : i32
  %first = mla.param "first" : i32
  %row = mla.range %c0 : !index
  %codes = mla.load %x[%row, %c0] : !in[!index, i32] -> !wide
  %scales = mla.load %factors[%row, %c0] : !out[!index, i32] -> !scales
  %values = mla.dequantize %codes, %scales : !wide, !scales
  %some = mla.slice %values[%first] : !wide to !part
  mla.store %some, %y[%row, %c0] : !part -> !out[!index, i32]
  return
}
}"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("columns") / "columns.mlir"
    path.write_text(SOURCE)
    return path


def integers(seed, shape, name, most=4):
    """Small enough for every type, sum and product here to be exact."""
    return np.random.default_rng(seed).integers(-most, most + 1, shape).astype(DTYPES[name])


@pytest.mark.parametrize(
    ("width", "name"), [*zip(WIDTHS, [*DTYPES, "bf16", "bf16"], strict=True), (7, "f32")]
)
def test_loops_branches_and_reductions(path, target, width, name):
    x = integers(0, (40, -(-width // 16) * 16), name)[:, :width]
    y = np.full((16, width + 4 - width % 4), 7, np.float32)
    sums, tops, totals = (np.zeros(count, np.float32) for count in (16, 16, 2))
    kernel = mla_jit.compile(
        path, target=target, entry="accumulate", width=width, type=name, warps=4
    )
    kernel.launch(1, x, y, sums, tops, totals)

    x = x.astype(np.float64)
    total = x[:16] + x[16:32].clip(0) + np.pad(x[32:], ((0, 8), (0, 0)))
    np.testing.assert_array_equal(y[:, :width], total - total.max(1, keepdims=True))
    assert (y[:, width:] == 7).all()
    np.testing.assert_array_equal([sums, tops], [total.sum(1), total.max(1)])
    assert totals.tolist() == [total.min(), total.sum()]


@pytest.mark.parametrize(
    ("width", "first", "part", "name", "warps"),
    [
        (96, 0, 96, "bf16", 1),
        (160, 32, 96, "f8E4M3FN", 2),
        (288, 0, 256, "f16", 4),
        (320, 160, 160, "bf16", 4),
        (448, 0, 448, "f8E4M3FN", 4),
        (1088, 0, 1088, "bf16", 4),
    ],
)
def test_dots_along_k_and_n(path, target, width, first, part, name, warps):
    q, kv = integers(0, (16, width), "bf16", 1), integers(1, (40, width), name, 1)
    out = np.zeros((16, part), np.float32)
    params = {"width": width, "first": first, "part": part, "type": name, "warps": warps}
    mla_jit.compile(path, target=target, entry="attend", stages=1, **params).launch(1, q, kv, out)
    q, kv = q.astype(np.float64), kv.astype(np.float64)
    np.testing.assert_array_equal(out, q @ kv.T @ kv[:, first : first + part])


@pytest.mark.parametrize(
    ("width", "part", "name"), [(96, 32, "f32"), (448, 192, "f8E4M3FN"), (12, 5, "bf16")]
)
def test_slices_and_concatenations(path, target, width, part, name):
    x = integers(0, (13, -(-width // 16) * 16 + 16), name)
    params = {"width": width, "part": part, "rest": width - part, "type": name}
    kernel = mla_jit.compile(path, target=target, entry="rotate", **params)
    for start in (16, 3):
        y, columns = np.zeros_like(x), slice(start, start + width)
        kernel.launch(1, x, y, start)
        expected = np.zeros(x.shape)
        expected[:, columns] = x[:, columns]
        expected[:, columns] += np.roll(expected[:, columns], -part, 1)
        np.testing.assert_array_equal(y.astype(np.float64), expected)


@pytest.mark.parametrize(
    ("width", "blocks", "first", "part"), [(96, 2, 0, 96), (448, 4, 16, 400), (256, 8, 48, 160)]
)
def test_pieces_keep_their_own_scales(path, target, width, blocks, first, part):
    x, scales = integers(0, (16, width), "f8E4M3FN"), integers(1, (16, 8), "f32", 50)
    y = np.zeros((16, part), np.float32)
    params = {"width": width, "blocks": blocks, "first": first, "part": part, "type": "f8E4M3FN"}
    mla_jit.compile(path, target=target, entry="dequantize", **params).launch(1, x, scales, y)
    values = x.astype(np.float32) * scales[:, :blocks].repeat(width // blocks, 1)
    np.testing.assert_array_equal(y, values[:, first : first + part])
