"""The KV formats, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# A cached row's values: V is the latent part, and K is both.
LATENT = 512
ROPE = 64
WIDTH = LATENT + ROPE

MX_BLOCK = 32
PACKED_BLOCK = 128

# The dialect's names for the arrays' element types.
MLIR_TYPES = {
    "float32": "f32",
    "bfloat16": "bf16",
    "float16": "f16",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
}
FP8_TYPES = ("float8_e4m3fn", "float8_e4m3fnuz")
Q_TYPES = ("bfloat16", "float16", *FP8_TYPES)


@dataclass(frozen=True)
class Format:
    name: str
    dtypes: tuple[str, ...]
    # The last dimension of a cache that is one array, and of a (latent, rope) pair.
    width: int
    pair_widths: tuple[int, int] | None
    # Where the rope part starts in a row, in bytes.
    rope_offset: int
    # What a token takes in memory, block scales included.
    token_bytes: int
    # decode.mlir's parameters.
    params: Mapping[str, str | int | bool] = field(compare=False, repr=False)


def _plain(name: str, dtype: str, itemsize: int) -> Format:
    params = {"latent_type": MLIR_TYPES[dtype], "rope_type": MLIR_TYPES[dtype]}
    return Format(
        name, (dtype,), WIDTH, (LATENT, ROPE), LATENT * itemsize, WIDTH * itemsize, params
    )


BF16 = _plain("bf16", "bfloat16", 2)
FP16 = _plain("fp16", "float16", 2)
FP8 = _plain("fp8", "float8_e4m3fn", 1)
FP8_FNUZ = _plain("fp8_fnuz", "float8_e4m3fnuz", 1)
MXFP4 = Format(
    "mxfp4",
    ("uint8", "float4_e2m1fn_x2"),
    width=WIDTH // 2,
    pair_widths=(LATENT // 2, ROPE // 2),
    rope_offset=LATENT // 2,
    token_bytes=WIDTH // 2 + WIDTH // MX_BLOCK,
    params={
        "latent_type": "f4E2M1FN",
        "rope_type": "f4E2M1FN",
        "scale_type": "f8E8M0FNU",
        "latent_scaled": True,
        "rope_scaled": True,
        "latent_blocks": LATENT // MX_BLOCK,
    },
)
# A row is the latent part in fp8, its four f32 scales, and the rope part in bf16.
PACKED = Format(
    "packed",
    ("uint8",),
    width=656,
    pair_widths=None,
    rope_offset=528,
    token_bytes=656,
    params={
        "latent_type": "f8E4M3FN",
        "rope_type": "bf16",
        "scale_type": "f32",
        "latent_scaled": True,
        "latent_blocks": LATENT // PACKED_BLOCK,
    },
)

FORMATS = {form.name: form for form in (BF16, FP16, FP8, FP8_FNUZ, MXFP4, PACKED)}


def recognise(dtype: str, widths: tuple[int, ...]) -> Format:
    """The format of a cache, from the last dimension of its one or two arrays."""
    candidates = [form for form in FORMATS.values() if dtype in form.dtypes]
    if not candidates:
        known = dict.fromkeys(name for form in FORMATS.values() for name in form.dtypes)
        raise TypeError(f"kv has dtype {dtype}; expected one of {', '.join(known)}")
    paired = len(widths) == 2
    by_width = {form.pair_widths if paired else form.width: form for form in candidates}
    found = (widths[0], widths[1]) if paired else widths[0]
    if found not in by_width:
        expected = " or ".join(f"{key} ({form.name})" for key, form in by_width.items() if key)
        raise ValueError(f"kv of dtype {dtype} has last dimension {found}; expected {expected}")
    return by_width[found]
