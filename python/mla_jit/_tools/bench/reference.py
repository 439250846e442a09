"""Attention in float64, and a result's distance from it."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor


class Expected(NamedTuple):
    # Of (query tokens, heads, v_width).
    out: Tensor
    # What each row's error is measured against.
    size: Tensor
    lse: Tensor

    @staticmethod
    def joined(sequences: Iterable["Expected"]) -> "Expected":
        return Expected(*map(torch.cat, zip(*sequences, strict=True)))

    def error(self, out: Tensor) -> float:
        """The largest relative error of a row."""
        return _largest((out.double().reshape(self.out.shape) - self.out).norm(dim=-1) / self.size)

    def lse_error(self, lse: Tensor) -> float:
        """The largest, over 1 + |lse|."""
        errors = (lse.double() - self.lse).abs() / (1 + self.lse.abs())
        return _largest(errors.masked_fill(lse == self.lse, 0))


def visible(places: Tensor, length: int, q_len: int, window: int | None) -> Tensor:
    """Whether each of a sequence's queries sees the tokens at those places."""
    behind = torch.arange(length - q_len, length, device=places.device)[:, None] - places
    return (behind >= 0) & (behind < (window or length))


def attend(
    q: Tensor, keys: Tensor, seen: Tensor, sm_scale: float, v_width: int, sinks: Tensor | None
) -> Expected:
    """One sequence. `keys` is (tokens, KV heads, width), and `seen` (queries, tokens)."""
    q = q.double().view(len(q), keys.shape[1], q.shape[1] // keys.shape[1], q.shape[2])
    scores = torch.einsum("qghd,tgd->qght", q, keys) * sm_scale
    scores.masked_fill_(~seen[:, None, None], -torch.inf)
    total = lse = scores.logsumexp(dim=-1)
    if sinks is not None:
        total = torch.logaddexp(lse, sinks.double().view(q.shape[1:3]))
    weights, v = (scores - total[..., None]).exp().nan_to_num(nan=0.0), keys[..., :v_width]
    out = torch.einsum("qght,tgd->qghd", weights, v)
    spread = torch.einsum("qght,tg->qgh", weights.square(), v.square().sum(dim=-1)).sqrt()
    size = torch.maximum(out.norm(dim=-1), spread).clamp(min=1e-300)
    return Expected(*(each.flatten(1, 2) for each in (out, size, lse)))


def _largest(errors: Tensor) -> float:
    return float(errors.nan_to_num(nan=torch.inf, posinf=torch.inf).max())
