"""Which format FlashMLA and its forks take a cache's bytes to have."""

from ..._attention.formats import FORMATS, LATENT, WIDTH
from .._options import require, tensor

# FlashMLA takes a cache's record from the width of q and the bytes of a token.
_RECORDS = {WIDTH: ("packed", "nvfp4"), LATENT: ("v4", "v41", "v41_fp4")}
_LEGACY_RECORDS = {"v41": "v41_planar", "v41_fp4": "v41_fp4_planar"}
NAMED_RECORDS = {
    "V32": "packed",
    "V32_NO_ROPE": "packed_no_rope",
    "V4": "v4",
    "V41": "v41",
    "V41_FP4": "v41_fp4",
}


def record_of(
    name: str, value: object, width: int, is_fp8: bool | None, named: str | None, legacy: bool
) -> str | None:
    """The name of a cache's format, or None if it has 16-bit values."""
    cache = tensor(name, value, "pages", "page size", "KV heads", "width")
    has_bytes, columns = cache.itemsize == 1, cache.shape[-1]
    if is_fp8 is not None and has_bytes != bool(is_fp8):
        wanted = "bytes" if is_fp8 else "bfloat16 or float16"
        raise TypeError(
            f"{name} has dtype {cache.dtype}; expected {wanted}, as is_fp8_kvcache is {is_fp8}"
        )
    if not has_bytes:
        require(f"kv_format with {name} of {cache.dtype}", named, None)
        tensor(name, cache, "pages", "page size", "KV heads", width)
        return None
    choices = (NAMED_RECORDS[named],) if named else _RECORDS.get(width, ())
    records = {FORMATS[each].columns: each for each in choices} | ({} if named else {width: "fp8"})
    require(f"the bytes of a token in {name}, for q of width {width},", columns, *records)
    record = records[columns]
    return _LEGACY_RECORDS.get(record, record) if legacy else record
