# mypy: ignore-errors
"""A GPU kernel that only reads. It is in Triton so that the floor owes nothing to our compiler."""

import triton
import triton.language as tl


@triton.jit
def sum_chunks(words, sums, count, CHUNK: tl.constexpr):
    chunk = tl.program_id(0)
    places = tl.arange(0, CHUNK) + CHUNK * chunk.to(tl.int64)
    values = tl.load(words + places, mask=places < count, other=0)
    tl.store(sums + chunk, tl.sum(values))
