"""Python kernels mean what NumPy and Python mean."""

import importlib
import math
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest
from places import GPU_TARGETS

import mla_jit
import mla_jit.language as ml
from mla_jit import _core

TOOLS = Path(mla_jit.__file__).parent / "bin"


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def run(place, kernel, *arguments, grid=1, **named):
    """Gives the last argument back."""
    placed = place.put(arguments)
    kernel.launch(grid, *placed, target=place.target, **named)
    return place.get(placed[-1])


@mla_jit.kernel
def apply(x, out, *, function):
    out[...] = function(x[...])


def turned(x):
    return x.T


def in_pairs(x):
    return (x.reshape(-1, 2) * ml.arange(1, 3)).sum(1).reshape(x.shape[0], -1)


def in_pairs_in_numpy(x):
    return (x.reshape(-1, 2) * np.arange(1, 3)).sum(1).reshape(x.shape[0], -1)


def running_sums(x):
    return x.cumsum(0) + 3 * x.cumsum(1) + x.cumsum().reshape(x.shape)


def largest(x):
    return x.argmax(0)[None, :] + 100 * x.argmax(1, keepdims=True) + 10000 * x.argmax()


def parts(x):
    return x[8:16, 16:32] + x[3, :16] + x[:8, -1, None] + x[5, 7]


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("function", [turned, in_pairs, running_sums, largest, parts])
def test_tiles_are_rearranged_as_in_numpy(place, function, dtype):
    x = numbers(32, 64, dtype=dtype)
    expected = (in_pairs_in_numpy if function is in_pairs else function)(x)
    out = run(place, apply, x, np.zeros(expected.shape, dtype), function=function)
    np.testing.assert_array_equal(out, expected)


def waves(x):
    return ml.where(ml.arange(2)[:, None] == 0, ml.sin(x), ml.cos(x))


def test_sine_and_cosine(place):
    x = np.geomspace(1e-3, 2**22, 1024).astype(np.float32) * (-1) ** np.arange(1024, dtype="f4")
    x[:3] = np.inf, np.nan, 1e7
    out = run(place, apply, x, np.zeros((2, 1024), np.float32), function=waves)
    assert np.isnan(out[:, :3]).all()
    expected = [np.sin(x[3:], dtype=float), np.cos(x[3:], dtype=float)]
    np.testing.assert_allclose(out[:, 3:], expected, rtol=0, atol=2e-7)


def rounded(x):
    return x.astype("float8_e5m2") + x.astype(np.float16) * 2 + x.astype(int) * 4


def test_rounding_to_a_type(place):
    x = numbers(64) * np.float32(1.2345)
    expected = x.astype("float8_e5m2").astype("f4") + x.astype("f2").astype("f4") * 2
    out = run(place, apply, x, np.zeros_like(x), function=rounded)
    np.testing.assert_allclose(out, expected + np.trunc(x) * 4, rtol=1e-6)


@mla_jit.kernel
def product(a, b, out, *, precision):
    out[...] = ml.dot(a[...], b[...], precision=precision)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_dot_of_two_terms_keeps_16_bits(place, dtype):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((32, 64), np.float32), rng.standard_normal((64, 16)).astype(dtype)
    out = run(place, product, a, b, np.zeros((32, 16), np.float32), precision="bf16x2")
    expected = a.astype(float) @ b.astype(float)
    assert np.linalg.norm(out - expected) < 2**-16 * np.linalg.norm(expected)


@mla_jit.kernel
def scaled_product(a, b, factors, out):
    left, right = a[...] * factors[0, :16, None] * 0.3, b[...] * factors[1, :, None] / factors[0, 0]
    out[...] = 1 + left @ right.T


def test_factors_on_loaded_operands_round_nothing(place):
    a, b = numbers(16, 64, dtype="bfloat16"), numbers(32, 64, dtype="float8_e4m3fn")
    factors = np.random.default_rng(0).uniform(1, 2, (2, 32)).astype(np.float32)
    out = run(place, scaled_product, a, b, factors, np.zeros((16, 32), np.float32))
    expected = a.astype(float) @ b.astype(float).T * factors[0, :16, None] * 0.3 * factors[1]
    np.testing.assert_allclose(out, 1 + expected / factors[0, 0], rtol=1e-5, atol=1e-5)


