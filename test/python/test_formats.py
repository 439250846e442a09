"""Formats as data: the named ones, a user's own, and caches that do not fit theirs."""

import dataclasses
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from records import E2M1, E4M3, E8M0, NAMES, read_cache, width_of

import mla_jit
from mla_jit import Format, Scales, Segment, quantize
from mla_jit._attention import formats

PAGE = (Path(__file__).parents[2] / "docs" / "formats.md").read_text()


def test_the_manual_lists_each_format_with_its_sizes():
    listed = re.findall(r"^\| `(\w+)` \| (\w+) \| (\w+) \|", PAGE, re.MULTILINE)
    assert [name for name, _, _ in listed] == list(formats.NAMES) == NAMES
    for name, values, size in listed:
        form = Format.named(name.upper())
        in_bytes = {"D": form.width, "2D": 2 * form.width}.get(size) or int(size)
        assert (str(form.width) if not form.is_plain else "D", form.token_bytes) == (
            values,
            in_bytes,
        )


def test_the_manual_adds_a_format_in_twelve_lines():
    (code,) = re.findall(r"## A format of your own\n.*?```python\n(.*?)```", PAGE, re.DOTALL)
    assert len(code.splitlines()) <= 12
    exec(code, names := {})
    form, rows, q = names["mine"], names["rows"], names["q"]
    assert form.segments not in [known.segments for known in formats.FORMATS.values()]
    stored = read_cache(names["kv"], None, form).reshape(-1, form.width)[: len(rows)]
    assert np.linalg.norm(stored - rows) < 0.12 * np.linalg.norm(rows)
    weights = np.exp(q[0].astype(float) @ stored.T / form.width**0.5)
    expected = weights / weights.sum(axis=1, keepdims=True) @ stored[:, :512]
    assert np.linalg.norm(names["out"][0] - expected) < 8e-3 * np.linalg.norm(expected)


def test_the_manuals_other_examples_run():
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.split("## A format of")[0], re.DOTALL):
        exec(code, names)
    assert read_cache(names["kv"], None, "v4").any(axis=-1).sum() == 2
    assert names["flashmla_v4"].segments[0].scales.least == 2**-13


def test_fields_follow_each_other_unless_they_are_placed():
    segments = [Segment(96, E2M1, Scales(E8M0, 32)), Segment(32, "bfloat16")]
    form = Format("mine", segments)
    assert [(s.offset, s.scales and s.scales.offset) for s in form.segments] == [
        (0, 48),
        (52, None),
    ]
    assert (form.width, form.columns, form.token_bytes) == (128, 116, 116)
    same = Format("mine", form.segments, row_bytes=116)
    assert {form, same, pickle.loads(pickle.dumps(form))} == {form}
    assert form != Format("mine", segments, row_bytes=128)
    with pytest.raises(dataclasses.FrozenInstanceError):
        form.name = "other"


def scaled(dtype=E8M0, block=32, *rest, **fields):
    return Segment(64, E4M3, Scales(dtype, block, *rest, **fields))


