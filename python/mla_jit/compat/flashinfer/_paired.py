"""Our wrapper beside FlashInfer's own, which serves what ours refuses."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .. import _overlay


@dataclass
class _State:
    ours: Any = None
    theirs: Any = None
    # What FlashInfer raised for the latest plan, which matters only if it is needed.
    failure: Exception | None = None
    # Whether ours took the latest plan, and whether it has ever run.
    is_planned: bool = False
    has_run: bool = False
    is_given_up: bool = False

    @property
    def may_be_captured(self) -> bool:
        """A graph would then go on running our last plan."""
        return self.has_run and self.ours._buffers is not None


class _Pair:
    """Both get each plan: only `run` shows which is needed, and by then its arrays may be reused.

    Engines replace `plan`, or edit its results, through FlashInfer's private members. Ours would
    not see that, so such a wrapper's later runs are FlashInfer's.
    """

    _classes: ClassVar[tuple[type, type]]
    _pair: _State

    def __init__(self, *arguments: Any, **named: Any) -> None:
        ours, theirs = self._classes
        state = vars(self)["_pair"] = _State()
        try:
            state.ours = ours(*arguments, **named)
        except _overlay.REFUSALS as refusal:
            _overlay.report(theirs.__name__, refusal)
        try:
            state.theirs = theirs(*arguments, **named)
        except Exception as failure:
            state.failure = failure
            if state.ours is None:
                raise

    def plan(self, *arguments: Any, **named: Any) -> None:
        state = self._pair
        state.is_planned = False
        if state.ours is not None:
            try:
                state.ours.plan(*arguments, **named)
                state.is_planned = True
            except _overlay.REFUSALS as refusal:
                if state.theirs is None or state.may_be_captured:
                    raise
                _overlay.report(f"{type(self).__name__}.plan", refusal)
        if state.theirs is not None:
            try:
                state.theirs.plan(*arguments, **named)
                state.failure = None
            except Exception as failure:
                state.failure = failure
                if not state.is_planned:
                    raise

    def run(self, *arguments: Any, **named: Any) -> Any:
        state = self._pair
        if state.is_planned and not state.is_given_up:
            try:
                result = state.ours.run(*arguments, **named)
                state.has_run = True
                return result
            except _overlay.REFUSALS as refusal:
                if state.failure is not None:
                    raise
                _overlay.report(f"{type(self).__name__}.run", refusal)
        if state.failure is not None:
            raise state.failure
        return state.theirs.run(*arguments, **named)

    def __getattr__(self, name: str) -> Any:
        state = object.__getattribute__(self, "_pair")
        found = getattr(state.theirs or state.ours, name)
        if name.startswith("_") and not name.startswith("__"):
            self._give_up(name)
        return found

    def __setattr__(self, name: str, value: Any) -> None:
        state = vars(self).get("_pair")
        if state is None or not hasattr(state.theirs, name):
            return super().__setattr__(name, value)
        if name == "plan" and state.may_be_captured:
            raise RuntimeError("plan cannot be replaced, as a graph may hold mla-jit's kernels")
        self._give_up(name)
        vars(self if hasattr(type(self), name) else state.theirs)[name] = value

    def _give_up(self, name: str) -> None:
        if self._pair.theirs is not None:
            _overlay.report(type(self).__name__, f"the caller uses its member {name}")
            self._pair.is_given_up = True


def paired(ours: type, theirs: type) -> type:
    def forward(name: str) -> Any:
        own = getattr(_Pair, name)
        return _overlay.in_place_of(getattr(theirs, name))(lambda *a, **named: own(*a, **named))

    methods = {name: forward(name) for name in ("__init__", "plan", "run")}
    members = {"_classes": (ours, theirs), "__doc__": theirs.__doc__, "__module__": __name__}
    return type(theirs.__name__, (_Pair,), methods | members)
