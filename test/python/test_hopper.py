"""What only sm_90 does, in the simulator and, where PyTorch sees one, on an NVIDIA GPU."""

import os

import numpy as np
import pytest
import records
import torch
from attention import KV_FORMATS, as_pair, padded, random_call, random_extra
from places import PLACES

import mla_jit
from mla_jit._runtime import cache

# Tiles that are whole, cut short and absent, and more of them than a ring has slots.
LENGTHS = [0, 1, 32, 33, 64, 95, 128, 300, 7, 256]
HOPPERS = [
    place
    for place in PLACES
    if place.target == "sm_90" or (place.name == "cuda" and torch.version.cuda)
]


@pytest.fixture(params=HOPPERS, ids=str)
def place(request):
    return request.param


def decode_ir(call):
    variant = mla_jit.plan(**call, target="sm_90")._call.variants["decode"]
    return cache.kernel(variant).llvm_ir()


def check_in_bulk(place, lengths=LENGTHS, schedule=None, **options):
    call = random_call(
        lengths, schedule={"bulk": True, "workers": 3, **(schedule or {})}, **options
    )
    assert "cp.async.bulk.tensor" in decode_ir(call)
    place.check(**call)


@pytest.mark.parametrize("stages", [2, 3, 4])
@pytest.mark.parametrize("kv_format", KV_FORMATS)
def test_bulk_copies_of_a_contiguous_cache(place, kv_format, stages):
    check_in_bulk(place, kv_format=kv_format, schedule={"stages": stages})


@pytest.mark.parametrize("page_size", [32, 48, 64])
@pytest.mark.parametrize("addressing", ["contiguous", "indices", "table"])
@pytest.mark.parametrize("kv_format", ["bf16", "mxfp4"])
def test_bulk_copies_of_pages_with_holes(place, kv_format, addressing, page_size):
    options = {"addressing": addressing, "page_size": page_size, "holes": 0.2}
    check_in_bulk(place, kv_format=kv_format, schedule={"stages": 3}, **options)


@pytest.mark.parametrize("heads", [32, 128])
def test_bulk_copies_feed_wgmma(place, heads):
    check_in_bulk(place, [130, 64, 0, 200], heads=heads, addressing="table", page_size=64)


def test_bulk_copies_with_the_merge_in_the_same_launch(place):
    check_in_bulk(place, schedule={"fused": True})


def test_a_cache_smaller_than_a_tile(place):
    check_in_bulk(place, [3, 5])


@pytest.mark.parametrize("kv_format", ["bf16", "fp8", "mxfp4"])
@pytest.mark.parametrize("page_size", [1, 64])
def test_bulk_copies_follow_strides(place, kv_format, page_size):
    rng = np.random.default_rng(0)
    call = random_call(LENGTHS, kv_format=kv_format, page_size=page_size, schedule={"bulk": True})
    call["kv"] = tuple(padded(part, rng) for part in as_pair(call["kv"]))
    place.check(**call)


def test_a_stride_of_zero_is_left_to_the_lanes(place):
    call = random_call([100], schedule={"bulk": True})
    call["kv"] = np.broadcast_to(call["kv"][:1], call["kv"].shape)
    place.check(**call)


@pytest.mark.parametrize("page_size", [1, 16])
def test_bulk_is_harmless_where_no_tile_is_a_run(place, page_size):
    call = random_call(LENGTHS, addressing="indices", page_size=page_size, schedule={"bulk": True})
    assert "cp.async.bulk" not in decode_ir(call)
    place.check(**call)


@pytest.mark.parametrize("bulk", [False, True])
@pytest.mark.parametrize("byte", [0, 1, 127, 128, 129, 130, 200])
def test_one_mxfp4_scale_on_either_side_of_the_quick_widening(place, byte, bulk):
    """Up to byte 128 a warp multiplies once. Here one warp, in one tile, may have to do more."""
    call = random_call([100], kv_format="mxfp4", splits=1, schedule={"bulk": bulk, "stages": 3})
    assert "movmatrix" in decode_ir(call)
    call["kv_scale"][:100] = np.minimum(call["kv_scale"][:100], 127)
    call["kv_scale"][41, 5] = byte
    # The block leaves the scores alone, so that its token keeps a weight.
    call["q"][..., 5 * 32 : 6 * 32] *= 2.0 ** min(0, 127 - byte)
    place.check(**call)


@pytest.mark.parametrize("kv_format", ["bf16", "fp8", "mxfp4"])
def test_more_warps_share_the_sum_than_the_rope_can_feed(place, kv_format):
    schedule = {"warps": 8, "k_warps": 8, "tile": 64, "stages": 2}
    place.check(**random_call(LENGTHS, kv_format=kv_format, schedule=schedule))


def check_widened(place, **options):
    """Several tiles in one item, so that the narrow buffer is filled again."""
    call = random_call([200, 0, 70], heads=64, splits=1, addressing="slots", holes=0.1, **options)
    place.check(**call)
    return decode_ir(call)


@pytest.mark.parametrize(
    ("q_format", "kv_format"),
    [("fp16", "fp16"), ("fp8", "fp8"), ("fp8", "packed"), *(("bf16", f) for f in records.NAMES)],
)
def test_every_format_reaches_wgmma(place, q_format, kv_format):
    ir = check_widened(place, q_format=q_format, kv_format=kv_format)
    assert "wgmma.mma_async" in ir
    assert "llvm.nvvm.mma." not in ir


@pytest.mark.parametrize("seed", range(int(os.environ.get("MLA_TEST_SEEDS", "6"))))
def test_random_records_at_64_rows(place, seed):
    rng = np.random.default_rng(seed)
    kv_format = records.random_format(rng)
    v_width = [None, 32 * int(rng.integers(1, kv_format.width // 32 + 1))][seed % 2]
    check_widened(place, kv_format=kv_format, v_width=v_width)


@pytest.mark.parametrize(
    "schedule", [{"bulk": True}, {"tile": 32, "stages": 3}, {"stages": 1}], ids=str
)
@pytest.mark.parametrize("kv_format", ["v4", "packed_no_rope"])
def test_widening_once_with_other_schedules(place, kv_format, schedule):
    extra = random_extra([100, 65], width=512, page_size=64, addressing="table")
    call = random_call([200, 70], heads=64, kv_format=kv_format, page_size=64, extra=extra)
    tiles = {"rows": 64, "tile": 32, "warps": 8, "warp_specialize": True}
    place.check(**call, splits=1, schedule=tiles | schedule)


def test_tiles_chosen_without_widening_once_still_fit():
    call = random_call([100], heads=64, kv_format="fp8", schedule={"stages": 4})
    assert not mla_jit.plan(**call, target="sm_90").schedule["warp_specialize"]
