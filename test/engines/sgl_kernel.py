"""Stands in for SGLang's compiled operators, which it imports by name on a CPU.

The tests need none of them, so a call is an error.
"""

import probe  # noqa: F401


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*arguments, **named):
        raise NotImplementedError(f"sgl_kernel.{name} is not installed")

    return absent
