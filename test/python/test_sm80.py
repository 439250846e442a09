"""The target of every NVIDIA card but Hopper: in the simulator and, if there is one, on a GPU."""

import dataclasses

import numpy as np
import pytest
import records
import torch
from attention import random_call
from nvidia_tools import assemble, decode_kernel
from places import CUDA_PLACES, Place

from mla_jit._runtime import chips

pytestmark = pytest.mark.usefixtures("wide_tiles")

LENGTHS = [0, 1, 33, 300, 128]
PLACES = [Place("sm_80", "sm_80")]
if torch.version.cuda:
    PLACES += [dataclasses.replace(place, target="sm_80") for place in CUDA_PLACES]


@pytest.fixture(params=PLACES, ids=str)
def place(request):
    return request.param


@pytest.mark.parametrize("heads", [16, 64])
@pytest.mark.parametrize("kv_format", records.NAMES)
def test_every_format(place, kv_format, heads):
    call = random_call(LENGTHS, heads=heads, kv_format=kv_format, addressing="table", page_size=64)
    place.check(**call)


@pytest.mark.parametrize(("kv_format", "dtype"), [("fp8", "e4m3fn"), ("fp8_e5m2", "e5m2")])
def test_every_fp8_byte_is_widened_without_an_instruction(place, kv_format, dtype):
    """With one token and a Q of one 1, a sequence's lse is that token's first value."""
    values = np.arange(256, dtype=np.uint8).view(f"float8_{dtype}")
    call = random_call([1] * 256, kv_format=kv_format, addressing="contiguous")
    first = call["kv_indptr"][0]
    call["kv"][first : first + 256, 0, 0] = values
    call["q"][...] = np.arange(576) == 0
    _, lse = place.decode(**call | {"kv_scale": 1.0, "sm_scale": 1.0})
    expected = values.astype(np.float32)
    finite = np.isfinite(expected)
    np.testing.assert_allclose(lse[finite, 0], expected[finite], rtol=1e-6, atol=1e-6)
    assert np.isnan(lse[np.isnan(expected)]).all()


@pytest.mark.parametrize(
    ("heads", "options"),
    [(16, {}), (128, {}), (128, {"kv_format": "packed"}), (16, {"width": 1088})],
    ids=str,
)
def test_defaults_fit_a_card_with_less_shared_memory(heads, options, monkeypatch):
    small = dataclasses.replace(chips.CHIPS["sm_80"], shared_bytes=99 << 10)
    monkeypatch.setitem(chips.CHIPS, "sm_80", small)
    call = random_call([200, 70], heads=heads, **options)
    assert decode_kernel(call, "sm_80").shared_bytes <= small.shared_bytes
    PLACES[0].check(**call)


@pytest.mark.parametrize("card", ["sm_80", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_ptxas_assembles_it_for_later_cards(card, tmp_path):
    kernel = decode_kernel(random_call([200], kv_format="mxfp4"), "sm_80")
    assert b"griddepcontrol" not in kernel.binary
    assert f"for '{card}'" in assemble(kernel, card, tmp_path).report
