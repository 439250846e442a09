"""AITER's MLA decode interface and its per-tensor quantisers."""

from .. import _overlay
from . import _direct, dtypes, mla
from ._direct import mla_decode_stage1_asm_fwd, mla_reduce_v1
from ._metadata import get_mla_metadata_info_v1, get_mla_metadata_v1
from ._quant import dynamic_per_tensor_quant, per_tensor_quant_hip, static_per_tensor_quant

__all__ = [
    "dtypes",
    "dynamic_per_tensor_quant",
    "get_mla_metadata_info_v1",
    "get_mla_metadata_v1",
    "install",
    "mla",
    "mla_decode_stage1_asm_fwd",
    "mla_reduce_v1",
    "per_tensor_quant_hip",
    "static_per_tensor_quant",
]


def install() -> None:
    """Makes `import aiter` find this module's functions, over AITER's if it is there.

    Call it before anything imports names from `aiter`.
    """
    package = _overlay.module("aiter")
    present = getattr(package, "mla_reduce_v1", mla_reduce_v1)
    if present is not mla_reduce_v1:
        _direct.other_reduce = present

    attention = (
        get_mla_metadata_info_v1,
        get_mla_metadata_v1,
        mla_decode_stage1_asm_fwd,
        mla_reduce_v1,
    )
    quantisers = dynamic_per_tensor_quant, per_tensor_quant_hip, static_per_tensor_quant
    _overlay.lay_over("aiter", *attention, *quantisers)
    _overlay.lay_over("aiter.ops.attention", *attention)
    _overlay.lay_over("aiter.ops.quant", *quantisers)
    _overlay.lay_over("aiter.mla", mla.get_meta_param, mla.mla_decode_fwd)
    # AITER's own types are these and more, so they stay.
    if not hasattr(package, "dtypes"):
        _overlay.module("aiter.utility.dtypes", dtypes)
        _overlay.module("aiter.dtypes", dtypes)
