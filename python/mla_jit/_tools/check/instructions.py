"""A probe for each instruction whose behaviour the compiler relies on.

No kernel is one instruction alone, so the simplest come first. Of several probes that fail, the
first is the one to suspect.
"""

from dataclasses import replace

from ..._attention.records import FP4
from .probes import Probe

_BF16, _F16 = "bfloat16", "float16"
_E4M3, _FNUZ, _E5M2 = "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"
_MI355, _MI300, _HOPPER = ("gfx950",), ("gfx942",), ("sm_90",)
_AMD, _NVIDIA = _MI355 + _MI300, (*_HOPPER, "sm_80")


def _widened(instruction: str, rhs: str) -> Probe:
    return Probe(instruction, "scores", _BF16, rhs, rows=128, columns=128, warps=4, every_code=True)


def _scaled(instruction: str, rhs: str) -> Probe:
    return replace(_widened(instruction, rhs), scaled=True)


def _group(instruction: str, dtype: str, *flags: str) -> Probe:
    return Probe(
        instruction, "scores", dtype, dtype, rows=64, tokens=64, columns=64, warps=4, flags=flags
    )


def _partitioned(instruction: str, lhs: str, rhs: str, rows: int, *flags: str) -> Probe:
    flags = "warp_specialize", *flags
    return Probe(
        instruction, "both", lhs, rhs, rows=rows, tokens=64, columns=256, warps=8, flags=flags
    )


# Each instruction is spelled as in the assembly, with "..." for any operands in between.
_PROBES = (
    (_AMD, Probe("v_exp_f32", "power")),
    (_AMD, Probe("v_mov_b32_dpp ... quad_perm", "sum_rows")),
    (_AMD, Probe("ds_swizzle_b32", "sum_rows", rows=8, columns=32)),
    (_AMD, Probe("v_mov_b32_dpp ... row_ror:8", "sum_rows", rows=4, columns=64)),
    (_MI300, Probe("ds_bpermute_b32", "sum_columns", rows=2, columns=128)),
    (_MI355, Probe("ds_bpermute_b32", "convert", _FNUZ, columns=32)),
    (_MI355, Probe("v_permlane32_swap_b32", "sum_columns", rows=2, columns=128)),
    (_MI355, Probe("v_permlane16_swap_b32", "sum_columns", rows=4, columns=64)),
    (_MI300, Probe("v_cvt_pk_f32_fp8", "convert", _FNUZ)),
    (_MI355, Probe("v_cvt_pk_f32_fp8", "convert", _E4M3)),
    (_MI355, Probe("v_cvt_pk_f32_bf8", "convert", _E5M2)),
    (_MI355, Probe("v_cvt_scalef32_pk_f32_fp4", "convert", FP4, columns=32)),
    (_MI300, Probe("v_perm_b32", "convert", out=_BF16)),
    (_MI355, Probe("v_cvt_pk_bf16_f32", "convert", out=_BF16)),
    (_MI355, Probe("v_cvt_pk_fp8_f32", "convert", out=_E4M3)),
    (_MI355, Probe("v_mfma_f32_16x16x32_bf16", "scores", _BF16, _BF16, columns=32)),
    (_MI355, Probe("v_mfma_f32_16x16x32_f16", "scores", _F16, _F16, columns=32)),
    (_MI355, Probe("global_load_lds_dwordx4 ... offset", "scores", _BF16, _BF16, columns=256)),
    (_MI355, Probe("global_load_lds_dword ... offset", "scores", _BF16, _BF16, columns=48)),
    (_AMD, Probe("v_mfma_f32_16x16x16_bf16", "scores", _BF16, _BF16)),
    (_AMD, Probe("v_mfma_f32_16x16x16_f16", "scores", _F16, _F16)),
    (_MI300, Probe("v_mfma_f32_16x16x32_fp8_fp8", "scores", _FNUZ, _FNUZ, columns=32)),
    # The moved bits of small values are subnormal in bf16, which the MFMA must not flush.
    (_MI355, _widened("v_pk_ashrrev_i16", _FNUZ)),
    (_MI355, _scaled("v_cvt_scalef32_pk_bf16_fp8", _E4M3)),
    (_MI355, _scaled("v_cvt_scalef32_pk_bf16_bf8", _E5M2)),
    (_MI355, _scaled("v_cvt_scalef32_pk_bf16_fp4", FP4)),
    (_MI355, Probe("ds_read_b64_tr_b16", "sums", _BF16, _BF16, tokens=32, columns=64)),
    (_MI355, Probe("ds_read_b64_tr_b8", "sums", _BF16, _E4M3, tokens=32, columns=64)),
    (
        _MI355,
        Probe(
            "v_mfma_scale_f32_16x16x128_f8f6f4",
            "scores",
            _BF16,
            _E4M3,
            columns=128,
            flags=("fp8_products",),
        ),
    ),
    (
        _MI355,
        Probe(
            "v_mfma_scale_f32_16x16x128_f8f6f4 ... cbsz:4", "scaled_product", FP4, FP4, columns=128
        ),
    ),
    # Enough programs for every XCD, each of which has its own L2.
    (_AMD, Probe("buffer_wbl2", "hand_over", rows=64, columns=64, warps=4)),
    (_NVIDIA, Probe("ex2.approx", "power")),
    (_NVIDIA, Probe("shfl.sync.bfly", "sum_rows")),
    (_NVIDIA, Probe("cvt.rn.bf16x2.f32", "convert", out=_BF16)),
    (_HOPPER, Probe("cvt.rn.f16x2.e4m3x2", "convert", _E4M3)),
    (_HOPPER, Probe("cvt.rn.f16x2.e5m2x2", "convert", _E5M2)),
    (_NVIDIA, Probe("mma.sync ... f32.bf16.bf16", "scores", _BF16, _BF16, columns=32)),
    (_NVIDIA, Probe("mma.sync ... f32.f16.f16", "scores", _F16, _F16, columns=32)),
    (_NVIDIA, Probe("cp.async.ca", "scores", _BF16, _BF16, tokens=8)),
    (_NVIDIA, Probe("cp.async.cg", "scores", _BF16, _BF16, columns=256)),
    (_NVIDIA, Probe("ldmatrix ... x4.shared", "scores", _BF16, _BF16)),
    (_NVIDIA, Probe("ldmatrix ... x2.shared", "scores", _BF16, _E4M3)),
    (_NVIDIA, Probe("ldmatrix ... x2.trans", "sums", _BF16, _BF16, columns=8)),
    (_NVIDIA, Probe("ldmatrix ... x4.trans", "sums", _BF16, _BF16, tokens=32, columns=64)),
    (_NVIDIA, Probe("movmatrix", "both", _BF16, FP4, tokens=32, columns=512, warps=4, k_warps=4)),
    (_HOPPER, _group("wgmma ... f32.bf16.bf16", _BF16)),
    (_HOPPER, _group("wgmma ... f32.f16.f16", _F16)),
    (_HOPPER, _group("cp.async.bulk.tensor", _BF16, "bulk")),
    (_HOPPER, _partitioned("stmatrix ... x4.shared", _BF16, _BF16, 64)),
    (_HOPPER, _partitioned("stmatrix ... x4.trans", _BF16, _E4M3, 32)),
    (_HOPPER, _partitioned("wgmma ... f32.e4m3.e4m3", _E4M3, _E4M3, 64, "fp8_products")),
    (_NVIDIA, Probe("atom.acq_rel.gpu", "hand_over", rows=64, columns=64, warps=4)),
)


def probes_for(target: str) -> list[Probe]:
    return [probe for targets, probe in _PROBES if target in targets]
