"""`@mla_jit.kernel`: compiles a Python function for its arguments, and launches it."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from .. import _core
from .._runtime import cache, checks
from .._runtime.arrays import HOST, Device
from .._runtime.binding import Argument, View, bind, signature_of
from .._runtime.cache import Variant
from .._runtime.chips import best_device, chip_for, target_name
from .._runtime.kernel import Kernel
from .._runtime.launch import slot_for
from .._runtime.memo import Memo
from .._runtime.operands import Signature
from .._runtime.remarks import warn_if_idle
from .._runtime.watch import Launched, watcher
from ._array import Layout
from ._dtypes import STORED
from ._scope import is_constant
from ._trace import Kind, Trace, trace

_COUNTS = ("warps", "stages", "k_warps", "occupancy", "cpu_lanes")
_FLAGS = ("replicate", "bulk", "warp_specialize", "nontemporal")
_OWN_KEYWORDS = ("target", "stream")
_WIDEST_PIECE = 16
_FP4_PAIRS = "float4_e2m1fn_x2"


class _Call(NamedTuple):
    """A call whose arguments have been checked."""

    trace: Trace
    names: list[str]
    values: tuple[object, ...]
    arrays: dict[str, _core.Array]

    @property
    def device(self) -> Device:
        return next((array.device for array in self.arrays.values()), HOST)


class PythonKernel:
    """A kernel that is written in Python. Make one with `@mla_jit.kernel`.

    Each method takes the function's arguments, and by name any schedule fields, such as `warps`.
    """

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._signature = inspect.signature(function, follow_wrapped=False)
        for name, parameter in self._signature.parameters.items():
            is_positional = parameter.kind is not parameter.KEYWORD_ONLY
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"{function.__name__} takes {parameter}; expected single arguments")
            if name in _OWN_KEYWORDS or (is_positional and name in _COUNTS + _FLAGS):
                raise TypeError(
                    f"{function.__name__} takes {name}, which is a name of the launch's"
                )
        self._defaults = [
            (name, parameter.default)
            for name, parameter in self._signature.parameters.items()
            if parameter.kind is not parameter.KEYWORD_ONLY
        ]
        self._traces = Memo[list[Trace]]()
        self._launches = Memo[tuple[_core.Prepared, Callable[[], bool]]]()
        functools.update_wrapper(self, function)  # type: ignore[arg-type]

    def launch(
        self,
        grid: int | Sequence[int],
        /,
        *arguments: Any,
        target: str | None = None,
        stream: int | None = None,
        **named: Any,
    ) -> None:
        """Runs a grid of programs, of up to three dimensions, on the arrays' device.

        Host arrays with a GPU `target` run in the simulator. `stream` defaults to PyTorch's
        current one.
        """
        if len(arguments) < len(self._defaults):
            arguments = self._by_position(arguments, named)
        try:
            key: object = _core.call_key(arguments, named, grid, target)
        except (TypeError, ValueError, BufferError):
            key = None
        known = self._launches.get(key)
        if known and known[1]() and known[0].run(arguments, stream):
            return
        call = self._check(arguments, named)
        variant = Variant.of(call.trace.source, chip_for(target, call.device).name, "", {})
        prepared = _prepare(call, variant, grid)
        warn_if_idle(cache.kernel(variant), named)
        watcher.get()(Launched(self, grid, arguments, named | {"target": target}, variant))
        self._launches.put(key, (prepared, call.trace.surroundings.are_unchanged))
        if not prepared.run(call.values, stream):
            raise RuntimeError("an array changed its layout during the call")

    def compile(self, /, *arguments: Any, target: str | None = None, **named: Any) -> Kernel:
        """The kernel that `launch` would run. By default, host arrays compile for the CPU."""
        call = self._check(arguments, named)
        device = call.device if call.arrays else best_device()
        chip = chip_for(None, device).name if target is None else target_name(target)
        compiled = Kernel(Variant.of(call.trace.source, chip, "", {}))
        warn_if_idle(compiled._compiled, named)
        return compiled

    def dialect(self, /, *arguments: Any, **named: Any) -> str:
        """The kernel's text in the `mla` dialect, which is the same for every target."""
        return self._check(arguments, named).trace.source.text

    def _by_position(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """Adds those that have defaults or were given by name, which leave `named`."""
        for name, default in self._defaults[len(arguments) :]:
            if (value := named.pop(name, default)) is inspect.Parameter.empty:
                break
            arguments += (value,)
        return arguments

    def _check(self, arguments: tuple[object, ...], named: Mapping[str, object]) -> _Call:
        parameters = self._signature.parameters
        own = {
            name: named[name]
            for name in named
            if name in parameters or name not in _COUNTS + _FLAGS
        }
        try:
            bound = self._signature.bind(*arguments, **own)
        except TypeError as error:
            raise TypeError(f"{self._function.__name__}: {error}") from None
        bound.apply_defaults()
        constants = bound.kwargs
        for name, value in constants.items():
            if not is_constant(value):
                raise TypeError(f"{name} is a {type(value).__name__}; after `*` come constants")
        schedule = _schedule(dict(named) | constants)
        names = [name for name in parameters if name not in constants]
        kinds, arrays = _describe(dict(zip(names, bound.args, strict=True)))

        def sizes(name: str, axis: int) -> int:
            return _sizes(arrays[name])[axis]

        key = *kinds.values(), *constants.items(), *map(type, constants.values()), *schedule.items()
        traces = self._traces.get(key) or []
        found = next((each for each in traces if each.suits(sizes)), None)
        if found is None:
            found = trace(self._function, kinds, constants, schedule, sizes)
            current = (each for each in traces if each.surroundings.are_unchanged())
            self._traces.put(key, [found, *current])
        for assertion in found.assertions:
            if not assertion.holds(sizes):
                shapes = ", ".join(f"{name} {_sizes(array)}" for name, array in arrays.items())
                raise ValueError(f"{assertion.message}\nthe shapes are {shapes}")
        return _Call(found, names, bound.args, arrays)


def kernel(function: Callable[..., None]) -> PythonKernel:
    """Makes a kernel of a function.

    Its arguments are arrays and numbers. Those after a `*` are constants, which are compiled in.
    """
    if not isinstance(function, FunctionType):
        raise TypeError(f"kernel takes a function, but got a {type(function).__name__}")
    return PythonKernel(function)


def _schedule(given: Mapping[str, object]) -> dict[str, int]:
    counts = {name: checks.integer(name, given[name], 0, 1024) for name in _COUNTS if name in given}
    return counts | {name: checks.flag(name, given[name]) for name in _FLAGS if name in given}


def _describe(values: Mapping[str, object]) -> tuple[dict[str, Kind], dict[str, _core.Array]]:
    kinds: dict[str, Kind] = {}
    arrays: dict[str, _core.Array] = {}
    device = None
    for name, value in values.items():
        if value is None or isinstance(value, bool):
            kinds[name] = None if value is None else bool
        elif isinstance(value, int | np.integer):
            checks.integer(name, value, -checks.INT32_MAX - 1, checks.INT32_MAX)
            kinds[name] = int
        elif isinstance(value, checks.NUMBERS):
            kinds[name] = float
        else:
            array = arrays[name] = checks.array(name, value, tuple(STORED), device)
            device = array.device
            if not array.shape or max(_sizes(array)) > checks.INT32_MAX:
                raise ValueError(
                    f"{name} has shape {array.shape}; expected an axis or more, each under 2^31"
                )
            strides = checks.byte_strides(name, array, array.itemsize)
            align = math.gcd(_WIDEST_PIECE, array.pointer, *strides)
            is_whole = array.shape[-1] * array.itemsize % _WIDEST_PIECE == 0
            piece = _WIDEST_PIECE // array.itemsize * (2 if array.dtype == _FP4_PAIRS else 1)
            multiple = piece if is_whole else 1
            kinds[name] = Layout(array.dtype, len(array.shape), array.itemsize, align, multiple)
    return kinds, arrays


def _sizes(array: _core.Array) -> tuple[int, ...]:
    *outer, last = array.shape
    return *outer, last * (2 if array.dtype == _FP4_PAIRS else 1)


def _prepare(call: _Call, variant: Variant, grid: int | Sequence[int]) -> _core.Prepared:
    compiled, signature = cache.kernel(variant), Signature(call.names, call.values)
    arguments: dict[str, Argument] = {}
    for declared in signature_of(compiled)["arguments"]:
        name = declared["name"]
        if name in call.arrays:
            (plane,), array = declared["planes"], call.arrays[name]
            operand = signature.operand(name, array, plane["align"], plane["written"])
            arguments[name] = View.of(operand, *_sizes(array))
        else:
            arguments[name] = signature.number(name, float if declared["kind"] == "f32" else int)
    words = list(map(slot_for, bind(compiled, arguments)))
    sizes = [int(grid)] if isinstance(grid, int | np.integer) else grid
    return _core.Prepared(
        [(cache.function(variant, call.device), sizes, words)], signature.expected
    )