@pytest.mark.parametrize(
    ("segments", "sizes", "message"),
    [
        ([], (), "segments has 0 entries"),
        (Segment(64, E4M3), (), "segments is Segment(count=64"),
        ([(64, E4M3)], (), "segments[0] is (64, 'float8_e4m3fn'); expected a Segment"),
        ([Segment(40, E4M3)], (), "segments[0].count is 40; expected a multiple of 16"),
        ([Segment(64.0, E4M3)], (), "segments[0].count is 64.0; expected an integer"),
        ([Segment(64, "int8")], (), "segments[0].dtype is 'int8'; expected 'bfloat16' or"),
        ([Segment(64, "float16", offset=1)], (), "segments[0].offset is 1; expected a multiple"),
        ([Segment(64, E4M3, offset=-16)], (), "segments[0].offset is -16; expected 0 to"),
        ([Segment(64, E4M3, 32)], (), "segments[0].scales is 32; expected Scales or None"),
        ([Segment(64, "float16", Scales(E8M0, 32))], (), "as it has scales"),
        ([scaled(E2M1)], (), "segments[0].scales.dtype is 'float4_e2m1fn'"),
        ([scaled(block=48)], (), "segments[0].scales.block is 48; expected a power of two"),
        ([scaled(block=128)], (), "segments[0].scales.block is 128; expected 16 to 64"),
        ([scaled(place="after")], (), "segments[0].scales.place is 'after'"),
        ([scaled(rule="nearest")], (), "segments[0].scales.rule is 'nearest'; expected 'up' or"),
        ([scaled(block=16, interleave=3)], (), "segments[0].scales.interleave is 3"),
        ([scaled(least=1e-4)], (), "segments[0].scales.least is 0.0001; expected a power of two"),
        (
            [scaled(least=0)],
            (),
            "segments[0].scales.least is 0; expected at least 2**-127, as only",
        ),
        ([scaled(flush="yes")], (), "segments[0].scales.flush is 'yes'; expected True or False"),
        (
            [scaled(top=449)],
            (),
            "segments[0].scales.top is 449; expected 1 to 448, for float8_e4m3",
        ),
        ([scaled(precision="int8")], (), "scales.precision is 'int8'; expected 'bfloat16' or None"),
        ([scaled(precision="bfloat16")], (), "'nearest' or 'reciprocal', as precision is given"),
        ([scaled()], (0, 0, True), "reciprocal is True; expected False, as only plain fp8"),
        ([scaled()], (0, 0, "no"), "reciprocal is 'no'; expected True or False"),
        ([scaled(zero=0)], (), "segments[0].scales.zero is 0; expected at least"),
        ([scaled(offset=63)], (), "offset is 63; expected its 2 bytes not to overlap segments[0],"),
        ([scaled(place="page"), scaled(place="array")], (), "segments[1].scales.place is 'array'"),
        ([scaled(place="page"), scaled(E4M3, place="page")], (), "segments[1].scales.dtype is"),
        ([scaled()], (64,), "row_bytes is 64; expected at least 66, to hold segments[0].scales"),
        ([scaled("float32")], (74,), "row_bytes is 74; expected a multiple of 4"),
        ([scaled()], (0, 8), "scale_bytes is 8; expected 0"),
    ],
)
def test_a_bad_format_names_its_field(segments, sizes, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        Format("bad", segments, *sizes)


def data(*shape, dtype=np.uint8):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("kv", "kv_format", "width", "message"),
    [
        (data(4, 528), None, 512, "such as 'packed_no_rope' or 'v41' or 'v41_planar'"),
        (data(4, 288), None, 512, "such as 'v41_fp4' or 'v41_fp4_planar'"),
        (data(4, 576), None, 576, "such as 'fp8' or 'fp8_fnuz' or 'fp8_e5m2'"),
        (data(4, 584), None, 576, "for rows of 576 values (v4 has 512)"),
        (data(4, 500), None, 576, "last dimension 500; expected 288 (mxfp4) or 656 (packed)"),
        (data(4, 584), "v5", 512, "kv_format is 'v5'; expected one of bf16, fp16"),
        (data(4, 584), "v4", 576, "kv_format is v4, whose rows have 512 values; expected 576"),
        (data(4, 576), "v4", 512, "kv has last dimension 576; expected 584 for v4"),
        (data(4, 584, dtype="f2"), "v4", 512, "kv has dtype float16; expected uint8"),
        ((data(4, 528), data(4, 128)), "packed", 576, "kv is a pair; expected one array"),
        (data(4, 3, 584), "v4", 512, "kv has a stride of 1752 bytes; expected a multiple of 16"),
        (data(4, 2, 592)[..., :584], "v4", 512, "expected each page to be contiguous for v4"),
        (data(4, 288), "mxfp4", 576, "kv_scale is None; expected e8m0 bytes of shape (at least 4,"),
    ],
)
def test_a_cache_that_does_not_fit(kv, kv_format, width, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        mla_jit.append(kv, data(1, width, dtype="bfloat16"), np.arange(1), kv_format=kv_format)


@pytest.mark.parametrize("dtype", ["int8", E4M3])
def test_a_named_format_takes_an_engines_dtype_for_bytes(dtype):
    rows = np.random.default_rng(0).standard_normal((4, width_of("v4")), np.float32)
    kv = data(2, 2, 1, 584, dtype=dtype)
    mla_jit.append(kv, rows, np.arange(4), kv_format="v4")
    assert (kv.view(np.uint8) == quantize.cache(rows.reshape(2, 2, 1, -1), "v4")[0]).all()


def test_block_scales_may_have_the_caches_dimensions():
    form = Format("apart", [scaled("float32", place="array"), Segment(32, "bfloat16")])
    rows = np.random.default_rng(0).standard_normal((6, 2, 96), np.float32)
    kv, scales = (data(2, 3, 2, 64), data(2, 3, 2, 64)), data(2, 3, 2, 2, dtype="f")
    mla_jit.append(kv, rows, np.arange(6), kv_format=form, kv_scale=scales)
    expected = read_cache(*quantize.cache(rows.reshape(2, 3, 2, 96), form), form)
    np.testing.assert_array_equal(read_cache(kv, scales, form), expected)
