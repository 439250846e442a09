"""Tensors whose data move or are not there, tracers, and PyTorch's own stream and runtime."""

import ctypes
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from attention import assert_close, random_call
from hip_stand_in import DEVICES, StandInHip, load_another_hip, own_process
from places import TORCH_PLACES
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import mla_jit
from mla_jit import _core, ops
from mla_jit.compat import aiter, flash_mla

HOST = TORCH_PLACES[0]
AXPY = Path(__file__).parents[2] / "examples" / "cpp_host" / "axpy.mlir"
on_torch = pytest.mark.parametrize("place", TORCH_PLACES, ids=str)


def tensors_of(call, place=HOST):
    given = place.put(call).items()
    return {name: v.clone() if torch.is_tensor(v) else v for name, v in given}


def move(tensor):
    """Gives a tensor new memory, and returns the old, which then holds -1."""
    old = tensor.detach()
    tensor.set_(tensor.clone())
    return old.fill_(-1)


@on_torch
@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("how", [move, torch.Tensor.share_memory_])
def test_a_plan_follows_index_arrays_that_move(place, validate, how):
    call = random_call([300, 70], addressing="table", page_size=16)
    arrays = tensors_of(call, place)
    planned = mla_jit.plan(**arrays, validate=validate)
    out = planned.run(arrays["q"], arrays["kv"])
    for name in ("block_table", "kv_lens"):
        how(arrays[name])
        call[name] = call[name][::-1].copy()
        place.write(arrays[name], call[name])
    planned.update()
    assert_close(place.get(planned.run(arrays["q"], arrays["kv"], out=out)), None, call)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda t: t.resize_(5), ValueError, r"kv_indptr has become int32 of shape \(5,\)"),
        (lambda t: t.untyped_storage().resize_(0), TypeError, "kv_indptr is a Tensor whose data"),
    ],
)
def test_a_plan_refuses_index_arrays_that_are_no_longer_what_they_were(change, error, message):
    arrays = tensors_of(random_call([30, 7]))
    planned = mla_jit.plan(**arrays, validate=False)
    out = planned.run(arrays["q"], arrays["kv"])
    change(arrays["kv_indptr"])
    for step in (lambda: planned.run(arrays["q"], arrays["kv"], out=out), planned.update):
        with pytest.raises(error, match=message):
            step()


def test_validation_leaves_a_tensor_resizable():
    arrays = tensors_of(random_call([30, 7], addressing="indices"))
    mla_jit.decode(**arrays)
    mla_jit.plan(**arrays).run(arrays["q"], arrays["kv"])
    for name in ("kv_indptr", "kv_indices"):
        assert len(arrays[name].resize_(1000)) == 1000


def freed(tensor, kept=0):
    # Its offset keeps its address from being null.
    view = torch.stack([tensor] * 5)[4]
    view.untyped_storage().resize_(kept)
    return view


def distributed(tensor):
    from torch.distributed.tensor import DTensor, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    try:
        return DTensor.from_local(tensor, init_device_mesh("cpu", (1,)))
    finally:
        torch.distributed.destroy_process_group()


def fake(tensor):
    return FakeTensorMode().from_tensor(tensor)


def meta(tensor):
    return tensor.to("meta")


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("spoil", [freed, distributed, fake, meta, torch.Tensor.to_sparse])
def test_a_tensor_with_no_data_is_named(spoil):
    arrays = tensors_of(random_call([30, 7])) | {"validate": False}
    planned = mla_jit.plan(**arrays)
    layer = {"q": arrays["q"], "kv": arrays["kv"], "out": mla_jit.decode(**arrays)}
    vector, parts = torch.ones(8), torch.zeros(2, 2, 16, 512)
    bad = {name: spoil(value) for name, value in (layer | {"y": vector, "outs": parts}).items()}
    bad["kv_indptr"] = spoil(arrays["kv_indptr"])

    def refused(name):
        return pytest.raises(TypeError, match=f"^{name} is a .*Tensor whose data cannot be reached")

    for name in (*layer, "kv_indptr"):
        mla_jit.decode(**arrays | layer)
        with refused(name):
            mla_jit.decode(**arrays | layer | {name: bad[name]})
    for name in layer:
        planned.run(**layer)
        with refused(name):
            planned.run(**layer | {name: bad[name]})
    with refused("outs"):
        mla_jit.merge(bad["outs"], torch.zeros(2, 2, 16))
    with refused("y_base"):
        mla_jit.compile(AXPY, target="cpu").launch(1, bad["y"], vector, 2.0, 8)


@pytest.mark.parametrize("kept", [0, 16])
def test_helpers_made_of_pytorchs_operations_refuse_a_freed_storage(kept):
    values = freed(torch.ones(2, 1, 16, 576, dtype=torch.bfloat16), kept)
    for name, use in [
        ("values", mla_jit.quantize.mxfp4),
        ("x", aiter.per_tensor_quant_hip),
        ("q", lambda q: flash_mla.flash_mla_with_kvcache(q, q, None, None, 512, None)),
    ]:
        with pytest.raises(TypeError, match=f"^{name} is a Tensor whose data cannot be reached"):
            use(values)


