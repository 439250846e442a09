"""MLA decode on a paged cache, whose rows are the keys and begin with the values."""

import math

import mla_jit
import mla_jit.language as ml


@mla_jit.kernel
def mla_decode(
    q: ml.Array,  # (batch, heads, width)
    kv: ml.Array,  # (pages, page size, width)
    block_table: ml.Array,
    lengths: ml.Array,
    out: ml.Array,  # (batch, heads, the values' width)
    scale: float,
    *,
    rows: int = 16,
    tile: int = 32,
) -> None:
    """The grid is (batch, tiles of heads)."""
    seq, head = ml.program_id(0), ml.program_id(1) * rows
    length, size = lengths[seq], int(kv.shape[1])
    queries = q[seq, head : head + rows] * (scale * math.log2(math.e))
    level, sums = ml.full(rows, -3e38), ml.zeros((rows, tile))
    acc = ml.zeros((rows, out.shape[2]))
    for at in range(0, length, tile):
        token = ml.arange(at, at + tile)
        keys = kv[ml.where(token < length, block_table[seq, token // size], -1), token % size]
        scores = ml.where(token < length, queries @ keys.T, -math.inf)
        weights, level, sums, acc = ml.online_softmax(scores, level, sums, acc)
        acc += weights @ keys[:, : out.shape[2]]
    out[seq, head : head + rows] = acc / ml.maximum(sums.sum(1, keepdims=True), 1e-30)
