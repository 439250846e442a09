"""Makes another library's name find our functions, beside whatever else it has."""

import importlib
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any


def module(name: str, substitute: ModuleType | None = None) -> ModuleType:
    """The module of that name if there is one; else `substitute`, or an empty package, takes it."""
    if name in sys.modules:
        return sys.modules[name]
    parent_name, _, own_name = name.rpartition(".")
    parent = module(parent_name) if parent_name else None
    if (parent is None or hasattr(parent, "__path__")) and importlib.util.find_spec(name):
        return importlib.import_module(name)
    spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
    sys.modules[name] = substitute or importlib.util.module_from_spec(spec)
    if parent is not None:
        setattr(parent, own_name, sys.modules[name])
    return sys.modules[name]


def lay_over(name: str, *members: Any) -> None:
    vars(module(name)).update({member.__name__: member for member in members})