def test_quantisers_can_be_traced():
    values = torch.randn(4, 576)
    traced = make_fx(lambda x: mla_jit.quantize.packed_fp8(x), tracing_mode="fake")(values)
    assert torch.equal(traced(values * 3), mla_jit.quantize.packed_fp8(values * 3))


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, q):
        return self.function(q)


def jit_trace(function, q):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Later releases of PyTorch no longer export it as torch.jit.trace.
        return torch.jit._trace.trace(function, q, check_trace=False)


TRACERS = {
    "make_fx": lambda f, q: make_fx(f)(q),
    "pre_dispatch": lambda f, q: make_fx(f, pre_dispatch=True)(q),
    "fake": lambda f, q: make_fx(f, tracing_mode="fake", _allow_non_fake_inputs=True)(q),
    "jit": jit_trace,
    "export": lambda f, q: torch.export.export(Module(f), (q,)).module(),
    "functionalize": lambda f, q: torch.func.functionalize(f),
    "vmap": lambda f, q: lambda q: torch.vmap(f)(q[None])[0],
}


@on_torch
@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_is_sent_to_the_operator(place, tracer):
    call = random_call([30, 7])
    arrays = tensors_of(call, place)
    q, kv = arrays.pop("q"), arrays.pop("kv")
    planned = mla_jit.plan(q, kv, **arrays, validate=False)
    out, lses = planned.run(q, kv), torch.zeros(1, 2, 16, device=q.device)
    axpy, y = mla_jit.compile(AXPY, target=None if q.is_cuda else "cpu"), lses.flatten()
    for launch in [
        lambda q: mla_jit.decode(q, kv, **arrays),
        lambda q: planned.run(q, kv, out=out),
        lambda q: mla_jit.merge(q[None, ..., :512], lses)[0],
        lambda q: axpy.launch(1, y, q, 0.0, 0) or q,
    ]:
        launch(q)
        with pytest.raises((RuntimeError, TypeError), match=r"mla_jit\.ops\.decode"):
            TRACERS[tracer](launch, q)(q)

    if tracer != "vmap":
        traced = TRACERS[tracer](lambda q: ops.decode(q, kv, **arrays), torch.zeros_like(q))
        assert_close(place.get(traced(q)), None, call)


def test_modes_that_record_no_graph_are_let_be():
    call = random_call([30, 7])
    arrays = tensors_of(call)
    with FlopCounterMode(display=False), torch.device("cpu"):
        out = mla_jit.decode(**arrays)
    assert_close(HOST.get(out), None, call)
    out = torch.compile(lambda: mla_jit.decode(**arrays) + 0, backend="aot_eager")()
    assert_close(HOST.get(out), None, call)


def on_rocm_with_a_foreign_table():
    """A class of tensor whose exchange table says "GPU 0", and answers with the null stream."""
    pointer, name = ctypes.c_void_p, b"dlpack_exchange_api"
    unwrap = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)
    wrap = ctypes.PYFUNCTYPE(ctypes.py_object, pointer, ctypes.c_char_p, pointer)
    own = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))
    table = (pointer * 7)(
        *(pointer * 7).from_address(own(torch.Tensor.__dlpack_c_exchange_api__, name))
    )
    describer = ctypes.PYFUNCTYPE(ctypes.c_int, pointer, pointer)
    describe_on_host = describer(table[5])

    @describer
    def describe(tensor, description):
        status = describe_on_host(tensor, description)
        (ctypes.c_int32 * 2).from_address(description + 8)[:] = 10, 0
        return status

    @ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.POINTER(pointer))
    def current_stream(kind, index, stream):
        stream[0] = None
        return 0

    table[5:] = [ctypes.cast(function, pointer) for function in (describe, current_stream)]

    class OnRocm(torch.Tensor):
        __dlpack_c_exchange_api__ = wrap(("PyCapsule_New", ctypes.pythonapi))(table, name, None)
        kept = table, name, describe, current_stream

    return OnRocm


@own_process
def test_a_launch_takes_the_stream_and_the_hip_of_pytorch(tmp_path):
    load_another_hip(tmp_path, 6)
    hip = StandInHip()
    hip.link_from_pytorch()
    load_another_hip(tmp_path, 7)
    torch.version.hip = "7.1"
    torch._C._cuda_getCurrentRawStream = lambda index: 0xABC0 + index

    kernel = mla_jit.compile(AXPY, target="gfx950")
    hip.add_kernel(_core.compile(AXPY.read_text(), "gfx950", filename=str(AXPY)))
    y, x = np.ones(1000, np.float32), np.arange(1000, dtype=np.float32)
    hip.add_memory(y)
    hip.add_memory(x)
    kind = on_rocm_with_a_foreign_table()
    kernel.launch(4, *(torch.from_numpy(v).as_subclass(kind) for v in (y, x)), 2.0, 1000)
    assert (y == 2 * x + 1).all()
    assert [(one.device, one.stream) for one in hip.launches] == [(DEVICES["gfx950"][1], 0xABC0)]
