"""How the native module reads the arrays of NumPy, PyTorch and other DLPack producers."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

from mla_jit import _core

NARROW = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e8m0fnu"]
PLAIN = ["float16", "float32", "int32", "int64", "uint8"]


class Exporter:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class OldTensor(torch.Tensor):
    __dlpack_c_exchange_api__ = None


def facts(array):
    view = _core.describe(array)
    return view.pointer, view.dtype, view.shape, view.strides, view.device


@pytest.mark.parametrize("name", NARROW + PLAIN)
def test_numpy(name):
    array = np.zeros((4, 6, 8), getattr(ml_dtypes, name, name))[1:, ::-2]
    assert facts(array) == (array.ctypes.data, name, (3, 3, 8), (48, -16, 1), ("cpu", 0))
    assert _core.describe(array).itemsize == array.itemsize


@pytest.mark.parametrize("name", [*NARROW, *PLAIN, "float4_e2m1fn_x2"])
@pytest.mark.parametrize("kind", [torch.Tensor, OldTensor])
def test_torch(name, kind):
    tensor = torch.empty(4, 6, 8, dtype=getattr(torch, name))[1:, ::2].as_subclass(kind)
    assert facts(tensor) == (tensor.data_ptr(), name, (3, 3, 8), (48, 16, 1), ("cpu", 0))
    assert _core.current_stream(tensor) == 0


@pytest.mark.parametrize("exporter", [Exporter, OldExporter])
def test_dlpack(exporter):
    array = np.zeros((4, 6), np.float16)[1:, ::2]
    assert facts(exporter(array)) == facts(array)


@pytest.mark.parametrize("wrap", [np.asarray, Exporter])
def test_read_only(wrap):
    assert _core.describe(wrap(np.zeros(4))).writable
    assert not _core.describe(wrap(np.frombuffer(bytes(32)))).writable


@pytest.mark.parametrize("wrap", [np.asarray, Exporter, OldExporter])
def test_a_description_keeps_its_array_alive_and_then_lets_go(wrap):
    array = np.zeros(4)
    alive = weakref.ref(array)
    view = _core.describe(wrap(array))
    del array
    gc.collect()
    assert alive() is not None
    del view
    assert alive() is None


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        ([1.0], TypeError, "but got list"),
        (np.zeros(2, object), TypeError, "dtype object"),
        (np.zeros(2, ml_dtypes.float4_e2m1fn), TypeError, "dtype float4_e2m1fn "),
        (np.zeros(2, ">i4"), TypeError, "big-endian"),
        (np.zeros(2, "i4,i1")["f0"], ValueError, "whole number of elements"),
        (np.zeros((1,) * 9), ValueError, "9 dimensions"),
        (torch.zeros(2, device="meta"), BufferError, "meta"),
    ],
)
def test_refused(value, error, message):
    with pytest.raises(error, match=message):
        _core.describe(value)
