"""How a deterministic call cuts a sequence into splits: by its own length alone."""

from typing import Any, NamedTuple

import numpy as np

from .arithmetic import ceil_div
from .problem import Problem
from .schedule import Schedule

# Each split starts a pipeline and leaves partial rows, and the longest is the batch's tail.
_SHORT_TOKENS = 256
_LONG_TOKENS = 512
_MOST_SPLITS = 128
# Scratch has room for this many partial rows of each query token.
_MOST_ROWS = 4096


class Cuts(NamedTuple):
    """plan.mlir's parameters of the same names, which it explains."""

    short_splits: int
    short_tokens: int
    long_splits: int
    long_tokens: int

    def count(self, tokens: Any) -> Any:
        """The splits of a sequence, or of each of an array of lengths."""
        short = np.clip(ceil_div(tokens, self.short_tokens), 1, self.short_splits)
        return np.maximum(short, np.minimum(ceil_div(tokens, self.long_tokens), self.long_splits))

    def most_of_sequence(self, problem: Problem) -> int:
        batch = max(1, problem.batch)
        own, *extra = (pool.capacity // (batch if pool.tabled else 1) for pool in problem.pools)
        # `extra` begins at a whole tile, which can take one more split.
        return int(self.count(min(own, problem.window or own) + sum(extra))) + len(extra)

    def most_of_batch(self, problem: Problem) -> int:
        tokens = sum(pool.capacity for pool in problem.pools)
        by_tokens = tokens // self.short_tokens + problem.batch * len(problem.pools)
        return min(by_tokens, problem.batch * self.most_of_sequence(problem))


def cuts_for(problem: Problem, schedule: Schedule) -> Cuts:
    short_tokens = max(_SHORT_TOKENS, schedule.tile)
    # Partials grow with the rows, and a tile of KV does not.
    long_tokens = max(_LONG_TOKENS * (1 if schedule.rows <= 16 else 2), short_tokens)
    long_splits = min(_MOST_SPLITS, _MOST_ROWS // problem.heads)
    return Cuts(schedule.splits, short_tokens, long_splits, long_tokens)
