"""The FlashInfer layer. compat_places.py says where tests run."""

import math

import numpy as np
import pytest
import torch
from attention import bounds, ints, random_call
from compat_places import check, poisoned, replayable

from mla_jit.compat.flashinfer import BatchMLAPagedAttentionWrapper


def paged_call(**options):
    defaults = {"q_lens": [2, 1, 2], "addressing": "indices", "page_size": 16, "sm_scale": 0.1}
    return random_call([200, 0, 17], **defaults | options)


def wrapper_on(place, **options):
    workspace = torch.empty(0, dtype=torch.uint8, device=place.device)
    return BatchMLAPagedAttentionWrapper(workspace, **options)


def plan(wrapper, call, **options):
    """The index arrays are on the host, as engines have them."""
    names = "qo_indptr", "kv_indptr", "kv_indices", "kv_lens"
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
    with pytest.raises(ValueError, match="kv_len_arr has 2 entries; expected 3"):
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
        ({}, {"q_data_type": torch.float16}, {}, "q_nope has dtype"),
        ({}, {}, {"o_scale": 2.0}, "o_scale is 2.0"),
        ({}, {}, {"page_table": torch.ones(1)}, "page_table is a tensor"),
        ({}, {}, {"ckv_scale_arr": torch.ones(1)}, "ckv_scale_arr is a tensor"),
        ({}, {}, {"ckv_scale": 1.0, "kpe_scale": 3.0}, "must equal ckv_scale"),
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
