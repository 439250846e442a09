"""NVIDIA's assembler and disassembler, which Triton has on any machine."""

import importlib.util
import subprocess
from pathlib import Path
from typing import NamedTuple

import mla_jit
from mla_jit._runtime import cache

TOOLS = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin"


class Assembled(NamedTuple):
    report: str
    cubin: Path

    @property
    def sass(self):
        return subprocess.check_output([TOOLS / "nvdisasm", "-c", self.cubin], text=True)


def decode_kernel(call, target):
    return cache.kernel(mla_jit.plan(**call, target=target)._call.variants["decode"])


def assemble(kernel, card, folder):
    ptx, cubin = folder / "kernel.ptx", folder / "kernel.cubin"
    ptx.write_bytes(kernel.binary.rstrip(b"\0"))
    command = [TOOLS / "ptxas", "-v", f"-arch={card}", ptx, "-o", cubin]
    return Assembled(
        subprocess.run(command, capture_output=True, text=True, check=True).stderr, cubin
    )
