"""A decode call whose planning is done once for all layers."""

import os
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, NoReturn

import numpy as np

from .. import _core
from .._runtime import checks
from .._runtime.arrays import Array, can_move, read_ints
from .._runtime.memo import Memo
from .._runtime.operands import Operand, Signature
from .._runtime.source import Sources, sources_for
from .arguments import DEFAULT_SM_SCALE, INDICES, LAYER, Options, cap_value, layer_values
from .call import Call
from .indices import check_indices
from .launches import prepare, run
from .tuning import as_overrides

# What may differ between the layers that run one plan.
_FREE_FIELDS = ("q_factor_in_memory", "kv_factor_in_memory")


class Plan:
    """A batch's index arrays, its schedule and its scratch. Make one with `mla_jit.plan`.

    Runs of one plan share its scratch, so they must not overlap: use one for each stream.
    """

    def __init__(
        self,
        layer: tuple[object, ...],
        indices: tuple[Array, ...],
        sm_scale: float | None,
        cap: float,
        options: Options,
        sources: Sources,
        validate: bool | None,
    ) -> None:
        self._call = call = Call((*layer, None, None, *indices, cap), options, sources, True)
        self._options, self._sources, self._indices = options, sources, indices
        self._sm_scale = DEFAULT_SM_SCALE if sm_scale is None else float(sm_scale)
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
        self._planned = (
            self._indices[INDICES.index("kv_lens")] if call.work.needs_plan else None,
            self._starts,
            scratch if call.work.needs_counters else None,
        )
        self._planning = self._prepare_planning()
        # The first run finds its layout, as `out` is not known before.
        self._latest: tuple[Call, _core.Prepared] | None = None
        # Launches that layout if it is plain: it has no pairs, and no scale is a number.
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
    ) -> Any:
        """Decodes one layer. The arguments are `decode`'s; `sm_scale` defaults to the plan's."""
        run_plain = self._run_plain
        # What layer_values would give. Any other kind of value fails to match the layout.
        if (
            run_plain
            and sm_scale is None
            and not return_lse
            and run_plain(q, None, kv, None, q_scale, kv_scale, self._sm_scale, 1.0, out, lse)
        ):
            return out

        call, latest = self._call, self._latest
        filled_out = call.new_out() if out is None else out
        filled_lse = call.new_lse() if lse is None and return_lse else lse
        if sm_scale is None:
            sm_scale = self._sm_scale
        layer = layer_values(q, kv, q_scale, kv_scale, sm_scale)
        values = (*layer, filled_out, filled_lse, *self._fixed)
        if self._validate or latest is None or not latest[1].run(values, self._stream):
            self._check_and_run(values)
        if out is None:
            out = call.framework.finish(filled_out)
        if not return_lse:
            return out
        return out, call.framework.finish(filled_lse) if lse is None else lse

    def _prepare_planning(self) -> _core.Prepared | None:
        call, planning = self._call, Signature(("kv_lens", "starts", "scratch"), self._planned)

        def operand(name: str) -> Operand:
            described = planning.describe(name)
            return planning.operand(name, described, alignment=4, written=name != "kv_lens")

        launches = []
        if call.work.needs_plan:
            launches.append(call.plan_launch(operand("kv_lens"), operand("starts")))
        # A run leaves the counters zero, unless its indices were bad.
        if call.work.needs_counters:
            launches.append(call.clear_launch(operand("scratch")))
        return prepare(launches, planning) if launches else None

    def _check_index_layouts(self) -> None:
        for name, array, layout in zip(INDICES, self._indices, self._index_layouts, strict=True):
            if array is not None and _core.layout_key(found := checks.array(name, array)) != layout:
                raise ValueError(
                    f"{name} has become {found.dtype} of shape {found.shape} and strides "
                    f"{found.strides}; expected the layout and device that the plan was made for"
                )

    def _check_and_run(self, values: tuple[Any, ...]) -> None:
        self._check_index_layouts()
        try:
            key = _core.layout_key(*values)
        except (TypeError, ValueError, BufferError):
            # Call says which argument is wrong.
            key = None
        known = self._layouts.get(key) or self._prepare(values)
        self._layouts.put(key, known)
        self._latest = known
        _, q_rope, _, kv_rope, *scales = values[: LAYER.index("score_factor")]
        is_plain = q_rope is None and kv_rope is None and float not in map(type, scales)
        self._run_plain = None
        if self._validate:
            self._check_fresh(check_indices(known[0].inputs, self._indices))
        run(known[1], values, self._call.framework)
        if is_plain and not self._validate:
            self._run_plain = known[1].launcher(values, len(self._fixed), self._stream)

    def _prepare(self, values: tuple[Any, ...]) -> tuple[Call, _core.Prepared]:
        *given, starts, scratch = values
        planned = self._call
        call = Call(given, self._options, self._sources, True, planned.schedule)
        for field in fields(call.problem):
            found, wanted = getattr(call.problem, field.name), getattr(planned.problem, field.name)
            if found != wanted and field.name not in _FREE_FIELDS:
                found, wanted = getattr(found, "name", found), getattr(wanted, "name", wanted)
                raise ValueError(
                    f"q and kv give {field.name} = {found}; expected {wanted}, as in the plan"
                )
        out, lse = call.signature["out"], call.signature["lse"]
        return call, prepare(call.launches(out, lse, starts, scratch), call.signature)

    def _check_fresh(self, lengths: Any) -> None:
        if self._starts is not None:
            stale = np.diff(read_ints(self._starts)) != lengths >> self._call.work.grain
            if stale.any():
                raise ValueError(
                    f"kv_lens[{stale.argmax()}] has changed to {lengths[stale.argmax()]} since "
                    "the plan was made; expected a call of update() after that"
                )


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
) -> Plan:
    """Compiles and plans a batch. The arguments are `decode`'s.

    `q`, `kv` and their scales are any layer's: they give shapes and types, and are neither read
    nor kept. The index arrays are kept, and every run reads them.
    """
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
        schedule=schedule,
    )
    layer = layer_values(q, kv, q_scale, kv_scale, sm_scale)
    indices = kv_indptr, kv_indices, block_table, kv_lens, qo_indptr
    return Plan(layer, indices, sm_scale, cap, options, sources_for(kernel), validate)
