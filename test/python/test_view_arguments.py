"""Kernels whose arguments are views and arrays of records, and the checks of their launches."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn

import mla_jit

SCALE = """
!m = !mla.view<2, "type">
!tile = tensor<8x64xf32>
module attributes {mla.params = {type = f32, width = 64 : i32}} {
func.func @scale(%x: !m {mla.sizes = ["n", "width"]},
                 %y: !m {mla.sizes = ["n", "width"], mla.align = 4},
                 %0: f32 {mla.name = "factor"}, %first: i32,
                 %unused: !m) {
  %c0 = arith.constant 0 : i32
  %rows = mla.range %first : tensor<8xi32>
  %a = mla.load %x[%rows, %c0] : !m[tensor<8xi32>, i32] -> !tile
  %factors = mla.splat %0 : !tile
  %b = arith.mulf %a, %factors : !tile
  mla.store %b, %y[%rows, %c0] : !tile -> !m[tensor<8xi32>, i32]
  return
}
}"""

# 32 fp8 values with a scale for each 16 in a second plane, and then 16 bf16 values.
UNPACK = """
!rows = !mla.rows<2, #mla.record<
  planes = [#mla.plane<bytes = 64>, #mla.plane<bytes = 8, align = 4>],
  segments = [#mla.segment<count = 32, type = f8E4M3FN,
                           scales = <type = f32, block = 16, plane = 1>>,
              #mla.segment<count = 16, type = bf16, offset = 32>]>>
!index = tensor<8xi32>
func.func @unpack(%cache: !rows {mla.sizes = ["pages", 4]},
                  %slots: !mla.view<1, i64>,
                  %out: !mla.view<2, f32> {mla.sizes = ["?", 48]},
                  %sizes: !mla.view<1, i32> {mla.sizes = [2]}) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %four = arith.constant dense<4> : !index
  %slot = mla.load %slots[%c0] : !mla.view<1, i64>[i32] -> !index
  %page = arith.floordivsi %slot, %four : !index
  %offset = arith.remsi %slot, %four : !index
  %values = mla.load_rows %cache[%page, %offset] : !rows[!index, !index] -> tensor<8x48xf32>
  %row = mla.range %c0 : !index
  mla.store %values, %out[%row, %c0] : tensor<8x48xf32> -> !mla.view<2, f32>[!index, i32]
  %pages = mla.size %cache[0] : !rows
  %last = mla.load %slots[%c1] : !mla.view<1, i64>[i32] -> i32
  mla.store %pages, %sizes[%c0] : i32 -> !mla.view<1, i32>[i32]
  mla.store %last, %sizes[%c1] : i32 -> !mla.view<1, i32>[i32]
  return
}"""


@pytest.fixture
def build(tmp_path):
    def build(text, target="cpu", **params):
        (tmp_path / "kernel.mlir").write_text(text)
        return mla_jit.compile(tmp_path / "kernel.mlir", target=target, **params)

    return build


def target_of(place):
    return "cpu" if place.name == "torch" else place.target


def rows(count=5, width=64, dtype=np.float32):
    return np.arange(count * width).reshape(count, width).astype(dtype)


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("bf16", bfloat16)])
def test_strides_and_sizes_come_from_the_arrays(place, build, name, dtype):
    x, whole = rows(10, 128, dtype)[::2, 64:], np.zeros((7, 70), dtype)
    result = place.put(whole)
    kernel = build(SCALE, target_of(place), type=name)
    kernel.launch(1, place.put(x), result[1:6, 2:66], unused=None, first=1, factor=2)
    whole[2:6, 2:66] = 2 * x[1:]
    np.testing.assert_array_equal(place.get(result), whole)


def test_empty_and_reversed_arrays(build):
    kernel, x, y = build(SCALE), rows(), np.zeros((5, 64), np.float32)
    kernel.launch(1, x[:0], y[:0], 1.0, 0, None)
    assert not y.any()
    kernel.launch(1, x[::-1], y, 1.0, 0, x)
    np.testing.assert_array_equal(y, x[::-1])


def test_a_byte_holds_two_4_bit_elements(place, build):
    x = np.arange(160, dtype=np.uint8).reshape(5, 32)
    y = place.put(np.zeros_like(x))
    build(SCALE, target_of(place), type="f4E2M1FN").launch(1, place.put(x), y, -1.0, 0, None)
    low = (place.get(y) & 15).view(float4_e2m1fn)
    np.testing.assert_array_equal(low.astype(float), -(x & 15).view(float4_e2m1fn).astype(float))
    np.testing.assert_array_equal(place.get(y), x ^ 0x88)


def read_only(array):
    array.flags.writeable = False
    return array


WRONG = [
    ({"x": rows(dtype=np.float16)}, TypeError, "x has dtype float16; expected float32"),
    ({"x": None}, TypeError, "x is None; expected a PyTorch, NumPy or DLPack array"),
    ({"x": rows()[0]}, ValueError, r"x has shape \(64,\); expected \(n, 64\)"),
    ({"x": rows(5, 32)}, ValueError, r"x has sizes \(5, 32\); @scale expects \(n = 5, 64\)"),
    ({"y": rows(6)}, ValueError, r"y has sizes \(6, 64\); @scale expects \(n = 5, 64\)"),
    ({"x": rows(5, 68)[:, 1:65]}, ValueError, "x starts at address .* a multiple of 16 bytes"),
    ({"x": rows(5, 65)[:, :64]}, ValueError, "x has a stride of 260 bytes; .* multiple of 16"),
    ({"x": rows(5, 128)[:, ::2]}, ValueError, "x has strides .* expected the last to be 1"),
    ({"y": read_only(rows())}, ValueError, "y is read-only"),
    (
        {"y": np.lib.stride_tricks.as_strided(rows(), strides=(16, 4))},
        ValueError,
        "y has strides .* do not overlap",
    ),
    ({"unused": rows()[0]}, ValueError, r"unused has shape \(64,\)"),
    ({"factor": "2"}, TypeError, "factor is a str; expected a number"),
    ({"first": 0.5}, TypeError, "first is 0.5; expected an integer"),
    ({"first": 1 << 31}, ValueError, "first is 2147483648; expected -2147483648 to"),
    ({"z": 1}, TypeError, "no argument 'z', only x, y, factor, first, unused"),
]


@pytest.mark.parametrize(("change", "error", "message"), WRONG)
def test_a_wrong_argument_is_named(build, change, error, message):
    arguments = {"x": rows(), "y": rows(), "factor": 1.0, "first": 0, "unused": None}
    with pytest.raises(error, match=message):
        build(SCALE).launch(1, **arguments | change)


def test_each_argument_is_given_once(build):
    kernel = build(SCALE)
    with pytest.raises(TypeError, match="takes 5 arguments, but got 3; missing: factor, unused"):
        kernel.launch(1, rows(), rows(), first=0)
    with pytest.raises(TypeError, match=r"takes 5 arguments, but got 6$"):
        kernel.launch(1, rows(), rows(), 1.0, 0, None, None)
    with pytest.raises(TypeError, match="x is given both by position and by name"):
        kernel.launch(1, rows(), x=rows())


def test_an_argument_may_have_a_number_for_a_name(build):
    kernel = build("func.func @numbered(%0: i32, %1: f32) { return }")
    with pytest.raises(TypeError, match="argument 1 is a str; expected a number"):
        kernel.launch(1, 0, "0")


def records():
    rng = np.random.default_rng(0)
    codes = rng.standard_normal((3, 4, 32)).astype(float8_e4m3fn)
    plain = rng.standard_normal((3, 4, 16)).astype(bfloat16)
    scales = rng.random((3, 4, 3), np.float32)[..., 1:]
    data = np.concatenate([codes.view(np.uint8), plain.view(np.uint8)], 2)
    values = np.concatenate([codes.astype(np.float32) * scales.repeat(16, 2), plain], 2)
    return data, scales, values.reshape(12, 48)


def test_records_take_an_array_for_each_plane(place, build):
    data, scales, values = records()
    slots = np.array([11, 5 + (1 << 32), -1, 12, 0], np.int64)
    out, sizes = place.put((np.ones((6, 48), np.float32), np.zeros(2, np.int32)))
    kernel = build(UNPACK, target_of(place))
    kernel.launch(1, *place.put(((data, scales), slots)), out, sizes)
    nothing = np.zeros(48)
    expected = [values[11], values[5], nothing, nothing, values[0], values[0]]
    np.testing.assert_array_equal(place.get(out), expected)
    assert place.get(sizes).tolist() == [3, 5]


def test_wrong_planes_are_named(build):
    kernel, (data, scales, _) = build(UNPACK), records()
    rest = np.zeros(1, np.int64), np.zeros((1, 48), np.float32), np.zeros(2, np.int32)
    for cache, error, message in [
        (data, TypeError, "cache has 1 arrays; expected a tuple of 2"),
        ((data[..., :48], scales), ValueError, r"cache\[0\] has rows of 48 bytes; expected 64"),
        ((data, scales[:2]), ValueError, r"cache\[1\] has shape \(2, 4, 2\); expected \(3, 4, "),
        ((data[:, :2], scales[:, :2]), ValueError, r"cache has sizes \(3, 2\); .*\(pages = 3, 4\)"),
    ]:
        with pytest.raises(error, match=message):
            kernel.launch(1, cache, *rest)


TWO_TYPES = """
!tile = tensor<16xf32>
module attributes {mla.params = {type = f32, other_type = bf16}} {
func.func private @read(%view: !mla.view<1, "type">) -> !tile {
  %c0 = arith.constant 0 : i32
  %values = mla.load %view[%c0] : !mla.view<1, "type">[i32] -> !tile
  return %values : !tile
}
func.func private @read_other(!mla.view<1, "other_type">) -> !tile
    attributes {mla.name = "read", mla.with = {type = "other_type"}}
func.func @add(%x: !mla.view<1, "type">, %y: !mla.view<1, "other_type">) {
  %c0 = arith.constant 0 : i32
  %a = func.call @read(%x) : (!mla.view<1, "type">) -> !tile
  %b = func.call @read_other(%y) : (!mla.view<1, "other_type">) -> !tile
  %sum = arith.addf %a, %b : !tile
  mla.store %sum, %x[%c0] : !tile -> !mla.view<1, "type">[i32]
  return
}
}"""


def test_one_function_serves_views_of_two_types(place, build):
    x, y = place.put((np.ones(12, np.float32), np.arange(9).astype(bfloat16)))
    build(TWO_TYPES, target_of(place)).launch(1, x, y)
    assert place.get(x).tolist() == [*range(1, 10), 1, 1, 1]
