"""Remembers the host's work for the layouts of arguments that calls have had."""

import contextlib
from collections.abc import Sequence
from typing import Generic, TypeVar

from .. import _core

_Entry = TypeVar("_Entry")

# An engine's shapes change at every step, so old layouts must go.
_CAPACITY = 1024


def key_of(values: Sequence[object], *options: object) -> object:
    """None if a value has no layout. The call's own checks then say which."""
    try:
        return _core.layout_key(*values), options
    except (TypeError, ValueError, BufferError):
        return None


class Memo(Generic[_Entry]):
    """Thread-safe. The key None, for arguments that no key could be made of, is never kept."""

    def __init__(self) -> None:
        self._entries: dict[object, _Entry] = {}

    def get(self, key: object) -> _Entry | None:
        try:
            return self._entries.get(key)
        except TypeError:
            return None

    def put(self, key: object, entry: _Entry) -> None:
        if len(self._entries) >= _CAPACITY:
            self._entries.clear()
        if key is not None:
            with contextlib.suppress(TypeError):
                self._entries[key] = entry
