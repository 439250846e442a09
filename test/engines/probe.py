"""Imported in an engine's process, it prints a line for each layer that our kernels decode."""

import os
import re

from mla_jit._runtime import cache
from mla_jit.engines import _workload
from mla_jit.engines._decoder import Decoder

_workload.host_target = os.environ.get("MLA_TEST_TARGET")
_run = Decoder.run


def _noted_run(decoder, step, layer, *arguments, **named):
    before = len(cache._kernels)
    results = _run(decoder, step, layer, *arguments, **named)
    # The check at start-up names no layer.
    if layer is not None:
        print(f"decoded a layer, and compiled {len(cache._kernels) - before}", flush=True)
    return results


Decoder.run = _noted_run


def assert_decoded_without_compiling(output, layers):
    compiled = re.findall(r"decoded a layer, and compiled (\d+)", output)
    assert len(compiled) >= layers and set(compiled) == {"0"}
