"""The FlashInfer layer. compat_places.py says where tests run."""

import math

import numpy as np
import pytest
import torch
from attention import bounds, ints, random_call
from compat_places import check, poisoned, replayable

from mla_jit.compat.flashinfer import (
    BatchMLAPagedAttentionWrapper,
    MLAPlanMetadata,
    trtllm_batch_decode_with_kv_cache_mla,
)


def paged_call(**options):
    defaults = {"q_lens": [2, 1, 2], "addressing": "indices", "page_size": 16, "sm_scale": 0.1}
    return random_call([200, 0, 17], **defaults | options)


def wrapper_on(place, **options):
    workspace = torch.empty(0, dtype=torch.uint8, device=place.device)
    return BatchMLAPagedAttentionWrapper(workspace, **options)


def plan(wrapper, call, names=("qo_indptr", "kv_indptr", "kv_indices", "kv_lens"), **options):
    """The index arrays are on the host, as engines have them."""
    defaults = {
        "num_heads": 16,
        "head_dim_ckv": 512,
        "head_dim_kpe": 64,
        "page_size": 16,
        "causal": call.get("causal", True),
        "sm_scale": call["sm_scale"],
        "q_data_type": getattr(torch, call["q"].dtype.name),
        "kv_data_type": getattr(torch, call["kv"].dtype.name),
    }
    wrapper.plan(*(torch.from_numpy(call[name]) for name in names), **defaults | options)
    return wrapper


def views(place, call):
    return [part for name in ("q", "kv") for part in place.put(call[name]).split([512, 64], -1)]


def test_views_of_one_buffer_and_a_base_2_lse(anywhere):
    call = paged_call()
    out, lse = plan(wrapper_on(anywhere), call).run(*views(anywhere, call), return_lse=True)
    check(anywhere, out, lse * math.log(2), call)


def test_fp8_into_the_callers_buffers_with_a_natural_lse(native):
    call = paged_call(kv_format="fp8", causal=False)
    scale = float(call["kv_scale"][0])
    out, lse = poisoned(native, 5, 16, 512, dtype=torch.bfloat16), poisoned(native, 5, 16)
    result = plan(wrapper_on(native), call).run(
        *views(native, call), out, lse, return_lse_base_on_e=True, ckv_scale=scale, kpe_scale=scale
    )
    assert result is out
    check(native, out, lse, call)


@pytest.mark.parametrize(("latent", "rope"), [(512, 0), (96, 32)])
def test_other_widths_sinks_long_drafts_and_int64(anywhere, latent, rope):
    sinks = np.linspace(-2, 8, 16, dtype=np.float32)
    call = paged_call(q_lens=[9, 1, 2], width=latent + rope, v_width=latent, sinks=sinks)
    call |= {name: call[name].astype(np.int64) for name in ("kv_indptr", "kv_lens")}
    wrapper = wrapper_on(anywhere)
    plan(wrapper, call, head_dim_ckv=latent, head_dim_kpe=rope, use_sinks=True)
    q, kv = (anywhere.put(call[name]).split([latent, rope], -1) for name in ("q", "kv"))
    check(anywhere, wrapper.run(*q, *kv, sinks=anywhere.put(sinks)), None, call)


def test_a_graph_follows_later_plans(native):
    sizes = {"qo_indptr": 4, "kv_indptr": 4, "kv_indices": 64, "kv_len_arr": 3}
    buffers = {name: native.put(ints([-1] * size)) for name, size in sizes.items()}
    call = paged_call()
    wrapper = plan(wrapper_on(native, use_cuda_graph=True, **buffers), call)
    arrays, out = views(native, call), poisoned(native, 5, 16, 512, dtype=torch.bfloat16)
    replay = replayable(native, lambda: wrapper.run(*arrays, out=out))
    call |= {"qo_indptr": bounds([1, 2, 2]), "kv_lens": ints([150, 0, 3])}
    plan(wrapper, call)
    replay()
    check(native, out, None, call)

    with pytest.raises(ValueError, match="at most the first plan's 2"):
        plan(wrapper, call | {"qo_indptr": bounds([3, 1, 1])})
    with pytest.raises(ValueError, match=r"kv_len_arr has shape \(2,\); expected \(3,\)"):
        plan(wrapper, call | {"kv_lens": ints([1, 1])})


