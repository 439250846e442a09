"""AITER's MLA decode interface and its per-tensor quantisers."""

import itertools

from .. import _overlay
from . import dtypes, mla
from ._direct import mla_decode_stage1_asm_fwd, mla_reduce_v1
from ._metadata import (
    after_theirs,
    decode_update_mla_metadata_v1,
    get_mla_decode_shape_support,
    get_mla_metadata_info_v1,
    get_mla_metadata_v1,
)
from ._quant import dynamic_per_tensor_quant, per_tensor_quant_hip, static_per_tensor_quant

__all__ = [
    "decode_update_mla_metadata_v1",
    "dtypes",
    "dynamic_per_tensor_quant",
    "get_mla_decode_shape_support",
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
    """Makes `import aiter` find this module's functions. Call it before anything imports them.

    If AITER is there, only `mla_decode_fwd` becomes ours, and AITER gets the calls that it refuses.
    The two stages stay AITER's, as its other kernels read and write their partials.
    """
    planners = get_mla_metadata_v1, decode_update_mla_metadata_v1
    if _overlay.has("aiter.mla", mla.mla_decode_fwd):
        _overlay.lay_over("aiter.mla", mla.mla_decode_fwd, _overlay.handing_on)
        for name, planner in itertools.product(("aiter", "aiter.ops.attention"), planners):
            _overlay.lay_over(name, planner, after_theirs)
        return
    attention = *planners, get_mla_metadata_info_v1, get_mla_decode_shape_support
    stages = mla_decode_stage1_asm_fwd, mla_reduce_v1
    quantisers = dynamic_per_tensor_quant, per_tensor_quant_hip, static_per_tensor_quant
    _overlay.fill("aiter", *attention, *stages, *quantisers)
    _overlay.fill("aiter.ops.attention", *attention, *stages)
    _overlay.fill("aiter.ops.quant", *quantisers)
    _overlay.fill("aiter.mla", mla.get_meta_param, mla.mla_decode_fwd)
    if not hasattr(_overlay.module("aiter"), "dtypes"):
        _overlay.module("aiter.utility.dtypes", dtypes)
        _overlay.module("aiter.dtypes", dtypes)
