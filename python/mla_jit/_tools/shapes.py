"""Named shapes, and how the command line spells shapes and schedules."""

import argparse
import re
from dataclasses import dataclass

from .._attention.problem import MAX_BATCH, MAX_HEADS, MAX_KV_LEN, MAX_Q_LEN


@dataclass(frozen=True)
class Shape:
    name: str
    lengths: tuple[int, ...]
    heads: int = 16
    q_len: int = 1
    # If it is sparse: each query token sees this many of its sequence's tokens.
    top_k: int | None = None

    @property
    def batch(self) -> int:
        return len(self.lengths)

    @property
    def is_uniform(self) -> bool:
        return len(set(self.lengths)) == 1

    @property
    def listed(self) -> "Shape":
        """The batch as index arrays give it: a sparse shape has a sequence for each query token."""
        if not self.top_k:
            return self
        return Shape(self.name, (self.top_k,) * self.batch * self.q_len, self.heads)


LEADERBOARD = tuple(
    Shape(f"{batch}x{length}k", (1024 * length,) * batch)
    for batch in (4, 32, 64, 256)
    for length in (1, 8)
)
SERVING = (
    Shape("long", (131072,)),
    Shape("ragged", (65536, *(256 + 64 * (37 * i % 60) for i in range(63)))),
    Shape("h32", (4096,) * 64, heads=32),
    Shape("mtp", (4096,) * 64, q_len=4),
    Shape("h128", (4096,) * 128, heads=128),
    Shape("h128mtp", (4096,) * 128, heads=128, q_len=2),
)
SUITES = {"leaderboard": LEADERBOARD, "serving": SERVING}


def parse_shapes(text: str) -> tuple[Shape, ...]:
    """A suite, a serving shape, or BATCHxLENGTH[xHEADS[xQUERY_TOKENS]], where 1k is 1024."""
    name = text.lower()
    named = SUITES | {shape.name: (shape,) for shape in SERVING}
    if name in named:
        return named[name]
    match = re.fullmatch(r"(\d+)x(\d+)(k?)(?:x(\d+)(?:x(\d+))?)?", name)
    if not match:
        raise argparse.ArgumentTypeError(
            f"got {text!r}; expected BATCHxLENGTH[xHEADS[xQUERY_TOKENS]], as in 32x8k, "
            f"or one of {', '.join(named)}"
        )
    batch, length = int(match[1]), int(match[2]) * (1024 if match[3] else 1)
    heads, q_len = int(match[4] or 16), int(match[5] or 1)
    for what, size, limit in (
        ("batch", batch, MAX_BATCH),
        ("length", length, MAX_KV_LEN),
        ("head count", heads, MAX_HEADS),
        ("query token count", q_len, MAX_Q_LEN),
    ):
        if not 1 <= size <= limit:
            raise argparse.ArgumentTypeError(f"{text} has the {what} {size}; expected 1 to {limit}")
    return (Shape(name, (length,) * batch, heads, q_len),)


def parse_schedule(text: str) -> dict[str, int]:
    """FIELD=NUMBER, separated by commas."""
    fields = [re.fullmatch(r"\s*(\w+)=(\d+)\s*", part) for part in text.lower().split(",")]
    if not all(fields):
        raise argparse.ArgumentTypeError(f"got {text!r}; expected fields such as tile=64,warps=8")
    return {field[1]: int(field[2]) for field in fields if field}


def parse_page_size(text: str) -> int:
    if text.lower() == "contiguous":
        return 0
    if not text.isdecimal() or not 1 <= int(text) <= 65536:
        raise argparse.ArgumentTypeError(f"got {text!r}; expected 'contiguous' or 1 to 65536")
    return int(text)
