"""Turns a kernel's named arguments into the words of a launch, by the kernel's signature."""

import functools
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import _core
from .operands import Operand


class View(NamedTuple):
    """A value for a `!mla.view`, which has one plane, or for a `!mla.rows`."""

    sizes: tuple[int, ...]
    planes: tuple[Operand, ...]

    @staticmethod
    def of(plane: Operand, *sizes: int) -> "View":
        return View(sizes, (plane,))

    def skip(self, count: int, axis: int = 0, stride: int | None = None) -> "View":
        """Drops the first entries along an axis. A view's last axis needs its `stride` given."""
        sizes = (*self.sizes[:axis], self.sizes[axis] - count, *self.sizes[axis + 1 :])
        planes = (
            plane.skip(count, plane.strides[axis] if stride is None else stride)
            for plane in self.planes
        )
        return View(sizes, tuple(planes))

    def first(self, count: int, axis: int = 0) -> "View":
        return self._replace(sizes=(*self.sizes[:axis], count, *self.sizes[axis + 1 :]))


Word = Operand | int | float | None
Argument = View | Word


@functools.lru_cache(1024)
def signature_of(kernel: _core.Kernel) -> dict[str, list[dict[str, Any]]]:
    """mla-expand-arguments describes it."""
    signature: dict[str, list[dict[str, Any]]] = json.loads(kernel.signature_json())
    return signature


def bind(kernel: _core.Kernel, arguments: Mapping[str, Argument]) -> list[Word]:
    """Arguments that the kernel does not declare are left out, unless they name a size.

    None is a view with no memory, whose other sizes are 0.
    """
    signature = signature_of(kernel)
    declared = signature["arguments"]
    if missing := [each["name"] for each in declared if each["name"] not in arguments]:
        raise ValueError(
            f"@{kernel.name} has the argument {missing[0]!r}; "
            f"expected only some of {', '.join(arguments)}"
        )
    named = _named_sizes(kernel.name, declared, arguments)
    words: list[Word] = []
    for word in signature["words"]:
        argument = declared[word["argument"]]
        value = arguments[argument["name"]]
        if "size" in word:
            own = value.sizes[word["size"]] if isinstance(value, View) else 0
            words.append(named.get(argument["sizes"][word["size"]], own))
        elif isinstance(value, View):
            plane = value.planes[word.get("base", 0)]
            words.append(plane.strides[word["stride"]] if "stride" in word else plane)
        else:
            words.append(0 if "stride" in word else value)
    return words


def _named_sizes(
    kernel: str, declared: list[dict[str, Any]], arguments: Mapping[str, Argument]
) -> dict[str, int]:
    """Checks the views against the sizes that the kernel fixes, or gives one name."""
    own = {argument["name"] for argument in declared}
    named = {
        name: size for name, size in arguments.items() if type(size) is int and name not in own
    }
    for argument in declared:
        name, value = argument["name"], arguments[argument["name"]]
        if "sizes" not in argument or value is None:
            continue
        if not isinstance(value, View) or len(value.planes) != len(argument["planes"]):
            raise TypeError(f"{name} does not have the type that @{kernel} declares")
        wanted = [
            named.setdefault(size, found) if isinstance(size, str) and size != "?" else size
            for size, found in zip(argument["sizes"], value.sizes, strict=False)
        ]
        if len(value.sizes) != len(argument["sizes"]) or any(
            size not in ("?", found) for size, found in zip(wanted, value.sizes, strict=True)
        ):
            spelled = (
                f"{size} = {named[size]}" if size in named else size for size in argument["sizes"]
            )
            expected = ", ".join(map(str, spelled))
            raise ValueError(f"{name} has sizes {value.sizes}; @{kernel} expects ({expected})")
        if value.sizes[-1] % argument.get("multiple", 1):
            raise ValueError(
                f"{name} has sizes {value.sizes}; "
                f"@{kernel} expects the last to be a multiple of {argument['multiple']}"
            )
    return named
