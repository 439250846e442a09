"""The FlashMLA layer. compat_places.py says where tests run."""

import attention
import numpy as np
import pytest
import torch
from attention import ints, random_call, random_extra
from compat_places import check, replayable

from mla_jit.compat import flash_mla


def run(place, call, queries, **options):
    arrays = place.put(call)
    meta, splits = flash_mla.get_mla_metadata(arrays.get("kv_lens"), queries * 16, 1)
    defaults = {
        "q": arrays["q"].unflatten(0, (-1, queries)),
        "k_cache": arrays["kv"] if call["kv"].ndim == 4 else arrays["kv"].unsqueeze(2),
        "block_table": None if "indices" in options else arrays["block_table"],
        "cache_seqlens": None if "indices" in options else arrays["kv_lens"],
        "head_dim_v": 512,
        "tile_scheduler_metadata": meta,
        "num_splits": splits,
    }
    return flash_mla.flash_mla_with_kvcache(**defaults | place.put(options))


def check_layout(place, out, lse, call):
    batch, queries, heads, _ = out.shape
    assert lse.shape == (batch, heads, queries) and lse.is_contiguous()
    assert not lse.isneginf().any()
    lse = lse.transpose(1, 2).flatten(0, 1)
    check(place, out.flatten(0, 1), torch.where(lse.isposinf(), -torch.inf, lse), call)


def dense_call(**options):
    return random_call([200, 0, 1], addressing="table", page_size=64, **options)


def sparse_call(topk):
    """Two sequences of two query tokens. One token lists nothing."""
    call = random_call([topk] * 4, addressing="slots", kv_format="packed", page_size=64, holes=0.2)
    call["kv_indices"][topk : 2 * topk] = -1
    return call, call["kv_indices"].reshape(2, 2, topk)


def test_dense(anywhere):
    call = dense_call(q_lens=2, sm_scale=0.1)
    check_layout(anywhere, *run(anywhere, call, 2, causal=True, softmax_scale=0.1), call)


def test_dense_fp16_has_no_mask_by_default(native):
    call = dense_call(q_lens=2, causal=False, q_format="fp16", kv_format="fp16")
    out, lse = run(native, call, 2)
    assert out.dtype == torch.float16
    check_layout(native, out, lse, call)


def test_sparse(anywhere):
    call, indices = sparse_call(80)
    cache = anywhere.put(call["kv"]).unsqueeze(2).view(torch.float8_e4m3fn)
    results = run(anywhere, call, 2, k_cache=cache, indices=indices, is_fp8_kvcache=True)
    check_layout(anywhere, *results, call)


def test_topk_length_and_an_extra_cache(native):
    call, indices = sparse_call(80)
    results = run(
        native,
        call,
        2,
        is_fp8_kvcache=True,
        indices=indices[..., :48],
        topk_length=ints([48, 7]),
        extra_k_cache=call["kv"][:, :, None],
        extra_indices_in_kvcache=indices[..., 48:],
        extra_topk_length=ints([20, 0]),
    )
    check_layout(native, *results, call | {"kv_lens": ints([68, 68, 7, 7])})


def test_kv_heads_another_width_and_int64(anywhere):
    call = dense_call(q_lens=9, heads=4, kv_heads=2, width=320, v_width=288)
    call |= {name: call[name].astype(np.int64) for name in ("block_table", "kv_lens")}
    check_layout(anywhere, *run(anywhere, call, 9, causal=True, head_dim_v=288), call)


def test_584_byte_caches_with_sinks(anywhere):
    cache = {"addressing": "slots", "kv_format": "v4", "kv_heads": 1, "holes": 0.2}
    extra = random_extra([40] * 4, page_size=2, **cache) | {"kv_lens": ints([33, 33, 0, 0])}
    sinks = np.linspace(-2, 8, 16, dtype=np.float32)
    call = random_call([24] * 4, page_size=64, sinks=sinks, extra=extra, **cache)
    results = run(
        anywhere,
        call,
        2,
        is_fp8_kvcache=True,
        indices=call["kv_indices"].reshape(2, 2, 24),
        attn_sink=sinks,
        extra_k_cache=extra["kv"],
        extra_indices_in_kvcache=extra["kv_indices"].reshape(2, 2, 40),
        extra_topk_length=ints([33, 0]),
    )
    check_layout(anywhere, *results, call)


def test_a_sink_scales_the_output_and_leaves_the_lse(native):
    call, indices = sparse_call(80)
    sink = np.array([-np.inf, np.inf, *range(14)], np.float32)
    options = {"indices": indices, "is_fp8_kvcache": True}
    plain, plain_lse = run(native, call, 2, **options)
    out, lse = run(native, call, 2, **options, attn_sink=sink)
    with np.errstate(invalid="ignore"):
        kept = np.nan_to_num(1 / (1 + np.exp(sink - attention.reference(call)[1])))
    expected = native.get(plain).astype(float) * kept.reshape(2, 2, 16, 1)
    np.testing.assert_allclose(native.get(out).astype(float), expected, rtol=1e-2, equal_nan=False)
    assert torch.equal(lse, plain_lse)


def test_a_graph_follows_the_lengths(native):
    call, results = dense_call(), []
    arrays = native.put(call)
    q, cache = arrays["q"].unsqueeze(1), arrays["kv"].unsqueeze(2)
    arguments = arrays["block_table"], arrays["kv_lens"], 512, *flash_mla.get_mla_metadata()

    def step():
        results[:] = flash_mla.flash_mla_with_kvcache(q, cache, *arguments)

    replay = replayable(native, step)
    call["kv_lens"] = ints([77, 0, 0])
    arrays["kv_lens"].copy_(native.put(call["kv_lens"]))
    replay()
    check_layout(native, *results, call)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head_dim_v": 640}, "head_dim_v is 640"),
        ({"q": np.zeros((3, 1, 16, 640), "bfloat16"), "is_fp8_kvcache": True}, "only 576 or 512"),
        ({"num_splits": ints([0])}, "num_splits is a tensor"),
        ({"tile_scheduler_metadata": None}, "tile_scheduler_metadata is a NoneType"),
        ({"is_fp8_kvcache": True}, r"k_cache has shape .*656"),
        ({"cache_seqlens": None}, "cache_seqlens is a NoneType"),
        ({"topk_length": ints([1, 1, 1])}, "topk_length without indices"),
        ({"extra_k_cache": ints([0])}, "extra_k_cache without indices"),
        ({"extra_topk_length": ints([0])}, "extra_topk_length without extra_k_cache"),
        ({"indices": ints([[[0]]] * 3), "causal": True}, "causal with indices is True"),
    ],
)
def test_refusals(cpu, options, message):
    with pytest.raises((NotImplementedError, TypeError, ValueError), match=message):
        run(cpu, dense_call(), 1, **options)


def test_only_the_row_stride_of_a_block_table_counts(native):
    call = dense_call()
    first_column = native.put(call["block_table"])[:, :1]
    check_layout(native, *run(native, call, 1, block_table=first_column), call)