@pytest.mark.parametrize(
    ("made", "planned", "ran", "message"),
    [
        ({"backend": "cutlass"}, {}, {}, "backend is 'cutlass'"),
        ({"use_cuda_graph": True}, {}, {}, "qo_indptr is a NoneType"),
        ({}, {"head_dim_kpe": 32}, {}, "q_pe has shape"),
        ({}, {"use_sinks": True}, {}, "expected sinks to be a tensor"),
        ({}, {}, {"sinks": torch.ones(16)}, "expected sinks to be None"),
        ({}, {"use_sinks": True}, {"sinks": torch.ones(16), "return_lse": True}, "with sinks"),
        ({}, {"use_profiler": True}, {}, "use_profiler is True"),
        ({}, {"page_size": 8}, {}, "ckv_cache has shape"),
        ({}, {"q_data_type": torch.float16}, {}, "q_nope.dtype is torch.bfloat16"),
        ({}, {}, {"o_scale": 2.0}, "o_scale is 2.0"),
        ({}, {}, {"page_table": torch.ones(1)}, "page_table is a tensor"),
        ({}, {}, {"ckv_scale_arr": torch.ones(1)}, "ckv_scale_arr with a cache of torch.bfloat16"),
        ({}, {"output_dtype": torch.float8_e4m3fn}, {}, "output_dtype is"),
        ({}, {"scale_mode": "bmm-scalar"}, {}, "scale_mode is 'bmm-scalar'"),
        ({}, {"metadata": MLAPlanMetadata()}, {}, "metadata and index arrays are both given"),
        ({}, {}, {"query": torch.ones(1)}, "query and its two parts are both given"),
        ({}, {}, {"ckv_scale": 2.0, "kpe_scale": 2.0}, "takes no scale"),
    ],
)
def test_refusals(cpu, made, planned, ran, message):
    call = paged_call()
    with pytest.raises((NotImplementedError, TypeError, ValueError), match=message):
        plan(wrapper_on(cpu, **made), call, **planned).run(*views(cpu, call), **ran)


def test_prefill_and_a_missing_plan_are_refused(cpu):
    call, wrapper = paged_call(q_lens=[513, 1, 1], heads=1), wrapper_on(cpu)
    with pytest.raises(NotImplementedError, match="513 query tokens"):
        plan(wrapper, call)
    with pytest.raises(RuntimeError, match="before plan"):
        wrapper.run(*views(cpu, call))


def test_a_plan_outlasts_changes_to_the_lengths_that_it_was_given(native):
    call = paged_call()
    reused = {name: call[name].copy() for name in ("qo_indptr", "kv_indptr", "kv_lens")}
    wrapper = plan(wrapper_on(native), call | reused)
    for array in reused.values():
        array[:] = 0
    check(native, wrapper.run(*views(native, call)), None, call)


@pytest.mark.parametrize("q_lens", [[2, 2, 2], [2, 1, 2]], ids=["even", "ragged"])
@pytest.mark.parametrize("padding", [0, 2])
def test_longer_index_arrays_and_rows_of_no_sequence(native, q_lens, padding):
    call = paged_call(q_lens=q_lens)
    call["q"] = np.concatenate([call["q"], call["q"][:padding]])
    longer = {name: np.pad(call[name], (0, 3)) for name in ("kv_indptr", "kv_lens")}
    out, lse = plan(wrapper_on(native), call | longer).run(*views(native, call), return_lse=True)
    check(native, out, lse * math.log(2), call)


@pytest.mark.parametrize("form", ["csr", "dense"])
def test_metadata_objects_and_whole_rows(native, form):
    call = paged_call(addressing="indices" if form == "csr" else "table")
    names = ("kv_indptr", "kv_indices") if form == "csr" else ("block_table",)
    lists = (native.put(call[name]) for name in ("qo_indptr", *names, "kv_lens"))
    metadata = getattr(MLAPlanMetadata, form)(*lists)
    wrapper = plan(wrapper_on(native), call, (), metadata=metadata, lse_mode="basee")
    q, kv = native.put((call["q"], call["kv"]))
    for query in (q, q.split([512, 64], -1)):
        results = wrapper.run(query=query, kv_cache=kv, return_lse=True, return_lse_base_on_e=True)
        check(native, *results, call)


@pytest.mark.parametrize("rope", [64, 0])
@pytest.mark.parametrize("by_block", [False, True], ids=["ckv_scale", "ckv_scale_arr"])
def test_fp8_parts_with_scales_of_their_own(native, by_block, rope):
    call = paged_call(kv_format="fp8", width=512 + rope, v_width=512)
    wrapper = plan(wrapper_on(native), call, head_dim_kpe=rope)
    parts = [part for name in ("q", "kv") for part in native.put(call[name]).split([512, rope], -1)]
    scale = float(call["kv_scale"][0])
    blocks = np.full((*call["kv"].shape[:2], 4), scale, np.float32)
    if by_block:
        blocks *= np.random.default_rng(0).uniform(0.5, 2, blocks.shape)
    latent = {"ckv_scale_arr": native.put(blocks)} if by_block else {"ckv_scale": scale}
    wrapper.run(*parts, **latent, kpe_scale=scale)
    out = wrapper.run(*parts, **latent, kpe_scale=0.6 * scale)

    scales = np.concatenate(
        [blocks.repeat(128, -1), np.full((*blocks.shape[:2], rope), 0.6 * scale)], -1
    )
    values = (call["kv"].astype(np.float32) * scales).astype(np.float16)
    check(native, out, None, call | {"kv": values, "kv_scale": None, "kv_format": None})


