"""Seeded random problems, each beside a bound that any good kernel should meet."""

import math
import random
from dataclasses import dataclass, replace

from ..._attention.formats import FORMATS, NAMES, PLAIN_DTYPES
from ..._attention.problem import MAX_WIDTH, MIN_WIDTH, WIDTH_STEP
from ..._attention.records import FP4
from ..geometry import Geometry, usual_page_size
from ..shapes import Shape
from . import data
from .floor import Floor
from .suite import CPU_TOKENS, Group

# The bound is _SLACK x (_FIXED_US + the larger of the floor and the arithmetic at that rate).
_SLACK = 2
_FIXED_US = 5
_FLOP_PER_US = 600e6

_HEADS = (1, 2, 4, 8, 12, 16, 20, 32, 40, 48, 64, 96, 128)
_Q_LENS = (1, 1, 1, 2, 2, 3, 4, 8)
_MOST_ROWS = 256
_TOP_KS = (128, 512, 640, 1024, 2048)
_GPU_TOKENS = 1 << 20


@dataclass(frozen=True)
class Bound:
    floor_us: float
    arithmetic_us: float

    @property
    def us(self) -> float:
        return _SLACK * (_FIXED_US + max(self.floor_us, self.arithmetic_us))


def draw(count: int, seed: int, on_cpu: bool) -> list[Group]:
    """Groups of one shape. The formats take turns, and a larger count only adds problems."""
    rng = random.Random(seed)
    most_tokens = CPU_TOKENS if on_cpu else _GPU_TOKENS
    return [_problem(rng, NAMES[index % len(NAMES)], most_tokens) for index in range(count)]


def bound_for(group: Group, floor: Floor) -> Bound:
    (shape,), facts = group.shapes, group.geometry.facts(group.kv_format)
    width, v_width = facts["width"], facts["v_width"]
    # Widening 4-bit values takes longer than reading them, so they are held to fp8's floor.
    is_fp4 = any(s.dtype == FP4 for s in group.geometry.format(group.kv_format).segments)
    read_as = "fp8" if is_fp4 else group.kv_format
    nbytes = data.moved_bytes(shape, read_as, replace(group.geometry, width=width))
    listed = shape.listed
    flop = 2 * sum(listed.lengths) * listed.q_len * listed.heads * (width + v_width)
    return Bound(floor.microseconds(nbytes), flop / _FLOP_PER_US)


def _problem(rng: random.Random, kv_format: str, most_tokens: int) -> Group:
    width = None
    if kv_format in PLAIN_DTYPES:
        width = rng.randrange(MIN_WIDTH, MAX_WIDTH + 1, WIDTH_STEP)
    heads = rng.choice(_HEADS)
    q_len = rng.choice([each for each in _Q_LENS if each * heads <= _MOST_ROWS])
    top_k = rng.choice(_TOP_KS) if rng.random() < 1 / 3 else None
    # The rotation could not keep a sparser one's rows cold.
    least, most = (4 * top_k, 8 * top_k) if top_k else (256, 32768)
    mean = min(_log_uniform(rng, least, most), most_tokens)
    batch = min(_log_uniform(rng, 1, 256), most_tokens // mean)
    is_ragged = rng.random() < 1 / 2
    spread = mean * 3 // 4 if is_ragged else 0
    lengths = tuple(mean + rng.randint(-spread, spread) for _ in range(batch))
    top_k = top_k and min(top_k, *lengths)

    unpaged = () if top_k or usual_page_size(FORMATS[kv_format]) else (0, 1)
    page_size = rng.choice((*unpaged, 16, 64, 64, 128))
    name = f"{batch}x{'~' * is_ragged}{mean}x{heads}x{q_len}" + (f" top {top_k}" if top_k else "")
    shape = Shape(name, lengths, heads, q_len, top_k)
    return Group("random", kv_format, page_size, (shape,), Geometry(width))


def _log_uniform(rng: random.Random, least: int, most: int) -> int:
    return round(math.exp(rng.uniform(math.log(least), math.log(most))))
