"""A decode call that is described rather than made, and short runs of its kernel."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ... import _core
from ..._attention.call import Call
from ..._attention.formats import FORMATS, FP8_TYPES, LATENT, MX_BLOCK, MXFP4, WIDTH
from ..._attention.schedule import Schedule, ceil_div
from ..._attention.sources import sources_for
from ..._attention.values import INDICES, NO_ADDITIONS, Options, layer_values
from ..._runtime.arrays import HOST, Array
from ..._runtime.cache import Variant
from ..._runtime.launch import Launch, prepare
from ..shapes import Shape

# The tiles by which the longer of the two simulated runs exceeds the shorter.
_EXTRA_TILES = 4
_UNIT_SCALE = 127

# Makes an array from its name in the call, its dtype and its shape.
_Maker = Callable[[str, str, tuple[int, ...]], Array]


@dataclass(frozen=True)
class Case:
    target: str
    shape: Shape
    kv_format: str = "bf16"
    # 0 is a contiguous cache. Otherwise pages are listed in kv_indices or in a block table.
    page_size: int = 0
    block_table: bool = False
    # By default float16 for an fp16 cache, or else bfloat16.
    q_dtype: str | None = None
    capped: bool = False
    deterministic: bool = False
    schedule: Mapping[str, int] = field(default_factory=dict)
    kernel: str | None = None

    @functools.cached_property
    def call(self) -> Call:
        """It takes no memory, so it can be laid out but not run."""
        return self._call_of(self.shape.lengths, _described)[0]

    def variant(self, stage: str) -> Variant:
        if stage not in self.call.variants:
            launched = " and ".join(self.call.variants)
            raise ValueError(f"{self.shape.name} needs no {stage} kernel; it launches {launched}")
        return self.call.variants[stage]

    def launch(self, stage: str) -> Launch:
        """The first, if the batch is cut into slices."""
        return _launch_of(self.call, self.variant(stage), _described)[0]

    def tokens_of_workers(self) -> list[int]:
        """How work.mlir deals out the tokens of the first launch."""
        work, lengths = self.call.work, np.array(self.shape.lengths, np.int64)
        if not work.balanced:
            sequences = lengths[
                : self.launch("decode").programs // self.row_tiles // work.splits, None
            ]
            share = -(-sequences // (work.splits << work.grain)) << work.grain
            cuts = np.minimum(share * np.arange(work.splits + 1), sequences)
            return list(map(int, np.diff(cuts).ravel()))
        if step := work.start_tokens:
            units = np.cumsum(-(-lengths // step) * step) >> work.grain
        else:
            units = np.cumsum(lengths >> work.grain)
        starts = np.concatenate([[0], units]) + np.arange(work.batch + 1)
        cuts = np.arange(work.workers + 1) * max(starts[-1], work.workers) // work.workers
        sequence = np.minimum(np.searchsorted(starts, cuts, "right") - 1, work.batch - 1)
        inside = np.minimum((cuts - starts[sequence]) << work.grain, lengths[sequence])
        return list(map(int, np.diff((np.cumsum(lengths) - lengths)[sequence] + inside)))

    @property
    def row_tiles(self) -> int:
        """The programs that each read a worker's tokens."""
        return self.call.problem.row_tiles(self.call.schedule.rows)

    def simulate_trip(self) -> tuple[float, float, int]:
        """A block's ideal and extra bank cycles for one tile, and its least bytes in flight.

        The cycles are the difference between two runs, so that only the loop is left. Q is zero,
        so no score outgrows the first tile's, and every tile is whole.
        """
        tiles = self.call.schedule.stages + 2
        short, long = self._simulate(tiles), self._simulate(tiles + _EXTRA_TILES)
        return (
            (long.ideal_cycles - short.ideal_cycles) / _EXTRA_TILES,
            (long.conflict_cycles - short.conflict_cycles) / _EXTRA_TILES,
            long.least_bytes_in_flight,
        )

    def _simulate(self, tiles: int) -> _core.Statistics:
        """Runs one block of the same kernel through one sequence."""
        schedule = self.call.schedule
        schedule = replace(schedule, workers=1, splits=min(schedule.splits, 1))
        length = tiles * schedule.tile
        pages = ceil_div(length, self.page_size or 1)
        contents = {
            "kv_indptr": np.array([0, pages]),
            "kv_indices": np.arange(pages),
            "block_table": np.arange(pages),
            "kv_lens": np.array(length),
            "kv_scale": np.array(_UNIT_SCALE),
            "starts": np.array([0, length >> self.call.work.grain]),
        }

        def filled(name: str, dtype: str, shape: tuple[int, ...]) -> Array:
            return np.full(shape, contents.get(name, 0), dtype)

        call, given = self._call_of((length,), filled, schedule)
        launch, (out, starts, scratch) = _launch_of(call, call.variants["decode"], filled)
        # The real call's variant, in case this smaller one would be compiled otherwise.
        launch = launch._replace(variant=self.variant("decode"), programs=1)
        *layer, indices, cap = given
        values = (*layer, out, None, *NO_ADDITIONS, *indices, cap, starts, scratch)
        return prepare([launch], call.signature).simulate(values)[0]

    def _call_of(
        self, lengths: Sequence[int], make: _Maker, schedule: Schedule | None = None
    ) -> tuple[Call, tuple[Array, ...]]:
        form, size, batch = FORMATS[self.kv_format], self.page_size or 1, len(lengths)
        counts = [ceil_div(length, size) for length in lengths]
        pages = sum(counts)
        q_dtype = self.q_dtype or ("float16" if form.dtypes[0] == "float16" else "bfloat16")
        q = make("q", q_dtype, (batch * self.shape.q_len, self.shape.heads, WIDTH))
        kv = make("kv", form.dtypes[0], (pages, size, form.columns))
        kv_scale = 1.0 if form.dtypes[0] in FP8_TYPES else None
        if form is MXFP4:
            kv_scale = make("kv_scale", "uint8", (pages * size, WIDTH // MX_BLOCK))
        layer = layer_values(q, kv, 1.0 if q_dtype in FP8_TYPES else None, kv_scale, None)

        shapes: dict[str, tuple[int, ...]] = {"kv_indptr": (batch + 1,)}
        if self.block_table:
            shapes = {"block_table": (batch, max(counts))}
        elif self.page_size:
            shapes["kv_indices"] = (pages,)
        if self.block_table or size > 1:
            shapes["kv_lens"] = (batch,)
        indices = [
            make(name, "int32", shapes[name]) if name in shapes else None for name in INDICES
        ]

        options = Options(
            max_kv_len=max(lengths),
            capped=self.capped,
            deterministic=self.deterministic,
            target=self.target,
            schedule=self.schedule,
        )
        cap = float(self.capped)
        values = (*layer, None, None, *NO_ADDITIONS, *indices, cap)
        return Call(values, options, sources_for(self.kernel), schedule=schedule), (
            *layer,
            indices,
            cap,
        )


def _described(name: str, dtype: str, shape: tuple[int, ...]) -> Array:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return _core.Array(1 << 12, dtype, shape, strides, HOST)


def _launch_of(call: Call, variant: Variant, make: _Maker) -> tuple[Launch, tuple[Array, ...]]:
    """A kernel's launch, and the output, the starts and the scratch that it was laid out with."""
    problem = call.problem
    out = make("out", problem.out_dtype, (call.inputs.queries.tokens, problem.heads, LATENT))
    starts = make("starts", "int32", (problem.batch + 1,)) if call.work.needs_plan else None
    scratch = make("scratch", "uint8", (call.scratch_bytes,)) if call.scratch_bytes else None
    launches = call.launches(out, None, starts, scratch)
    return next(each for each in launches if each.variant == variant), (out, starts, scratch)
