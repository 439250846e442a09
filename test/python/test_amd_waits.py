"""The compiler's check of waits refuses no AMD kernel, whatever its schedule.

MLA_TEST_SEEDS=100 draws more.
"""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from attention import ADDRESSING, KV_FORMATS, Q_FORMATS, random_call
from places import Place

import mla_jit
from mla_jit._runtime import cache
from mla_jit._tools.inspect.case import Case
from mla_jit._tools.shapes import LEADERBOARD

SEEDS = range(int(os.environ.get("MLA_TEST_SEEDS", "3")))
LLVM = Path(os.environ.get("MLA_LLVM_ROOT", "/usr/lib/llvm-22"), "bin")


def draw_call(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    schedule = {
        "rows": pick(16, 16, 32, 64),
        "tile": pick(16, 32, 64, 128),
        "warps": pick(1, 2, 4, 8),
        "stages": pick(1, 2, 3, 4),
        "k_warps": pick(0, 0, 1, 2, 4),
        "occupancy": pick(1, 1, 2),
        "replicate": pick(False, True),
        "fused": pick(False, False, True),
        "workers": 2,
    }
    return random_call(
        [150, 3],
        heads=pick(16, int(rng.integers(1, 129))),
        q_format=pick("bf16", *Q_FORMATS),
        kv_format=pick(*KV_FORMATS),
        addressing=pick(*ADDRESSING),
        page_size=pick(1, 16, 64),
        schedule=schedule,
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", ["gfx950", "gfx942"])
def test_random_schedules(target, seed):
    rng = np.random.default_rng(seed)
    for _ in range(50):
        try:
            Place(target, target).check(**draw_call(rng))
            return
        except mla_jit.CompileError as error:
            if not re.search("shared memory|k_warps", str(error)):
                raise
    pytest.fail("no schedule fits")


@pytest.mark.parametrize("kv_format", ["bf16", "fp8", "mxfp4"])
@pytest.mark.parametrize("warps", [1, 2])
def test_few_warps_keep_m0_from_going_negative(kv_format, warps):
    """The simulator refuses a copy whose m0 is negative."""
    schedule = {"tile": 16, "warps": warps, "stages": 2}
    Place("gfx950", "gfx950").check(**random_call([70], kv_format=kv_format, schedule=schedule))


def test_the_assembly_is_the_code_that_is_emitted():
    def run(tool, *arguments, data):
        return subprocess.run(
            [LLVM / tool, *arguments], input=data, capture_output=True, check=True
        ).stdout

    def waits_and_opcodes(elf):
        """Linking changes operands, but not those of a wait."""
        listing = run("llvm-objdump", "-d", "-", data=elf).decode()
        return re.findall(r"^\t(s_waitcnt[^/]*|\w+)", listing, re.MULTILINE)

    kernel = cache.kernel(Case("gfx950", LEADERBOARD[-1], "bf16", 1).variant("decode"))
    options = ["-triple=amdgcn-amd-amdhsa", "-mcpu=gfx950", "-filetype=obj"]
    assembled = run("llvm-mc", *options, data=kernel.assembly().encode())
    assert "global_load_lds_dwordx4" in waits_and_opcodes(kernel.binary)
    assert waits_and_opcodes(assembled) == waits_and_opcodes(kernel.binary)
