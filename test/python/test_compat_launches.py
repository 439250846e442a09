"""Once its metadata is made, a warm call through a layer launches what `Plan.run` does."""

import pytest
import test_aiter
import test_flash_mla
import test_flashinfer
from torch.overrides import TorchFunctionMode

import mla_jit
from mla_jit._runtime import launch
from mla_jit.compat import _decoder, flash_mla

# PyTorch's operations that launch nothing.
FREE = {"empty", "new_empty", "new_empty_strided", "view"}
FREE |= {"__get__", "data_ptr", "get_device", "storage_offset", "stride", "untyped_storage"}


class Launches(TorchFunctionMode):
    """The names of our kernels, and of PyTorch's operations, that run inside `with`."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.names, kernels = [], {}

        def prepare(launches, *rest):
            prepared = launch.prepare(launches, *rest)
            kernels[prepared] = [each.variant.entry for each in launches]
            return prepared

        def run(prepared, *rest):
            self.names += kernels[prepared]
            launch.run(prepared, *rest)

        monkeypatch.setattr(_decoder, "prepare", prepare)
        monkeypatch.setattr(_decoder, "run", run)
        for module in (flash_mla._decode, mla_jit.compat.flashinfer._wrapper):
            monkeypatch.setattr(module._decoders, "_entries", {})
        monkeypatch.setattr(mla_jit.compat.aiter.mla._wholes, "_entries", {})

    def __torch_function__(self, function, types, arguments=(), named=None):
        if function.__name__ not in FREE:
            self.names.append(function.__name__)
        return function(*arguments, **named or {})

    def of_warm(self, call):
        call()
        self.names.clear()
        with self:
            call()
        return self.names


@pytest.fixture
def launches(monkeypatch):
    return Launches(monkeypatch)


def of_plan(place, call):
    names = [name for name in call if name.startswith(("kv", "block", "indices", "q_scale"))]
    arrays = place.put({name: call[name] for name in ("q", *names)})
    return [name for name in mla_jit.plan(**arrays)._call.variants if name != "plan"]


@pytest.mark.parametrize("persistent", [False, True])
def test_through_aiter(native, launches, persistent):
    program = test_aiter.Program(native)
    if persistent:
        program.plan()
    found = launches.of_warm(lambda: program.forward(return_lse=False))
    assert found == of_plan(native, program.call) == ["decode", "reduce"]


@pytest.mark.parametrize("lse", [{}, {"return_lse": True}], ids=str)
@pytest.mark.parametrize("graph", [False, True])
def test_through_flashinfer(native, launches, graph, lse):
    call = test_flashinfer.paged_call(q_lens=[1, 1, 1])
    buffers = [
        native.put(call[name]) for name in ("qo_indptr", "kv_indptr", "kv_indices", "kv_lens")
    ]
    wrapper = test_flashinfer.BatchMLAPagedAttentionWrapper(buffers[0], graph, *buffers)
    rows = test_flashinfer.views(native, call)
    test_flashinfer.plan(wrapper, call)
    assert launches.of_warm(lambda: wrapper.run(*rows, **lse)) == of_plan(native, call)


@pytest.mark.parametrize("form", ["object", "tensors", "sparse"])
def test_through_flash_mla(native, launches, form):
    call, indices = test_flash_mla.sparse_call(80)
    call = call if form == "sparse" else test_flash_mla.dense_call(q_lens=2)
    arrays = native.put(call)
    made = flash_mla.get_mla_decoding_metadata if form == "tensors" else flash_mla.get_mla_metadata
    lengths = arrays.get("kv_lens")
    arguments = arrays["q"].unflatten(0, (-1, 2)), arrays["kv"].unsqueeze(2)
    arguments += arrays.get("block_table"), lengths, 512, *made(lengths, 32, 1)
    sparse = {"indices": native.put(indices)} if form == "sparse" else {}
    found = launches.of_warm(lambda: flash_mla.flash_mla_with_kvcache(*arguments, **sparse))
    if sparse:
        call = {"q": call["q"], "kv": call["kv"], "block_table": indices.reshape(4, -1)}
        call["indices_are_slots"] = True
    assert found == of_plan(native, call)
