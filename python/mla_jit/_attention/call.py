"""All the host's work for one layout of a decode call's arguments."""

import math
from collections.abc import Sequence
from dataclasses import replace

from .._runtime import cache
from .._runtime.arrays import HOST, Array, Framework, framework_of
from .._runtime.binding import View
from .._runtime.chips import chip_for
from .._runtime.launch import Launch
from .._runtime.operands import Operand, Signature
from .._runtime.remarks import warn_if_idle
from . import unmarked
from .addresses import bounds_slice
from .arguments import Inputs, Keys, Outputs, check_inputs, check_outputs
from .arithmetic import ceil_div
from .cuts import Cuts
from .fitting import fitting_schedule
from .launches import Buffers, Partials, clear_launch, decode_launch, plan_launch, reduce_launch
from .schedule import Schedule
from .sources import Sources
from .tuning import as_overrides, tuned_schedule, with_origin
from .values import OUT_OVER_Q, VALUES, Options
from .variants import own_work, variants_for
from .work import Work

# Scratch for fixed splits grows with the batch. Past this, slices of the batch take turns in it.
SCRATCH_LIMIT = 64 << 20
# Deterministic splits need room as if each sequence were long, and seldom use it.
_DEALT_SCRATCH_FACTOR = 4
# The reduce multiplies the sequences by their splits, in 32 bits.
_MOST_DEALT_SEQUENCES = 2048


