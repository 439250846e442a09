"""c = a @ b, for row-major matrices of any sizes."""

import mla_jit
import mla_jit.language as ml


@mla_jit.kernel
def gemm(
    a: ml.Array, b: ml.Array, c: ml.Array, *, rows: int = 64, columns: int = 64, depth: int = 32
) -> None:
    """The grid is the tiles of c."""
    assert a.shape[1] == b.shape[0]
    i, j = ml.program_id(0) * rows, ml.program_id(1) * columns
    sums = ml.zeros((rows, columns))
    for k in range(0, a.shape[1], depth):
        sums += a[i : i + rows, k : k + depth] @ b[k : k + depth, j : j + columns]
    c[i : i + rows, j : j + columns] = sums
