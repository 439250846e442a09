"""The FlashMLA layer. compat_places.py says where tests run."""

import attention
import numpy as np
import pytest
import torch
from attention import ints, random_call, random_extra
from compat_places import check, poisoned, replayable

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
    assert lse.shape == (batch, heads, queries) and lse.mT.is_contiguous()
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


@pytest.mark.parametrize("heads", [16, 64])
def test_fp16_meets_the_tolerance_of_the_peers_fp16_tests(anywhere, heads):
    """Weights rounded to bf16 miss it where a sequence has few tokens."""
    formats = {"q_format": "fp16", "kv_format": "fp16"}
    call = random_call([3, 17], heads=heads, addressing="table", page_size=64, **formats)
    out, _ = run(anywhere, call, 1)
    expected, _, _ = attention.reference(call)
    np.testing.assert_allclose(anywhere.get(out[:, 0]), expected, rtol=1e-3, atol=1e-3)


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


@pytest.mark.parametrize(("first", "later"), [([200, 0, 1], [77, 0, 0]), ([70, 0, 0], [200, 0, 1])])
def test_a_graph_follows_the_lengths(anywhere, first, later):
    call, results = dense_call(q_lens=2, causal=False), []
    arrays = anywhere.put(call | {"kv_lens": ints(first)})
    q, cache = arrays["q"].unflatten(0, (3, 2)), arrays["kv"].unsqueeze(2)
    arguments = arrays["block_table"], arrays["kv_lens"], 512, *flash_mla.get_mla_metadata()

    def step():
        results[:] = flash_mla.flash_mla_with_kvcache(q, cache, *arguments)

    replay = replayable(anywhere, step)
    call["kv_lens"] = ints(later)
    arrays["kv_lens"].copy_(anywhere.put(call["kv_lens"]))
    replay()
    check_layout(anywhere, *results, call)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head_dim_v": 640}, "head_dim_v is 640"),
        ({"k_cache": np.zeros((4, 64, 1, 584), np.uint8)}, "only 656 or 352 or 576"),
        ({"k_cache": np.zeros((4, 64, 1, 656), np.uint8), "kv_format": "V4"}, "only 584"),
        ({"kv_format": "V32"}, "kv_format with k_cache of torch.bfloat16"),
        ({"kv_format": "V5"}, "kv_format is 'V5'"),
        ({"descale_q": np.ones(1, np.float32)}, "descale_q with q of torch.bfloat16"),
        ({"descale_k": np.ones(1, np.float32)}, "descale_k without a plain fp8 cache"),
        ({"out": np.zeros((3, 1, 16, 576), "bfloat16")}, "out has shape"),
        ({"tile_scheduler_metadata": ints([[0] * 8])}, "num_splits is a NoneType"),
        (
            {"tile_scheduler_metadata": np.zeros((0, 8), np.int32), "num_splits": ints([0])},
            r"num_splits has shape \(1,\); expected \(4,\)",
        ),
        ({"num_splits": ints([0])}, "num_splits is a tensor"),
        ({"tile_scheduler_metadata": None}, "tile_scheduler_metadata is a NoneType"),
        ({"is_fp8_kvcache": True}, "k_cache has dtype torch.bfloat16; expected bytes"),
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


