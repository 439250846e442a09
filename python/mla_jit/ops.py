"""`decode` as the PyTorch operator `torch.ops.mla_jit.decode`, which importing this registers."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value

from ._attention import decode as _decode
from ._attention.arguments import value_width
from ._attention.records import Format, format_from_json
from ._attention.values import check_extra

__all__ = ["decode"]


@torch.library.custom_op("mla_jit::decode", mutates_args=())
def _operator(
    q: Sequence[Tensor],
    kv: Sequence[Tensor],
    kv_indptr: Tensor | None = None,
    kv_indices: Tensor | None = None,
    block_table: Tensor | None = None,
    kv_lens: Tensor | None = None,
    qo_indptr: Tensor | None = None,
    q_scale: Tensor | None = None,
    kv_scale: Tensor | None = None,
    sinks: Tensor | None = None,
    extra_kv: Tensor | None = None,
    extra_kv_rope: Tensor | None = None,
    extra_kv_scale: Tensor | None = None,
    extra_kv_indptr: Tensor | None = None,
    extra_kv_indices: Tensor | None = None,
    extra_block_table: Tensor | None = None,
    extra_kv_lens: Tensor | None = None,
    *,
    q_scale_number: float | None = None,
    kv_scale_number: float | None = None,
    max_q_len: int | None = None,
    max_kv_len: int | None = None,
    sm_scale: float | None = None,
    causal: bool = True,
    logit_cap: float | None = None,
    indices_are_slots: bool = False,
    splits: int | None = None,
    deterministic: bool = False,
    target: str | None = None,
    kv_format: str | None = None,
    v_width: int | None = None,
    window: int | None = None,
    extra_kv_scale_number: float | None = None,
    extra_kv_format: str | None = None,
    extra_indices_are_slots: bool = False,
) -> tuple[Tensor, Tensor]:
    extra = {
        "kv": extra_kv if extra_kv_rope is None else (extra_kv, extra_kv_rope),
        "kv_scale": _either("extra_kv_scale", extra_kv_scale, extra_kv_scale_number),
        "kv_indptr": extra_kv_indptr,
        "kv_indices": extra_kv_indices,
        "block_table": extra_block_table,
        "kv_lens": extra_kv_lens,
        "kv_format": _format(extra_kv_format),
        "indices_are_slots": extra_indices_are_slots or None,
    }
    extra = {name: value for name, value in extra.items() if value is not None}
    results: tuple[Tensor, Tensor] = _decode.decode(
        q[0] if len(q) == 1 else q,
        kv[0] if len(kv) == 1 else kv,
        kv_indptr=kv_indptr,
        kv_indices=kv_indices,
        block_table=block_table,
        kv_lens=kv_lens,
        qo_indptr=qo_indptr,
        q_scale=_either("q_scale", q_scale, q_scale_number),
        kv_scale=_either("kv_scale", kv_scale, kv_scale_number),
        max_q_len=max_q_len,
        max_kv_len=max_kv_len,
        sm_scale=sm_scale,
        causal=causal,
        logit_cap=logit_cap,
        indices_are_slots=indices_are_slots,
        splits=splits,
        deterministic=deterministic,
        target=target,
        kv_format=_format(kv_format),
        v_width=v_width,
        window=window,
        sinks=sinks,
        extra=extra or None,
        return_lse=True,
    )
    return results


@_operator.register_fake
def _shapes(
    q: Sequence[Tensor], *arrays: object, v_width: int | None = None, **options: object
) -> tuple[Tensor, Tensor]:
    rows = q[0].shape[:-1]
    width = sum(int(part.shape[-1]) for part in q)
    v_width = value_width(width, None if v_width is None else int(v_width))
    dtype = torch.float16 if q[0].dtype == torch.float16 else torch.bfloat16
    return q[0].new_empty((*rows, v_width), dtype=dtype), q[0].new_empty(rows, dtype=torch.float32)


def decode(
    q: Tensor | Sequence[Tensor],
    kv: Tensor | Sequence[Tensor],
    *,
    return_lse: bool = False,
    extra: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """`mla_jit.decode` in a form that `torch.compile` can trace. It has no gradient.

    It takes the same options, apart from `out`, `lse`, `validate`, `schedule` and `kernel`.
    """
    if extra is not None:
        options |= _extra_options(extra)
    for name in ("kv_format", "extra_kv_format"):
        if isinstance(options.get(name), Format):
            options[name] = options[name]._json
    for name in ("q_scale", "kv_scale", "extra_kv_scale"):
        scale = options.get(name)
        if isinstance(scale, float | torch.SymFloat) and not has_static_value(scale):
            # A graph is specialised to each float that an operator takes, but not to a factor.
            options[name] = _parts(q)[0].new_ones(1, dtype=torch.float32) * scale
        elif name in options and not isinstance(scale, Tensor):
            options[f"{name}_number"] = options.pop(name)
    out, lse = _operator(_parts(q), _parts(kv), **options)
    return (out, lse) if return_lse else out


def _extra_options(extra: Mapping[str, Any]) -> dict[str, Any]:
    check_extra(extra)
    options = {f"extra_{name}": value for name, value in extra.items()}
    if isinstance(extra["kv"], (tuple, list)):
        if len(extra["kv"]) != 2:
            raise ValueError(
                "extra['kv'] is a sequence; expected a tensor or a pair (latent, rope)"
            )
        options["extra_kv"], options["extra_kv_rope"] = extra["kv"]
    return options


@functools.lru_cache(256)
def _format(text: str | None) -> str | Format | None:
    return format_from_json(text) if text and text.startswith("{") else text


def _parts(array: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [array] if isinstance(array, Tensor) else list(array)


def _either(name: str, array: Tensor | None, number: float | None) -> Tensor | float | None:
    if array is not None and number is not None:
        raise ValueError(f"{name} and {name}_number are both given; expected one of them")
    return number if array is None else array
