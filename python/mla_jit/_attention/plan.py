"""A decode call whose planning is done once for all layers."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, NoReturn

import numpy as np

from .. import _core
from .._runtime import checks
from .._runtime.arrays import Array, can_move, read_ints
from .._runtime.launch import prepare, run
from .._runtime.memo import Memo, key_of
from .arithmetic import ceil_div
from .call import Call
from .formats import Format
from .indices import check_indices
from .problem import Pool
from .sources import Sources, sources_for
from .tuning import as_overrides
from .values import (
    ADDITIONS,
    ADDRESSES,
    INDICES,
    LAYER,
    NO_ADDITIONS,
    RESULTS,
    Options,
    added_values,
    cap_value,
    check_extra,
    extra_parts,
    label_of,
    layer_values,
    softmax_scale,
)
from .variants import planned_tokens

# What may differ between the layers that run one plan.
_FREE_FIELDS = (
    "record",
    "q_record",
    "scale_in_memory",
    "q_scale_in_memory",
    "has_sinks",
    "mean_q_len",
)


class Plan:
    """A batch's index arrays, its schedule and its scratch. Make one with `mla_jit.plan`.

    Runs of one plan share its scratch, so they must not overlap: use one for each stream.
    """

    def __init__(
        self,
        layer: tuple[object, ...],
        sinks: Array,
        extra: Mapping[str, Any] | None,
        indices: tuple[Array, ...],
        sm_scale: float,
        cap: float,
        options: Options,
        sources: Sources,
        validate: bool | None,
    ) -> None:
        added = added_values(sinks, extra, layer[LAYER.index("q_scale")], sm_scale)
        values = *layer, None, None, *added, *indices, cap
        self._call = call = Call(values, options, sources, True)
        self._options, self._sources, self._indices = options, sources, indices
        self._sm_scale, self._sinks, self._extra = sm_scale, sinks, extra and dict(extra)
        self._validate = call.on_host if validate is None else validate
        self._stream = call.framework.stream
        self._cap = cap
        self._index_layouts = [_core.layout_key(array) for array in indices]
        call.load_kernels()
        call.signature.forget_values()
        self._allocate()

    def _allocate(self) -> None:
        call = self._call
        self._starts, scratch = call.new_starts(), call.new_scratch()
        # Described once, an array costs a run next to nothing. But its address must not change.
        indices = [a if a is None or can_move(a) else _core.describe(a) for a in self._indices]
        own = [a if a is None else _core.describe(a) for a in (self._starts, scratch)]
        self._fixed = (*indices, self._cap, *own)
        self._layouts: Memo[tuple[Call, _core.Prepared]] = Memo()
        # A run leaves the counters zero, unless its indices were bad.
        launches = call.planning(self._starts, scratch)
        unread = len(LAYER) + len(RESULTS) + len(ADDITIONS)
        self._planned = (*(None,) * unread, *self._indices, self._cap, self._starts, scratch)
        self._planning = prepare(launches, call.signature, unread) if launches else None
        # The first run finds its layout, as `out` is not known before.
        self._latest: tuple[Call, _core.Prepared] | None = None
        # Launches that layout if it has no pairs or additions, and no scale is a number.
        self._run_plain: Callable[..., bool] | None = None
        self.update()

    def __copy__(self) -> "Plan":
        """A plan for the same index arrays, with scratch of its own."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self))
        copy._allocate()
        return copy

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle or deep-copy a Plan; call mla_jit.plan where it is needed")

    @property
    def schedule(self) -> dict[str, int]:
        """The schedule's fields, in the form that `schedule=` takes."""
        return as_overrides(self._call.schedule)

    @property
    def scratch_bytes(self) -> int:
        return self._call.scratch_bytes

    def update(self) -> None:
        """Plans again, after the index arrays have changed in place. A graph can capture it."""
        self._check_index_layouts()
        if self._validate:
            check_indices(self._call.inputs, self._indices)
        if self._planning is not None:
            run(self._planning, self._planned, self._call.framework)

    def run(
        self,
        q: Array,
        kv: Array,
        *,
        q_scale: Array | float | None = None,
        kv_scale: Array | float | None = None,
        sm_scale: float | None = None,
        out: Array | None = None,
        lse: Array | None = None,
        return_lse: bool = False,
        sinks: Array | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> Any:
        """Decodes one layer. The arguments are `decode`'s.

        `sm_scale`, `sinks` and `extra` default to the plan's. `extra` needs only this layer's kv
        and kv_scale.
        """
        run_plain = self._run_plain
        # What layer_values would give. Any other kind of value fails to match the layout.
        if (
            run_plain
            and sm_scale is None
            and sinks is None
            and extra is None
            and not return_lse
            and run_plain(q, None, kv, None, q_scale, kv_scale, self._sm_scale, 1.0, out, lse)
        ):
            return out

        call, latest = self._call, self._latest
        filled_out = call.new_out() if out is None else out
        filled_lse = call.new_lse() if lse is None and return_lse else lse
        sm_scale = self._sm_scale if sm_scale is None else checks.number("sm_scale", sm_scale)
        layer = layer_values(q, kv, q_scale, kv_scale, sm_scale)
        sinks = self._sinks if sinks is None else sinks
        extra = self._extra if extra is None else self._checked_extra(extra)
        is_plain = sinks is None and extra is None
        added = NO_ADDITIONS if is_plain else added_values(sinks, extra, q_scale, sm_scale)
        values = (*layer, filled_out, filled_lse, *added, *self._fixed)
        if self._validate or latest is None or not latest[1].run(values, self._stream):
            self._check_and_run(values)
        if out is None:
            out = call.framework.finish(filled_out)
        if not return_lse:
            return out
        return out, call.framework.finish(filled_lse) if lse is None else lse

    def _checked_extra(self, extra: Mapping[str, Any]) -> Mapping[str, Any]:
        check_extra(extra)
        if self._extra is None:
            raise ValueError("extra is given; expected None, as the plan was made without it")
        for name, value in extra.items():
            planned = self._extra.get(name)
            if name in ADDRESSES and value is not planned:
                raise ValueError(
                    f"extra[{name!r}] is not the plan's; expected that array or no key"
                )
            if name in ("kv_format", "indices_are_slots") and (value or None) != (planned or None):
                raise ValueError(f"extra[{name!r}] is {value!r}; expected the plan's {planned!r}")
        return extra

    def _check_index_layouts(self) -> None:
        for name, array, layout in zip(INDICES, self._indices, self._index_layouts, strict=True):
            if array is not None and _core.layout_key(found := checks.array(name, array)) != layout:
                raise ValueError(
                    f"{label_of(name)} has become {found.dtype} of shape {found.shape} and strides "
                    f"{found.strides}; expected the layout and device that the plan was made for"
                )

    def _check_and_run(self, values: tuple[Any, ...]) -> None:
        self._check_index_layouts()
        key = key_of(values)
        known = self._layouts.get(key) or self._prepare(values)
        self._layouts.put(key, known)
        self._latest = known
        _, q_rope, _, kv_rope, *scales = values[: LAYER.index("score_factor")]
        added = values[len(LAYER) + len(RESULTS) : -len(self._fixed)]
        others = q_rope, kv_rope, self._sinks, *added
        is_plain = all(value is None for value in others) and float not in map(type, scales)
        self._run_plain = None
        if self._validate:
            self._check_fresh(check_indices(known[0].inputs, self._indices))
        run(known[1], values, self._call.framework)
        if is_plain and not self._validate:
            self._run_plain = known[1].launcher(values, len(added) + len(self._fixed), self._stream)

    def _prepare(self, values: tuple[Any, ...]) -> tuple[Call, _core.Prepared]:
        *given, starts, scratch = values
        planned = self._call
        call = Call(given, self._options, self._sources, True, planned.schedule)
        _check_alike(call.problem, planned.problem, "q and kv give")
        out, lse = call.signature["out"], call.signature["lse"]
        return call, prepare(call.launches(out, lse, starts, scratch), call.signature)

    def _check_fresh(self, lengths: list[Any]) -> None:
        if self._starts is None:
            return
        call, (own, *extra) = self._call, lengths
        work, tile = call.work, call.schedule.tile
        span = np.minimum(own, planned_tokens(call.problem, call.schedule, work))
        if extra:
            span = ceil_div(span, tile) * tile + extra[0]
        units = work.cuts.count(span) - 1 if work.cuts else span >> work.grain
        stale = np.diff(read_ints(self._starts)) != units
        if stale.any():
            seq = stale.argmax()
            now = " and ".join(str(each[seq]) for each in lengths)
            named = call.problem.has_lengths and not extra
            raise ValueError(
                f"{f'kv_lens[{seq}]' if named else f'the length of sequence {seq}'} has changed to "
                f"{now} since the plan was made; expected a call of update() after that"
            )


def _check_alike(layer: Pool, planned: Pool, giver: str) -> None:
    for field in fields(layer):
        found, wanted = getattr(layer, field.name), getattr(planned, field.name)
        if isinstance(found, Pool):
            _check_alike(found, wanted, "extra gives")
        elif found != wanted and field.name not in _FREE_FIELDS:
            if isinstance(found, Format) and found.name == wanted.name:
                found, wanted = (f"{form.name} of {form.width} values" for form in (found, wanted))
            found, wanted = getattr(found, "name", found), getattr(wanted, "name", wanted)
            raise ValueError(f"{giver} {field.name} = {found}; expected {wanted}, as in the plan")


def plan(
    q: Array,
    kv: Array,
    *,
    kv_indptr: Array | None = None,
    kv_indices: Array | None = None,
    block_table: Array | None = None,
    kv_lens: Array | None = None,
    qo_indptr: Array | None = None,
    max_q_len: int | None = None,
    max_kv_len: int | None = None,
    q_scale: Array | float | None = None,
    kv_scale: Array | float | None = None,
    sm_scale: float | None = None,
    causal: bool = True,
    logit_cap: float | None = None,
    indices_are_slots: bool = False,
    splits: int | None = None,
    deterministic: bool = False,
    target: str | None = None,
    validate: bool | None = None,
    schedule: Mapping[str, int] | None = None,
    kernel: str | os.PathLike[str] | None = None,
    kv_format: str | Format | None = None,
    v_width: int | None = None,
    window: int | None = None,
    sinks: Array | None = None,
    extra: Mapping[str, Any] | None = None,
) -> Plan:
    """Compiles and plans a batch. The arguments are `decode`'s.

    `q`, `kv` and their scales are any layer's: they give shapes and types, and are neither read
    nor kept. The index arrays are kept, and every run reads them. `sinks` and `extra` are kept
    for runs that give none.
    """
    if extra is not None:
        check_extra(extra)
    extra_indices, (extra_kv_format, extra_by_slot) = extra_parts(extra)
    sm_scale = softmax_scale(q, sm_scale)
    cap = cap_value(logit_cap)
    options = Options(
        max_q_len=max_q_len,
        max_kv_len=max_kv_len,
        causal=causal,
        capped=cap > 0,
        indices_are_slots=indices_are_slots,
        splits=splits,
        deterministic=deterministic,
        target=target,
        kv_format=kv_format,
        v_width=v_width,
        window=window,
        extra_kv_format=extra_kv_format,
        extra_indices_are_slots=extra_by_slot,
        schedule=schedule,
    )
    layer = layer_values(q, kv, q_scale, kv_scale, sm_scale)
    indices = kv_indptr, kv_indices, block_table, kv_lens, qo_indptr, *extra_indices
    return Plan(layer, sinks, extra, indices, sm_scale, cap, options, sources_for(kernel), validate)
