"""Causal attention. Each array is (batch, tokens, heads, width), and v may be narrower than k."""

import math

import mla_jit
import mla_jit.language as ml


@mla_jit.kernel
def prefill(
    q: ml.Array, k: ml.Array, v: ml.Array, out: ml.Array, *, rows: int = 64, tile: int = 64
) -> None:
    """The grid is (heads, batch, tiles of query tokens)."""
    head, seq = ml.program_id(0), ml.program_id(1)
    # The longest rows go first.
    first = ((q.shape[1] - 1) // rows - ml.program_id(2)) * rows
    queries = q[seq, first : first + rows, head] * (math.log2(math.e) / math.sqrt(q.shape[3]))
    level, sums = ml.full(rows, -3e38), ml.zeros((rows, tile))
    acc = ml.zeros((rows, v.shape[3]))
    for at in range(0, first + rows, tile):
        scores = queries @ k[seq, at : at + tile, head].T
        if at + tile > first:
            is_seen = ml.arange(at, at + tile) <= ml.arange(first, first + rows)[:, None]
            scores = ml.where(is_seen, scores, -math.inf)
        weights, level, sums, acc = ml.online_softmax(scores, level, sums, acc)
        acc += weights @ v[seq, at : at + tile, head]
    out[seq, first : first + rows, head] = acc / sums.sum(1, keepdims=True)