class Call:
    """Checks the values that VALUES names, up to "cap", and lays out the launches and scratch."""

    def __init__(
        self,
        values: Sequence[object],
        options: Options,
        sources: Sources,
        planned: bool = False,
        schedule: Schedule | None = None,
    ) -> None:
        self.signature = Signature(VALUES, (*values, None, None), OUT_OVER_Q)
        self.inputs = check_inputs(self.signature, options, planned)
        problem = replace(self.inputs.problem, has_unmarked_kernels=sources.are_unmarked)
        self.problem = problem
        self.on_host = self.signature.device == HOST
        self.framework: Framework = framework_of(values[0], self.signature.device)
        self.chip = chip_for(options.target, self.signature.device)
        self.schedule = schedule or fitting_schedule(sources, self.chip, problem, options.schedule)
        self.work = work = own_work(sources, self.chip, problem, self.schedule)
        variants = variants_for(sources, self.chip, problem, self.schedule)
        self.variants = with_origin(variants, problem, self.chip, options.schedule)
        self._unmarked, self._overrides = sources.are_unmarked, options.schedule

        self._row_bytes = problem.v_width * (2 if work.scaled_partials else 4)
        self._lse_columns = work.lse_columns(problem.heads)
        slot_bytes = problem.heads * self._row_bytes + 4 * self._lse_columns
        self._slice = max(1, problem.batch)
        if work.cuts:
            work = self._slice_splits(work.cuts, slot_bytes * problem.q_len)
        token_bytes = work.slots * slot_bytes
        if work.splits > 1:
            self._slice = max(1, min(problem.batch, SCRATCH_LIMIT // (token_bytes * problem.q_len)))
        self._part_tokens = problem.q_len * (1 if work.balanced else self._slice)
        self._partial_bytes = token_bytes * self._part_tokens if work.has_partials else 0
        workers = work.workers if work.balanced else self._slice * work.splits
        programs = workers * problem.row_tiles(self.schedule.rows)
        self._counter_count = programs if work.needs_counters else 0
        self.scratch_bytes = self._partial_bytes + 4 * self._counter_count

    def _slice_splits(self, cuts: Cuts, slot_bytes: int) -> Work:
        """Cuts the batch into equal slices, whose splits each fit the scratch."""
        each, slots = cuts.most_of_sequence(self.problem), self.work.slots
        room = _DEALT_SCRATCH_FACTOR * SCRATCH_LIMIT // slot_bytes
        fitting = min(self._slice if slots <= room else max(1, room // each), _MOST_DEALT_SEQUENCES)
        self._slice = ceil_div(self._slice, ceil_div(self._slice, fitting))
        slots = min(slots, self._slice * each)
        self.work = replace(self.work, split_slots=slots, workers=min(self.work.workers, slots))
        return self.work

    # Query tokens that qo_indptr gives to no sequence are never written, so they are filled here.
    def new_out(self) -> Array:
        shape = *self.inputs.queries.shape, self.problem.v_width
        fill = 0.0 if self.problem.ragged else None
        return self.framework.result("out", shape, self.problem.out_dtype, fill)

    def new_lse(self) -> Array:
        fill = -math.inf if self.problem.ragged else None
        return self.framework.result("lse", self.inputs.queries.shape, "float32", fill)

    def new_starts(self) -> Array:
        needed = self.work.needs_plan
        return self.framework.scratch(self.problem.batch + 1, "int32") if needed else None

    def new_scratch(self) -> Array:
        return self.framework.scratch(self.scratch_bytes, "uint8") if self.scratch_bytes else None

    def load_kernels(self) -> None:
        for variant in cache.compile_all(self.variants.values()):
            cache.function(variant, self.signature.device)
        self.warn_of_idle_fields()

    def warn_of_idle_fields(self) -> None:
        if self._overrides:
            # A whole schedule that is given back asks for nothing by its defaults.
            usual = as_overrides(tuned_schedule(self.problem, self.chip, {}))
            asked = dict(self._overrides.items() - usual.items())
            warn_if_idle(cache.kernel(self.variants["decode"]), asked)

    def planning(self, starts: Array, scratch: Array) -> list[Launch]:
        """What must run before the decode, once for any number of layers."""
        buffers, launches = self._buffers(starts, scratch), []
        if self.work.needs_plan and buffers.starts:
            launches.append(plan_launch(self.variants["plan"], self.inputs, buffers.starts))
        if buffers.counters:
            launches.append(clear_launch(self.variants["clear"], buffers.counters))
        return self._for_sources(launches)

    def launches(self, out: Array, lse: Array, starts: Array, scratch: Array) -> list[Launch]:
        """Checks the remaining values. A Plan's launches leave out the planning."""
        call, problem = self.signature, self.problem
        call["out"], call["lse"] = out, lse
        outputs = check_outputs(
            call, self.inputs.queries.shape, problem.v_width, (problem.out_dtype,)
        )
        shared, launches = self._buffers(starts, scratch), []
        for first in range(0, problem.batch, self._slice):
            inputs, results, work = self._slice_at(first, outputs)
            buffers = shared
            if work.cuts and shared.starts:
                own = shared.starts.skip(first, stride=4).first(work.batch + 1)
                buffers = shared._replace(starts=own)
            launches.append(decode_launch(self.variants["decode"], inputs, results, buffers, work))
            if work.needs_reduce:
                variant, qo_indptr = self.variants["reduce"], inputs.qo_indptr
                launches.append(
                    reduce_launch(variant, problem, results, buffers, work, qo_indptr, inputs.sinks)
                )
        planning = [] if problem.planned else self.planning(starts, scratch)
        return planning + self._for_sources(launches)

    def _for_sources(self, launches: list[Launch]) -> list[Launch]:
        if not self._unmarked:
            return launches
        return [unmarked.launch(launch, self.problem, self.work) for launch in launches]

    def _buffers(self, starts: Array, scratch: Array) -> Buffers:
        work, indptr = self.work, self.inputs.keys.addresses.indptr
        totals = indptr.view if indptr and work.start_tokens else None
        if starts is not None:
            totals = View.of(self._own("starts", starts, alignment=4), work.batch + 1)
        if scratch is None:
            return Buffers(starts=totals)
        memory, counters = self._own("scratch", scratch), None
        if work.needs_counters:
            counters = View.of(memory.skip(self._partial_bytes, 1), self._counter_count)
        return Buffers(self._partials(memory), totals, counters)

    def _own(self, name: str, array: Array, alignment: int = 16) -> Operand:
        self.signature[name] = array
        return self.signature.operand(name, self.signature.describe(name), alignment, written=True)

    def _partials(self, scratch: Operand) -> Partials:
        slots, tokens, heads = self.work.slots, self._part_tokens, self.problem.heads
        row, lse_row = self._row_bytes, 4 * self._lse_columns
        rows = scratch._replace(strides=(tokens * heads * row, heads * row, row))
        lse = rows.skip(slots)._replace(strides=(tokens * lse_row, lse_row))
        return Partials(
            View.of(rows, slots, tokens, heads, self.problem.v_width),
            View.of(lse, slots, tokens, self._lse_columns),
        )

    def _slice_at(self, first: int, outputs: Outputs) -> tuple[Inputs, Outputs, Work]:
        """The call as if its batch were the slice that starts at sequence `first`."""
        inputs, problem, work = self.inputs, self.problem, self.work
        count = min(self._slice, work.batch - first)
        if count == work.batch:
            return inputs, outputs, work

        def rest(view: View) -> View:
            if problem.batched:
                return view.skip(first)
            # With qo_indptr, query tokens keep their numbers.
            return view if problem.ragged else view.skip(first * problem.q_len, axis=1)

        def sliced(keys: Keys) -> Keys:
            return replace(keys, addresses=keys.addresses.slice(first, count))

        inputs = replace(
            inputs,
            queries=replace(inputs.queries, rows=rest(inputs.queries.rows)),
            keys=sliced(inputs.keys),
            extra=inputs.extra and sliced(inputs.extra),
            qo_indptr=inputs.qo_indptr and bounds_slice(inputs.qo_indptr, first, count),
        )
        outputs = replace(outputs, out=rest(outputs.out), lse=outputs.lse and rest(outputs.lse))
        workers = work.workers if work.cuts else count * work.splits
        return inputs, outputs, replace(work, batch=count, workers=workers)