def sign_and_size(x):
    if x == 0:
        return 0, 0.5
    if x < 0:
        return -1, -x
    return 1, x


def course(x, n, out):
    total, pair = 0, (1, 2)
    for i in range(n, -1, -2):
        sign, size = sign_and_size(x[i])
        total += sign * size / 2
        pair = pair[1], pair[0] + i
    for step in 1, 3:
        for i in range(0, n, step * n // 5):
            if 0 < i <= 5 or (x[i] != 0 and 7 // x[i] % 3 == 1):
                total -= i if x[i] > 2 else min(i, 3, n)
    out[0], out[1], out[2] = total, pair[0], divmod(-pair[1], 5)[1]
    if n > 9:
        return
    out[3] = not n


@pytest.mark.parametrize("n", [5, 20])
def test_branches_loops_and_helpers_run_as_in_python(place, n):
    x, expected = numbers(32, dtype="int32"), np.full(4, 7, np.float32)
    out = run(place, mla_jit.kernel(course), x, n, expected.copy())
    course(x, n, expected)
    np.testing.assert_array_equal(out, expected)


@mla_jit.kernel
def gather(x, rows, bias, wanted, out):
    picked = x[1, rows[:8], 3:19]
    if bias is not None:
        picked += bias[None, :16]
    if wanted:
        out[2:10, 1:17] += picked + x[0, :8, 5][:, None]


@pytest.mark.parametrize("bias", [None, numbers(16, dtype="float16")], ids=["none", "bias"])
def test_arrays_may_be_gathered_from_at_any_alignment(place, bias):
    x, rows = numbers(2, 9, 23, dtype="bfloat16"), np.int64([3, 0, 8, 8, 99, 1, 2, 5])
    out, expected = numbers(9, 19)[:, 1:], numbers(9, 19)[:, 1:]
    picked = np.where(rows[:, None] < 9, x[1, rows % 9, 3:19].astype("f4"), 0)
    expected[2:, 1:17] += (picked + (0 if bias is None else bias) + x[0, :8, 5, None])[:7]
    np.testing.assert_array_equal(run(place, gather, x, rows, bias, True, out), expected)
    np.testing.assert_array_equal(run(place, gather, x, rows, bias, False, out.copy()), out)


@mla_jit.kernel
def scale(x, factor=2, *, size=8):
    at = ml.program_id(0) * size
    x[at : at + size] *= factor


def test_arguments_go_as_in_python():
    x = np.ones(20, np.float32)
    scale.launch(3, x)
    scale.launch([3], factor=0.25, x=x)
    scale.launch((1, 1), x, 3, size=4)
    scale.launch(0, x)
    np.testing.assert_array_equal(x, [1.5] * 4 + [0.5] * 16)


def test_only_sizes_that_shape_a_tile_are_compiled_in():
    def text(kernel, *shapes, **named):
        return kernel.dialect(*(np.zeros(shape, np.float32) for shape in shapes), **named)

    assert text(scale, 20) == text(scale, 2000)
    assert text(apply, 8, 8, function=abs) != text(apply, 16, 16, function=abs)


def test_an_edited_helper_or_constant_takes_effect(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    file = tmp_path / "edited_helper.py"
    file.write_text("STEP = 1\n\ndef grow(x):\n    return x + STEP\n")
    helpers = importlib.import_module("edited_helper")

    @mla_jit.kernel
    def grow(x):
        x[0] = helpers.grow(x[0])

    x = np.zeros(1, np.int32)
    grow.launch(1, x)
    helpers.STEP = 10
    grow.launch(1, x)
    assert x[0] == 11
    file.write_bytes(b"STEP = 100\r\n\r\ndef grow(x):\r\n    return x * STEP\r\n")
    importlib.reload(helpers)
    grow.launch(1, x)
    assert x[0] == 1100


def test_a_kernel_is_kept_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("MLA_JIT_CACHE_DIR", str(tmp_path))
    scale.launch(1, np.ones(2, np.float16), size=2)
    assert len(list(tmp_path.glob("*.kernel"))) == 1


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_the_tools_make_the_same_binary_of_its_dialect(target):
    arguments, named = (numbers(8, 64), numbers(8, 64)), {"function": running_sums, "warps": 2}
    text = apply.dialect(*arguments, **named).encode()
    lowered = subprocess.check_output(
        [TOOLS / "mla-opt", f"--mla-pipeline=target={target}"], input=text
    )
    assembly = subprocess.check_output([TOOLS / "mla-translate", "--emit=asm"], input=lowered)
    assert assembly.decode() == apply.compile(*arguments, **named, target=target).assembly()


def test_names_and_paths_stay_text(tmp_path, monkeypatch):
    folder = tmp_path / 'a "quoted" \\ é $0\n'
    folder.mkdir()
    (folder / "odd_names.py").write_text("def größe(ß, é):\n    à = ß[0]\n    é[0] = à\n", "utf-8")
    monkeypatch.syspath_prepend(folder)
    kernel, out = mla_jit.kernel(importlib.import_module("odd_names").größe), np.zeros(1, "f4")
    kernel.launch(1, ß=np.float32([math.pi]), é=out, target="sm_90")
    assert out[0] == np.float32(math.pi)


def test_a_schedule_field_with_no_effect_warns():
    x = np.ones(8, np.float32)
    with pytest.warns(UserWarning, match="stages=3 has no effect on scale for gfx950") as caught:
        scale.launch(1, x, stages=3, target="gfx950")
    assert caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        scale.launch(1, x, stages=3)


def test_a_written_array_may_not_overlap_another():
    x = numbers(16)
    with pytest.raises(_core.OverlapError, match=r"out.*x"):
        apply.launch(1, x[:8], x[4:12], function=abs)


@mla_jit.kernel
def rotate_scores(q, k, weights, out):
    scores = q[...] @ k[...].T * weights[...]
    turned = ml.concatenate((-scores[:, 24:], scores[:, :24]), 1)
    out[...] = turned @ k[...] + turned.sum(0)[:16, None]


def test_a_tile_may_be_both_sliced_and_needed_whole(place):
    q, k, weights = numbers(16, 16) // 4, numbers(32, 16) // 4, numbers(32) // 4
    scores = q @ k.T * weights
    turned = np.concatenate((-scores[:, 24:], scores[:, :24]), 1)
    out = run(place, rotate_scores, q, k, weights, np.zeros_like(q))
    np.testing.assert_array_equal(out, turned @ k + turned.sum(0)[:16, None])


@mla_jit.kernel
def masked_blocks(a, b, mask, c):
    sums = ml.zeros((64, 64))
    for k in range(mask.shape[0]):
        if mask[k] >= 0:
            sums += a[:64, k * 32 : k * 32 + 32] @ b[mask[k]]
    c[:64, :64] = sums


@pytest.mark.filterwarnings("ignore:.*has no effect")
@pytest.mark.parametrize("schedule", [{"stages": 3}, {"stages": 2, "bulk": True}])
def test_a_skipped_block_adds_nothing(place, schedule):
    a, b = np.ones((64, 160), "bfloat16"), np.ones((2, 32, 64), "bfloat16")
    a[:, 32:64], b[1] = np.nan, 2
    arrays = place.put((a, b, np.array([1, -1, 0, 1, -7], np.int32), np.zeros((64, 64), "f")))
    masked_blocks.launch(1, *arrays, target=place.target, **schedule)
    assert (place.get(arrays[-1]) == 32 * 5).all()


@mla_jit.kernel
def outer(a, b, c):
    c[:256, :256] = a[:256, :16] @ b[:16, :256]


def test_a_result_may_be_larger_than_shared_memory(place):
    a = (np.arange(256 * 16).reshape(256, 16) % 7).astype("bfloat16")
    arrays = place.put((a, a.T.copy(), np.zeros((256, 256), np.float32)))
    outer.launch(1, *arrays, target=place.target, warps=8)
    assert (place.get(arrays[-1]) == a.astype("f") @ a.astype("f").T).all()


@mla_jit.kernel
def double(x):
    x[:64] = x[:64] * 2


def test_whole_pieces_are_compiled_in_and_checked(place):
    for size in (64, 40, 43, 64):
        memory = place.put(np.ones(80, np.float32))
        double.launch(1, memory[:size], target=place.target)
        assert place.get(memory).tolist() == [2] * size + [1] * (80 - size)
    compiled = double.compile(memory[:40], target=place.target)
    with pytest.raises(ValueError, match="expects the last to be a multiple of 4"):
        compiled.launch(1, memory[:43])
