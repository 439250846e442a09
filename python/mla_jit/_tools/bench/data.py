"""Random inputs on the device, and their float64 results."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ... import quantize
from ..._attention.arguments import value_width
from ..._attention.arithmetic import ceil_div
from ..._attention.formats import FP8_TYPES, Format
from ..geometry import USUAL, Geometry
from ..shapes import Shape
from .dequantize import dequantize
from .reference import Expected, attend, visible

# Calls rotate over this much input, several times any cache, so that each finds its own cold.
ROTATION_BYTES = 256 << 20
# An MI300X or MI355X has a last-level cache of 256 MiB, which would hold all of that.
AMD_ROTATION_BYTES = 1 << 30
# The most that a row's L2 error may be, relative to the size that `Workload.error` gives it.
ERROR_BOUND = 8e-3
# With `fp8_products`: the most that rounding the softmax's weights to e4m3 changes one.
FP8_ERROR_BOUND = 2**-4
# A pool repeats about this many random rows, in an odd number of pages, so a wrong address gives a
# wrong row.
_PERIOD = 16381
# Keeps the rotation short for shapes so small that they cannot be timed cold.
_MAX_COPIES = 1024
# A window or a top-k reads little of each copy. Copies stop at this many rotations' worth.
_MOST_UNREAD = 16
_OUTLIER_CHANNELS = 6
_OUTLIER_FACTOR = 30


def find_device(name: str | None) -> torch.device:
    """Makes no context, as a GPU may allow only one process to have one."""
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type not in ("cpu", "cuda") or (
        device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    ):
        raise ValueError(f"device is {name!r}; expected the CPU or a GPU that PyTorch sees")
    return torch.device("cuda", device.index or 0) if device.type == "cuda" else device


def device_for(name: str | None) -> torch.device:
    """Also makes it the current one."""
    device = find_device(name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def copies_for(nbytes: int) -> int:
    rotation = AMD_ROTATION_BYTES if torch.version.hip else ROTATION_BYTES
    return min(max(2, ceil_div(rotation, nbytes)), _MAX_COPIES)


def moved_bytes(
    shape: Shape, kv_format: str | Format, geometry: Geometry = USUAL, q_bytes: int = 2
) -> int:
    """What a call must read and write: the cache, Q and the output."""
    shape, form = shape.listed, geometry.format(kv_format)
    v_width = value_width(form.width, geometry.v_width)
    seen = geometry.window + shape.q_len - 1 if geometry.window else max(shape.lengths)
    records = sum(min(length, seen) for length in shape.lengths) * geometry.kv_heads
    query_rows = shape.batch * shape.q_len * shape.heads
    return records * form.token_bytes + query_rows * (form.width * q_bytes + v_width * 2)


def _copies_of(shape: Shape, kv_format: str | Format, geometry: Geometry) -> int:
    stored = moved_bytes(replace(shape, top_k=None), kv_format, replace(geometry, window=None))
    return copies_for(max(moved_bytes(shape, kv_format, geometry), stored // _MOST_UNREAD))


def _pages_for(shape: Shape, page_size: int) -> int:
    """The pages of one copy, rounded up so that copies start as aligned as allocations do."""
    step = ceil_div(256, page_size)
    return ceil_div(sum(ceil_div(length, page_size) for length in shape.lengths), step) * step


def pool_pages(
    shapes: Iterable[Shape], kv_format: str | Format, page_size: int, geometry: Geometry
) -> int:
    """Room for the copies of any of the shapes."""
    return max(_pages_for(s, page_size or 1) * _copies_of(s, kv_format, geometry) for s in shapes)


class Pool:
    """A cache. Formats of one width hold the same values, but for their rounding.

    A page size of 0 is contiguous.
    """

    def __init__(
        self,
        kv_format: str | Format,
        pages: int,
        page_size: int,
        device: torch.device,
        geometry: Geometry = USUAL,
        outliers: bool = False,
    ) -> None:
        self.kv_format, self.page_size, self.geometry = kv_format, page_size, geometry
        form, size = geometry.format(kv_format), page_size or 1
        period = min(pages, max(3, _PERIOD // (size * geometry.kv_heads) | 1))
        heads = (geometry.kv_heads,) if geometry.kv_heads > 1 else ()
        generator = torch.Generator(device).manual_seed(0)
        values = torch.randn(period, size, *heads, form.width, generator=generator, device=device)
        if outliers:
            step = form.width // _OUTLIER_CHANNELS
            values[..., : step * _OUTLIER_CHANNELS : step] *= _OUTLIER_FACTOR
        kv, scale = quantize.cache(values.bfloat16(), form)
        # Of (slots, KV heads, width).
        self.period_values = dequantize(kv, scale, form).view(-1, geometry.kv_heads, form.width)
        self._kv, self._scale = _repeat(kv, pages), scale
        if form.scale_columns:
            self._scale = _repeat(scale.unflatten(0, (period, -1)), pages)

    def view(self, first: int, pages: int) -> tuple[Tensor, Tensor | None]:
        """Some pages, and their `kv_scale`."""
        scale = self._scale
        if scale is not None and scale.ndim > 1:
            scale = scale[first : first + pages].flatten(0, 1)
        return self._kv[first : first + pages], scale


@dataclass(frozen=True)
class Layer:
    """One copy of a call's inputs."""

    q: Tensor
    kv: Tensor
    kv_scale: Tensor | None
    first_page: int


