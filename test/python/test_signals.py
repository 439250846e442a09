"""The process's signal handlers are its own."""

import os
import subprocess
import sys
from pathlib import Path

AXPY = Path(__file__).parents[2] / "examples" / "cpp_host" / "axpy.mlir"
SCRIPT = f"""
import re, signal
import mla_jit

def handled():
    mask = int(re.search(r"SigCgt:\\s*(\\w+)", open("/proc/self/status").read())[1], 16)
    return [number for number in range(1, 32) if mask >> (number - 1) & 1]

received = []
signal.signal(signal.SIGUSR1, lambda number, frame: received.append(number))
before = handled()
for target in ("cpu", "gfx950", "gfx942", "sm_90"):
    mla_jit.compile({str(AXPY)!r}, target=target)
    assert handled() == before, target
signal.raise_signal(signal.SIGUSR1)
assert received == [signal.SIGUSR1]
"""


def test_compiling_leaves_signal_handlers_alone(tmp_path):
    environment = os.environ | {"MLA_JIT_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True)
