"""Drives the stand-in HIP library of test/abi, whose "device" memory is the host's.

Device 0 is a gfx950 and device 1 a gfx942.
"""

import ctypes
import functools
import importlib
import multiprocessing
import shutil
import struct
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import xxhash

from mla_jit import _core

LIBRARY = Path(__file__).parents[2] / "build" / "test" / "abi" / "libamdhip64.so"
DEVICES = {"gfx950": ("rocm", 0), "gfx942": ("rocm", 1)}
Observer = ctypes.CFUNCTYPE(
    None, ctypes.c_char_p, ctypes.c_int, ctypes.c_size_t, *[ctypes.c_uint] * 4
)


class Launch(NamedTuple):
    kernel: str
    device: int
    stream: int
    grid: tuple[int, int, int]
    threads: int


class StandInHip:
    """Loads the library and records its `launches`. Use it in a test marked `own_process`."""

    def __init__(self):
        self.library = ctypes.CDLL(str(LIBRARY))
        self.library.hipGetErrorString.restype = ctypes.c_char_p
        self.launches = []
        # Kernels may touch these for ever, so their memory must not be reused.
        self._arrays = []
        self._observer = Observer(self._record)
        self.library.standInReset(self._observer)

    def _record(self, kernel, device, stream, x, y, z, threads):
        self.launches.append(Launch(kernel.decode(), device, stream, (x, y, z), threads))

    def link_from_pytorch(self):
        """Makes it the HIP that PyTorch for ROCm links."""
        ctypes.CDLL(str(LIBRARY.with_name("libtorch_hip.so")))

    def add_kernel(self, kernel, llvm_ir=None):
        """Lets `kernel.binary` be loaded as a code object. It behaves as `llvm_ir`, if given."""
        data = kernel.to_bytes() if llvm_ir is None else _with_ir(kernel.to_bytes(), llvm_ir)
        if status := self.library.standInAddKernel(data, ctypes.c_size_t(len(data))):
            raise RuntimeError(self.library.hipGetErrorString(status).decode())

    def add_memory(self, host):
        """Lets kernels touch a host array, whose strides must not be negative."""
        self._arrays.append(host)
        view = _core.describe(host)
        last = sum((n - 1) * step for n, step in zip(view.shape, view.strides, strict=True))
        size = (last + 1) * view.itemsize if all(view.shape) else 0
        self.library.standInAddMemory(ctypes.c_uint64(view.pointer), ctypes.c_uint64(size))

    def on_device(self, host, device):
        """The same memory as an array on a ROCm device."""
        self.add_memory(host)
        view = _core.describe(host)
        return _core.Array(view.pointer, view.dtype, view.shape, view.strides, device, host)


def _with_ir(stored, llvm_ir):
    """A stored kernel is fields with their sizes, the last of which is the IR, and then a tail."""
    tail, start, end = len(stored) - 16, 0, 0
    while end < tail:
        start, end = end, end + 8 + struct.unpack_from("<Q", stored, end)[0]
    text = llvm_ir.encode()
    body = stored[:start] + struct.pack("<Q", len(text)) + text + stored[tail:-8]
    return body + struct.pack("<Q", xxhash.xxh3_64_intdigest(body))


def load_another_hip(folder, version):
    """A second copy, which knows no kernel and no memory."""
    ctypes.CDLL(shutil.copy(LIBRARY, folder / f"libamdhip64.so.{version}"))


def _run_unwrapped(module, name, arguments):
    getattr(importlib.import_module(module), name).__wrapped__(**arguments)


def own_process(test):
    """Runs a test in a fresh process, since a process keeps the first HIP that it finds."""

    @functools.wraps(test)
    def wrapper(**arguments):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(_run_unwrapped, test.__module__, test.__name__, arguments).result()

    return wrapper
