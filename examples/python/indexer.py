"""DeepSeek V3.2's indexer, which picks the tokens that sparse attention reads.

A token's score is its key's scale times the sum over heads of weight * relu(q . key), in fp8.
"""

import mla_jit
import mla_jit.language as ml


@mla_jit.kernel
def index_scores(
    q: ml.Array,  # (batch, heads, width)
    weights: ml.Array,  # (batch, heads)
    keys: ml.Array,  # (pages, page size, width)
    scales: ml.Array,  # (pages, page size)
    block_table: ml.Array,
    lengths: ml.Array,
    scores: ml.Array,  # (batch, tokens)
    *,
    share: int = 1024,
) -> None:
    """The grid is (shares of the longest sequence, batch). A share is whole pages."""
    first, seq, size = ml.program_id(0) * share, ml.program_id(1), keys.shape[1]
    queries, weight = q[seq], weights[seq]
    for at in range(first, min(first + share, lengths[seq]), int(size)):
        page = block_table[seq, at // size]
        dots = ml.dot(keys[page], queries.T, precision="fp8")
        scores[seq, at : at + size] = (ml.maximum(dots, 0) * weight).sum(1) * scales[page]


@mla_jit.kernel
def top_k(scores: ml.Array, lengths: ml.Array, picks: ml.Array, *, tokens: int) -> None:
    """Fills each row of `picks` with its best tokens, in no order, and then -1.

    The grid is the batch. `tokens` is a power of two, up to 16384.
    """
    assert scores.shape[1] <= tokens < 2**15
    seq, k, token = ml.program_id(0), picks.shape[1], ml.arange(tokens)
    bits = scores[seq, :tokens].view("int32")
    # As integers, these are in the order of the scores.
    keys = ml.where(token < lengths[seq], bits ^ (bits >> 31 & 0x7FFFFFFF), -(2**31))
    # The kth largest, a bit at a time.
    last = 0 if (keys >= 0).sum() >= k else -(2**31)
    for bit in range(30, -1, -1):
        if (keys >= last + (1 << bit)).sum() >= k:
            last += 1 << bit
    above, level = keys > last, keys == last
    # One scan counts both, each in half of a word.
    counts = ml.where(level, 1 << 16, above).cumsum()
    place = ml.where(above, counts & 0xFFFF, above.sum() + (counts >> 16)) - 1
    picks[seq, ml.where(above | level, place, -1)] = ml.where(token < lengths[seq], token, -1)
