"""The types of arrays, by PyTorch's names."""

import numpy as np

# The dialect's name for each.
STORED = {
    "int32": "i32",
    "int64": "i64",
    "float32": "f32",
    "bfloat16": "bf16",
    "float16": "f16",
    "float8_e4m3fn": "f8E4M3FN",
    "float8_e4m3fnuz": "f8E4M3FNUZ",
    "float8_e5m2": "f8E5M2",
    "float8_e8m0fnu": "f8E8M0FNU",
    "float4_e2m1fn_x2": "f4E2M1FN",
}
_OTHER_NAMES = {bool: "bool", int: "int32", float: "float32", "float4_e2m1fn": "float4_e2m1fn_x2"}


def dtype_name(dtype: object) -> str:
    """Takes a name, or Python's, NumPy's or PyTorch's type."""
    if isinstance(dtype, type) and issubclass(dtype, np.generic):
        dtype = np.dtype(dtype)
    name = _OTHER_NAMES.get(dtype if isinstance(dtype, type) else str(dtype), str(dtype))
    name = name.lower().removeprefix("torch.")
    if name != "bool" and name not in STORED:
        raise TypeError(f"the type is {name}; expected bool, {', '.join(STORED)}")
    return name
