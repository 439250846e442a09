"""Measures every contender on a shape."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..._attention import plan as _plan
from ..._attention.formats import PLAIN_DTYPES, Format
from ..geometry import USUAL, Geometry, usual_page_size
from ..shapes import LEADERBOARD, SERVING, Shape
from . import data, peers
from .data import Pool, Workload
from .floor import Floor
from .libraries import Calls, installed
from .matrix import MATRIX, Case, Mode
from .peers import PEER_FORMATS, Peer
from .saved import OURS
from .timer import REPLAYS, Timer, time_calls
from .worker import Announce, LostError

CPU_TOKENS = 65536
_TORCH_DTYPES = {"torch bf16": torch.bfloat16, "torch f32": torch.float32}
# A card slows under sustained load, so contenders take turns.
_ROUNDS = 3
# Each of these holds a cache while it compiles.
_MOST_COMPILERS = 8


@dataclass(frozen=True)
class Group:
    """One table: shapes with the same format, pages and mode. A page size of 0 is contiguous."""

    suite: str
    kv_format: str | Format
    page_size: int
    shapes: tuple[Shape, ...]
    geometry: Geometry
    mode: Mode = field(default_factory=Mode)

    @property
    def q_dtype(self) -> str:
        if self.mode.fp8_products:
            return PLAIN_DTYPES["fp8_fnuz" if self.kv_format == "fp8_fnuz" else "fp8"]
        return "float16" if self.kv_format == "fp16" else "bfloat16"

    @property
    def error_bound(self) -> float:
        return data.FP8_ERROR_BOUND if self.mode.fp8_products else data.ERROR_BOUND

    def facts(self) -> dict[str, Any]:
        """The fields for JSON."""
        return {
            "suite": self.suite,
            **self.geometry.facts(self.kv_format),
            "page_size": self.page_size or None,
            "q_dtype": self.q_dtype,
            **vars(self.mode),
            "error_bound": self.error_bound,
        }

    def moved_bytes(self, shape: Shape) -> int:
        q_bytes = getattr(torch, self.q_dtype).itemsize
        return data.moved_bytes(shape, self.kv_format, self.geometry, q_bytes)

    def pool(self, device: torch.device, kv_format: str | Format | None = None) -> Pool:
        """With room for the copies of any shape. Another format gets the same pages."""
        pages = data.pool_pages(self.shapes, self.kv_format, self.page_size, self.geometry)
        form = kv_format or self.kv_format
        return Pool(form, pages, self.page_size, device, self.geometry, self.mode.outliers)

    def workload(self, shape: Shape, pool: Pool) -> Workload:
        workload = Workload(shape, pool, q_dtype=self.q_dtype)
        workload.options["deterministic"] = self.mode.deterministic
        return workload


@dataclass
class Result:
    ours: bool
    us: float | None = None
    error: float | None = None
    failure: str | None = None
    # For our own kernels: the schedule, and the time of planning where that takes a launch.
    schedule: dict[str, int] | None = None
    plan_us: float | None = None


@dataclass
class Row:
    shape: str
    moved_bytes: int
    floor_us: float | None = None
    results: dict[str, Result] = field(default_factory=dict)


def groups_for(
    device: torch.device,
    cases: Sequence[Case] | None,
    formats: Sequence[str | Format] | None,
    page_sizes: Sequence[int] | None,
    geometry: Geometry,
) -> list[Group]:
    if not cases and device.type == "cpu":
        cases = [Case(shape) for shape in LEADERBOARD if sum(shape.lengths) <= CPU_TOKENS]
    elif not cases:
        is_usual = not formats and not page_sizes and geometry == USUAL
        cases = [*map(Case, LEADERBOARD), *(MATRIX.values() if is_usual else map(Case, SERVING))]
    tables: dict[tuple[str, str | Format, int, Mode], dict[Shape, None]] = {}
    for case in cases:
        geometry.check_heads(case.shape.heads)
        is_serving = bool(case.kv_format) or case.shape in SERVING
        suite = "serving" if is_serving else "leaderboard" if case.shape in LEADERBOARD else "other"
        usual = (case.kv_format or "bf16",) if is_serving else filter(geometry.fits, PEER_FORMATS)
        for kv_format in formats or usual:
            form = geometry.format(kv_format)
            for page_size in page_sizes or (64 if is_serving else usual_page_size(form),):
                tables.setdefault((suite, kv_format, page_size, case.mode), {})[case.shape] = None
    return [
        Group(suite, kv_format, page_size, tuple(shapes), geometry, mode)
        for (suite, kv_format, page_size, mode), shapes in tables.items()
    ]


def plan_for(workload: Workload, schedule: Mapping[str, int] | None) -> _plan.Plan:
    first = workload.layers[0]
    return _plan.plan(
        first.q,
        first.kv,
        q_scale=workload.q_scale,
        kv_scale=first.kv_scale,
        schedule=schedule,
        validate=False,
        **workload.options,
    )


def time_plan(workload: Workload, plan: _plan.Plan, replays: int = REPLAYS) -> tuple[float, float]:
    """The microseconds and error of a plan's runs, with the copies as an engine's layers."""
    us, out = time_calls(_runs(workload, plan), workload.layers[0].q.device, replays)
    return us, workload.error(out)


def _runs(workload: Workload, plan: _plan.Plan) -> Calls:
    run = functools.partial(plan.run, q_scale=workload.q_scale, out=workload.new_out())
    return [
        functools.partial(run, layer.q, layer.kv, kv_scale=layer.kv_scale)
        for layer in workload.layers
    ]


class Bench:
    def __init__(
        self,
        device: torch.device,
        schedules: Sequence[Mapping[str, int]],
        submissions: Sequence[str],
        with_libraries: bool,
        with_floor: bool,
        announce: Announce,
    ) -> None:
        self.device, self._announce = data.device_for(str(device)), announce
        self._peers = [Peer(spec) for spec in submissions]
        self._libraries = installed(device) if with_libraries else []
        self._schedules = {OURS: None} | {
            ",".join(f"{name}={value}" for name, value in schedule.items()): schedule
            for schedule in schedules
        }
        self.floor = Floor(device) if with_floor else None
        self._group: Group | None = None
        self._pools: dict[str | Format, Pool] = {}

    def compile(self, groups: Sequence[Group]) -> None:
        """Fills the kernel cache on several cores, before anything is timed."""

        def plan_all(group: Group) -> None:
            # Whatever fails here fails again when it is measured, and is reported then.
            with contextlib.suppress(Exception):
                pool = group.pool(self.device)
                for shape in group.shapes:
                    for schedule in self._schedules_for(group).values():
                        plan_for(group.workload(shape, pool), schedule)

        with ThreadPoolExecutor(min(_MOST_COMPILERS, len(os.sched_getaffinity(0)))) as threads:
            list(threads.map(plan_all, groups))
        try:
            _probe(self.device)
        except RuntimeError as error:
            raise LostError(_cause(error)) from None

    def contenders(self, group: Group) -> list[str]:
        return [*self._schedules, *self._others(group)]

    def measure(self, group: Group, shape: Shape, lost: Mapping[str, str]) -> Row:
        """`lost` has the contenders that ended an earlier try, with the causes."""
        row = Row(shape.name, group.moved_bytes(shape))
        try:
            workload = self._workload(group, shape)
            if self.floor:
                row.floor_us = self.floor.microseconds(row.moved_bytes)
        except Exception as error:  # A shape may not fit in memory, for one.
            raise LostError(_cause(error)) from None

        timers: dict[str, Timer[Tensor]] = {}

        def prepare_ours(name: str) -> None:
            plan = plan_for(workload, schedules[name])
            result = row.results[name] = Result(ours=True, schedule=plan.schedule)
            if plan._planning is not None:
                result.plan_us = time_calls([plan.update], self.device)[0]
            timers[name] = Timer(_runs(workload, plan), self.device)

        def prepare_other(name: str) -> None:
            if calls := others[name](workload):
                timers[name], row.results[name] = Timer(calls, self.device), Result(ours=False)

        schedules, others = self._schedules_for(group), self._others(group)
        for name in (*schedules, *others):
            if name in lost:
                row.results[name] = Result(ours=name in schedules, failure=lost[name])
                continue
            with self._step(row, name):
                (prepare_ours if name in schedules else prepare_other)(name)
        for name, timer in list(timers.items()) * _ROUNDS:
            if not row.results[name].failure:
                with self._step(row, name):
                    timer.sample(REPLAYS // _ROUNDS)
        for name, timer in timers.items():
            result = row.results[name]
            if not result.failure:
                with self._step(row, name):
                    result.us, result.error = timer.microseconds, workload.error(timer.result)
        return row

    def _workload(self, group: Group, shape: Shape) -> Workload:
        if group != self._group:
            self._group, self._pools = None, {}
            for name in PEER_FORMATS if self._peers_for(group) else (group.kv_format,):
                self._pools[name] = group.pool(self.device, name)
            self._group = group
        return group.workload(shape, self._pools[group.kv_format])

    @contextlib.contextmanager
    def _step(self, row: Row, name: str) -> Iterator[None]:
        """A failure in it is that contender's result."""
        self._announce(name)
        try:
            yield
            _probe(self.device)
        except Exception as error:  # A peer may raise anything, and the others go on.
            try:
                _probe(self.device)
            except RuntimeError:
                raise LostError(_cause(error), name) from None
            row.results[name] = Result(ours=name in self._schedules, failure=_cause(error))
        self._announce(None)

    def _schedules_for(self, group: Group) -> Mapping[str, Mapping[str, int] | None]:
        if not group.mode.fp8_products:
            return self._schedules
        return {name: {"fp8_products": True, **(s or {})} for name, s in self._schedules.items()}

    def _others(self, group: Group) -> dict[str, Callable[[Workload], Calls]]:
        found: dict[str, Callable[[Workload], Calls]] = {}
        geometry = group.geometry
        is_plain = geometry == Geometry(geometry.width, geometry.v_width) and not group.page_size
        if self.device.type == "cpu" and group.kv_format == "bf16" and is_plain:
            for name, dtype in _TORCH_DTYPES.items():
                found[name] = functools.partial(_torch_calls, dtype)
        # Neither library's decode is batch-invariant.
        for library in () if group.mode.deterministic else self._libraries:
            found[library.name] = library.calls
        for peer in self._peers_for(group):
            name = peer.name
            while name in found or name in self._schedules:
                name += "'"
            found[name] = functools.partial(self._peer_calls, peer, str(group.kv_format))
        return found

    def _peers_for(self, group: Group) -> Sequence[Peer]:
        fits = group.kv_format in PEER_FORMATS and any(map(peers.takes, group.shapes))
        is_usual = group.geometry.facts(group.kv_format) == USUAL.facts(group.kv_format)
        is_plain = group.mode == Mode() and not group.page_size
        return self._peers if fits and is_usual and is_plain else ()

    def _peer_calls(self, peer: Peer, kv_format: str, workload: Workload) -> Calls:
        return peer.calls(workload, kv_format, self._pools) if peers.takes(workload.shape) else []


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _probe(device: torch.device) -> None:
    """Raises after a fault. PyTorch's random numbers also raise after a capture that broke off."""
    torch.rand(1, device=device).item()


def _torch_calls(dtype: torch.dtype, workload: Workload) -> Calls:
    """PyTorch's matmul, softmax, matmul. Converting the inputs is not timed."""
    shape, width, v_width = workload.shape, workload.width, workload.v_width
    if not shape.is_uniform or shape.q_len > 1 or shape.top_k:
        return []

    def attend(q: Tensor, kv: Tensor) -> Tensor:
        return torch.matmul((q @ kv.mT * width**-0.5).softmax(dim=-1), kv[..., :v_width])

    return [
        functools.partial(
            attend, layer.q.to(dtype), layer.kv.view(shape.batch, -1, width).to(dtype)
        )
        for layer in workload.layers
    ]
