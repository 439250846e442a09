"""How often the cache is fetched, from which blocks read the same tokens and where they land.

Block n is taken to land on die n % dies. Blocks on one die are taken to keep in step, so that the
die's L2 fetches a token once for them all.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

_Numbers = NDArray[np.int64]


def own_tiles(workers: int, tiles: int, params: Mapping[str, str]) -> tuple[_Numbers, _Numbers]:
    """Each program's worker and row tile, as @own_tile in rows.mlir gives them out."""
    dies = int(params.get("dies", 1))
    group, place = np.divmod(np.arange(workers * tiles), dies * tiles)
    members = np.minimum(dies, workers - group * dies)
    return group * dies + place % members, place // members


def from_memory(
    tokens: Sequence[int], tiles: int, kv_heads: int, params: Mapping[str, str], dies: int
) -> float:
    """The dies that read a token, on average.

    `tokens` are each worker's, and a worker's `tiles` are those of all the KV heads in order.
    """
    worker, tile = own_tiles(len(tokens), tiles, params)
    reads = np.zeros((len(tokens), kv_heads, dies), bool)
    reads[worker, tile // (tiles // kv_heads), np.arange(worker.size) % dies] = True
    weights = tokens if any(tokens) else None
    return float(np.average(reads.sum(axis=2).mean(axis=1), weights=weights))
