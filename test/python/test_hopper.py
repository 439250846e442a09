"""What only sm_90 does, in the simulator and, where PyTorch sees one, on an NVIDIA GPU."""

import numpy as np
import pytest
import torch
from attention import KV_FORMATS, as_pair, padded, random_call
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
