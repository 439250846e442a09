"""Random inputs on the device, and their float64 results."""

import itertools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ... import quantize
from ..._attention.formats import FORMATS, FP8_TYPES, LATENT, MX_BLOCK, PACKED, PACKED_BLOCK, WIDTH
from ..._attention.schedule import ceil_div
from ..shapes import Shape

# Calls rotate over this much input, several times any cache, so that each finds its own cold.
ROTATION_BYTES = 256 << 20
# The most that a row's L2 error may be, relative to the size that `Workload.error` gives it.
ERROR_BOUND = 8e-3
# A pool repeats this many random rows. It is prime, so a wrong address gives a wrong row.
_PERIOD = 16381
# Keeps the rotation short for shapes so small that they cannot be timed cold.
_MAX_COPIES = 1024


def device_for(name: str | None) -> torch.device:
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type not in ("cpu", "cuda") or (
        device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    ):
        raise ValueError(f"device is {name!r}; expected the CPU or a GPU that PyTorch sees")
    if device.type == "cuda":
        device = torch.device("cuda", device.index or 0)
        torch.cuda.set_device(device)
    return device


def copies_for(nbytes: int) -> int:
    return min(max(2, ceil_div(ROTATION_BYTES, nbytes)), _MAX_COPIES)


def moved_bytes(shape: Shape, kv_format: str) -> int:
    """What a call must read and write: the cache, Q and the output."""
    query_rows = shape.batch * shape.q_len * shape.heads
    return sum(shape.lengths) * FORMATS[kv_format].token_bytes + query_rows * (WIDTH + LATENT) * 2


def slots_for(shape: Shape, page_size: int) -> int:
    """The slots of one copy, rounded up so that copies start as aligned as allocations do."""
    size = page_size or 1
    return ceil_div(sum(ceil_div(length, size) * size for length in shape.lengths), 256) * 256


def pool_slots(shape: Shape, kv_format: str, page_size: int) -> int:
    return slots_for(shape, page_size) * copies_for(moved_bytes(shape, kv_format))


class Pool:
    """Cache rows in one format. All formats hold the same values, but for their rounding."""

    def __init__(self, kv_format: str, slots: int, device: torch.device) -> None:
        generator = torch.Generator(device).manual_seed(0)
        period = min(slots, _PERIOD)
        values = torch.randn(period, WIDTH, generator=generator, device=device).bfloat16()
        stored, scale, self.period_values = _encode(values, kv_format)
        self.kv_format = kv_format
        self._rows = _repeat(stored, slots)
        self._scale = _repeat(scale, slots) if scale is not None and scale.ndim == 2 else scale

    def view(self, first: int, slots: int) -> tuple[Tensor, Tensor | None]:
        """Rows of (slots, W), and their `kv_scale`."""
        scale = self._scale
        if scale is not None and scale.ndim == 2:
            scale = scale[first : first + slots]
        return self._rows[first : first + slots], scale


@dataclass(frozen=True)
class Layer:
    """One copy of a call's inputs."""

    q: Tensor
    kv: Tensor
    kv_scale: Tensor | None
    first_slot: int


