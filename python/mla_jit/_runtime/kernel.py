"""Kernels of one's own."""

import os
from collections.abc import Sequence

import numpy as np

from . import cache, checks
from . import source as _source
from .arrays import HOST, Array
from .cache import Variant
from .chips import best_device, chip_for, target_name
from .declared import check_launch
from .remarks import warn_if_idle
from .watch import Launched, watcher


class Kernel:
    """A compiled kernel. Make one with `mla_jit.compile`."""

    def __init__(self, variant: Variant) -> None:
        self._variant = variant
        self._compiled = cache.kernel(variant)

    @property
    def name(self) -> str:
        return self._compiled.name

    @property
    def target(self) -> str:
        return self._compiled.target

    @property
    def binary(self) -> bytes:
        """An AMD code object, PTX, or a host object file."""
        return self._compiled.binary

    @property
    def remarks(self) -> list[str]:
        """What the compiler did and declined, and why, each with its place in the source."""
        return self._compiled.remarks().splitlines()

    def llvm_ir(self) -> str:
        return self._compiled.llvm_ir()

    def assembly(self) -> str:
        return self._compiled.assembly()

    def launch(
        self,
        grid: int | Sequence[int],
        *arguments: Array | float | None,
        stream: int | None = None,
        **named: Array | float | None,
    ) -> None:
        """Runs a grid of programs, of up to three dimensions, on the arrays' device.

        Arguments go by position or by their `mla.name`. A view takes an array, and `!mla.rows`
        one for each plane; both are checked. A `!mla.ptr` takes any array or None, and the other
        types take a number. Host arrays with a GPU target run in the simulator. `stream` defaults
        to PyTorch's current one.
        """
        words, device = check_launch(self._compiled, arguments, named)
        watcher.get()(Launched(self, grid, arguments, named, self._variant))
        sizes = [int(grid)] if isinstance(grid, int | np.integer) else grid
        cache.function(self._variant, device or HOST).launch(sizes, words, stream)


def compile(
    path: str | os.PathLike[str],
    /,
    *,
    target: str | None = None,
    entry: str | None = None,
    **params: bool | int | float | str,
) -> Kernel:
    """Compiles a kernel in the `mla` dialect, or takes it from the cache.

    Args:
        path: The `.mlir` file.
        target: "gfx950", "gfx942", "sm_90", "sm_80" or "cpu"; by default the first GPU, or else
            the CPU.
        entry: The kernel's name, if the file has several.
        params: Values for the file's `mla.params`. A type is a string, such as "bf16".
    """
    for name, value in params.items():
        if not isinstance(value, (str, *checks.NUMBERS)):
            raise TypeError(f"{name} is {value!r}; expected a bool, a number or a type's name")
    chip = chip_for(None, best_device()).name if target is None else target_name(target)
    kernel = Kernel(Variant.of(_source.read(path), chip, entry or "", params))
    warn_if_idle(kernel._compiled, params)
    return kernel
