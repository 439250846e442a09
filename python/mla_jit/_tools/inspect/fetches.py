"""How often the cache is fetched, from which blocks read the same tokens and where they land.

Block n is taken to land on die n % dies. Blocks on one die are taken to keep in step, so that the
die's L2 fetches a token once for them all.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..._attention.arithmetic import ceil_div

_Numbers = NDArray[np.int64]


def own_tiles(readers: int, tiles: int, params: Mapping[str, str]) -> tuple[_Numbers, _Numbers]:
    """Each program's reader and row tile, as @own_tile in rows.mlir gives them out.

    A reader is a worker's KV head. Those past the last fill a round of the dies.
    """
    dies = int(params.get("dies", 1))
    group, place = np.divmod(np.arange(ceil_div(readers, dies) * dies * tiles), dies * tiles)
    return group * dies + place % dies, place // dies


def from_memory(
    tokens: Sequence[int], tiles: int, kv_heads: int, params: Mapping[str, str], dies: int
) -> float:
    """The dies that read a token, on average.

    `tokens` are each worker's, and a worker's `tiles` are those of all the KV heads in order.
    """
    readers = len(tokens) * kv_heads
    reader, _ = own_tiles(readers, tiles // kv_heads, params)
    reads = np.zeros((reader.max() + 1, dies), bool)
    reads[reader, np.arange(reader.size) % dies] = True
    fetches = reads[:readers].sum(axis=1).reshape(-1, kv_heads).mean(axis=1)
    weights = tokens if any(tokens) else None
    return float(np.average(fetches, weights=weights))
