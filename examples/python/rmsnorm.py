"""y = x / sqrt(mean(x^2) + epsilon) * weight, along each row of x."""

import mla_jit
import mla_jit.language as ml


@mla_jit.kernel
def rmsnorm(x: ml.Array, weight: ml.Array, y: ml.Array, epsilon: float, *, columns: int) -> None:
    """The grid is the rows. `columns` is a power of two; those past the end read as 0."""
    assert x.shape[1] <= columns
    row = ml.program_id(0)
    values = x[row, :columns]
    scale = ml.rsqrt((values * values).sum() / x.shape[1] + epsilon)
    y[row, :columns] = values * scale * weight[:columns]
