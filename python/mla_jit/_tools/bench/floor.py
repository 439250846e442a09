"""The floor: the time that it takes only to read as many bytes as a call moves."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from ..._attention.arithmetic import ceil_div
from .data import copies_for
from .timer import time_calls

# The 32-bit words that a block reads, and its warps. No one size is the fastest for all amounts.
_BLOCKS = ((2048, 4), (4096, 8), (8192, 8), (16384, 16))
# Buffers start on a multiple of this many words, as allocations do.
_ALIGNMENT = 128


class Floor:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._known: dict[int, float] = {}
        self._allocate(0)

    def microseconds(self, nbytes: int) -> float:
        if nbytes not in self._known:
            if (needed := _spacing(nbytes) * copies_for(nbytes)) > len(self._words):
                self._allocate(needed)
            starts = (copy * _spacing(nbytes) for copy in range(copies_for(nbytes)))
            buffers = [self._words[start : start + nbytes // 4] for start in starts]
            self._known[nbytes] = min(
                time_calls([functools.partial(read, words) for words in buffers], self._device)[0]
                for read in self._readers()
            )
        return self._known[nbytes]

    def _allocate(self, words: int) -> None:
        device = self._device
        # As floats these are finite and normal, so summing them takes no slow path.
        self._words = torch.randint(1 << 28, 1 << 30, (words,), dtype=torch.int32, device=device)
        self._sums = torch.empty(words // _BLOCKS[0][0] + 1, dtype=torch.int32, device=device)

    def _readers(self) -> list[Callable[[Tensor], object]]:
        if self._device.type == "cpu":
            return [lambda words: words.view(torch.float32).sum()]
        return [functools.partial(read_on_gpu, self._sums, *block) for block in _BLOCKS]


def read_on_gpu(sums: Tensor, chunk: int, warps: int, words: Tensor) -> None:
    from .read_kernel import sum_chunks

    grid = (ceil_div(len(words), chunk),)
    sum_chunks[grid](words, sums, len(words), CHUNK=chunk, num_warps=warps)


def _spacing(nbytes: int) -> int:
    return ceil_div(nbytes // 4, _ALIGNMENT) * _ALIGNMENT
