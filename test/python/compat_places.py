"""The places of the compatibility layers' tests, which only take PyTorch tensors.

Host tensors run on the four targets. Where PyTorch sees a GPU, `-k cuda` selects tensors on it.
"""

import torch
from attention import assert_close
from places import TARGETS, TORCH_PLACES, TorchPlace

HOSTS = [TorchPlace(target, target) for target in TARGETS]
GPUS = [place for place in TORCH_PLACES if place.device != "cpu"]


def poisoned(place, *shape, dtype=torch.float32):
    return torch.full(shape, torch.nan, dtype=dtype, device=place.device)


def check(place, out, lse, call):
    assert_close(place.get(out), None if lse is None else place.get(lse), call)


def replayable(place, step):
    """On a GPU, a graph of `step`, whose capture fails if the host reads the device."""
    step()
    if place.device == "cpu":
        return step
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay
