"""Makes another library's name find our functions, beside whatever else it has."""

import functools
import importlib
import importlib.machinery
import importlib.util
import logging
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

# What a layer raises, before it writes any result, for a call that it cannot serve.
REFUSALS = (NotImplementedError, TypeError, ValueError)

_reported: set[str] = set()


def module(name: str, substitute: ModuleType | None = None) -> ModuleType:
    """The module of that name if there is one; else `substitute`, or an empty package, takes it."""
    if name in sys.modules:
        return sys.modules[name]
    parent_name, _, own_name = name.rpartition(".")
    parent = module(parent_name) if parent_name else None
    if (parent is None or hasattr(parent, "__path__")) and importlib.util.find_spec(name):
        return importlib.import_module(name)
    if substitute is None:
        # module_from_spec would give it a `__file__` of None, which can upset `inspect`.
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        substitute = ModuleType(name)
        vars(substitute).update(__spec__=spec, __path__=[])
    sys.modules[name] = substitute
    if parent is not None:
        setattr(parent, own_name, sys.modules[name])
    return sys.modules[name]


def fill(name: str, *members: Any) -> None:
    """Only for a library that is not there: beside one, our metadata could reach its kernels."""
    found = module(name)
    for member in members:
        if not hasattr(found, member.__name__):
            setattr(found, member.__name__, member)


def has(name: str, ours: Any) -> bool:
    return hasattr(module(name), ours.__name__)


def lay_over(name: str, ours: Any, combine: Callable[[Any, Any], Any]) -> None:
    """Where the library has a member of the same name, `combine(ours, theirs)` takes its place."""
    theirs = getattr(module(name), ours.__name__, ours)
    if not theirs.__module__.startswith("mla_jit."):
        setattr(module(name), ours.__name__, combine(ours, theirs))


def in_place_of(theirs: Callable[..., Any]) -> Callable[[Any], Any]:
    """Engines read a function's signature to learn what their library's version can do."""
    return functools.wraps(theirs, ("__name__", "__qualname__", "__doc__"), ())


def handing_on(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        try:
            return ours(*arguments, **named)
        except REFUSALS as refusal:
            report(theirs.__name__, refusal)
            return theirs(*arguments, **named)

    wrapped: Callable[..., Any] = in_place_of(theirs)(call)
    return wrapped


def report(name: str, reason: object) -> None:
    """Once for each name, as a server makes the same call at every step."""
    if name not in _reported:
        _reported.add(name)
        logging.getLogger("mla_jit").warning(
            "mla-jit leaves a call of %s to its own library: %s", name, reason
        )
