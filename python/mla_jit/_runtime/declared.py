"""Checks the values of a launch against the arguments that its kernel declares."""

from collections.abc import Mapping, Sequence
from typing import Any

from .. import _core
from . import checks
from .arrays import Device
from .binding import Argument, View, bind, signature_of
from .operands import Operand

# The dtypes that hold each stored type. Libraries that lack the MX types keep them in bytes.
_DTYPES = {
    "i32": ("int32",),
    "i64": ("int64",),
    "f32": ("float32",),
    "bf16": ("bfloat16",),
    "f16": ("float16",),
    "f8E4M3FN": ("float8_e4m3fn",),
    "f8E4M3FNUZ": ("float8_e4m3fnuz",),
    "f8E5M2": ("float8_e5m2",),
    "f8E8M0FNU": ("float8_e8m0fnu", "uint8"),
    "f4E2M1FN": ("float4_e2m1fn_x2", "uint8"),
}
_INTEGER_BITS = {"i32": 32, "i64": 64}

# An entry of the signature's "arguments", or of their "planes".
_Entry = Mapping[str, Any]


def check_launch(
    kernel: _core.Kernel, positional: Sequence[object], named: Mapping[str, object]
) -> tuple[list[object], Device | None]:
    """Gives what `Function.launch` takes, and the device if there is an array."""
    signature = signature_of(kernel)
    declared = signature["arguments"]
    values = _match(kernel.name, [each["name"] for each in declared], positional, named)
    accessed = {word["argument"] for word in signature["words"] if "base" in word}
    checker = _Checker()
    arguments = {
        each["name"]: checker.check(each, values[each["name"]], number in accessed)
        for number, each in enumerate(declared)
    }
    words = [
        checker.arrays[word.value] if isinstance(word, Operand) else word
        for word in bind(kernel, arguments)
    ]
    return words, checker.device


def _match(
    kernel: str, names: Sequence[str], positional: Sequence[object], named: Mapping[str, object]
) -> dict[str, object]:
    """As Python matches the arguments of a call."""
    values = dict(zip(names, positional, strict=False))
    for name in named:
        if name not in names:
            raise TypeError(f"kernel '{kernel}' has no argument {name!r}, only {', '.join(names)}")
        if name in values:
            raise TypeError(f"{name} is given both by position and by name")
    values.update(named)
    count = len(positional) + len(named)
    if count != len(names):
        missing = ", ".join(name for name in names if name not in values)
        raise TypeError(
            f"kernel '{kernel}' takes {len(names)} arguments, but got {count}"
            + (f"; missing: {missing}" if missing else "")
        )
    return values


class _Checker:
    """Collects the arrays, which operands refer to by their number."""

    def __init__(self) -> None:
        self.arrays: list[object] = []
        self.device: Device | None = None

    def check(self, declared: _Entry, value: Any, accessed: bool) -> Argument:
        kind, name = declared["kind"], declared["name"]
        label = f"argument {name}" if name.isdigit() else name
        if kind in _INTEGER_BITS:
            limit = 1 << (_INTEGER_BITS[kind] - 1)
            return checks.integer(label, value, -limit, limit - 1)
        if kind == "f32":
            if not isinstance(value, checks.NUMBERS):
                raise TypeError(f"{label} is a {type(value).__name__}; expected a number")
            return float(value)
        if value is None and not accessed:
            return None
        if kind == "ptr":
            self._describe(label, value)
            return Operand(len(self.arrays) - 1)
        check = self._view if kind == "view" else self._rows
        return check(label, declared, value)

    def _view(self, label: str, declared: _Entry, value: object) -> View:
        (plane,) = declared["planes"]
        array = self._describe(label, value, _DTYPES[plane["type"]])
        *outer, last = checks.shape(label, array, *map(str, declared["sizes"]))
        if plane["type"] == "f4E2M1FN":
            last = checks.integer(f"the last size of {label}", 2 * last, 0, checks.INT32_MAX)
        return View.of(self._operand(label, plane, array), *outer, last)

    def _rows(self, label: str, declared: _Entry, value: object) -> View:
        planes = declared["planes"]
        given = value if isinstance(value, tuple) else (value,)
        if len(given) != len(planes):
            raise TypeError(
                f"{label} has {len(given)} arrays; expected a tuple of {len(planes)}, "
                "one for each plane of its record"
            )
        sizes: list[int | str] = list(map(str, declared["sizes"]))
        operands = []
        for nth, (plane, each) in enumerate(zip(planes, given, strict=True)):
            part = f"{label}[{nth}]" if len(planes) > 1 else label
            array = self._describe(part, each)
            *outer, last = checks.shape(part, array, *sizes, "bytes")
            if last * array.itemsize != plane["bytes"]:
                raise ValueError(
                    f"{part} has rows of {last * array.itemsize} bytes; expected {plane['bytes']}"
                )
            operands.append(self._operand(part, plane, array))
            sizes = list(outer)
        return View(tuple(outer), tuple(operands))

    def _describe(self, label: str, value: object, dtypes: Sequence[str] = ()) -> _core.Array:
        array = checks.array(label, value, dtypes, self.device)
        self.device = array.device
        self.arrays.append(value)
        return array

    def _operand(self, label: str, plane: _Entry, array: _core.Array) -> Operand:
        """For the array that was described last."""
        strides = checks.byte_strides(label, array, plane["align"])
        if plane["written"]:
            checks.writable(label, array)
        return Operand(len(self.arrays) - 1, 0, strides)
