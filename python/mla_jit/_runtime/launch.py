"""Launches that are laid out once, and then run on any values that are like the first ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import _core
from . import cache
from .arrays import Framework
from .binding import Argument, Word, bind
from .cache import Variant
from .operands import Operand, Signature


class Launch(NamedTuple):
    variant: Variant
    programs: int
    # By name, or else the words themselves.
    arguments: Mapping[str, Argument] | tuple[Word, ...]

    def words(self) -> list[Word]:
        if isinstance(self.arguments, tuple):
            return list(self.arguments)
        return bind(cache.kernel(self.variant), self.arguments)


def prepare(launches: Sequence[Launch], call: Signature, unread: int = 0) -> _core.Prepared:
    """Compiles and loads the kernels. The result runs any values that are like `call`'s.

    The first `unread` values are None instead.
    """
    variants = cache.compile_all(launch.variant for launch in launches)
    functions = {variant: cache.function(variant, call.device) for variant in variants}
    bound = [
        (functions[launch.variant], (launch.programs,), [slot_for(word) for word in launch.words()])
        for launch in launches
    ]
    call.forget_values()
    return _core.Prepared(bound, [None] * unread + call.expected[unread:])


def run(prepared: _core.Prepared, values: tuple[object, ...], framework: Framework) -> None:
    """Launches with values that have been checked."""
    if not prepared.run(values, framework.stream):
        raise RuntimeError("an array changed its layout during the call")


def slot_for(word: Word) -> object:
    return _core.Slot(word.value, word.offset) if isinstance(word, Operand) else word
