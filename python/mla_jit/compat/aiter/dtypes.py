"""AITER's names for PyTorch's types. `fp8` is e4m3fnuz on gfx942, and e4m3fn elsewhere."""

import torch

from .._target import default_chip

bf16 = torch.bfloat16
fp16 = torch.float16
fp32 = torch.float32
i8 = torch.int8
i16 = torch.int16
i32 = torch.int32
i64 = torch.int64
u8 = torch.uint8
u32 = torch.uint32
u64 = torch.uint64
fp4x2 = getattr(torch, "float4_e2m1fn_x2", u8)
fp8_e8m0 = getattr(torch, "float8_e8m0fnu", u8)

# These two follow the target, so __getattr__ gives them.
fp8: torch.dtype
d_dtypes: dict[str, torch.dtype]


def __getattr__(name: str) -> object:
    if name == "fp8":
        return torch.float8_e4m3fnuz if default_chip().name == "gfx942" else torch.float8_e4m3fn
    if name == "d_dtypes":
        fixed = {key: value for key, value in globals().items() if isinstance(value, torch.dtype)}
        return {"fp8": __getattr__("fp8"), **fixed}
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
