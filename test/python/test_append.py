"""`append` writes the bytes that `quantize.cache` does, and no others."""

import numpy as np
import pytest
import records
import torch
from places import CPU, HOST_PLACES
from records import E2M1, E4M3, E8M0, NAMES, PLAIN, read_cache, width_of

import mla_jit
from mla_jit import Format, Scales, Segment, quantize

FILL = 0x5A


def hard_rows(rng, shape, dtype="bfloat16"):
    """Blocks of every magnitude, with ties, zeros of both signs, and subnormals."""
    *outer, width = shape
    blocks = (*outer, width // 16, 16)
    exponents = rng.integers(-24, 8, (*outer, 1, 1)) + rng.integers(-2, 3, (*blocks[:-1], 1))
    values = rng.standard_normal(blocks)
    values = np.where(rng.random((*outer, 1, 1)) < 0.4, np.round(values * 8) / 4, values)
    values = (values * 2.0**exponents).reshape(-1, width)
    values[0, : width // 2] *= 0
    values[1] *= 2.0**-120
    return values.reshape(shape).astype(dtype)


def write(values, kv_format):
    takes_factor = kv_format in PLAIN and "8" in kv_format
    takes_factor |= isinstance(kv_format, Format) and kv_format.takes_factor
    return quantize.cache(values, kv_format, scale=0.37 if takes_factor else None)


def rotate(rows, positions, cos_sin, interleaved):
    rope = cos_sin.shape[1]
    cos, sin = np.split(cos_sin[positions, None].astype(np.float32), 2, axis=-1)
    columns = np.arange(-rope, 0)
    first, second = columns.reshape(-1, 2).T if interleaved else columns.reshape(2, -1)
    x1, x2 = rows[..., first].astype(np.float32), rows[..., second].astype(np.float32)
    rotated = rows.copy()
    rotated[..., first], rotated[..., second] = x1 * cos - x2 * sin, x2 * cos + x1 * sin
    return rotated


def angles(rng, rope, dtype="float32"):
    turns = rng.uniform(0, 7, (30, rope // 2))
    return np.hstack([np.cos(turns), np.sin(turns)]).astype(dtype)


def assert_same_bytes(found, expected):
    if expected is not None:
        np.testing.assert_array_equal(found.view(np.uint8), expected.view(np.uint8))


def check(place, rng, kv_format, rows, index_type="int64", split=None, **rope):
    """Appends rows of (tokens, KV heads, D) to a cache that holds other values."""
    tokens, heads, width = rows.shape
    before = rng.standard_normal((tokens, 3, heads, width)).astype(rows.dtype)
    slots = rng.permutation(3 * tokens)[:tokens].astype(index_type)
    slots[-1] = -1
    after = before.copy()
    after.reshape(-1, heads, width)[slots[:-1]] = (rotate(rows, **rope) if rope else rows)[:-1]
    kv, kv_scale = place.put(write(before, kv_format))
    given = rows if split is None else tuple(np.split(rows, [split], axis=-1))
    mla_jit.append(
        kv,
        *place.put((given, slots)),
        kv_format=kv_format,
        kv_scale=kv_scale,
        target=place.target,
        **place.put(rope),
    )
    expected, expected_scale = write(after, kv_format)
    assert_same_bytes(place.get(kv), expected)
    assert_same_bytes(None if kv_scale is None else place.get(kv_scale), expected_scale)


@pytest.mark.parametrize("kv_format", NAMES)
def test_every_format(place, kv_format):
    rng = np.random.default_rng(0)
    check(place, rng, kv_format, hard_rows(rng, (19, 1, width_of(kv_format))))


@pytest.mark.parametrize(
    ("kv_format", "interleaved", "dtype", "table_type", "split"),
    [
        ("bf16", False, "bfloat16", "bfloat16", 512),
        ("fp8", True, "float16", "float16", None),
        ("packed", False, "float32", "float32", None),
        ("v4", True, "bfloat16", "float32", 448),
        ("v41", True, "float32", "float32", None),
    ],
)
def test_rope_and_several_heads(place, kv_format, interleaved, dtype, table_type, split):
    rng = np.random.default_rng(1)
    rows = hard_rows(rng, (7, 3, width_of(kv_format)), dtype)
    rope = {"positions": rng.integers(30, size=7), "cos_sin": angles(rng, 64, table_type)}
    check(place, rng, kv_format, rows, "int32", split, interleaved=interleaved, **rope)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_over_the_whole_row(place, interleaved):
    rng = np.random.default_rng(4)
    rope = {"positions": rng.integers(30, size=5), "cos_sin": angles(rng, 512)}
    check(place, rng, "v41", hard_rows(rng, (5, 1, 512)), interleaved=interleaved, **rope)


@pytest.mark.parametrize("seed", range(8))
def test_random_formats(place, seed):
    rng = np.random.default_rng([seed, *place.name.encode()])
    kv_format = records.random_format(rng)
    dtype = rng.choice(["bfloat16", "float16", "float32"])
    rows = hard_rows(rng, (rng.integers(3, 12), rng.integers(1, 4), kv_format.width), dtype)
    rope = {}
    if seed % 2:
        rope = {
            "positions": rng.integers(30, size=len(rows), dtype=np.int32),
            "cos_sin": angles(rng, rng.choice([16, 32])),
            "interleaved": seed % 4 == 1,
        }
    check(place, rng, kv_format, rows, rng.choice(["int32", "int64"]), **rope)


@pytest.mark.parametrize(
    "options",
    [
        {"rule": "log2", "top": 224},
        {"least": 2**-20, "zero": 1, "flush": True},
        {"rule": "nearest", "precision": "bfloat16"},
        {"rule": "reciprocal", "least": 0},
    ],
    ids=str,
)
def test_other_writers_options(place, options):
    rng = np.random.default_rng(5)
    rows = hard_rows(rng, (12, 1, 128), "float32")
    check(place, rng, Format("other", [Segment(128, E4M3, Scales("float32", 32, **options))]), rows)


def test_values_that_are_not_finite(place):
    scales = Scales(E8M0, 32), Scales(E4M3, 32, rule="nearest")
    form = Format("mixed", [Segment(64, E4M3, scales[0]), Segment(64, E2M1, scales[1])])
    rows = np.ones((5, 128), np.float32)
    rows[range(5), [0, 0, 64, 64, 64]] = np.nan, -np.inf, np.nan, np.inf, 1e38
    kv = place.put(np.zeros((5, form.columns), np.uint8))
    mla_jit.append(kv, *place.put((rows, np.arange(5))), kv_format=form, target=place.target)
    found = read_cache(place.get(kv), None, form)
    assert np.isnan(found).sum(axis=1).tolist() == [1, 0, 32, 32, 0]
    assert (found[1, 0], found[4, 64]) == (-1.75, 6 * 448)
    np.testing.assert_array_equal(found, read_cache(*quantize.cache(rows, form), form))


def test_slots_outside_the_cache_are_skipped(place):
    pool = place.put(np.zeros((4, 2, 64), "bfloat16"))
    slots = np.array([-1, -2, 4, 2**31 - 1, 2**31, 2**32 + 1, -(2**32), 3])
    rows = np.ones((8, 64), "bfloat16")
    mla_jit.append(pool[1:3], *place.put((rows, slots)), target=place.target)
    assert np.flatnonzero(place.get(pool).reshape(8, 64).any(axis=1)).tolist() == [5]


def test_a_position_outside_the_table_gives_nan(place):
    kv = place.put(np.zeros((4, 64), "bfloat16"))
    call = {
        "rows": np.ones((4, 64), "bfloat16"),
        "slots": np.arange(4),
        "positions": np.array([1, 2, -1, 2**32]),
        "cos_sin": np.ones((2, 32), np.float32),
    }
    mla_jit.append(kv, **place.put(call), target=place.target)
    assert np.isnan(place.get(kv)).sum(axis=1).tolist() == [0, 32, 32, 32]


@pytest.mark.parametrize("place", HOST_PLACES, ids=str)
def test_only_the_pad_among_scales_is_cleared(place):
    form = Format("padded", [Segment(64, E4M3, Scales(E8M0, 32, "page", 1))], 80, 8)
    kv = np.full((1, 2, form.columns), FILL, np.uint8)
    mla_jit.append(kv, np.ones((1, 64), "f"), np.array([1]), kv_format=form, target=place.target)
    page = [FILL] * 80 + [0x78] * 64 + [FILL] * 24 + [0, 119, 119, 0, 0, 0, 0, 0]
    assert kv.ravel().tolist() == page


def test_a_pair_of_caches_and_a_scale_that_changes(place):
    rows = np.random.default_rng(2).standard_normal((4, 160)).astype("bfloat16")
    kv = place.put((np.zeros((2, 2, 128), np.uint8), np.zeros((2, 2, 32), np.uint8)))
    for scale in (0.5, 0.01, 3):
        call = place.put((rows, np.arange(4)))
        mla_jit.append(kv, *call, kv_format="FP8", kv_scale=scale, target=place.target)
        found = np.concatenate([place.get(part) for part in kv], axis=-1).reshape(4, 160)
        assert_same_bytes(found, quantize.fp8(rows, scale=scale)[0])


def test_an_empty_rope_part():
    rng = np.random.default_rng(3)
    check(CPU, rng, "packed_no_rope", hard_rows(rng, (3, 1, 512)), split=512)


def test_no_tokens(place):
    kv = place.put(np.zeros((2, 656), np.uint8))
    call = place.put((np.zeros((0, 576), "bfloat16"), np.zeros(0, np.int32)))
    mla_jit.append(kv, *call, target=place.target)
    assert not place.get(kv).any()


def test_a_warm_call_reads_new_values(place):
    """On a GPU, that call is a graph's replay."""
    kv = place.put(np.zeros((3, 2, 1, 656), np.uint8))
    rows, slots = place.put((np.ones((2, 576), "bfloat16"), np.array([-1, -1])))

    def step():
        mla_jit.append(kv, rows, slots, target=place.target)

    step()
    replay = step
    if place.name == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        replay = graph.replay
    place.write(slots, [4, 1])
    replay()
    assert read_cache(place.get(kv)).sum(axis=-1).ravel().tolist() == [0, 576, 0, 0, 576, 0]


def zeros(*shape, dtype="bfloat16"):
    return np.zeros(shape, dtype)


ROPE = {"positions": np.arange(2), "cos_sin": zeros(9, 64)}
FP8_CACHE = {"kv": zeros(4, 576, dtype=E4M3)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows": zeros(2, 576, dtype=E4M3)}, "rows has dtype float8_e4m3fn; expected bfloat16"),
        ({"rows": zeros(576)}, r"rows has shape \(576,\); expected \(tokens, width\)"),
        ({"rows": zeros(2, 570)}, "a width that is a multiple of 16"),
        ({"rows": zeros(2, 4096)}, "rows have 4096 values; expected at most 2048"),
        ({"rows": zeros(2, 512)}, "kv of dtype bfloat16 has last dimension 576; expected 512"),
        ({"rows": zeros(2, 2, 576)}, "rows has 2 KV heads; expected 1, like kv"),
        ({"rows": [zeros(2, 576)]}, "rows is a sequence of 1"),
        ({"rows": (zeros(2, 512), zeros(3, 64))}, r"rows\[1\] has shape \(3, 64\); expected the"),
        ({"rows": (zeros(2, 512), zeros(2, 64, dtype="f"))}, r"rows\[1\] has dtype float32"),
        ({"slots": np.arange(3)}, r"slots has shape \(3,\); expected \(2,\)"),
        ({"slots": np.zeros(2)}, "slots has dtype float64; expected int32 or int64"),
        ({"slots": [0, 1]}, "slots is a list"),
        ({"kv": np.broadcast_to(zeros(576), (4, 576))}, "kv is read-only"),
        ({"kv_scale": 1.0}, "kv_scale is given; expected None"),
        (FP8_CACHE, "kv_scale is None; expected a float"),
        (FP8_CACHE | {"kv_scale": 0}, "kv_scale is 0.0; expected a positive"),
        (FP8_CACHE | {"kv_scale": np.nan}, "kv_scale is nan; expected a finite"),
        (ROPE | {"cos_sin": None}, "cos_sin is None; expected an array, as positions is given"),
        (ROPE | {"positions": None}, "positions is None; expected an array, as cos_sin is given"),
        (ROPE | {"cos_sin": zeros(9, 48)}, "a rope width that is a power of two"),
        (ROPE | {"rows": (zeros(2, 544), zeros(2, 32))}, r"expected \(positions, 32\)"),
        (ROPE | {"interleaved": "yes"}, "interleaved is 'yes'; expected True or False"),
        ({"kv_format": ["bf16"]}, "kv_format is a list; expected a name or a Format"),
        ({"target": "sm_70"}, "target is 'sm_70'"),
    ],
)
def test_bad_arguments(changes, message):
    call = {"kv": zeros(4, 576), "rows": zeros(2, 576), "slots": np.arange(2), "target": CPU.target}
    with pytest.raises((ValueError, TypeError), match=message):
        mla_jit.append(**call | changes)


def test_rows_may_not_lie_in_the_cache():
    kv = zeros(4, 576)
    with pytest.raises(ValueError, match="overlap"):
        mla_jit.append(kv, kv[:2], np.array([1, 2]))
