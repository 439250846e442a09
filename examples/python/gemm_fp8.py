"""c = a @ b.T in fp8, as in DeepSeek V3.

a has an f32 scale for each 128 values of a row, and b one for each block of 128 x 128.
"""

import mla_jit
import mla_jit.language as ml

BLOCK = 128


@mla_jit.kernel
def gemm_fp8(
    a: ml.Array,
    a_scales: ml.Array,
    b: ml.Array,
    b_scales: ml.Array,
    c: ml.Array,
    *,
    rows: int = 64,
    columns: int = 64,
) -> None:
    """The grid is the tiles of c."""
    assert BLOCK % columns == 0
    i, j = ml.program_id(0) * rows, ml.program_id(1) * columns
    sums = ml.zeros((rows, columns))
    for k in range(0, a.shape[1], BLOCK):
        left, right = a[i : i + rows, k : k + BLOCK], b[j : j + columns, k : k + BLOCK]
        scales = a_scales[i : i + rows, k // BLOCK] * b_scales[j // BLOCK, k // BLOCK]
        sums += ml.dot(left, right.T, precision="fp8") * scales[:, None]
    c[i : i + rows, j : j + columns] = sums
