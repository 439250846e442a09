"""All the host's work for one layout of a decode call's arguments."""

import math
from collections.abc import Sequence
from dataclasses import replace

from .._runtime import cache
from .._runtime.arrays import HOST, Array, Framework, framework_of
from .._runtime.chips import chip_for
from .._runtime.operands import OUT_OVER_Q, Operand, Signature
from .._runtime.source import Sources
from . import launches as _launches
from .arguments import VALUES, Inputs, Options, Outputs, check_inputs, check_outputs
from .formats import LATENT
from .launches import Counters, Launch, Partials
from .schedule import Schedule, ceil_div
from .tuning import tuned_schedule, with_origin
from .variants import Work, own_work, variants_for

# Scratch for fixed splits grows with the batch. Past this, slices of the batch take turns in it.
SCRATCH_LIMIT = 64 << 20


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
        self.problem = problem = self.inputs.problem
        self.on_host = self.signature.device == HOST
        self.framework: Framework = framework_of(values[0], self.signature.device)
        self.chip = chip_for(options.target, self.signature.device)
        self.schedule = schedule or tuned_schedule(problem, self.chip, options.schedule)
        self.work = work = own_work(sources, self.chip, problem, self.schedule)
        variants = variants_for(sources, self.chip, problem, self.schedule)
        self.variants = with_origin(variants, problem, self.chip, options.schedule)

        self._row_bytes = LATENT * (2 if work.scaled_partials else 4)
        self._lse_bytes = 8 if work.scaled_partials else 4
        self._slots = work.splits or 2 * work.workers
        token_bytes = self._slots * problem.heads * (self._row_bytes + self._lse_bytes)
        self._slice = max(1, problem.batch)
        if work.splits > 1:
            self._slice = max(1, min(problem.batch, SCRATCH_LIMIT // (token_bytes * problem.q_len)))
        self._part_tokens = problem.q_len * (1 if work.balanced else self._slice)
        self._partial_bytes = token_bytes * self._part_tokens if work.has_partials else 0
        workers = work.workers if work.balanced else self._slice * work.splits
        programs = workers * ceil_div(problem.query_rows, self.schedule.rows)
        self._counter_count = programs if work.needs_counters else 0
        self.scratch_bytes = self._partial_bytes + 4 * self._counter_count

    # Query tokens that qo_indptr gives to no sequence are never written, so they are filled here.
    def new_out(self) -> Array:
        shape = self.inputs.queries.tokens, self.problem.heads, LATENT
        fill = 0.0 if self.problem.ragged else None
        return self.framework.result("out", shape, self.problem.out_dtype, fill)

    def new_lse(self) -> Array:
        shape = self.inputs.queries.tokens, self.problem.heads
        fill = -math.inf if self.problem.ragged else None
        return self.framework.result("lse", shape, "float32", fill)

    def new_starts(self) -> Array:
        needed = self.work.needs_plan
        return self.framework.scratch(self.problem.batch + 1, "int32") if needed else None

    def new_scratch(self) -> Array:
        return self.framework.scratch(self.scratch_bytes, "uint8") if self.scratch_bytes else None

    def load_kernels(self) -> None:
        for variant in cache.compile_all(self.variants.values()):
            cache.function(variant, self.signature.device)

    def launches(self, out: Array, lse: Array, starts: Array, scratch: Array) -> list[Launch]:
        """Checks the remaining values. A Plan's launches leave out the planning."""
        call, inputs = self.signature, self.inputs
        call["out"], call["lse"], call["starts"], call["scratch"] = out, lse, starts, scratch
        outputs = check_outputs(
            call, inputs.queries.tokens, self.problem.heads, (self.problem.out_dtype,)
        )
        partials = None if scratch is None else self._partials(self._own("scratch"))
        totals = inputs.sequences.kv_indptr if self.work.balanced else None
        launches = []
        if starts is not None:
            totals = self._own("starts")
            if not self.problem.planned:
                launches.append(self.plan_launch(inputs.sequences.kv_lens, totals))
        counters = Counters()
        if self.work.needs_counters:
            counters = self._counters(self._own("scratch"))
            if not self.problem.planned:
                launches.append(self.clear_launch(self._own("scratch")))
        for first in range(0, self.problem.batch, self._slice):
            part, results, work = self._slice_at(first, outputs)
            launches.append(
                _launches.decode_launch(
                    self.variants["decode"], part, results, partials, totals, work, counters
                )
            )
            if work.needs_reduce:
                qo_indptr = part.sequences.qo_indptr
                launches.append(
                    _launches.reduce_launch(
                        self.variants["reduce"], results, partials, qo_indptr, totals, work
                    )
                )
        return launches

    def plan_launch(self, kv_lens: Operand | None, starts: Operand) -> Launch:
        sequences = self.inputs.sequences
        entries = sequences.table_width if self.problem.tabled else sequences.listed
        longest = entries * self.problem.entry_tokens
        return _launches.plan_launch(self.variants["plan"], kv_lens, starts, longest, self.work)

    def clear_launch(self, scratch: Operand) -> Launch:
        return _launches.clear_launch(self.variants["clear"], self._counters(scratch))

    def _counters(self, scratch: Operand) -> Counters:
        return Counters(scratch.skip(self._partial_bytes, 1), self._counter_count)

    def _own(self, name: str) -> Operand:
        return self.signature.operand(name, self.signature.describe(name), written=True)

    def _partials(self, scratch: Operand) -> Partials:
        heads, tokens, row = self.problem.heads, self._part_tokens, self._row_bytes
        rows = scratch._replace(strides=(tokens * heads * row, heads * row, row))
        token = heads * self._lse_bytes
        lse = rows.skip(self._slots)._replace(strides=(tokens * token, token))
        return Partials(rows, lse, self._slots, tokens)

    def _slice_at(self, first: int, outputs: Outputs) -> tuple[Inputs, Outputs, Work]:
        """The call as if its batch were the slice that starts at sequence `first`."""
        inputs, work = self.inputs, self.work
        count = min(self._slice, work.batch - first)
        if count == work.batch:
            return inputs, outputs, work
        queries, sequences = inputs.queries, inputs.sequences
        skipped_entries = first * sequences.table_stride
        sequences = replace(
            sequences,
            kv_indptr=sequences.kv_indptr and sequences.kv_indptr.skip(first, 4),
            kv_lens=sequences.kv_lens and sequences.kv_lens.skip(first, 4),
            qo_indptr=sequences.qo_indptr and sequences.qo_indptr.skip(first, 4),
            entries=sequences.entries and sequences.entries.skip(skipped_entries, 4),
            listed=sequences.listed - skipped_entries,
        )
        # With qo_indptr, query tokens keep their numbers.
        token = 0 if work.ragged else first * work.q_len
        queries = replace(queries, latent=queries.latent.skip(token), rope=queries.rope.skip(token))
        outputs = replace(
            outputs,
            out=outputs.out.skip(token),
            lse=outputs.lse and outputs.lse.skip(token),
            tokens=outputs.tokens - token,
        )
        return (
            replace(inputs, queries=queries, sequences=sequences),
            outputs,
            replace(work, batch=count, workers=count * work.splits),
        )
