"""The report on a kernel of one's own."""

from ..._runtime import cache
from ..._runtime.kernel import Kernel
from . import report, text


def inspect(kernel: Kernel) -> str:
    """Describes a GPU kernel: its resources, the counts of its main loop, and its remarks."""
    if not isinstance(kernel, Kernel):
        raise TypeError(f"kernel is a {type(kernel).__name__}; expected a Kernel, from `compile`")
    return text.format_any_report(report.any_report(cache.kernel(kernel._variant)))
