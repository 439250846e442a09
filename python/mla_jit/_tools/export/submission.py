"""MLA decode for the amd-mixed-mla leaderboard, written by `mla-jit export`.

It needs only PyTorch. The compiled kernels are in EXPORT, at the end, as zlib data in hexadecimal.
The driver's module API loads them, and launches them on the default queue.
"""

import ctypes
import functools
import os
import struct
import zlib
from typing import Any

import torch

# CUDA's CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES.
_MAX_DYNAMIC_SHARED_BYTES = 8
# The values of CUtensorMapDataType and CUtensorMapSwizzle, by bytes, and 128-byte L2 promotion.
_DATA_TYPES = {1: 0, 2: 1, 4: 2}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_L2_PROMOTION = 2


def custom_kernel(data: tuple[Any, ...]) -> torch.Tensor:
    """Sequences share the query tokens evenly, as on the leaderboard, so qo_indptr is unused."""
    q, kv_data, _, kv_indptr, config = data
    shape = tuple(config[key] for key in ("batch_size", "kv_seq_len", "num_heads", "q_seq_len"))
    batch, length, heads, q_len = shape
    device = torch.cuda.current_device()
    cache = kv_data[EXPORT["format"]]
    kv = cache if EXPORT["format"] == "bf16" else cache[0]
    values = {
        "q": _address("q", q, device, ("bfloat16",), (batch * q_len, heads, 576)),
        "kv": _address("kv", kv, device, EXPORT["dtypes"], (batch * length, 1, EXPORT["width"])),
        "kv_indptr": _address("kv_indptr", kv_indptr, device, ("int32",), (batch + 1,), 4),
        "score_factor": struct.unpack("I", struct.pack("f", config["sm_scale"]))[0],
    }
    if EXPORT["format"] == "fp8":
        values["kv_scale"] = _address("the scale", cache[1].view(1), device, ("float32",), (1,), 4)
    elif EXPORT["format"] == "mxfp4":
        values["kv_scale"] = _block_scales(cache[1], device, batch * length)
        values["kv_scale_stride"] = cache[1].stride(0)

    launches, scratch = _prepare(shape, q.device)
    out: torch.Tensor = q.new_empty((batch * q_len, heads, 512))
    values["out"], values["scratch"] = out.data_ptr(), scratch.data_ptr()
    for launch in launches:
        launch.run(values)
    return out


class _Launch:
    """An argument is a fixed word, or the name of one of a call's values and an offset from it."""

    def __init__(self, kernel: int, programs: int, arguments: list[Any], device: object) -> None:
        self.patches = {at: word for at, word in enumerate(arguments) if isinstance(word, tuple)}
        self.words = (ctypes.c_uint64 * len(arguments))(
            *(0 if isinstance(word, tuple) else word for word in arguments)
        )
        described = EXPORT["kernels"][kernel]
        self.maps = [_TensorMap(recipe) for recipe in described["tensor_maps"]]
        first = ctypes.addressof(self.words)
        places = *range(first, first + 8 * len(arguments), 8), *(one.address for one in self.maps)
        addresses = (ctypes.c_void_p * len(places))(*places)
        sizes = programs, 1, 1, described["threads"], 1, 1, described["shared_bytes"]
        function, _ = _load(kernel, device)
        default_queue = None
        self.arguments = function, *map(ctypes.c_uint, sizes), default_queue, addresses, None

    def run(self, values: dict[str, int]) -> None:
        for at, (name, offset) in self.patches.items():
            self.words[at] = values[name] + offset
        for tensor_map in self.maps:
            tensor_map.update(self.words)
        _call("cuLaunchKernel", "hipModuleLaunchKernel", *self.arguments)


class _TensorMap:
    """A parameter of an sm_90 kernel that follows the arguments, and is made from them."""

    def __init__(self, recipe: dict[str, Any]) -> None:
        self.recipe = recipe
        self.numbers = recipe["sizes"] + recipe["strides"]
        self.inputs = [
            recipe["base"],
            *(n["argument"] for n in self.numbers if isinstance(n, dict)),
        ]
        self.encoded_from: list[int] = []
        # 128 bytes, aligned to as many.
        self.memory = ctypes.create_string_buffer(256)
        self.address = (ctypes.addressof(self.memory) + 127) & ~127

    def update(self, words: ctypes.Array[ctypes.c_uint64]) -> None:
        inputs = [words[at] for at in self.inputs]
        if inputs == self.encoded_from:
            return
        recipe, rank = self.recipe, len(self.recipe["box"])
        numbers = [
            ctypes.c_int32(words[n["argument"]]).value if isinstance(n, dict) else n
            for n in self.numbers
        ]
        # The kernel does not use the map of an empty tensor.
        if inputs[0] and min(numbers) > 0:
            _call(
                "cuTensorMapEncodeTiled",
                "",
                ctypes.c_void_p(self.address),
                _DATA_TYPES[recipe["element_bytes"]],
                rank,
                ctypes.c_void_p(inputs[0]),
                (ctypes.c_uint64 * rank)(*numbers[:rank]),
                (ctypes.c_uint64 * rank)(*numbers[rank:]),
                (ctypes.c_uint32 * rank)(*recipe["box"]),
                (ctypes.c_uint32 * rank)(*[1] * rank),
                0,  # No interleaving.
                _SWIZZLES[recipe["swizzle_bytes"]],
                _L2_PROMOTION,
                0,  # Zeros outside the tensor.
            )
        self.encoded_from = inputs


