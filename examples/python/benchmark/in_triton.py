"""The examples' kernels in Triton, with the same arguments and the same edges."""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def rmsnorm(
    x: tensor, weight: tensor, y: tensor, epsilon: float, n: int, columns: constexpr
) -> None:
    row, column = tl.program_id(0), tl.arange(0, columns)
    values = tl.load(x + row * n + column, column < n, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / n + epsilon)
    tl.store(
        y + row * n + column, values * scale * tl.load(weight + column, column < n), column < n
    )


@triton.jit
def gemm(
    a: tensor,
    b: tensor,
    c: tensor,
    m: int,
    n: int,
    k: int,
    rows: constexpr,
    columns: constexpr,
    depth: constexpr,
) -> None:
    i = tl.program_id(0) * rows + tl.arange(0, rows)[:, None]
    j = tl.program_id(1) * columns + tl.arange(0, columns)[None, :]
    sums = tl.zeros((rows, columns), tl.float32)
    for at in range(0, k, depth):
        d = at + tl.arange(0, depth)
        left = tl.load(a + i * k + d[None, :], (i < m) & (d[None, :] < k), 0)
        sums = tl.dot(left, tl.load(b + d[:, None] * n + j, (d[:, None] < k) & (j < n), 0), sums)
    tl.store(c + i * n + j, sums, (i < m) & (j < n))


@triton.jit
def gemm_fp8(
    a: tensor,
    a_scales: tensor,
    b: tensor,
    b_scales: tensor,
    c: tensor,
    m: int,
    n: int,
    k: int,
    rows: constexpr,
    columns: constexpr,
) -> None:
    first, blocks = tl.program_id(1) * columns, tl.cdiv(k, 128)
    i, j = tl.program_id(0) * rows + tl.arange(0, rows), first + tl.arange(0, columns)
    sums = tl.zeros((rows, columns), tl.float32)
    for block in range(blocks):
        d = block * 128 + tl.arange(0, 128)[None, :]
        left = tl.load(a + i[:, None] * k + d, (i[:, None] < m) & (d < k), 0.0)
        right = tl.load(b + j[:, None] * k + d, (j[:, None] < n) & (d < k), 0.0)
        scales = tl.load(a_scales + i * blocks + block, i < m)
        scales *= tl.load(b_scales + first // 128 * blocks + block)
        sums += tl.dot(left, right.T) * scales[:, None]
    tl.store(c + i[:, None] * n + j[None, :], sums, (i[:, None] < m) & (j[None, :] < n))


@triton.jit
def prefill(
    q: tensor,
    k: tensor,
    v: tensor,
    out: tensor,
    n: int,
    heads: int,
    rows: constexpr,
    tile: constexpr,
) -> None:
    """For widths of 192 and 128."""
    base = tl.program_id(1) * n * heads + tl.program_id(0)
    first = ((n - 1) // rows - tl.program_id(2)) * rows
    i, wide, rope = first + tl.arange(0, rows)[:, None], tl.arange(0, 128), 128 + tl.arange(0, 64)
    q_wide = tl.load(q + (base + i * heads) * 192 + wide, i < n, 0)
    q_rope = tl.load(q + (base + i * heads) * 192 + rope, i < n, 0)
    level, sums = tl.full((rows,), -3e38, tl.float32), tl.zeros((rows,), tl.float32)
    acc = tl.zeros((rows, 128), tl.float32)
    for at in range(0, first + rows, tile):
        j = at + tl.arange(0, tile)[:, None]
        scores = tl.dot(q_wide, tl.load(k + (base + j * heads) * 192 + wide, j < n, 0).T)
        scores = tl.dot(q_rope, tl.load(k + (base + j * heads) * 192 + rope, j < n, 0).T, scores)
        scores = tl.where(i >= j.T, scores * (1.44269504 * 192**-0.5), -3e38)
        top = tl.maximum(level, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - top[:, None]), tl.exp2(level - top)
        level, sums = top, sums * shrink + tl.sum(weights, 1)
        values = tl.load(v + (base + j * heads) * 128 + wide, j < n, 0)
        acc = tl.dot(weights.to(values.dtype), values, acc * shrink[:, None])
    tl.store(out + (base + i * heads) * 128 + wide, acc / sums[:, None], i < n)


@triton.jit
def index_scores(
    q: tensor,
    weights: tensor,
    keys: tensor,
    scales: tensor,
    block_table: tensor,
    lengths: tensor,
    scores: tensor,
    n: int,
    share: constexpr,
) -> None:
    """For 64 heads, a width of 128 and pages of 64."""
    first, seq = tl.program_id(0) * share, tl.program_id(1)
    head, token, column = seq * 64 + tl.arange(0, 64), tl.arange(0, 64), tl.arange(0, 128)
    queries, weight = tl.load(q + head[:, None] * 128 + column), tl.load(weights + head)
    for at in range(first, min(first + share, tl.load(lengths + seq)), 64):
        slot = tl.load(block_table + (seq * n + at) // 64) * 64 + token
        dots = tl.dot(tl.load(keys + slot[:, None] * 128 + column), queries.T)
        total = tl.sum(tl.maximum(dots, 0) * weight, 1) * tl.load(scales + slot)
        tl.store(scores + seq * n + at + token, total)


@triton.jit
def top_k(
    scores: tensor, lengths: tensor, picks: tensor, n: int, k: int, tokens: constexpr
) -> None:
    seq, token = tl.program_id(0), tl.arange(0, tokens)
    is_own = token < tl.load(lengths + seq)
    bits = tl.load(scores + seq * n + token, is_own).to(tl.int32, bitcast=True)
    keys = tl.where(is_own, bits ^ (bits >> 31 & 0x7FFFFFFF), -(2**31))
    last = tl.where(tl.sum((keys >= 0).to(tl.int32)) >= k, 0, -(2**31))
    for bit in range(30, -1, -1):
        if tl.sum((keys >= last + (1 << bit)).to(tl.int32)) >= k:
            last += 1 << bit
    above, level = (keys > last).to(tl.int32), (keys == last).to(tl.int32)
    counts = tl.cumsum(above + (level << 16))
    place = tl.where(above != 0, counts & 0xFFFF, tl.sum(above) + (counts >> 16)) - 1
    tl.store(picks + seq * k + place, tl.where(is_own, token, -1), (keys >= last) & (place < k))