class Workload:
    """A shape's copies, and the index arrays that they share. A page size of 0 is contiguous."""

    def __init__(
        self,
        shape: Shape,
        pool: Pool,
        page_size: int,
        copies: int | None = None,
        q_dtype: str = "bfloat16",
    ) -> None:
        self.shape, self._pool, self._page_size = shape, pool, page_size or 1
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
        self.options = self._index_arrays(counts, page_size)

        copies = copies or copies_for(moved_bytes(shape, pool.kv_format))
        q_shape = copies, shape.batch * shape.q_len, shape.heads, WIDTH
        queries = torch.randn(q_shape, generator=generator, device=device)
        queries = queries.to(getattr(torch, q_dtype))
        self.q_scale = 1.0 if q_dtype in FP8_TYPES else None
        self.layers = []
        for q, first in zip(queries, itertools.count(0, slots_for(shape, page_size))):
            rows, scale = pool.view(first, pages * self._page_size)
            self.layers.append(Layer(q, rows.view(pages, self._page_size, -1), scale, first))
        self._expected: tuple[Tensor, Tensor] | None = None

    def new_out(self) -> Tensor:
        q = self.layers[0].q
        dtype = torch.float16 if q.dtype == torch.float16 else torch.bfloat16
        return q.new_full((*q.shape[:2], LATENT), torch.nan, dtype=dtype)

    def error(self, out: Tensor) -> float:
        """The largest relative error of a row, in the result for the last copy."""
        if self._expected is None:
            results = [self._attend(seq) for seq in range(self.shape.batch)]
            self._expected = torch.cat([r[0] for r in results]), torch.cat([r[1] for r in results])
        expected, size = self._expected
        errors = (out.double().reshape(expected.shape) - expected).norm(dim=-1) / size
        return float(errors.nan_to_num(nan=torch.inf, posinf=torch.inf).max())

    def _attend(self, seq: int) -> tuple[Tensor, Tensor]:
        """A sequence's output rows, and the sizes that their errors are measured against."""
        layer, values = self.layers[-1], self._pool.period_values
        length, q_len, size = self.shape.lengths[seq], self.shape.q_len, self._page_size
        place = torch.arange(length, device=values.device)
        slots = self._pages[self._bounds[seq] + place // size] * size + place % size
        keys = values[(layer.first_slot + slots) % len(values)]
        scores = layer.q[seq * q_len : (seq + 1) * q_len].double() @ keys.T * WIDTH**-0.5
        last_seen = torch.arange(length - q_len, length, device=values.device)
        scores.masked_fill_(place > last_seen[:, None, None], -torch.inf)
        weights = scores.softmax(dim=-1).nan_to_num(nan=0.0)
        out = weights @ keys[:, :LATENT]
        spread = (weights.square() @ keys[:, :LATENT].square().sum(dim=-1)).sqrt()
        return out, torch.maximum(out.norm(dim=-1), spread).clamp(min=1e-300)

    def _index_arrays(self, counts: list[int], page_size: int) -> dict[str, Any]:
        lengths, device = self.shape.lengths, self._pages.device
        options: dict[str, Any] = {}
        if page_size > 1:
            rows = list(torch.split(self._pages.int(), counts))
            options["block_table"] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
            options["kv_lens"] = torch.tensor(lengths, dtype=torch.int32, device=device)
        else:
            options["kv_indptr"] = torch.tensor(self._bounds, dtype=torch.int32, device=device)
            if page_size:
                options["kv_indices"] = self._pages.int()
        return options


def _encode(values: Tensor, kv_format: str) -> tuple[Tensor, Tensor | None, Tensor]:
    """The stored rows, their `kv_scale`, and the values that they hold, in float64."""
    if kv_format in ("bf16", "fp16"):
        stored = values.half() if kv_format == "fp16" else values
        return stored, None, stored.double()
    if kv_format == "mxfp4":
        stored, scale = quantize.mxfp4(values)
        sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=values.device).double()
        codes = torch.stack([stored & 15, stored >> 4], dim=-1).flatten(1).long()
        factors = torch.exp2(scale.double() - 127).repeat_interleave(MX_BLOCK, dim=1)
        return stored, scale, torch.cat([sizes, -sizes])[codes] * factors
    if kv_format == "packed":
        stored = quantize.packed_fp8(values)
        latent = stored[:, :LATENT].view(torch.float8_e4m3fn).float().double()
        factors = stored[:, LATENT : PACKED.rope_offset].view(torch.float32)
        rope = stored[:, PACKED.rope_offset :].view(torch.bfloat16).double()
        scaled = latent * factors.repeat_interleave(PACKED_BLOCK, dim=1)
        return stored, None, torch.cat([scaled, rope], dim=1)
    stored, scale = quantize.fp8(values, encoding="e4m3fn" if kv_format == "fp8" else "e4m3fnuz")
    return stored, scale, stored.float().double() * scale.double()


def _repeat(rows: Tensor, count: int) -> Tensor:
    return rows.view(torch.uint8).repeat(ceil_div(count, len(rows)), 1).view(rows.dtype)
