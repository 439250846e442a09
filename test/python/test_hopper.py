"""What only sm_90 does, in the simulator and, where PyTorch sees one, on an NVIDIA GPU."""

import itertools
import os
import re
from dataclasses import replace

import numpy as np
import pytest
import records
import torch
from attention import (
    BOUND,
    KV_FORMATS,
    as_pair,
    encode,
    padded,
    random_call,
    random_extra,
    reference,
)
from nvidia_tools import assemble, decode_kernel
from places import PLACES

import mla_jit
from mla_jit._attention import variants

pytestmark = pytest.mark.usefixtures("wide_tiles")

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
    return decode_kernel(call, "sm_90").llvm_ir()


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
@pytest.mark.parametrize("byte", [0, 1, 127, 133, 134, 135, 200])
def test_one_mxfp4_scale_on_either_side_of_the_quick_widening(place, byte, bulk):
    """Up to byte 133 a warp multiplies once. Here one warp, in one tile, may have to do more."""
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


def check_partitioned(place, heads=64, **options):
    """More tiles in one item than a channel has slots, and several items for a program."""
    options = {"addressing": "slots", "holes": 0.1, "schedule": {"workers": 2}} | options
    call = random_call([330, 0, 70, 1], heads=heads, **options)
    place.check(**call)
    return call


@pytest.mark.parametrize(
    ("q_format", "kv_format"),
    [
        *itertools.product(["fp16", "fp8"], ["bf16", "fp16", "fp8", "packed"]),
        *(("bf16", name) for name in records.NAMES),
    ],
)
def test_every_format_and_q_type_reaches_wgmma(place, q_format, kv_format):
    ir = decode_ir(check_partitioned(place, q_format=q_format, kv_format=kv_format))
    assert "wgmma.mma_async" in ir
    assert "setmaxnreg" in ir
    assert "llvm.nvvm.mma." not in ir


@pytest.mark.parametrize("kv_format", ["fp8", "packed", "v4", "nvfp4"])
def test_32_rows_are_the_instructions_n(place, kv_format):
    ir = decode_ir(check_partitioned(place, heads=24, kv_format=kv_format))
    assert "m64n32k16" in ir
    assert "m64n64k16" not in ir


