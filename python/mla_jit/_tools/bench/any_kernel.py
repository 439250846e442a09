"""Searches for the fastest constants and schedule of a kernel of one's own."""

import concurrent.futures
import itertools
import math
import os
import random
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ... import _core
from ..._runtime import cache
from ..._runtime.arrays import HOST, is_tensor
from ..._runtime.binding import signature_of
from ..._runtime.cache import Variant
from ..._runtime.chips import chip_for, target_name
from ..._runtime.kernel import Kernel
from ..._runtime.remarks import trying_fields
from ...language._kernel import PythonKernel

if TYPE_CHECKING:
    import torch

Choice = dict[str, Any]
Grid = int | Sequence[int]

_GPU_SCHEDULES: dict[str, list[Any]] = {"warps": [4, 8, 16], "stages": [1, 2, 3, 4]}
_HOPPER_SCHEDULES: dict[str, list[Any]] = {"bulk": [False, True], "warp_specialize": [False, True]}
_MOST_CANDIDATES = 100_000
_QUICK_REPLAYS = 5
_FINALISTS = 3
# Another order of a sum changes floats a little, and more once they are rounded to 8 bits.
_TOLERANCE = 2**-5


class Trial(NamedTuple):
    choice: Choice
    microseconds: float


class _Candidate(NamedTuple):
    choice: Choice
    variant: Variant
    grid: Grid
    launch: Callable[[], None]


def tune(
    kernel: Kernel | PythonKernel,
    grid: Grid | Callable[[Choice], Grid],
    /,
    *arguments: Any,
    budget: float = 30.0,
    **named: Any,
) -> Choice:
    """Times a launch with each combination of the keywords that are lists, and gives the fastest.

    Schedule parameters that are not named are searched too. `grid` may be a function of a
    combination. No more are started after `budget` seconds. The arrays are left as they were.
    """
    return search(kernel, grid, arguments, named, budget)[0].choice


def search(
    kernel: Kernel | PythonKernel,
    grid: Grid | Callable[[Choice], Grid],
    arguments: tuple[Any, ...],
    named: Mapping[str, Any],
    budget: float,
) -> list[Trial]:
    """The candidates that ran and agreed with the first, fastest first."""
    if not isinstance(kernel, Kernel | PythonKernel):
        raise TypeError(f"kernel is a {type(kernel).__name__}; expected a Kernel or a PythonKernel")
    if not budget > 0:
        raise ValueError(f"budget is {budget}; expected a positive number of seconds")
    deadline = time.monotonic() + budget
    subject = _Subject(kernel, grid, arguments, named)
    choices = subject.choices()
    trials: _Trials | None = None
    refusals: list[Exception] = []
    cores = len(os.sched_getaffinity(0))
    try:
        for first in range(0, len(choices), cores):
            if trials and time.monotonic() > deadline:
                break
            # Compiling and timing take turns, so that neither disturbs the other.
            with concurrent.futures.ThreadPoolExecutor(cores) as pool:
                compiled = list(pool.map(subject.candidate, choices[first : first + cores]))
            for each in compiled:
                if isinstance(each, Exception):
                    refusals.append(each)
                else:
                    trials = trials or _Trials(subject.written(each), subject.device)
                    trials.add(each)
        if trials is None:
            raise refusals[0]
        return trials.ranked()
    finally:
        if trials:
            trials.restore()


