"""How a launch refers to the values of a call, which are only known when it runs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import _core
from . import checks
from .arrays import Device


class Operand(NamedTuple):
    """The call's value number `value`; for an array, from `offset` bytes on."""

    value: int
    offset: int = 0
    # In bytes, outermost first, without the last dimension's.
    strides: tuple[int, ...] = ()

    def skip(self, count: int, stride: int | None = None) -> "Operand":
        """Moves along the first dimension, or by a stride of its own."""
        step = self.strides[0] if stride is None else stride
        return self._replace(offset=self.offset + count * step)


Expectation = _core.Expect | type[float] | type[int] | None


class Signature:
    """Checks a call's values one by one, and notes what later calls must be like to skip that."""

    def __init__(
        self,
        names: Sequence[str],
        values: Sequence[object],
        in_place: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`in_place` lists, for a result, the values whose rows it may replace one for one."""
        self._in_place = in_place or {}
        self._numbers = {name: number for number, name in enumerate(names)}
        self._values = list(values)
        self._expected: dict[str, Expectation] = {}
        self._device: Device | None = None

    @property
    def device(self) -> Device:
        """That of the first array that was checked."""
        if self._device is None:
            raise LookupError("no array has been checked yet")
        return self._device

    @property
    def expected(self) -> list[Expectation]:
        """A value that was never checked must be None."""
        return [self._expected.get(name) for name in self._numbers]

    def __getitem__(self, name: str) -> object:
        return self._values[self._numbers[name]]

    def __setitem__(self, name: str, value: object) -> None:
        self._values[self._numbers[name]] = value

    def describe(self, name: str, dtypes: Sequence[str] = (), label: str = "") -> _core.Array:
        described = checks.array(label or name, self[name], dtypes, self._device)
        self._device = described.device
        return described

    def operand(
        self,
        name: str,
        described: _core.Array,
        alignment: int = 16,
        written: bool = False,
        label: str = "",
        aligned_axes: int | None = None,
    ) -> Operand:
        strides: tuple[int, ...] = ()
        if described.shape:
            strides = checks.byte_strides(label or name, described, alignment, aligned_axes)
        if written:
            checks.writable(label or name, described)
        replaced = [self._numbers[other] for other in self._in_place.get(name, ())]
        self._expected[name] = _core.Expect(described, alignment, written, label or name, replaced)
        return Operand(self._numbers[name], 0, strides)

    def expect_base(self, name: str, base: object, written: bool) -> None:
        """Later calls give `base`, of which the checked array is a view from the same address."""
        if isinstance(checked := self._expected[name], _core.Expect):
            self._expected[name] = _core.Expect(base, checked.alignment, written, name)

    def forget_values(self) -> None:
        """What is remembered of a call must not keep its arrays alive."""
        self._values = [None] * len(self._values)

    def number(self, name: str, kind: type[float] | type[int] = float) -> Operand:
        self._expected[name] = kind
        return Operand(self._numbers[name])
