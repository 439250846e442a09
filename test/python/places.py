"""Where a test's arrays live, and which target runs on them."""

import mmap
from dataclasses import dataclass

import attention
import numpy as np
import torch

import mla_jit

GPU_TARGETS = ["gfx950", "gfx942", "sm_90"]
TARGETS = ["cpu", *GPU_TARGETS]


@dataclass(frozen=True)
class Place:
    """NumPy arrays, for the CPU target or for a GPU target in the simulator."""

    name: str
    target: str | None

    def __str__(self):
        return self.name

    @property
    def is_simulated(self):
        return self.target in GPU_TARGETS

    def put(self, value):
        """Moves the NumPy arrays in a value here, with their strides."""
        if isinstance(value, dict):
            return {name: self.put(item) for name, item in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self.put, value))
        return self._put(value) if isinstance(value, np.ndarray) else value

    def _put(self, array):
        return array

    def get(self, array):
        assert isinstance(array, np.ndarray)
        return array.copy()

    def write(self, array, values):
        array[...] = self.put(np.array(values, self.get(array[:0]).dtype))

    def untouched(self, count):
        """bf16 elements that take host memory only where they are used."""
        return np.frombuffer(mmap.mmap(-1, 2 * count, mmap.MAP_PRIVATE), "bfloat16")

    def decode(self, **call):
        """Returns (out, lse) in NumPy. Both start as NaN."""
        results = self.put(attention.blank_results(call["q"], call.get("v_width")))
        mla_jit.decode(**self.put(call), **results, target=self.target)
        return self.get(results["out"]), self.get(results["lse"])

    def check(self, **call):
        """Decodes, and compares with float64."""
        out, lse = self.decode(**call)
        attention.assert_close(out, lse, call)
        return out, lse


@dataclass(frozen=True)
class TorchPlace(Place):
    device: str = "cpu"

    def _put(self, array):
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        memory = torch.from_numpy(whole.ravel("K").view(np.uint8).copy()).to(self.device)
        if not array.size:
            return torch.empty(array.shape, dtype=getattr(torch, array.dtype.name)).to(self.device)
        return memory.view(getattr(torch, array.dtype.name)).as_strided(
            array.shape,
            [stride // array.itemsize for stride in array.strides],
            (array.ctypes.data - whole.ctypes.data) // array.itemsize,
        )

    def get(self, array):
        assert array.device.type == self.device
        dtype = str(array.dtype).removeprefix("torch.")
        bits = array.view(getattr(torch, f"int{8 * array.element_size()}"))
        return bits.cpu().numpy().copy().view(dtype)

    def untouched(self, count):
        return torch.empty(count, dtype=torch.bfloat16, device=self.device)


HOST_PLACES = [Place(target, target) for target in TARGETS]
CPU = HOST_PLACES[0]
CUDA_PLACES = [TorchPlace("cuda", None, "cuda")] if torch.cuda.is_available() else []
TORCH_PLACES = [TorchPlace("torch", None), *CUDA_PLACES]
PLACES = HOST_PLACES + TORCH_PLACES