@pytest.mark.parametrize(
    ("q_format", "scales", "message"),
    [
        ("bf16", {}, "ckv_scale_arr is expected; both are None"),
        ("bf16", {"ckv_scale": 1.0}, "kpe_scale is None"),
        ("bf16", {"ckv_scale": 0.0, "kpe_scale": 1.0}, "ckv_scale is 0"),
        ("bf16", {"ckv_scale_arr": torch.ones(1), "kpe_scale": 1.0}, "shape of ckv_scale_arr"),
        ("fp16", {"ckv_scale": 1.0, "kpe_scale": 2.0}, "q_data_type with unequal scales"),
    ],
)
def test_refused_scales(cpu, q_format, scales, message):
    call = paged_call(q_format=q_format, kv_format="fp8")
    with pytest.raises((NotImplementedError, ValueError), match=message):
        plan(wrapper_on(cpu), call).run(*views(cpu, call), **scales)


def one_call(place, call, query, **options):
    arrays = place.put(call)
    defaults = {"block_tables": arrays.get("block_table"), "seq_lens": arrays.get("kv_lens")}
    defaults |= {"max_seq_len": 200, "bmm1_scale": call["sm_scale"]}
    return trtllm_batch_decode_with_kv_cache_mla(
        place.put(query), arrays["kv"][:, None], None, 128, 512, 64, **defaults | place.put(options)
    )


def test_the_one_call_decode_in_fp8(anywhere):
    call = paged_call(q_lens=2, addressing="table", q_format="fp8", kv_format="fp8")
    q_scale, kv_scale = float(call["q_scale"][0]), float(call["kv_scale"][0])
    scales = {"bmm1_scale": 0.1 * q_scale * kv_scale, "bmm2_scale": kv_scale}
    out, lse = one_call(anywhere, call, call["q"].reshape(3, 2, 16, 576), **scales, return_lse=True)
    assert out.shape == (3, 2, 16, 512)
    check(anywhere, out.flatten(0, 1), lse * math.log(2), call)


def test_the_one_call_decode_of_ragged_queries_into_the_callers_buffers(native):
    call = paged_call(addressing="table")
    out, lse = poisoned(native, 5, 16, 512, dtype=torch.bfloat16), poisoned(native, 5, 16)
    options = {"cum_seq_lens_q": call["qo_indptr"], "max_q_len": 2, "out": out}
    assert one_call(native, call, call["q"], **options, lse=lse, return_lse_base="basee") is out
    check(native, out, lse, call)
    call["sinks"] = np.linspace(-2, 8, 16, dtype=np.float32)
    check(
        native,
        one_call(native, call, call["q"], **options, sinks=[native.put(call["sinks"])]),
        None,
        call,
    )


@pytest.mark.parametrize("counted", [False, True], ids=["seq_lens", "top_k_lens"])
def test_the_one_call_decode_with_top_k(native, counted):
    call = random_call([32] * 4, addressing="slots", page_size=16, holes=0.2, sm_scale=0.1)
    call["kv_lens"] = ints([3, 0, 32, 9] if counted else [32, 32, 8, 9])
    options = {"block_tables": call["kv_indices"].reshape(2, 2, 32), "seq_lens": ints([500, 9])}
    options |= {
        "sparse_mla_top_k": 32,
        "sparse_mla_top_k_lens": call["kv_lens"] if counted else None,
    }
    out = one_call(native, call, call["q"].reshape(2, 2, 16, 576), **options)
    check(native, out.flatten(0, 1), None, call)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bmm1_scale": torch.ones(1)}, "bmm1_scale is a Tensor"),
        ({"enable_dcp": True}, "enable_dcp is True"),
        ({"skip_softmax_threshold_scale_factor": 0.1}, "skip_softmax_threshold_scale_factor is"),
        ({"uses_shared_paged_kv_idx": False}, "uses_shared_paged_kv_idx is False"),
        ({"backend": "xqa", "return_lse": True}, "return_lse_base, with backend 'xqa', is None"),
        ({"sinks": torch.ones(16), "return_lse": True}, "sinks with an lse"),
        ({"out": torch.ones(1, 3, 16, 512)}, "out has shape"),
        ({"seq_lens": None}, "seq_lens is a NoneType"),
    ],
)
def test_refusals_of_the_one_call_decode(cpu, options, message):
    call = paged_call(q_lens=1, addressing="table")
    with pytest.raises((NotImplementedError, TypeError, ValueError), match=message):
        one_call(cpu, call, call["q"][:, None], **options)
