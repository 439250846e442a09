"""The writers of the KV formats."""

import ml_dtypes
import numpy as np
import pytest
from attention import KV_FORMATS, encode, values_of
from places import TORCH_PLACES
from records import NAMES, random_format, read_cache, width_of

from mla_jit import quantize


def random_rows(magnitude=1.0):
    return np.random.default_rng(0).standard_normal((3, 5, 576), np.float32) * magnitude


@pytest.mark.parametrize("magnitude", [1e-30, 1.0, 1e30])
@pytest.mark.parametrize(
    ("form", "error"), [("fp8", 0.04), ("fp8_fnuz", 0.04), ("packed", 0.04), ("mxfp4", 0.15)]
)
def test_values_come_back(form, error, magnitude):
    rows = random_rows(magnitude)
    back = values_of(*encode(rows, form)).reshape(rows.shape)
    assert np.linalg.norm(back - rows) < error * np.linalg.norm(rows.astype(float))


@pytest.mark.parametrize("form", KV_FORMATS[2:])
def test_zeros_and_no_rows(form):
    assert not values_of(*encode(np.zeros((2, 576)), form)).any()
    assert len(encode(np.zeros((0, 576)), form)[0]) == 0


@pytest.mark.parametrize("form", KV_FORMATS[2:])
def test_a_nan_spoils_only_its_own_row(form):
    rows = random_rows()[0]
    rows[1, 7] = np.nan
    back = values_of(*encode(rows, form))
    assert np.isnan(back).any(axis=1).tolist() == [False, True, False, False, False]


@pytest.mark.parametrize("place", TORCH_PLACES, ids=str)
@pytest.mark.parametrize("form", KV_FORMATS[2:])
def test_pytorch_writes_what_numpy_does(place, form):
    # A peak of 448 x 240 makes both fp8 scales exact, however a device divides.
    rows = np.clip(random_rows(1e4), -107520, 107520)
    rows[0, 0, 0] = 107520
    ours, theirs = encode(rows, form), encode(place.put(rows), form)
    theirs = [None if array is None else place.get(array) for array in theirs]
    np.testing.assert_allclose(values_of(*theirs), values_of(*ours), rtol=1e-6)


def test_mxfp4_rounds_to_the_nearest_code_and_ties_to_even():
    rows = np.resize(np.arange(-55, 56, dtype=np.float32) / 8, (4, 576))
    rows[:, ::32] = 6
    codes, scales = quantize.mxfp4(rows)
    assert (scales == 127).all()
    nearest = np.clip(rows, -6, 6).astype(ml_dtypes.float4_e2m1fn).astype(float)
    np.testing.assert_array_equal(values_of(codes, scales), nearest)


@pytest.mark.parametrize(
    ("peak", "byte"), [(0, 0), (1, 125), (1.74, 125), (1.75, 126), (2.0**-130, 0), (3e38, 253)]
)
def test_mxfp4_scales(peak, byte):
    assert (quantize.mxfp4(np.full(576, peak, float))[1] == byte).all()


def test_a_given_fp8_scale_saturates():
    for encoding, largest in (("e4m3fn", 448), ("E4M3FNUZ", 240)):
        stored, scale = quantize.fp8(np.array([1.0, 1e9, -np.inf]), encoding=encoding, scale=0.5)
        assert stored.astype(float).tolist() == [2, largest, -largest]
        assert scale.tolist() == [0.5]


