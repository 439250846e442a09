"""mla.round and stores to narrow floats against ml_dtypes, and loads of every code."""

import ml_dtypes
import numpy as np
import pytest
from dot_kernels import DTYPES, encode
from places import TARGETS

import mla_jit

COLUMNS = 64
NARROW = [name for name, dtype in DTYPES.items() if np.dtype(dtype).itemsize == 1]
SOURCE = """
module attributes {mla.params = {type = f8E4M3FN, row_bytes = 64 : i32}} {
func.func @convert(%x: !mla.ptr, %rounded: !mla.ptr, %codes: !mla.ptr, %count: i32) {
  %c0 = arith.constant 0 : i32
  %c16 = arith.constant 16 : i32
  %c64 = arith.constant 64 : i32
  %c256 = arith.constant 256 : i32
  %row_bytes = mla.param "row_bytes" : i32
  %id = mla.program_id 0
  %first = arith.muli %id, %c16 : i32
  %rows = mla.range %first : tensor<16xi32>
  %from = mla.view %x[%count, %c64] strides [%c256] : !mla.view<2, f32>
  %wide = mla.view %rounded[%count, %c64] strides [%c256] : !mla.view<2, f32>
  %narrow = mla.view %codes[%count, %c64] strides [%row_bytes] : !mla.view<2, "type">
  %tile = mla.load %from[%rows, %c0] : !mla.view<2, f32>[tensor<16xi32>, i32] -> tensor<16x64xf32>
  %near = mla.round %tile to "type" : tensor<16x64xf32>
  mla.store %near, %wide[%rows, %c0] : tensor<16x64xf32> -> !mla.view<2, f32>[tensor<16xi32>, i32]
  mla.store %tile, %narrow[%rows, %c0]
      : tensor<16x64xf32> -> !mla.view<2, "type">[tensor<16xi32>, i32]
  return
}
}"""


def every_value(stored):
    bits = ml_dtypes.finfo(DTYPES[stored]).bits
    codes = np.arange(1 << bits).astype(np.uint8 if bits <= 8 else np.uint16)
    with np.errstate(invalid="ignore"):
        return codes.view(DTYPES[stored]).astype(np.float32)


def boundaries(stored):
    """Values and the ties between them, with their neighbours in f32, and the extremes."""
    values = every_value(stored)
    values = np.unique(np.abs(values[np.isfinite(values)])).astype(np.float64)
    values = np.append(values, 2 * values[-1] - values[-2])
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2])
    if len(points) > 1000:
        points = np.sort(points)
        points = np.concatenate([points[:200], points[::211], points[-200:]])
    points = np.append(points[points < 2.0**128], [0, 1e-45, 1e30, 3.4e38]).astype(np.float32)
    near = [np.nextafter(points, np.float32(limit)) for limit in (0, np.inf)]
    x = np.concatenate([points, *near, np.float32([np.inf, np.nan])])
    return np.resize(np.concatenate([x, -x]), (-(-2 * len(x) // COLUMNS), COLUMNS))


def rounded(x, stored):
    dtype = DTYPES[stored]
    if stored == "f8E8M0FNU":
        fraction, exponent = np.frexp(np.clip(np.abs(x), 2.0**-127, 2.0**127))
        return np.where(np.isnan(x), x, np.ldexp(np.float32(1), exponent - (fraction < 0.75)))
    if stored in NARROW:
        largest = float(ml_dtypes.finfo(dtype).max)
        x = np.clip(np.nan_to_num(x) if stored == "f4E2M1FN" else x, -largest, largest)
    with np.errstate(over="ignore"):
        return x.astype(dtype).astype(np.float32)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


def decode(codes, stored):
    if stored == "f4E2M1FN":
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], -1)
    return codes.view(DTYPES[stored]).astype(np.float32)


def build(tmp_path, source, **options):
    path = tmp_path / "kernel.mlir"
    path.write_text(source)
    return mla_jit.compile(path, **options)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("stored", [*NARROW, "bf16", "f16"])
def test_rounding_and_storing_at_every_boundary(tmp_path, stored, target):
    x = boundaries(stored)
    row_bytes = COLUMNS * ml_dtypes.finfo(DTYPES[stored]).bits // 8
    wide, codes = np.zeros_like(x), np.zeros((len(x), row_bytes), np.uint8)
    kernel = build(tmp_path, SOURCE, target=target, type=stored, row_bytes=row_bytes)
    kernel.launch(-(-len(x) // 16), x, wide, codes, len(x))
    assert_same(wide, rounded(x, stored))
    assert_same(decode(codes, stored), rounded(x, stored))


def copy_source(source, result, shape, gathers):
    """Copies a row of 256 elements, as one run or element by element."""
    index = "tensor<256xi32>" if gathers else "i32"
    return f"""func.func @copy(%x: !mla.ptr, %y: !mla.ptr) {{
      %c0 = arith.constant 0 : i32
      %c256 = arith.constant 256 : i32
      %at = {"mla.range %c0" if gathers else "arith.constant 0"} : {index}
      %from = mla.view %x[%c256] : !mla.view<1, {source}>
      %to = mla.view %y[%c256] : !mla.view<1, {result}>
      %row = mla.load %from[%at] : !mla.view<1, {source}>[{index}] -> {shape}
      mla.store %row, %to[%at] : {shape} -> !mla.view<1, {result}>[{index}]
      return
    }}"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("stored", NARROW)
def test_every_code_is_loaded_and_stored_again(tmp_path, stored, target):
    values = np.resize(every_value(stored), 256)
    codes, wide = encode(values, stored), np.zeros(256, np.float32)
    source = copy_source(stored, "f32", "tensor<256xf32>", False)
    build(tmp_path, source, target=target).launch(1, codes, wide)
    assert_same(wide, values)

    again = np.zeros_like(codes)
    source = copy_source(stored, stored, "tensor<256xf32>", stored != "f4E2M1FN")
    build(tmp_path, source, target=target).launch(1, codes, again)
    assert_same(decode(again, stored), rounded(values, stored))


@pytest.mark.parametrize("target", TARGETS)
def test_a_scalar_is_stored_in_one_byte(tmp_path, target):
    codes = np.full(256, 7, np.uint8)
    kernel = build(tmp_path, copy_source("f32", "f8E8M0FNU", "f32", False), target=target)
    kernel.launch(1, np.full(256, 0.25, np.float32), codes)
    assert codes.tolist() == [125] + [7] * 255


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("shape", "gathers"), [("i32", False), ("tensor<256xi32>", False), ("tensor<256xi32>", True)]
)
def test_i64_is_read_as_its_low_half(tmp_path, shape, gathers, target):
    x = np.random.default_rng(0).integers(-(2**63), 2**63, 256)
    y = np.zeros(256, np.int32)
    build(tmp_path, copy_source("i64", "i32", shape, gathers), target=target).launch(1, x, y)
    count = 1 if shape == "i32" else 256
    np.testing.assert_array_equal(y[:count], x[:count].astype(np.int32))
