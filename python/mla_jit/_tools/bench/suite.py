"""Measures every contender on a shape."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..._attention import plan as _plan
from ..._attention.formats import Format
from ..geometry import USUAL, Geometry, usual_page_size
from ..shapes import LEADERBOARD, SERVING, Shape
from . import data, peers
from .data import Pool, Workload
from .floor import Floor
from .peers import PEER_FORMATS, Peer
from .timer import REPLAYS, time_calls

OURS = "mla-jit"
_CPU_TOKENS = 65536
_TORCH_DTYPES = {"torch bf16": torch.bfloat16, "torch f32": torch.float32}


@dataclass(frozen=True)
class Group:
    """One table: shapes with the same format and pages. A page size of 0 is contiguous."""

    suite: str
    kv_format: str | Format
    page_size: int
    shapes: tuple[Shape, ...]
    geometry: Geometry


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
    shapes: Sequence[Shape] | None,
    formats: Sequence[str | Format] | None,
    page_sizes: Sequence[int] | None,
    geometry: Geometry,
) -> list[Group]:
    if not shapes:
        small = [shape for shape in LEADERBOARD if sum(shape.lengths) <= _CPU_TOKENS]
        shapes = small if device.type == "cpu" else LEADERBOARD + SERVING
    suites: dict[str, list[Shape]] = {}
    for shape in dict.fromkeys(shapes):
        geometry.check_heads(shape.heads)
        name = "leaderboard" if shape in LEADERBOARD else "serving" if shape in SERVING else "other"
        suites.setdefault(name, []).append(shape)
    groups = []
    for suite, members in suites.items():
        is_serving = suite == "serving"
        usual = [
            name for name in (("bf16",) if is_serving else PEER_FORMATS) if geometry.fits(name)
        ]
        for kv_format in formats or usual:
            form = geometry.format(kv_format)
            for page_size in page_sizes or (64 if is_serving else usual_page_size(form),):
                groups.append(Group(suite, kv_format, page_size, tuple(members), geometry))
    return groups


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
    out = workload.new_out()
    run = functools.partial(plan.run, q_scale=workload.q_scale, out=out)
    calls = [
        functools.partial(run, layer.q, layer.kv, kv_scale=layer.kv_scale)
        for layer in workload.layers
    ]
    return time_calls(calls, out.device, replays)[0], workload.error(out)


def time_ours(workload: Workload, schedule: Mapping[str, int] | None = None) -> Result:
    plan = plan_for(workload, schedule)
    us, error = time_plan(workload, plan)
    result = Result(ours=True, us=us, error=error, schedule=plan.schedule)
    if plan._planning is not None:
        result.plan_us = time_calls([plan.update], workload.layers[0].q.device)[0]
    return result


class Bench:
    def __init__(
        self,
        device: torch.device,
        groups: Sequence[Group],
        schedules: Sequence[Mapping[str, int]],
        others: Sequence[Peer],
        with_floor: bool,
    ) -> None:
        self._device, self._peers = device, others
        self._schedules = {OURS: None} | {
            ",".join(f"{name}={value}" for name, value in schedule.items()): schedule
            for schedule in schedules
        }
        self._group: Group | None = None
        self._pools: dict[str | Format, Pool] = {}
        sizes = (
            data.moved_bytes(shape, group.kv_format, group.geometry)
            for group in groups
            for shape in group.shapes
        )
        self._floor = Floor(sizes, device) if with_floor else None

    def contenders(self, group: Group) -> list[str]:
        return list(self._contenders(group))

    def measure(self, group: Group, shape: Shape) -> Row:
        if group != self._group:
            self._fill_pools(group)
        row = Row(shape.name, data.moved_bytes(shape, group.kv_format, group.geometry))
        if self._floor:
            row.floor_us = self._floor.microseconds(row.moved_bytes)
        workload = Workload(shape, self._pools[group.kv_format])
        for name, measure in self._contenders(group).items():
            result: Result | None
            try:
                result = measure(workload)
            except Exception as error:  # A peer may raise anything, and the others go on.
                failure = f"{type(error).__name__}: {error}"
                result = Result(ours=name in self._schedules, failure=failure)
            if result:
                row.results[name] = result
        return row

    def _fill_pools(self, group: Group) -> None:
        self._group, self._pools = group, {}
        # A peer is given the same pages of each format, so each pool has room for all the copies.
        names = PEER_FORMATS if self._peers_for(group) else (group.kv_format,)
        pages = data.pool_pages(group.shapes, group.kv_format, group.page_size, group.geometry)
        for name in names:
            self._pools[name] = Pool(name, pages, group.page_size, self._device, group.geometry)

    def _contenders(self, group: Group) -> dict[str, Callable[[Workload], Result | None]]:
        found: dict[str, Callable[[Workload], Result | None]] = {
            name: functools.partial(time_ours, schedule=schedule)
            for name, schedule in self._schedules.items()
        }
        geometry = group.geometry
        is_plain = geometry == Geometry(geometry.width, geometry.v_width) and not group.page_size
        if self._device.type == "cpu" and group.kv_format == "bf16" and is_plain:
            for name, dtype in _TORCH_DTYPES.items():
                found[name] = functools.partial(_time_torch, dtype)
        for peer in self._peers_for(group):
            name = peer.name
            while name in found:
                name += "'"
            found[name] = functools.partial(self._time_peer, peer, str(group.kv_format))
        return found

    def _peers_for(self, group: Group) -> Sequence[Peer]:
        fits = group.kv_format in PEER_FORMATS and any(map(peers.takes, group.shapes))
        is_usual = group.geometry.facts(group.kv_format) == USUAL.facts(group.kv_format)
        return self._peers if fits and is_usual and not group.page_size else ()

    def _time_peer(self, peer: Peer, kv_format: str, workload: Workload) -> Result | None:
        calls = peers.takes(workload.shape) and peer.calls(workload, kv_format, self._pools)
        return _time_other(workload, calls) if calls else None


def _time_other(workload: Workload, calls: Sequence[Callable[[], Tensor]]) -> Result:
    us, out = time_calls(calls, workload.layers[0].q.device)
    return Result(ours=False, us=us, error=workload.error(out))


def _time_torch(dtype: torch.dtype, workload: Workload) -> Result | None:
    """PyTorch's matmul, softmax, matmul. Converting the inputs is not timed."""
    shape, width, v_width = workload.shape, workload.width, workload.v_width
    if not shape.is_uniform or shape.q_len > 1:
        return None

    def attend(q: Tensor, kv: Tensor) -> Tensor:
        return torch.matmul((q @ kv.mT * width**-0.5).softmax(dim=-1), kv[..., :v_width])

    calls = [
        functools.partial(
            attend, layer.q.to(dtype), layer.kv.view(shape.batch, -1, width).to(dtype)
        )
        for layer in workload.layers
    ]
    return _time_other(workload, calls)
