"""Other libraries' MLA decode interfaces: `aiter`, `flash_mla` and `flashinfer`.

Each is a module here that takes PyTorch tensors, and whose `install()` makes the library's own
name find it.
"""

from ._target import set_target

__all__ = ["set_target"]
