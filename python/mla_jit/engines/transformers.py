"""Makes a transformers MLA model decode through mla-jit.

Such a model caches the compressed rows, and at each step expands all of them into keys and values
for every head. Decode instead absorbs the keys' expansion into the query, attends to the compressed
rows, and expands only the result.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from .. import decode
from .._attention.problem import MAX_HEADS, MAX_WIDTH, MIN_WIDTH, WIDTH_STEP

__all__ = ["enable"]

_Model = TypeVar("_Model", bound=nn.Module)

_NAME = "mla_jit"
# Others may add sinks or a top-k selection, or cache the expanded keys.
_LAYERS = (
    "DeepseekV2Attention",
    "DeepseekV3Attention",
    "Glm4MoeLiteAttention",
    "LongcatFlashMLA",
    "MiniCPM3Attention",
    "Mistral4Attention",
    "YoutuAttention",
)


def enable(model: _Model) -> _Model:
    """Sends the model's steps of one token through mla-jit, and returns the model.

    Prefill, training and `output_attentions` stay the model's own. A model that cannot be served
    raises an error, and is left as it was.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; expected a transformers model")
    layers = [module for module in model.modules() if hasattr(module, "kv_b_proj")]
    if not layers:
        raise ValueError(f"{type(model).__name__} has no MLA layer; expected some with kv_b_proj")
    for layer in layers:
        _check(layer)
    for layer in layers:
        if getattr(layer.forward, "func", None) is not _forward:
            layer.forward = functools.partial(_forward, layer, layer.forward)
    return model


def _check(layer: Any) -> None:
    name = type(layer).__name__
    if name not in _LAYERS:
        raise ValueError(f"the model has a {name}; expected one of {', '.join(_LAYERS)}")
    if not hasattr(layer, "expand_kv"):
        raise ValueError(
            f"{name} has no expand_kv; expected the class of transformers 5.17 or later, "
            "and not a checkpoint's own code"
        )
    if (dtype := layer.kv_a_layernorm.weight.dtype) not in (torch.bfloat16, torch.float16):
        raise TypeError(f"the model has dtype {dtype}; expected torch.bfloat16 or torch.float16")
    latent, rope = layer.kv_lora_rank, layer.qk_rope_head_dim
    if latent % WIDTH_STEP or rope % WIDTH_STEP or not MIN_WIDTH <= latent <= MAX_WIDTH - rope:
        raise ValueError(
            f"kv_lora_rank is {latent} and qk_rope_head_dim is {rope}; expected multiples of "
            f"{WIDTH_STEP}, the first at least {MIN_WIDTH}, that add up to at most {MAX_WIDTH}"
        )
    if layer.num_heads > MAX_HEADS:
        raise ValueError(f"the model has {layer.num_heads} heads; expected at most {MAX_HEADS}")
    if (own := layer.config._attn_implementation) not in ("sdpa", "eager"):
        raise ValueError(f"attn_implementation is {own!r}; expected 'sdpa' or 'eager'")


class _With:
    """An object as it would be with other values for some attributes."""

    def __init__(self, original: object, **changes: object) -> None:
        vars(self).update(changes, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def _forward(
    layer: Any, own_forward: Callable[..., Any], hidden_states: Tensor, *rest: Any, **named: Any
) -> Any:
    wants_weights = named.get("output_attentions", layer.config.output_attentions)
    if hidden_states.shape[1] != 1 or layer.training or torch.is_grad_enabled() or wants_weights:
        return own_forward(hidden_states, *rest, **named)
    return _step(layer, hidden_states, *rest, **named)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _step(layer: Any, *arguments: Any, **named: Any) -> Any:
    """The layer's own code projects, rotates and caches, and then hands `_attend` the cache."""
    config = _With(layer.config, _attn_implementation=_NAME)
    absorbed = _With(layer, config=config, expand_kv=lambda latent, rope: (latent, rope))
    return type(layer).forward(absorbed, *arguments, **named)


def _attend(
    layer: Any,
    query: Tensor,
    latent: Tensor,
    rope: Tensor,
    attention_mask: Tensor | None,
    scaling: float,
    **unused: object,
) -> tuple[Tensor, None]:
    """`query` is (batch, heads, 1, width), and the cache's parts are (batch, 1, tokens, width)."""
    batch, _, tokens, rank = latent.shape
    plain = layer.qk_nope_head_dim
    expansion = _matrix(layer.kv_b_proj, latent).reshape(query.shape[1], -1, rank)
    q_plain, q_rope = query[:, :, 0, :plain], query[:, :, 0, plain:]
    q_latent = torch.einsum("bhd,hdc->bhc", q_plain, expansion[:, :plain])

    # The cache grows at each step, and a page's size is compiled in. So each token is a page.
    slots = torch.arange(batch * tokens, dtype=torch.int32, device=latent.device).view(batch, -1)
    if attention_mask is not None:
        slots = torch.where(_seen(attention_mask, tokens), slots, -1)
    out = decode(
        torch.cat([q_latent, q_rope], -1),
        (latent.flatten(0, 2), rope.flatten(0, 2)),
        block_table=slots,
        sm_scale=scaling,
        v_width=rank,
    )
    return torch.einsum("bhc,hdc->bhd", out, expansion[:, plain:]).unsqueeze(1), None


def _matrix(projection: Any, latent: Tensor) -> Tensor:
    """A quantised, adapted or offloaded projection shows its matrix only by being applied."""
    weight = projection.weight if type(projection) is nn.Linear else None
    if type(weight) is nn.Parameter and weight.device == latent.device:
        return weight
    identity = torch.eye(latent.shape[-1], dtype=latent.dtype, device=latent.device)
    transposed: Tensor = projection(identity)
    return transposed.T


def _seen(mask: Tensor, tokens: int) -> Tensor:
    """As (batch, tokens), from `sdpa`'s mask of flags or `eager`'s of 0 and the lowest number."""
    if not isinstance(mask, Tensor) or mask.shape[1:] != (1, 1, tokens):
        raise ValueError(
            f"the attention mask has shape {tuple(mask.shape)}; expected (batch, 1, 1, {tokens}), "
            "as attn_implementation 'sdpa' and 'eager' make"
        )
    row = mask[:, 0, 0]
    if row.dtype == torch.bool:
        return row
    if ((row != 0) & (row > torch.finfo(row.dtype).min)).any():
        raise ValueError("the attention mask holds a bias; expected only 0 and the lowest number")
    return row == 0


AttentionInterface.register(_NAME, _attend)
