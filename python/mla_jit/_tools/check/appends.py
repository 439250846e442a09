"""Runs `append`, and compares the cache with `quantize.cache`'s, byte for byte."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ... import quantize
from ..._attention.append import append
from ..._attention.formats import FORMATS, ROPE
from .place import Place
from .trial import Outcome, Trial, compare_exactly

_PAGES, _PAGE_SIZE, _TOKENS = 3, 16, 21
_FP8_SCALE = 0.011


@dataclass(frozen=True)
class Append:
    kv_format: str
    rotates: bool = False

    @property
    def name(self) -> str:
        return f"append {self.kv_format}" + " with RoPE" * self.rotates

    def prepare(self, place: Place) -> Trial:
        form, generator = FORMATS[self.kv_format], torch.Generator().manual_seed(0)
        values = torch.randn(_PAGES, _PAGE_SIZE, form.width, generator=generator).bfloat16()
        rows = torch.randn(_TOKENS, form.width, generator=generator).bfloat16()
        slots = torch.randperm(_PAGES * _PAGE_SIZE, generator=generator)[:_TOKENS]
        scale = _FP8_SCALE if form.takes_factor else None
        kv, kv_scale = quantize.cache(values, form, scale=scale)
        arguments: dict[str, Any] = {"kv": kv, "kv_scale": kv_scale, "rows": rows}
        if self.rotates:
            # Products with these are exact, so it does not matter which are fused with the sum.
            table = torch.randint(-2, 3, (_TOKENS, ROPE), generator=generator) / 2
            positions = torch.randperm(_TOKENS, generator=generator)
            arguments |= {"cos_sin": table, "positions": positions}
            rows = _rotated(rows, table[positions])
        # The first token is skipped.
        values.view(-1, form.width)[slots[1:]], slots[0] = rows[1:], -1
        after = quantize.cache(values, form, scale=scale)
        arrays = place.put_all(arguments)

        def write(slots: Tensor) -> None:
            append(**arrays, slots=place.put(slots), kv_format=form, target=place.chip.name)

        def run() -> Outcome:
            write(slots)
            for name, expected in zip(("kv", "kv_scale"), after, strict=True):
                if expected is not None:
                    found = place.fetch(arrays[name]).view(torch.uint8)
                    outcome = compare_exactly(name, found, expected.view(torch.uint8))
                    if outcome.result == "failed":
                        break
            return outcome

        # Only a call compiles it, and this one writes nothing.
        write(torch.full_like(slots, -1))
        return Trial(run)


def _rotated(rows: Tensor, cos_sin: Tensor) -> Tensor:
    (x, y), (cos, sin) = rows[:, -ROPE:].float().chunk(2, dim=1), cos_sin.chunk(2, dim=1)
    turned = torch.cat([x * cos - y * sin, y * cos + x * sin], dim=1)
    return torch.cat([rows[:, :-ROPE], turned.bfloat16()], dim=1)