@pytest.mark.parametrize("seed", range(int(os.environ.get("MLA_TEST_SEEDS", "6"))))
def test_random_records_in_partitions(place, seed):
    rng = np.random.default_rng(seed)
    kv_format = records.random_format(rng)
    v_width = [None, 32 * int(rng.integers(1, kv_format.width // 32 + 1))][seed % 2]
    check_partitioned(place, [64, 32, 80][seed % 3], kv_format=kv_format, v_width=v_width)


@pytest.mark.parametrize(("byte", "is_empty"), [(0, 0), (1, 0), (200, 0), (254, 1)])
def test_a_table_of_scales_holds_e8m0s_whole_range(place, byte, is_empty):
    call = random_call([100], heads=64, kv_format="mxfp4", splits=1)
    assert mla_jit.plan(**call, target="sm_90").schedule["warp_specialize"]
    call["kv_scale"][41, ..., 5] = byte
    if is_empty:
        call["kv"][41, ..., 5 * 16 : 6 * 16] = 0
    else:
        call["q"][..., 5 * 32 : 6 * 32] *= 2.0 ** min(0, 127 - byte)
    place.check(**call)


@pytest.mark.parametrize("byte", [256 + 3, 320 + 7], ids=["rope", "scale"])
def test_a_nan_in_nvfp4_reaches_the_output_of_partitions(place, byte):
    call = random_call([100, 100], heads=64, kv_format="nvfp4", splits=1)
    assert mla_jit.plan(**call, target="sm_90").schedule["warp_specialize"]
    call["kv"][41, ..., byte] = 0x7F
    out, _ = place.decode(**call)
    assert np.isnan(out[0]).all()
    assert np.isfinite(out[1]).all()


@pytest.mark.parametrize("kv_format", ["bf16", "fp8", "packed"])
def test_a_maximum_that_keeps_rising_rescales_the_sums(place, kv_format):
    """Scores grow along the sequence in half of the heads, and fall in the others."""
    call = random_call([400], heads=64, splits=1)
    values = call["kv"].astype(np.float32)
    values[:400, 0, 0] = np.linspace(0, 40, 400)
    call["q"][:, :, 0] = np.resize([30, -30], 64)
    call["kv"], call["kv_scale"] = encode(np.nan_to_num(values), kv_format)
    place.check(**call)


@pytest.mark.parametrize("magnitude", [1e-35, 1e26])
def test_a_level_above_the_maximum_keeps_extreme_values(place, magnitude):
    options = {"kv_magnitude": magnitude, "q_magnitude": 1 / magnitude}
    call = random_call([150, 1], heads=64, splits=2, **options)
    assert mla_jit.plan(**call, target="sm_90").schedule["warp_specialize"]
    place.check(**call)


@pytest.mark.parametrize("splits", [1, 2])
@pytest.mark.parametrize("kv_format", ["bf16", "v4"])
def test_partitions_take_equal_items_in_turns(place, kv_format, splits, monkeypatch):
    options = {"kv_format": kv_format, "page_size": 64, "addressing": "table", "splits": splits}
    call = random_call([128] * 7, heads=128, **options)
    # Without lengths, each sequence is as long as the table is wide.
    call["block_table"] = call["block_table"][:, :2]
    del call["kv_lens"]
    persistent = variants.persistent
    monkeypatch.setattr(
        variants, "persistent", lambda *given: persistent(*given[:3], replace(given[3], units=6))
    )
    assert mla_jit.plan(**call, target="sm_90")._call.work.launched_workers == 3
    place.check(**call)


@pytest.mark.parametrize("workers", [2, 5, 13, 60])
@pytest.mark.parametrize(
    "lengths",
    [[0, 700, 1, 64, 0, 130], [200] * 5, [256] * 5, [256, 0, 512, 448, 64]],
    ids=["ragged", "equal", "whole-tiles", "seemingly-equal"],
)
@pytest.mark.parametrize("addressing", ["contiguous", "table"])
def test_shares_may_end_in_the_gaps_between_sequences(place, addressing, lengths, workers):
    options = {"addressing": addressing, "page_size": 64 if addressing == "table" else 1}
    schedule = {"warp_specialize": True, "rows": 64, "workers": workers}
    call = random_call(lengths, heads=40, width=128, v_width=64, schedule=schedule, **options)
    work = mla_jit.plan(**call, target="sm_90")._call.work
    assert work.gap > 0
    assert (work.even_gap == 0) == (workers >= len(lengths))
    place.check(**call)


@pytest.mark.parametrize(
    "schedule",
    [{"bulk": True}, {"tile": 32, "stages": 3}, {"stages": 1}, {"rows": 32, "warps": 4}],
    ids=str,
)
@pytest.mark.parametrize(("kv_format", "other"), [("v4", "v41_fp4"), ("packed_no_rope", "fp8")])
def test_two_caches_with_other_schedules(place, kv_format, other, schedule):
    extra = random_extra([100, 65], kv_format=other, width=512, page_size=64, addressing="table")
    call = random_call([200, 70], heads=64, kv_format=kv_format, page_size=64, extra=extra)
    tiles = {"rows": 32, "tile": 64, "warps": 8, "stages": 2, "warp_specialize": True}
    place.check(**call, splits=1, schedule=tiles | schedule)


@pytest.mark.parametrize("bulk", [False, True])
@pytest.mark.parametrize("nontemporal", [False, True])
def test_nontemporal_copies_ask_to_be_evicted_first(place, nontemporal, bulk):
    call = random_call(LENGTHS, schedule={"nontemporal": nontemporal, "bulk": bulk, "workers": 3})
    copies = re.findall(
        r"cp\.async\.(?:cg|bulk\.tensor)\S*", decode_kernel(call, "sm_90").assembly()
    )
    assert {"L2::cache_hint" in each for each in copies} == {nontemporal}
    place.check(**call)


def test_fp8_products_take_the_fp8_instruction(place):
    options = {"q_format": "fp8", "kv_format": "fp8", "schedule": {"fp8_products": True}}
    call = random_call([330, 70], heads=64, **options)
    assert "k32.f32.e4m3.e4m3" in decode_ir(call)
    assert "e4m3.e4m3" not in decode_ir(call | {"schedule": None})
    out, _ = place.decode(**call)
    expected, _, size = reference(call)
    # A GPU keeps fewer bits of an fp8 instruction's sums.
    assert (np.linalg.norm(out.astype(float) - expected, axis=-1) <= 2 * BOUND * size).all()


@pytest.mark.parametrize("schedule", [{"stages": 4}, {"fused": True}], ids=str)
def test_schedules_chosen_without_partitions_still_fit(schedule):
    call = random_call([100], heads=64, kv_format="fp8", schedule=schedule)
    assert not mla_jit.plan(**call, target="sm_90").schedule["warp_specialize"]


@pytest.mark.parametrize(
    ("kv_format", "bulk"),
    [
        ("bf16", True),
        ("fp16", True),
        ("fp8", True),
        ("mxfp4", True),
        ("nvfp4", True),
        ("packed", False),
        ("v4", False),
    ],
)
def test_ptxas_keeps_wgmma_asynchronous(kv_format, bulk, tmp_path):
    """Short of registers, it would wait for each, and say so."""
    call = random_call(
        [200],
        heads=128,
        q_format="fp16" if kv_format == "fp16" else "bf16",
        kv_format=kv_format,
        page_size=64,
        addressing="table" if bulk else "slots",
        schedule={"bulk": bulk},
    )
    report = assemble(decode_kernel(call, "sm_90"), "sm_90a", tmp_path).report
    assert "registers" in report
    assert "serialized" not in report


@pytest.mark.parametrize("width", [512, 576, 672])
def test_a_partition_scales_q_row_by_row_with_few_spills(place, width, tmp_path):
    call = random_call([70, 200], heads=64, kv_format="fp8", width=width)
    call["q"] *= np.exp2(np.arange(-60, 4)).astype(call["q"].dtype)[:, None]
    report = assemble(decode_kernel(call, "sm_90"), "sm_90a", tmp_path).report
    assert int(re.search(r"(\d+) bytes spill stores", report)[1]) < 100
    place.check(**call)
