"""The values that a format holds, in float64, for the reference."""

import torch
from torch import Tensor

from ..._attention.records import E8M0, FP4, Format, bytes_of

_FP4_SIZES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def dequantize(kv: Tensor, kv_scale: Tensor | None, form: Format) -> Tensor:
    """Reads what `quantize.cache` returns, as (records, width)."""
    if form.is_plain:
        values = kv.float().double().reshape(-1, form.width)
        return values if kv_scale is None else values * kv_scale.double()
    records = kv.numel() // form.columns
    rows, outside = kv.flatten(1).tensor_split([records // len(kv) * form.row_bytes], dim=1)
    places = {
        "row": rows.reshape(records, form.row_bytes),
        "page": outside.reshape(records, form.columns - form.row_bytes),
    }
    if kv_scale is not None:
        places["array"] = kv_scale.view(torch.uint8)
    parts = []
    for segment in form.segments:
        values = read_field(places["row"], segment.offset, segment.count, segment.dtype)
        if scales := segment.scales:
            count = segment.count // scales.block
            stored = read_field(places[scales.place], scales.offset, count, scales.dtype)
            in_order = stored.reshape(records, scales.interleave, -1).mT.flatten(1)
            values = values * in_order.repeat_interleave(scales.block, dim=1)
        parts.append(values)
    return torch.cat(parts, dim=1)


def read_field(place: Tensor, offset: int | None, count: int, dtype: str) -> Tensor:
    """`count` values from each row of bytes."""
    data = place[:, offset:][:, : bytes_of(count, dtype)].contiguous()
    if dtype == E8M0:
        return torch.exp2(data.double() - 127)
    if dtype == FP4:
        sizes = data.new_tensor(_FP4_SIZES, dtype=torch.float64)
        codes = torch.stack([data & 15, data >> 4], dim=-1).flatten(1)
        return torch.cat([sizes, -sizes])[codes.long()]
    return data.view(getattr(torch, dtype)).float().double()
