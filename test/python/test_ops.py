"""The PyTorch operator, on the CPU and, where PyTorch sees one, on a GPU (`-k cuda`)."""

import numpy as np
import pytest
import torch
from attention import as_pair, in_groups, random_call, random_extra
from compat_places import check
from places import TORCH_PLACES
from torch._dynamo.testing import CompileCounterWithBackend

from mla_jit import Format, Scales, Segment, ops

pytestmark = pytest.mark.parametrize("place", TORCH_PLACES, ids=str)


@pytest.mark.parametrize("kv_format", ["bf16", "fp16", "fp8", "mxfp4"])
def test_opcheck(place, kv_format):
    q_format = "fp16" if kv_format == "fp16" else "bf16"
    call = random_call([70, 9], q_lens=[2, 1], q_format=q_format, kv_format=kv_format)
    # opcheck compares the inputs with copies of themselves.
    call["kv"][np.isnan(call["kv"])] = 0
    options = place.put(call)
    q, kv = [options.pop("q")], [options.pop("kv")]
    checks = ["test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"]
    # That comparison, in test_schema, uses arithmetic that PyTorch does not have for fp8.
    checks += [] if kv_format == "fp8" else ["test_schema"]
    operator = torch.ops.mla_jit.decode.default
    results = torch.library.opcheck(operator, (q, kv), options, test_utils=checks)
    assert results == dict.fromkeys(checks, "SUCCESS")


def test_one_graph_serves_every_batch(place):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    @torch.compile(fullgraph=True, dynamic=True, backend=backend)
    def attend(q, kv, kv_indptr, kv_scale):
        return ops.decode(q, kv, kv_indptr=kv_indptr, kv_scale=kv_scale, return_lse=True)

    for lengths in ([70, 9, 0], [5, 300, 1, 40, 2]):
        call = random_call(lengths, kv_format="fp8")
        arrays = place.put((call["q"], call["kv"], call["kv_indptr"], call["kv_scale"]))
        check(place, *attend(*(array.clone() for array in arrays)), call)
    assert len(graphs) == 1


def test_the_default_compiler_with_pairs_and_a_number_for_a_scale(place):
    call = random_call([70, 9], kv_format="fp8", addressing="table", page_size=16, logit_cap=5.0)
    call |= {"q": as_pair(call["q"]), "kv_scale": float(call["kv_scale"][0])}
    attend = torch.compile(lambda options: ops.decode(**options), fullgraph=True)
    check(place, attend(place.put(call)), None, call)


def own_format(block):
    return Format("own", [Segment(128, "float8_e4m3fn", Scales("float16", block))], row_bytes=144)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_whole_model_with_formats_by_name_and_of_the_users_own(place, dynamic):
    """The last two formats differ only in a field, so a graph must not be reused for them."""
    torch.compiler.reset()

    @torch.compile(fullgraph=True, dynamic=dynamic, backend="aot_eager")
    def attend(options):
        out, lse = ops.decode(**options, return_lse=True)
        return out * 1, lse * 1

    for kv_format, width in (("v4", 512), (own_format(32), 128), (own_format(64), 128)):
        cache = {"kv_heads": 2, "page_size": 16, "addressing": "table"}
        call = random_call([70, 9], heads=4, q_lens=2, kv_format=kv_format, window=20, **cache)
        extra = random_extra([5, 40], kv_format=kv_format, **cache | {"addressing": "slots"})
        call = in_groups(call) | {"extra": extra, "sinks": np.arange(4, dtype=np.float32)}
        call |= {"v_width": 96, "kv_lens": call["kv_lens"].astype(np.int64)}
        out, lse = attend(place.put(call))
        assert (call["q"].shape[-1], out.shape) == (width, (2, 2, 4, 96))
        check(place, out, lse, call)


def test_the_default_compiler_with_another_width_and_an_extra_pair(place):
    extra = random_extra([5, 40], width=320, kv_format="fp8")
    extra |= {"kv": as_pair(extra["kv"], 256), "kv_scale": float(extra["kv_scale"][0])}
    call = random_call([70, 9], width=320, extra=extra)
    attend = torch.compile(lambda options: ops.decode(**options), fullgraph=True)
    check(place, attend(place.put(call | {"q": as_pair(call["q"], 256)})), None, call)


def test_other_options_are_refused(place):
    call = place.put(random_call([9]))
    with pytest.raises(RuntimeError, match="schedule"):
        ops.decode(**call, schedule={"tile": 64})
    with pytest.raises(ValueError, match="kv_scale is given"):
        ops.decode(**call | {"kv_scale": 2.0})
    with pytest.raises(ValueError, match="extra has the key 'window'"):
        ops.decode(**call, extra={"kv": call["kv"], "window": 4})
    with pytest.raises(ValueError, match="extra has no 'kv'"):
        torch.ops.mla_jit.decode([call["q"]], [call["kv"]], extra_kv_lens=call["kv_indptr"])


@pytest.mark.parametrize(("dynamic", "graphs"), [(True, 1), (None, 2)])
def test_a_new_scale_for_each_layer_needs_no_new_graph(place, dynamic, graphs):
    """By default, PyTorch takes any number for a constant until it has seen it change."""
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")

    @torch.compile(fullgraph=True, dynamic=dynamic, backend=counter)
    def attend(q, kv, kv_indptr, kv_scale):
        return ops.decode(q, kv, kv_indptr=kv_indptr, kv_scale=kv_scale)

    call = random_call([70, 9], kv_format="fp8")
    arrays = [array.clone() for array in place.put((call["q"], call["kv"], call["kv_indptr"]))]
    for layer in range(12):
        call["kv_scale"] = 0.01 + layer / 1000
        check(place, attend(*arrays, call["kv_scale"]), None, call)
    assert counter.frame_count == graphs
