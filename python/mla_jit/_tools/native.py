"""The console scripts for the native tools, which lie next to the core library."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _execute(name: str) -> NoReturn:
    # Python ignores SIGPIPE, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parents[1] / "bin" / name, [name, *sys.argv[1:]])


def opt() -> NoReturn:
    _execute("mla-opt")


def translate() -> NoReturn:
    _execute("mla-translate")
