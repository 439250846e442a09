"""DeepSeek MLA decode, compiled just in time for AMD and NVIDIA GPUs and for the CPU."""

from . import quantize
from ._attention.append import append
from ._attention.decode import decode
from ._attention.merge import merge
from ._attention.plan import Plan, plan
from ._attention.records import Format, Scales, Segment
from ._attention.sources import copy_kernels
from ._attention.warmup import warmup
from ._core import CompileError
from ._runtime.kernel import Kernel, compile
from ._tools.bench.any_kernel import tune
from ._tools.inspect.any_kernel import inspect
from .language._kernel import PythonKernel, kernel

__version__ = "0.2.0"

__all__ = [
    "CompileError",
    "Format",
    "Kernel",
    "Plan",
    "PythonKernel",
    "Scales",
    "Segment",
    "append",
    "compile",
    "copy_kernels",
    "decode",
    "inspect",
    "kernel",
    "merge",
    "plan",
    "quantize",
    "tune",
    "warmup",
]
