"""Runs a kernel of probes.mlir on numbers for which only one result is right."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..._attention.records import E8M0, ELEMENTS, FP4, bytes_of
from ..._runtime.kernel import Kernel, compile
from ..._runtime.remarks import trying_fields
from ..bench.dequantize import read_field
from .place import Place
from .trial import Outcome, Trial, compare_exactly

_SOURCE = Path(__file__).with_suffix(".mlir")
# A dot's loop goes round its buffers twice.
_STAGES, _TILES = 3, 6
_BLOCKS = 4


@dataclass(frozen=True)
class Probe:
    instruction: str
    entry: str
    # The dtypes of the operands, where a kernel without a dot has only `lhs`, and of the result.
    lhs: str = "float32"
    rhs: str = "float32"
    out: str = "float32"
    rows: int = 16
    tokens: int = 16
    columns: int = 16
    warps: int = 1
    k_warps: int = 0
    scaled: bool = False
    # `rhs` holds every finite value, and each result is one of them, widened.
    every_code: bool = False
    # Further parameters that are true.
    flags: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return f"instruction {self.instruction}"

    @trying_fields()
    def kernel(self, target: str) -> Kernel:
        sizes = "rows", "tokens", "columns", "warps", "k_warps", "scaled"
        params = {name: getattr(self, name) for name in sizes if getattr(self, name)}
        for name in "lhs", "rhs", "out":
            params[f"{name}_type"] = ELEMENTS[getattr(self, name)].mlir
        params |= dict.fromkeys(self.flags, True) | {"stages": _STAGES, "blocks": _BLOCKS}
        return compile(_SOURCE, target=target, entry=self.entry, **params)

    def prepare(self, place: Place) -> Trial:
        kernel, draw = self.kernel(place.chip.name), _Draw()
        dots = dict.fromkeys(("scores", "sums", "both"), self._dot)
        makers = dots | {"scaled_product": self._scaled_product}
        inputs, expected = makers.get(self.entry, self._single)(draw)
        programs = self.rows if self.entry == "hand_over" else 1
        inputs["out"] = torch.full(expected.shape, torch.nan).to(getattr(torch, self.out))

        def run() -> Outcome:
            arrays = place.put_all(inputs)
            kernel.launch(programs, **arrays)
            return compare_exactly("out", place.fetch(arrays["out"]).float().double(), expected)

        return Trial(run)

    def _single(self, draw: "_Draw") -> tuple[dict[str, Tensor], Tensor]:
        shape = self.rows, self.columns
        if self.lhs != "float32":
            x = draw.codes(*shape, self.lhs, finite=False)
            return {"x": x}, _values(x, self.lhs)
        if self.out != "float32":
            # 10 bits, so that some values are ties and most need rounding.
            x = draw.integers(*shape, "float32", 1023) / 4
            return {"x": x}, x.to(getattr(torch, self.out)).float().double()
        x = draw.integers(*shape, "float32", 100)
        if self.entry == "power":
            return {"x": x}, x.double().exp2()
        if self.entry == "hand_over":
            counters = torch.zeros(1, dtype=torch.int32)
            return {"x": x, "passed": x * torch.nan, "counters": counters}, x.double()
        sums = x.double().sum(dim=int(self.entry == "sum_rows"), keepdim=True)
        return {"x": x}, sums.expand(shape)

    def _scaled_product(self, draw: "_Draw") -> tuple[dict[str, Tensor], Tensor]:
        """The scales are close together, as the instruction may drop low bits of its sums."""
        inputs, values = {}, []
        for name, scales, rows in ("lhs", "lhs_scales", self.rows), ("rhs", "scales", self.tokens):
            inputs[name] = draw.codes(rows, self.columns, FP4, finite=True)
            inputs[scales] = (127 + draw.integers(rows, _BLOCKS, "int32", 1).abs()).byte()
            factors = _values(inputs[scales], E8M0).repeat_interleave(self.columns // _BLOCKS, 1)
            values.append(_values(inputs[name], FP4) * factors)
        return inputs, values[0] @ values[1].T

    def _dot(self, draw: "_Draw") -> tuple[dict[str, Tensor], Tensor]:
        """The sums are short enough in bits to be exact in any order."""
        tokens = _TILES * self.tokens
        scales = (127 + draw.integers(tokens, _BLOCKS, "int32", 20 * self.scaled)).byte()
        if self.every_code or self.rhs == FP4:
            rhs = draw.codes(tokens, self.columns, self.rhs, finite=True)
        else:
            rhs = draw.integers(tokens, self.columns, self.rhs, 3)
        if self.every_code:
            lhs = torch.eye(self.rows, self.columns).to(getattr(torch, self.lhs))
        else:
            # Five bits need both terms of an fp8 product, and so the instruction's scale.
            reach = 31 if self.entry == "scores" and self.lhs == "bfloat16" else 3
            depth = tokens if self.entry == "sums" else self.columns
            lhs = draw.integers(self.rows, depth, self.lhs, reach)

        a, b = _values(lhs, self.lhs), _values(rhs, self.rhs)
        if self.entry == "sums":
            return {"lhs": lhs, "rhs": rhs}, a @ b
        if self.entry == "both":
            return {"lhs": lhs, "rhs": rhs}, (a @ b.T).bfloat16().double() @ b
        b = b * _values(scales, E8M0).repeat_interleave(self.columns // _BLOCKS, dim=1)
        return {"lhs": lhs, "rhs": rhs, "scales": scales}, a @ b.T


class _Draw:
    """Random matrices, which are the same in every run."""

    def __init__(self) -> None:
        self._generator = torch.Generator().manual_seed(0)

    def integers(self, rows: int, columns: int, dtype: str, reach: int) -> Tensor:
        numbers = torch.randint(-reach, reach + 1, (rows, columns), generator=self._generator)
        return numbers.float().to(getattr(torch, dtype))

    def codes(self, rows: int, columns: int, dtype: str, finite: bool) -> Tensor:
        """Every byte in turn, shuffled."""
        order = torch.randperm(rows * bytes_of(columns, dtype), generator=self._generator)
        data = (order % 256).byte().view(rows, -1)
        if dtype == FP4:
            return data
        if finite:
            data = data * _values(data, dtype).isfinite()
        return data.view(getattr(torch, dtype))


def _values(stored: Tensor, dtype: str) -> Tensor:
    data = stored.view(torch.uint8)
    return read_field(data, 0, data.shape[1] * 8 // ELEMENTS[dtype].bits, dtype)
