"""FlashMLA's sparse prefill, which is a decode of each query token."""

from torch import Tensor

from ..._attention.formats import LATENT
from ..._attention.values import NO_ADDITIONS, NO_ADDRESSES, Options, layer_values
from ..._runtime.memo import Memo, key_of
from .._decoder import Decoder
from .._options import integers, tensor
from .._target import host_target, target_for

_sparse_prefills: Memo[Decoder] = Memo()


def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = LATENT,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    *,
    out: Tensor | None = None,
    use_legacy: bool = False,
    return_log2_lse: bool | None = None,
) -> tuple[Tensor, None, Tensor | None]:
    """Returns (out, None, lse): the kernels do not keep the largest logits.

    An index outside `kv` is skipped. With `return_log2_lse=False` the lse is None too.
    """
    arrays = q, kv, indices, attn_sink, topk_length, out
    key = key_of(arrays, d_v, return_log2_lse, host_target())
    decoder = _sparse_prefills.get(key)
    if decoder is None:
        tokens, _, width = tensor("q", q, "query tokens", "heads", "width").shape
        tensor("kv", kv, "slots", 1, width)
        integers("indices", indices, tokens, 1, "top k")
        options = Options(
            causal=False,
            indices_are_slots=True,
            target=target_for(q),
            v_width=d_v,
            lse_in_base2=bool(return_log2_lse),
            empty_lse_is_inf=True,
        )
        decoder = Decoder(options, validate=False)
        _sparse_prefills.put(key, decoder)
    out, lse = decoder.run(
        layer_values(q, kv, None, None, sm_scale),
        (None, None, indices[:, 0], topk_length, None, *NO_ADDRESSES),
        *(out, None, return_log2_lse is not False, (attn_sink, *NO_ADDITIONS[1:])),
    )
    return out, None, lse
