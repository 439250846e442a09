"""What one of AITER's calls leaves on the host for the next, attached to a buffer of both."""

from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from torch import Tensor

_Note = TypeVar("_Note")


class Notes(Generic[_Note]):
    """Any view that starts where the buffer does finds its note, which dies with the memory."""

    def __init__(self) -> None:
        self._notes: WeakKeyDictionary[object, dict[int, _Note]] = WeakKeyDictionary()

    def put(self, buffer: Tensor, note: _Note) -> None:
        self._notes.setdefault(buffer.untyped_storage(), {})[buffer.data_ptr()] = note

    def forget(self, buffer: Tensor) -> None:
        self._notes.get(buffer.untyped_storage(), {}).pop(buffer.data_ptr(), None)

    def get(self, buffer: object) -> _Note | None:
        if not isinstance(buffer, Tensor):
            return None
        return self._notes.get(buffer.untyped_storage(), {}).get(buffer.data_ptr())
