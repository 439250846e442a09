"""Each option that tells one engine's writer from another, on a block where it matters."""

import numpy as np
import pytest
from records import E4M3

import mla_jit
from mla_jit import Format, Scales, Segment, quantize

FNUZ = "float8_e4m3fnuz"
FLUSH = {"least": 2**-4, "zero": 1, "flush": True}


def written(place, values, form, scale=None):
    """The record of a row that starts with `values`: append's, and quantize's."""
    rows = np.zeros((1, form.width), np.float32)
    rows[0, : len(values)] = values
    kv = place.put(np.zeros((1, form.columns), np.uint8))
    call = place.put((rows, np.arange(1)))
    mla_jit.append(kv, *call, kv_format=form, kv_scale=scale, target=place.target)
    whole, _ = quantize.cache(place.put(rows), form, scale=scale)
    return [place.get(each)[0].view(np.uint8) for each in (kv, whole)]


@pytest.mark.parametrize(
    ("dtype", "fields", "values", "scale", "quotients"),
    [
        # Beside -10, an f32 logarithm has no room for 2^-23. Beside 0, it has.
        (E4M3, {}, [448 * 2**-10 * (1 + 2**-23)], 2**-9, [224]),
        (E4M3, {"rule": "log2"}, [448 * 2**-10 * (1 + 2**-23)], 2**-10, [448]),
        (E4M3, {"rule": "log2"}, [448 * 2**-10 * (1 + 2**-20)], 2**-9, [224]),
        (E4M3, {"rule": "log2"}, [448 * (1 + 2**-23)], 2, [224]),
        (E4M3, {"rule": "log2"}, [448], 1, [448]),
        (E4M3, FLUSH | {"flush": False}, [14, -1], 2**-4, [224, -16]),
        (E4M3, FLUSH, [14, -1], 1, [0, 0]),
        (E4M3, FLUSH, [15, -1], 2**-4, [240, -16]),
        (E4M3, {"rule": "nearest"}, [1, 0.4815], 1 / 448, [448, 208]),
        (E4M3, {"rule": "nearest", "precision": "bfloat16"}, [1, 0.4815], 146 / 2**16, [448, 224]),
        (FNUZ, {}, [230], 1, [224]),
        (FNUZ, {"top": 224}, [230], 2, [112]),
        (E4M3, {"rule": "nearest"}, [0], 2**-126, [0]),
        (E4M3, {"rule": "nearest", "least": 0}, [0], 0, [np.nan]),
        (E4M3, {"rule": "reciprocal", "least": 0}, [0], 0, [-448]),
    ],
    ids=str,
)
def test_a_blocks_scale(place, dtype, fields, values, scale, quotients):
    form = Format("block", [Segment(32, dtype, Scales("float32", 32, **fields))])
    for record in written(place, values, form):
        assert record[32:].view(np.float32) == np.float32(scale)
        np.testing.assert_array_equal(record[: len(values)].view(dtype).astype(float), quotients)


@pytest.mark.parametrize(("reciprocal", "quotient"), [(False, 1.25), (True, 1.375)])
def test_a_reciprocal_breaks_a_tie(place, reciprocal, quotient):
    form = Format("plain", [Segment(32, E4M3)], reciprocal=reciprocal)
    for record in written(place, [1.3125 * 15], form, scale=15.0):
        assert record[:1].view(E4M3) == quotient
