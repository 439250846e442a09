"""DeepSeek MLA decode, compiled just in time for AMD and NVIDIA GPUs and for the CPU."""

from . import quantize
from ._core import CompileError
from ._decode import decode
from ._kernel import Kernel, compile, copy_kernels
from ._merge import merge
from ._plan import Plan, plan
from ._warmup import warmup

__version__ = "0.2.0"

__all__ = [
    "CompileError",
    "Kernel",
    "Plan",
    "compile",
    "copy_kernels",
    "decode",
    "merge",
    "plan",
    "quantize",
    "warmup",
]