class Workload:
    """A shape's copies, and the index arrays that they share."""

    def __init__(
        self, shape: Shape, pool: Pool, copies: int | None = None, q_dtype: str = "bfloat16"
    ) -> None:
        page_size, geometry = pool.page_size, pool.geometry
        self.shape, self.pool, self._page_size = shape, pool, page_size or 1
        facts = geometry.facts(pool.kv_format)
        self.width, self.v_width = facts["width"], facts["v_width"]
        device = pool.period_values.device
        generator = torch.Generator(device).manual_seed(1)
        counts = [ceil_div(length, self._page_size) for length in shape.lengths]
        self._bounds = [0, *itertools.accumulate(counts)]
        pages = self._bounds[-1]
        self._pages = (
            torch.randperm(pages, generator=generator, device=device)
            if page_size
            else torch.arange(pages, device=device)
        )
        self._picks = self._pick(generator) if shape.top_k else None
        self.options: dict[str, Any] = self._index_arrays(counts, page_size) | {
            "kv_format": pool.kv_format,
            "v_width": geometry.v_width,
            "window": geometry.window,
        }
        if geometry.sinks:
            # Near the log-sum-exp of the scores, so that they weigh on the result.
            level = math.log(min(*shape.listed.lengths, geometry.window or math.inf))
            noise = torch.randn(shape.heads, generator=generator, device=device)
            self.options["sinks"] = level + noise

        copies = copies or _copies_of(shape, pool.kv_format, geometry)
        q_shape = copies, shape.batch * shape.q_len, shape.heads, self.width
        queries = torch.randn(q_shape, generator=generator, device=device)
        queries = queries.to(getattr(torch, q_dtype))
        self.q_scale = 1.0 if q_dtype in FP8_TYPES else None
        firsts = itertools.count(0, _pages_for(shape, self._page_size))
        self.layers = [
            Layer(q, *pool.view(first, pages), first)
            for q, first in zip(queries, firsts, strict=False)
        ]
        self._expected: Expected | None = None

    def lengths(self) -> Tensor:
        return torch.tensor(self.shape.lengths, dtype=torch.int32, device=self._pages.device)

    def slots(self) -> Tensor:
        """Those of a copy that each of `shape.listed`'s sequences sees, one after another."""
        return torch.cat([self._slots_of(seq) for seq in range(self.shape.listed.batch)]).int()

    def new_out(self) -> Tensor:
        q = self.layers[0].q
        dtype = torch.float16 if q.dtype == torch.float16 else torch.bfloat16
        return q.new_full((*q.shape[:2], self.v_width), torch.nan, dtype=dtype)

    def error(self, out: Tensor) -> float:
        """The largest relative error of a row, in the result for the last copy."""
        if self._expected is None:
            self._expected = Expected.joined(map(self._attend, range(self.shape.listed.batch)))
        return self._expected.error(out)

    def _attend(self, seq: int) -> Expected:
        layer, values, shape = self.layers[-1], self.pool.period_values, self.shape.listed
        length, q_len = shape.lengths[seq], shape.q_len
        window, sinks = self.pool.geometry.window or length, self.options.get("sinks")
        place = torch.arange(max(0, length - q_len + 1 - window), length, device=values.device)
        slots = layer.first_page * self._page_size + self._slots_of(seq)[place]
        q, seen = layer.q[seq * q_len : (seq + 1) * q_len], visible(place, length, q_len, window)
        return attend(q, values[slots % len(values)], seen, self.width**-0.5, self.v_width, sinks)

    def _slots_of(self, seq: int) -> Tensor:
        return self._owned(seq) if self._picks is None else self._picks[seq]

    def _owned(self, seq: int) -> Tensor:
        pages, size = self._pages[self._bounds[seq] : self._bounds[seq + 1]], self._page_size
        slots = pages[:, None] * size + torch.arange(size, device=pages.device)
        return slots.flatten()[: self.shape.lengths[seq]]

    def _pick(self, generator: torch.Generator) -> Tensor:
        """For each query token apart, slots of its sequence in no order."""
        picks = []
        for seq, length in enumerate(self.shape.lengths):
            ranks = torch.rand(
                self.shape.q_len, length, generator=generator, device=generator.device
            )
            picks.append(self._owned(seq)[ranks.argsort()[:, : self.shape.top_k]])
        return torch.cat(picks)

    def _index_arrays(self, counts: list[int], page_size: int) -> dict[str, Any]:
        if self._picks is not None:
            return {"block_table": self._picks.int(), "indices_are_slots": True}
        device = self._pages.device
        options: dict[str, Any] = {}
        if page_size > 1:
            rows = list(torch.split(self._pages.int(), counts))
            options["block_table"] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
            options["kv_lens"] = self.lengths()
        else:
            options["kv_indptr"] = torch.tensor(self._bounds, dtype=torch.int32, device=device)
            if page_size:
                options["kv_indices"] = self._pages.int()
        return options


def _repeat(pages: Tensor, count: int) -> Tensor:
    """Keeps the padding between pages."""
    data = pages.view(torch.uint8)
    sizes = ceil_div(count, len(data)), *data.shape
    repeated = data.new_empty_strided(sizes, (len(data) * data.stride(0), *data.stride()))
    return repeated.copy_(data).flatten(0, 1).view(pages.dtype)
