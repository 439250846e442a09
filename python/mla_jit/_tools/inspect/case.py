"""A decode call that is described rather than made, and short runs of its kernel."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._attention.arithmetic import ceil_div
from ..._attention.call import Call
from ..._attention.formats import FP8_TYPES, Format
from ..._attention.problem import MAX_KV_LEN
from ..._attention.records import E8M0, outer_scales
from ..._attention.schedule import Schedule
from ..._attention.sources import sources_for
from ..._attention.tuning import as_overrides
from ..._attention.values import INDICES, Options, added_values, layer_values
from ..._attention.variants import most_tokens
from ..._runtime.arrays import HOST, Array
from ..._runtime.cache import Variant
from ..._runtime.launch import Launch, prepare
from ..geometry import USUAL, Geometry
from ..shapes import Shape

# The tiles by which the longer of the two simulated runs exceeds the shorter.
_EXTRA_TILES = 4

# Makes an array from its name in the call, its dtype, its shape, and the padding after each page.
_Maker = Callable[..., Array]


@dataclass(frozen=True)
class Case:
    target: str
    shape: Shape
    kv_format: str | Format = "bf16"
    # 0 is a contiguous cache. Otherwise pages are listed in kv_indices or in a block table.
    page_size: int = 0
    block_table: bool = False
    # By default float16 for an fp16 cache, or else bfloat16.
    q_dtype: str | None = None
    capped: bool = False
    deterministic: bool = False
    schedule: Mapping[str, int] = field(default_factory=dict)
    kernel: str | None = None
    geometry: Geometry = USUAL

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

    @property
    def spans(self) -> NDArray[np.int64]:
        """The tokens of each sequence that are dealt out."""
        most = most_tokens(self.call.problem, self.call.schedule)
        return np.minimum(np.array(self.shape.lengths, np.int64), most)

    def tokens_of_workers(self) -> list[int]:
        """How work.mlir deals out the tokens of the first launch."""
        work, lengths = self.call.work, self.spans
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
        gap = work.even_gap if self.shape.is_uniform else work.gap
        starts = np.concatenate([[0], units]) + np.arange(work.batch + 1) * (1 + gap)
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
        case, tiles = self, self.call.schedule.stages + 2
        if self.geometry.window:
            # The same loop, with a window that hides none of the longer run.
            wide = replace(self.geometry, window=MAX_KV_LEN)
            case = replace(self, geometry=wide, schedule=as_overrides(self.call.schedule))
        short, long = case._simulate(tiles), case._simulate(tiles + _EXTRA_TILES)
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
            "starts": np.array([0, length >> self.call.work.grain]),
        }

        def filled(name: str, dtype: str, shape: tuple[int, ...], padding: int = 0) -> Array:
            if not padding:
                return np.full(shape, contents.get(name, 0), dtype)
            size = math.prod(shape[1:])
            return np.zeros((shape[0], size + padding), dtype)[:, :size].reshape(shape)

        call, given = self._call_of((length,), filled, schedule)
        launch, (out, starts, scratch) = _launch_of(call, call.variants["decode"], filled)
        # The real call's variant, in case this smaller one would be compiled otherwise.
        launch = launch._replace(variant=self.variant("decode"), programs=1)
        layer, rest = given
        values = (*layer, out, None, *rest, starts, scratch)
        return prepare([launch], call.signature).simulate(values)[0]

    def _call_of(
        self, lengths: Sequence[int], make: _Maker, schedule: Schedule | None = None
    ) -> tuple[Call, tuple[tuple[Array, ...], ...]]:
        """The call, and its values before and after the results."""
        geometry, size, batch = self.geometry, self.page_size or 1, len(lengths)
        form = geometry.format(self.kv_format)
        geometry.check_heads(self.shape.heads)
        counts = [ceil_div(length, size) for length in lengths]
        pages = sum(counts)
        q_dtype = self.q_dtype or ("float16" if form.dtypes[0] == "float16" else "bfloat16")
        q = make("q", q_dtype, (batch * self.shape.q_len, self.shape.heads, form.width))
        kv, kv_scale = _cache(form, (pages, size, geometry.kv_heads), make)
        sinks = make("sinks", "float32", (self.shape.heads,)) if geometry.sinks else None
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
            kv_format=form,
            v_width=geometry.v_width,
            window=geometry.window,
            schedule=self.schedule,
        )
        rest = *added_values(sinks, None, None, 1.0), *indices, float(self.capped)
        values = *layer, None, None, *rest
        return Call(values, options, sources_for(self.kernel), schedule=schedule), (layer, rest)


def _cache(form: Format, sizes: tuple[int, int, int], make: _Maker) -> tuple[Array, Array]:
    """kv and kv_scale, laid out as `quantize.cache` would."""
    scales, padding, kv_scale = outer_scales(form), 0, 1.0 if form.takes_factor else None
    if scales and scales.place == "page":
        padding = -sizes[1] * sizes[2] * form.token_bytes % form.row_bytes
    elif scales:
        dtype = "uint8" if scales.dtype == E8M0 else scales.dtype
        kv_scale = make("kv_scale", dtype, (math.prod(sizes), form.scale_columns))
    return make("kv", form.dtypes[0], (*sizes, form.columns), padding), kv_scale


def _described(name: str, dtype: str, shape: tuple[int, ...], padding: int = 0) -> Array:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    strides[0] += padding
    return _core.Array(1 << 12, dtype, shape, strides, HOST)


def _launch_of(call: Call, variant: Variant, make: _Maker) -> tuple[Launch, tuple[Array, ...]]:
    """A kernel's launch, and the output, the starts and the scratch that it was laid out with."""
    problem = call.problem
    out = make(
        "out", problem.out_dtype, (call.inputs.queries.tokens, problem.heads, problem.v_width)
    )
    starts = make("starts", "int32", (problem.batch + 1,)) if call.work.needs_plan else None
    scratch = make("scratch", "uint8", (call.scratch_bytes,)) if call.scratch_bytes else None
    launches = call.launches(out, None, starts, scratch)
    return next(each for each in launches if each.variant == variant), (out, starts, scratch)