@pytest.mark.parametrize("sparse", [False, True])
def test_the_callers_out(native, sparse):
    call, indices = sparse_call(80) if sparse else (dense_call(q_lens=2, causal=False), None)
    out = poisoned(native, len(call["q"]) // 2, 2, 16, 512, dtype=torch.bfloat16)
    result, lse = run(native, call, 2, out=out, **{"indices": indices} if sparse else {})
    assert result is out
    check_layout(native, out, lse, call)


def test_batch_invariance(native):
    call = random_call([3000, 900, 5], addressing="table", page_size=64)
    whole, lse = run(native, call, 1, enable_batch_invariant=True)
    check_layout(native, whole, lse, call)
    alone = call | {name: call[name][1:2] for name in ("q", "block_table", "kv_lens")}
    part, part_lse = run(native, alone, 1, enable_batch_invariant=True)
    assert torch.equal(part, whole[1:2]) and torch.equal(part_lse, lse[1:2])


@pytest.mark.parametrize(
    ("records", "options"),
    [
        (["nvfp4"], {}),
        (["packed_no_rope"], {"kv_format": "V32_NO_ROPE", "use_legacy": True}),
        (["v41", "v41_fp4"], {}),
        (["v41_planar", "v41_fp4_planar"], {"use_legacy": True, "kv_format": "V41"}),
    ],
)
def test_the_forks_records(native, records, options):
    cache = {"addressing": "slots", "kv_heads": 1, "page_size": 4, "holes": 0.2}
    extra = random_extra([8] * 2, kv_format=records[1], **cache) if records[1:] else None
    call = random_call([24] * 2, kv_format=records[0], **cache) | {"extra": extra}
    options = options | {"indices": call["kv_indices"].reshape(2, 1, 24)}
    if extra:
        options["extra_k_cache"] = extra["kv"]
        options["extra_indices_in_kvcache"] = extra["kv_indices"].reshape(2, 1, 8)
    check_layout(native, *run(native, call, 1, **options), call)


def test_dense_fp8_with_metadata_that_is_copied_and_sliced(anywhere):
    """An engine keeps the tensors in buffers for its largest batch, and fills them for a graph."""
    call, results = dense_call(q_format="fp8", kv_format="fp8", causal=False), []
    arrays = anywhere.put(call)
    lengths = arrays["kv_lens"]
    buffers = [anywhere.put(np.full(shape, -7, np.int32)) for shape in ((132, 8), 9)]

    def plan():
        made = flash_mla.get_mla_metadata_dense_fp8(lengths, 16, 1)
        return [buffer[: len(own)].copy_(own) for buffer, own in zip(buffers, made, strict=True)]

    def step():
        results[:] = flash_mla.flash_mla_with_kvcache_fp8(
            *(arrays["q"][:, None], arrays["kv"][:, :, None], arrays["block_table"], lengths, 512),
            *metadata,
            descale_q=arrays["q_scale"],
            descale_k=arrays["kv_scale"],
        )

    lengths.clamp_max_(1)
    metadata = plan()
    replay = replayable(anywhere, step)
    lengths.copy_(anywhere.put(call["kv_lens"]))
    plan()
    replay()
    check_layout(anywhere, *results, call)


def test_a_slice_of_the_metadata_serves_that_slice_of_the_batch(native):
    call = random_call(
        [700, 300, 0, 90], addressing="table", page_size=64, q_format="fp8", kv_format="fp8"
    )
    schedule, splits = flash_mla.get_mla_decoding_metadata(native.put(call["kv_lens"]), 16, 1)
    metadata = flash_mla.FlashMLASchedMeta(tile_scheduler_metadata=schedule, num_splits=splits[1:])
    call |= {name: call[name][1:] for name in ("q", "block_table", "kv_lens")}
    scales = {"descale_q": call["q_scale"], "descale_k": call["kv_scale"]}
    results = run(native, call, 1, tile_scheduler_metadata=metadata, is_fp8_kvcache=True, **scales)
    check_layout(native, *results, call)


def test_flashmlas_own_tensors_are_not_read(native):
    call = dense_call()
    foreign = {"tile_scheduler_metadata": ints([[0] * 8]), "num_splits": ints([0] * 4)}
    check_layout(native, *run(native, call, 1, **foreign), call)


@pytest.mark.parametrize(("log2", "factor"), [(None, 1), (True, np.log(2))])
def test_sparse_prefill_skips_indices_outside_the_cache(native, log2, factor):
    sinks = np.linspace(-2, 8, 16, dtype=np.float32)
    call = random_call([40] * 3, addressing="slots", holes=0.3, sinks=sinks, sm_scale=0.1)
    call["kv_lens"] = ints([40, 0, 17])
    q, kv = native.put((call["q"], call["kv"].reshape(-1, 1, 576)))
    strays = np.resize(ints([-1, -(2**31), len(kv), 2**31 - 1]), 120)
    indices = np.where(call["kv_indices"] < 0, strays, call["kv_indices"]).reshape(3, 1, 40)
    arguments = q, kv, *native.put((indices, 0.1, 512, sinks, call["kv_lens"]))
    out, peaks, lse = flash_mla.flash_mla_sparse_fwd(*arguments, return_log2_lse=log2)
    assert peaks is None
    check_layout(native, out[:, None], lse[..., None] * factor, call)
    assert flash_mla.flash_mla_sparse_fwd(*arguments, return_log2_lse=False)[2] is None


def test_sparse_arguments_with_gaps_and_an_empty_batch(native):
    call, indices = sparse_call(80)
    q = native.put(call["q"]).unflatten(0, (2, 2))
    spaced = {"q": q.repeat(1, 2, 1, 1)[:, :2], "indices": np.tile(indices, (1, 2, 2))[:, :2, :80]}
    for _ in range(2):
        check_layout(native, *run(native, call, 2, **spaced), call)
    out, lse = run(native, call, 2, q=q[:0], indices=indices[:0])
    assert out.shape == (0, 2, 16, 512) and lse.shape == (0, 16, 2)
    with pytest.raises(NotImplementedError, match="out's first stride"):
        run(native, call, 2, indices=indices, out=spaced["q"][..., :512])
