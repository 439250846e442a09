"""Attention in float64 over the rows that a test wrote, whatever the engine did with them."""

import torch

SCALE = 0.07


def random(*shape):
    return torch.randn(*shape).to(torch.bfloat16)


def attend(q, rows, sinks=None, scale=SCALE):
    """(out, lse) for one token's `q` of (heads, D)."""
    scores = q.double() @ rows.double().T * scale
    total = lse = scores.logsumexp(-1)
    if sinks is not None:
        total = torch.logaddexp(lse, sinks.double())
    return (scores - total[:, None]).exp() @ rows[:, :512].double(), lse


def assert_attends(out, q, seen, **options):
    """`seen` has each token's rows. A token with none is a graph's padding, and must give 0."""
    assert len(out) == len(q) == len(seen)
    for token, (found, query, rows) in enumerate(zip(out, q, seen, strict=True)):
        expected, _ = attend(query, rows, **options)
        error = (found.view_as(expected) - expected).norm()
        assert error <= 8e-3 * expected.norm(), f"token {token}: {error / expected.norm():.2g}"