def test_bad_arguments():
    rows = random_rows()
    for work, message in (
        (lambda: quantize.fp8(rows, encoding="e3m4"), "encoding is 'e3m4'; expected 'e4m3fn'"),
        (lambda: quantize.fp8(rows, scale=0), "scale is 0; expected a positive"),
        (lambda: quantize.fp8(rows, scale=rows), "expected one element"),
        (lambda: quantize.fp8([1.0]), "values is a list; expected a NumPy array"),
        (lambda: quantize.mxfp4(rows[..., :512]), r"expected \(\.\.\., 576\)"),
        (lambda: quantize.packed_fp8(rows.astype(int)), "values has dtype int64"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            work()


def relative_error(values, kv_format):
    back = read_cache(*quantize.cache(values, kv_format), kv_format)
    return np.linalg.norm(back - values) / np.linalg.norm(values)


@pytest.mark.parametrize("kv_format", NAMES)
@pytest.mark.parametrize("shape", [(6,), (2, 3), (2, 3, 2)])
def test_a_cache_of_each_format_holds_its_values(kv_format, shape):
    values = np.random.default_rng(0).standard_normal((*shape, width_of(kv_format, plain=160)))
    bound = {"bf16": 0.003, "fp16": 0.0003, "fp8_e5m2": 0.06}.get(kv_format, 0.03)
    assert relative_error(values, kv_format) < (0.125 if "fp4" in kv_format else bound)


@pytest.mark.parametrize("place", TORCH_PLACES, ids=str)
def test_random_formats_hold_their_values_in_both_libraries(place):
    rng = np.random.default_rng(0)
    for form in (random_format(rng) for _ in range(100)):
        values = rng.standard_normal((2, 3, 2, form.width), np.float32)
        assert relative_error(values, form) < 0.16
        scale = 0.37 if form.takes_factor else None
        ours = quantize.cache(values, form, scale=scale)
        theirs = quantize.cache(place.put(values), form, scale=scale)
        for array, tensor in zip(ours, theirs, strict=True):
            assert array is tensor or array.tobytes() == place.get(tensor).tobytes()


@pytest.mark.parametrize(
    ("kv_format", "byte", "peak", "expected"),
    [
        ("v4", 576, 448, 127),
        ("v4", 576, 448.0001, 128),
        ("v4", 576, 0, 105),
        ("v41", 512, 1e-9, 114),
        ("mxfp4_no_rope", 256, 6.001, 128),
        ("mxfp4_no_rope", 256, 1e-40, 1),
        ("mxfp4_no_rope", 256, 0, 127),
        ("mxfp4_no_rope", 0, -0.0, 0),
        ("v41_fp4", 0, -0.0, 0x88),
        ("v41_fp4", 256, 0, 0x01),
        ("v41_fp4", 256, 6.7, 0x39),
        ("v41_fp4", 256, 1e9, 0x7E),
    ],
)
def test_the_writers_rules(kv_format, byte, peak, expected):
    assert quantize.cache(np.full((1, 512), peak, np.float32), kv_format)[0][0, byte] == expected


def test_nvfp4_keeps_the_sign_of_zero_only_in_its_rope_part():
    record = quantize.cache(np.full((1, 576), -0.0), "nvfp4")[0][0]
    assert (record[0], record[256]) == (0, 0x80)


def test_the_floors_of_packed():
    zeros = np.zeros((1, 576))
    assert quantize.cache(zeros, "packed")[0][0, 512:516].view(np.float32) == 2.0**-13
    assert quantize.packed_fp8(zeros)[0, 512:516].view(np.float32) == 2.0**-126


def test_pages_of_v4_are_padded_apart():
    kv, _ = quantize.cache(np.zeros((3, 64, 1, 512)), "v4")
    assert (kv.shape, kv.strides[:2]) == ((3, 64, 1, 584), (65 * 576, 584))


def test_bad_arguments_for_a_cache():
    rows = random_rows()
    for work, message in (
        (lambda: quantize.cache(rows, "v4"), "whose rows have 512 values; expected 576"),
        (lambda: quantize.cache(rows[0, 0], "bf16"), r"values has shape \(576,\); expected"),
        (lambda: quantize.cache(rows, "packed", scale=1), "packed takes no scale"),
        (lambda: quantize.cache(rows[..., :9], "fp8"), "rows have 9 values; expected a multiple"),
    ):
        with pytest.raises(ValueError, match=message):
            work()
