"""Launches on PyTorch's tensors, streams and graphs, on the CPU and each GPU present."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from test_native_arrays import OldTensor
from test_runtime import axpy

from mla_jit import _core

PLACES = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]


def load(like):
    device = _core.describe(like).device
    return axpy(_core.query_device(device)[0]).load(device)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", [torch.Tensor, OldTensor])
def test_a_new_thread_launches(place, kind):
    y, x = (torch.ones(1000, device=place).as_subclass(kind) for _ in range(2))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: load(y).launch([4], [y, x, 2.0, 1000])).result()
    assert (y == 3).all()


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", [torch.Tensor, OldTensor])
def test_a_chain_of_launches_keeps_its_order(place, kind):
    """On a GPU, loading and launching are captured, which only the current stream allows."""
    a, b = (torch.ones(1000, device=place).as_subclass(kind) for _ in range(2))

    def fibonacci():
        step = (load(a), [4], [_core.Slot(0), _core.Slot(1), 1.0, 1000])
        prepared = _core.Prepared([step], [_core.Expect(a, written=True), _core.Expect(b)])
        assert all(prepared.run(pair) for pair in [(a, b), (b, a)] * 5)

    if place == "cpu":
        fibonacci()
    else:
        with torch.cuda.device(place):
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
                fibonacci()
            assert (b == 1).all()
            graph.replay()
    assert (b == 144).all()
