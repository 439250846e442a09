"""Bad arguments. Each error names the argument, what it was and what was expected."""

import re

import numpy as np
import pytest
from attention import ints, random_call
from places import GPU_TARGETS

import mla_jit

GOOD = random_call([5, 3])
Q, KV = GOOD["q"], GOOD["kv"]
FP8 = KV.astype("float8_e4m3fn")
FP4 = np.zeros((10, 288), np.uint8)
TABLE = {"kv_indptr": None, "block_table": ints([[0, 1], [2, 3]])}


def unbacked(*shape, dtype="bfloat16"):
    """An array of any size, whose rows are all the same memory."""
    return np.broadcast_to(np.zeros(shape[-1], dtype), shape)


def strided(array, *strides):
    return np.lib.stride_tricks.as_strided(array.view(np.uint16), strides=strides).view(array.dtype)


BAD = [
    # q
    ({"q": None}, "q is None; expected a PyTorch, NumPy or DLPack array"),
    ({"q": Q.astype("float32")}, "q has dtype float32; expected bfloat16 or float16 or"),
    ({"q": Q[0]}, "q has shape (16, 576); expected (query tokens, heads, width)"),
    ({"q": Q[..., :32]}, "q has shape (2, 16, 32); expected the last size to be a multiple"),
    ({"q": unbacked(2, 129, 576)}, "q has 129 heads; expected 1 to 128"),
    ({"q": Q[:, :0]}, "q has 0 heads"),
    ({"q": unbacked(3, 16, 576)}, "q has 3 query tokens for 2 sequences"),
    ({"q": unbacked(1026, 16, 576)}, "the same number for each, from 1 to 512"),
    ({"q": unbacked(4, 16, 576), "max_q_len": 1}, "the same number for each, from 1 to 1"),
    ({"q": Q.repeat(2, axis=2)[..., ::2]}, "q has strides (18432, 1152, 2); expected the last"),
    ({"q": unbacked(2, 16, 577)[..., 1:]}, "q starts at address 0x"),
    ({"q": np.zeros((2, 16, 580), Q.dtype)[..., :576]}, "q has a stride of 1160 bytes; expected a"),
    ({"q": (Q, Q, Q)}, "q is a sequence of 3"),
    ({"q": (None, Q)}, "q[0] is None; expected a PyTorch"),
    ({"q": (Q[..., :512], Q[:1, :, 512:])}, "q[1] has shape (1, 16, 64); expected (2, 16, "),
    ({"q": (Q[..., :512], Q[..., 512:].astype("f2"))}, "q[1] has dtype float16; expected bfloat16"),
    # kv
    ({"kv": KV.astype("float32")}, "kv has dtype float32; expected one of bfloat16, float16,"),
    ({"kv": KV[..., :512]}, "kv of dtype bfloat16 has last dimension 512; expected 576"),
    ({"kv": FP4[:, :272]}, "last dimension 272; expected 288 (mxfp4) or 656 (packed)"),
    ({"kv": (KV[..., :512], KV[..., :32])}, "last dimension (512, 32); expected (512, 64)"),
    ({"kv": KV.ravel()}, "kv has shape (5760,); expected (slots, width),"),
    ({"kv": KV.reshape(5, 1, 1, 2, 576)}, "kv has shape (5, 1, 1, 2, 576); expected"),
    ({"kv": KV[:, :0]}, "kv has pages of 0 tokens"),
    ({"kv": unbacked(2**25, 64, 576)}, "kv has 2147483648 slots; expected at most 2147483647"),
    ({"kv": strided(KV, 2**31, 1152, 2)}, "kv has a stride of 2147483648 bytes; expected at most"),
    # Scales
    ({"q_scale": 1.0}, "q_scale is given; expected None, as q of dtype bfloat16 takes no scale"),
    ({"kv_scale": np.ones(1, "f4")}, "kv_scale is given; expected None, as bf16 kv takes no scale"),
    ({"kv": unbacked(10, 656, dtype="u1"), "kv_scale": 1.0}, "as packed kv takes no scale"),
    ({"q": Q.astype(FP8.dtype)}, "q_scale is None; expected a float or a one-element float32"),
    ({"kv": FP8}, "kv_scale is None; expected a float or a one-element float32"),
    ({"kv": FP8, "kv_scale": np.ones(2, "f4")}, "kv_scale has shape (2,); expected one element"),
    ({"kv": FP8, "kv_scale": np.ones(1)}, "kv_scale has dtype float64; expected float32"),
    ({"kv": FP8, "kv_scale": np.inf}, "kv_scale is inf; expected a finite float32"),
    ({"kv": FP8, "kv_scale": 1e30, "sm_scale": 1e30}, "the product of sm_scale, q_scale and"),
    ({"kv": FP4}, "kv_scale is None; expected e8m0 bytes of shape (at least 10, at least 18)"),
    ({"kv": FP4, "kv_scale": 1.0}, "kv_scale is 1.0; expected e8m0 bytes"),
    ({"kv": FP4, "kv_scale": FP4[:9]}, "kv_scale has shape (9, 288); expected e8m0 bytes"),
    ({"kv": FP4, "kv_scale": FP4[:, :17]}, "kv_scale has shape (10, 17); expected e8m0 bytes"),
    ({"sm_scale": np.nan}, "sm_scale is nan; expected a finite float32"),
    ({"sm_scale": "0.1"}, "sm_scale is '0.1'; expected a number"),
    ({"logit_cap": -1}, "logit_cap is -1; expected a positive number, or 0"),
    # The index arrays
    ({"kv_indptr": None}, "kv_indptr and block_table are both None"),
    ({"kv_indptr": [0, 5, 8]}, "kv_indptr is a list; expected a PyTorch"),
    ({"kv_indptr": np.int16([0, 5, 8])}, "kv_indptr has dtype int16; expected int32 or int64"),
    ({"kv_indptr": ints([])}, "kv_indptr has shape (0,); expected (batch + 1,)"),
    ({"kv_indptr": ints([0, 0, 5, 5, 8])[::2]}, "kv_indptr has strides (2,); expected the last"),
    ({"kv_indptr": np.zeros(2**20 + 2, "i4")}, "1048577 sequences; expected at most 1048576"),
    ({"block_table": TABLE["block_table"]}, "block_table and kv_indptr are both given"),
    (TABLE | {"kv_indices": ints([0])}, "block_table and kv_indices are both given"),
    (TABLE | {"block_table": ints([0, 1])}, "block_table has shape (2,); expected (batch, max"),
    ({"kv_lens": ints([1])}, "kv_lens has shape (1,); expected (2,)"),
    ({"qo_indptr": ints([0, 2])}, "qo_indptr has shape (2,); expected (3,)"),
    ({"qo_indptr": ints([0, 1, 2])}, "max_q_len is None; expected 1 to 512 with qo_indptr"),
    ({"indices_are_slots": True}, "indices_are_slots is True; expected kv_indices or block_table"),
    # Their values
    ({"kv_indptr": ints([-1, 5, 8])}, "kv_indptr[0] is -1; expected 0 to 10"),
    ({"kv_indptr": ints([0, 5, 11])}, "kv_indptr[2] is 11; expected 0 to 10, kv's pages"),
    ({"kv_indptr": ints([0, 5, 4])}, "kv_indptr[2] is 4; expected at least 5"),
    ({"kv_indices": ints(range(7))}, "kv_indptr[2] is 8; expected 0 to 7, kv_indices' length"),
    ({"kv_indices": ints(range(3, 11))}, "kv_indices[7] is 10; expected -1 or one of kv's 10"),
    ({"kv_indices": ints(range(-2, 6))}, "kv_indices[0] is -2; expected -1 or"),
    (TABLE | {"block_table": ints([[0, 1], [10, 3]])}, "block_table[1, 0] is 10; expected -1 or"),
    ({"kv_lens": ints([5, 4])}, "kv_lens[1] is 4; expected 0 to 3"),
    (TABLE | {"kv_lens": ints([-1, 2])}, "kv_lens[0] is -1; expected 0 to 2"),
    ({"qo_indptr": ints([0, 2, 2]), "max_q_len": 1}, "qo_indptr gives sequence 0 2 query tokens"),
    ({"qo_indptr": ints([0, 1, 3]), "max_q_len": 2}, "qo_indptr[2] is 3; expected 0 to 2"),
    (
        {"kv": unbacked(2**25, 576), "kv_indptr": ints([0, 1, 2**24 + 2])},
        "kv_indptr gives sequence 1 16777217 tokens; expected at most 16777216",
    ),
    # The results
    ({"out": Q}, "out has shape (2, 16, 576); expected (2, 16, 512)"),
    ({"out": np.zeros((2, 16, 512), "f2")}, "out has dtype float16; expected bfloat16"),
    ({"out": unbacked(2, 16, 512)}, "out is read-only"),
    ({"out": strided(Q[..., :512], 1024, 1024, 2)}, "expected elements that do not overlap"),
    ({"lse": np.zeros((16, 2), "f4")}, "lse has shape (16, 2); expected (2, 16)"),
    # The options
    ({"max_q_len": 513}, "max_q_len is 513; expected 1 to 512"),
    ({"max_kv_len": 2**24 + 1}, "max_kv_len is 16777217; expected 0 to 16777216"),
    ({"splits": 0}, "splits is 0; expected 1 to 1024"),
    ({"splits": 2.5}, "splits is 2.5; expected an integer"),
    ({"splits": [2]}, "splits is a list; expected an integer"),
    ({"causal": "no"}, "causal is 'no'; expected True or False"),
    ({"target": "gfx90a"}, "target is 'gfx90a'; expected one of gfx950, gfx942, sm_90, sm_80, cpu"),
    ({"kernel": "missing/decode.mlir"}, "kernel is 'missing/decode.mlir', but there is no file"),
    ({"schedule": 4}, "schedule is 4; expected a mapping"),
    ({"schedule": {"tiles": 4}}, "schedule has the field 'tiles'; expected some of rows, tile,"),
    ({"schedule": {"tile": 48}}, "schedule['tile'] is 48; expected a power of two"),
    ({"schedule": {"stages": 0}}, "schedule['stages'] is 0; expected 1 to"),
    ({"schedule": {"workers": 4}, "splits": 2}, "schedule['workers'] is 4; expected none"),
    ({"schedule": {"splits": 4}, "splits": 2}, "schedule['splits'] is 4; expected 2"),
    ({"schedule": {"splits": 0}, "deterministic": True}, "schedule['splits'] is 0; expected 1 or"),
]


@pytest.mark.parametrize(("change", "message"), BAD, ids=[message[:40] for _, message in BAD])
def test_bad_argument(change, message):
    # A remembered good call must not let a bad one through.
    mla_jit.decode(**GOOD)
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=re.escape(message)):
        mla_jit.decode(**GOOD | change)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ({"tile": 128, "stages": 8}, "shared memory"),
        ({"warps": 16, "occupancy": 8}, "8 blocks of 16"),
    ],
    ids=["memory", "occupancy"],
)
def test_an_impossible_schedule_names_its_cause(target, schedule, cause):
    with pytest.raises(mla_jit.CompileError, match=cause):
        mla_jit.decode(**GOOD, target=target, schedule=schedule)