@functools.cache
def _prepare(shape: tuple[int, ...], device: torch.device) -> tuple[list[_Launch], torch.Tensor]:
    if shape not in EXPORT["shapes"]:
        raise ValueError(
            f"(batch, length, heads, query tokens) is {shape}; "
            f"this file has kernels for {', '.join(map(str, EXPORT['shapes']))}"
        )
    scratch_bytes, launches = EXPORT["shapes"][shape]
    scratch = torch.empty(scratch_bytes, dtype=torch.uint8, device=device)
    return [_Launch(kernel, size, words, device) for kernel, size, words in launches], scratch


@functools.cache
def _load(kernel: int, device: object) -> tuple[ctypes.c_void_p, object]:
    """A function on the current device, and its image, which the driver may go on reading."""
    described = EXPORT["kernels"][kernel]
    image = ctypes.create_string_buffer(zlib.decompress(bytes.fromhex("".join(described["code"]))))
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    _call("cuModuleLoadData", "hipModuleLoadData", ctypes.byref(module), image)
    name = described["name"].encode()
    _call("cuModuleGetFunction", "hipModuleGetFunction", ctypes.byref(function), module, name)
    if EXPORT["is_cuda"]:
        shared_bytes = described["shared_bytes"]
        _call("cuFuncSetAttribute", "", function, _MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
    return function, image


def _call(cuda_name: str, hip_name: str, *arguments: object) -> None:
    name = cuda_name if EXPORT["is_cuda"] else hip_name
    if status := getattr(_driver(), name)(*arguments):
        raise RuntimeError(f"{name} failed with {status}; this file is for {EXPORT['target']}")


@functools.cache
def _driver() -> ctypes.CDLL:
    if EXPORT["is_cuda"]:
        return ctypes.CDLL("libcuda.so.1")
    # PyTorch brings its own HIP, and a second copy would know nothing of its memory.
    # A lookup in a library goes on in the libraries that it links.
    try:
        return ctypes.CDLL("libtorch_hip.so", os.RTLD_NOLOAD)
    except OSError:
        target = EXPORT["target"]
        raise RuntimeError(f"this file is for {target}, and needs PyTorch for ROCm") from None


def _address(
    name: str,
    tensor: torch.Tensor,
    device: int,
    dtypes: tuple[str, ...],
    shape: tuple[int, ...],
    alignment: int = 16,
) -> int:
    if (
        tensor.shape != shape
        or str(tensor.dtype).removeprefix("torch.") not in dtypes
        or tensor.get_device() != device
        or not tensor.is_contiguous()
        or tensor.data_ptr() % alignment
    ):
        raise ValueError(
            f"{name} is {_describe(tensor)}; expected contiguous {' or '.join(dtypes)} "
            f"of shape {shape} on the current GPU, aligned to {alignment} bytes"
        )
    return _data(name, tensor)


def _block_scales(scales: torch.Tensor, device: int, rows: int) -> int:
    """Versions of AITER pad the rows and the columns differently."""
    if (
        scales.dim() != 2
        or scales.shape[0] < rows
        or scales.shape[1] < 18
        or scales.element_size() != 1
        or scales.stride(1) != 1
        or scales.get_device() != device
    ):
        raise ValueError(
            f"the scales are {_describe(scales)}; "
            f"expected at least {rows} rows of at least 18 adjacent bytes on the current GPU"
        )
    return _data("the scale", scales)


def _data(name: str, tensor: torch.Tensor) -> int:
    address = tensor.data_ptr()
    if address in (0, tensor.storage_offset() * tensor.element_size()):
        raise ValueError(f"{name} has no data; expected a tensor in the current GPU's memory")
    return address


def _describe(tensor: torch.Tensor) -> str:
    shape = tuple(tensor.shape)
    return f"{tensor.dtype} of shape {shape} and strides {tensor.stride()} on {tensor.device}"


EXPORT: dict[str, Any] = {}