class _Subject:
    """A launch, and the choices that it leaves open."""

    def __init__(
        self,
        kernel: Kernel | PythonKernel,
        grid: Grid | Callable[[Choice], Grid],
        arguments: tuple[Any, ...],
        named: Mapping[str, Any],
    ) -> None:
        self._kernel, self._grid, self._arguments = kernel, grid, arguments
        self._lists = {name: value for name, value in named.items() if isinstance(value, list)}
        self._named = {name: value for name, value in named.items() if name not in self._lists}
        arrays = _arrays_in([*arguments, *self._named.values()])
        self.device = _core.describe(arrays[0]).device if arrays else HOST
        asked = kernel.target if isinstance(kernel, Kernel) else self._named.get("target")
        self._target = target_name(asked) if asked else chip_for(None, self.device).name
        if self.device == HOST and self._target != "cpu":
            raise ValueError(f"{asked} would run in the simulator; expected arrays on a GPU")

    def choices(self) -> list[Choice]:
        """First what a launch would take by itself, and then the rest in a fixed random order."""
        own = self._kernel._variant.params if isinstance(self._kernel, Kernel) else ()
        usual = {} if self._target == "cpu" else _GPU_SCHEDULES
        usual = usual | (_HOPPER_SCHEDULES if self._target == "sm_90" else {})
        taken = {*dict(own), *self._named, *self._lists}
        lists = self._lists | {name: each for name, each in usual.items() if name not in taken}
        count = math.prod(map(len, lists.values()))
        if not 0 < count <= _MOST_CANDIDATES:
            raise ValueError(f"the lists make {count} candidates; expected 1 to {_MOST_CANDIDATES}")
        rest = [dict(zip(lists, each, strict=True)) for each in itertools.product(*lists.values())]
        random.Random(0).shuffle(rest)
        return [{name: values[0] for name, values in self._lists.items()}, *rest]

    @trying_fields()
    def candidate(self, choice: Choice) -> _Candidate | Exception:
        kernel, arguments, named = self._kernel, self._arguments, self._named
        grid = self._grid(named | choice) if callable(self._grid) else self._grid
        try:
            if isinstance(kernel, Kernel):
                own = kernel._variant
                params = dict(own.params) | choice
                kernel = compiled = Kernel(Variant.of(own.source, own.target, own.entry, params))
            else:
                named = named | choice
                compiled = kernel.compile(*arguments, **named)
            cache.function(compiled._variant, self.device)
        # Such as a tile that does not fit, or one that the kernel's own `assert` rules out.
        except (_core.CompileError, RuntimeError, ValueError) as error:
            return error
        return _Candidate(
            choice, compiled._variant, grid, lambda: kernel.launch(grid, *arguments, **named)
        )

    def written(self, candidate: _Candidate) -> list["torch.Tensor"]:
        declared = signature_of(cache.kernel(candidate.variant))["arguments"]
        names = [each["name"] for each in declared]
        if isinstance(self._kernel, PythonKernel):
            names = list(self._kernel._signature.parameters)
        values = dict(zip(names, self._arguments, strict=False)) | self._named
        stored = [
            values.get(each["name"])
            for each in declared
            if each["kind"] == "ptr" or any(plane["written"] for plane in each.get("planes", ()))
        ]
        return list(map(_as_tensor, _arrays_in(stored)))


class _Trials:
    """Runs candidates on the same contents of the arrays, and compares them with the first."""

    def __init__(self, written: list["torch.Tensor"], device: tuple[str, int]) -> None:
        import torch

        self._device = torch.device("cpu") if device == HOST else torch.device("cuda", device[1])
        self._written, self._contents = written, [each.clone() for each in written]
        self._expected: list[torch.Tensor] | None = None
        self._seen: set[object] = set()
        self._timed: list[tuple[float, _Candidate]] = []

    def restore(self) -> None:
        for array, contents in zip(self._written, self._contents, strict=True):
            array.copy_(contents)

    def add(self, candidate: _Candidate) -> None:
        # A parameter without an effect gives the same binary.
        if (key := (cache.kernel(candidate.variant).binary, repr(candidate.grid))) in self._seen:
            return
        self._seen.add(key)
        self.restore()
        with trying_fields():
            candidate.launch()
        if self._expected is None:
            self._expected = [each.clone() for each in self._written]
        if all(map(_agree, self._written, self._expected)):
            self._timed.append((self._time(candidate, _QUICK_REPLAYS), candidate))
        else:
            warnings.warn(f"{candidate.choice} is left out, as its results differ", stacklevel=4)

    def ranked(self) -> list[Trial]:
        # The least of many noisy times is too low, so the best few are timed afresh.
        order = sorted(self._timed, key=lambda pair: pair[0])
        again = [(self._time(each, 3 * _QUICK_REPLAYS), each) for _, each in order[:_FINALISTS]]
        order[:_FINALISTS] = sorted(again, key=lambda pair: pair[0])
        return [Trial(candidate.choice, microseconds) for microseconds, candidate in order]

    def _time(self, candidate: _Candidate, replays: int) -> float:
        from .timer import time_calls

        return time_calls([candidate.launch], self._device, replays)[0]


def _arrays_in(values: Sequence[Any]) -> list[Any]:
    """A record's planes come as a tuple."""
    flat = [each for value in values for each in (value if isinstance(value, tuple) else [value])]
    return [each for each in flat if hasattr(each, "__dlpack__")]


def _as_tensor(array: Any) -> "torch.Tensor":
    import torch

    if isinstance(array, np.ndarray):
        # DLPack does not carry NumPy's narrow floats.
        dtype = getattr(torch, array.dtype.name)
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
    return array.detach() if is_tensor(array) else torch.from_dlpack(array)  # type: ignore[attr-defined]


def _agree(found: "torch.Tensor", expected: "torch.Tensor") -> bool:
    import torch

    if not found.is_floating_point() or found.dtype == getattr(torch, "float4_e2m1fn_x2", None):
        return torch.equal(found.view(torch.uint8), expected.view(torch.uint8))
    found, expected = found.float(), expected.float()
    is_same = (found == expected) | (found.isnan() & expected.isnan())
    errors = (found - expected).masked_fill(is_same, 0)
    return bool(errors.norm() <= _TOLERANCE * expected.nan_to_num(0, 0, 0).norm())
