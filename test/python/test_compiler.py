"""What tells that the MLA kernels come from a compiler, and that the simulator checks them."""

import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xxhash
from attention import assert_close, random_call
from places import GPU_TARGETS, TARGETS
from test_properties import SEEDS, pick

import mla_jit
from mla_jit import _core
from mla_jit._runtime import cache

TOOLS = Path(mla_jit.__file__).with_name("bin")


def variants_of(place, call):
    return mla_jit.plan(**place.put(call), target=place.target)._call.variants


def draw_schedule(rng):
    return {
        "rows": pick(rng, [16, 32]),
        "tile": pick(rng, [16, 32, 64]),
        "warps": pick(rng, [2, 4, 8]),
        "stages": pick(rng, [1, 2, 3, 4]),
        "parts": pick(rng, [2, 4, 16]),
        "columns": pick(rng, [64, 128, 512]),
        "reduce_warps": pick(rng, [1, 2, 4]),
        pick(rng, ["workers", "splits"]): int(rng.integers(2, 12)),
    }


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) * 3 // 8])
def test_schedules_change_the_code_and_not_the_result(place, seed):
    rng = np.random.default_rng(seed)
    kv_format = ["bf16", "fp8", "mxfp4"][seed % 3]
    call = random_call([0, 1, 65, 500], q_lens=2, kv_format=kv_format, addressing="indices")
    binaries = {}
    for _ in range(20):
        schedule = draw_schedule(rng)
        tiling = schedule["rows"], schedule["tile"]
        if tiling in binaries:
            continue
        try:
            variants = variants_of(place, call | {"schedule": schedule})
        except mla_jit.CompileError as error:
            assert "shared memory" in str(error), schedule
            continue
        place.check(**call, schedule=schedule)
        binaries[tiling] = cache.kernel(variants["decode"]).binary
        if len(binaries) == 2:
            break
    assert len(set(binaries.values())) == 2


@pytest.mark.parametrize("target", TARGETS)
def test_the_tools_give_the_binary_that_the_jit_loads(target):
    call = random_call([200, 100], addressing="table", page_size=64)
    variants = mla_jit.plan(**call, target=target)._call.variants
    assert set(variants) == {"plan", "decode", "reduce"}
    for variant in variants.values():
        options = f"target={target} entry={variant.entry}"
        if variant.params:
            options += " params=" + ",".join(f"{{{name}={text}}}" for name, text in variant.params)
        lowered = subprocess.check_output(
            [TOOLS / "mla-opt", f"--mla-pipeline={options}", variant.source.path]
        )
        binary = subprocess.check_output([TOOLS / "mla-translate", "--emit=binary"], input=lowered)
        assert binary == cache.kernel(variant).binary


def with_ir(kernel, ir):
    """The kernel with other LLVM IR for the simulator, which is its ninth stored field."""
    data, start = kernel.to_bytes(), 0
    for _ in range(8):
        start += 8 + struct.unpack_from("<Q", data, start)[0]
    end = start + 8 + struct.unpack_from("<Q", data, start)[0]
    body = data[:start] + struct.pack("<Q", len(ir)) + ir + data[end:-8]
    return _core.Kernel.from_bytes(body + struct.pack("<Q", xxhash.xxh3_64_intdigest(body)))


def is_call(line, name):
    return re.search(rf"call .*@llvm\.{name}", line) is not None


def waited_counters(line):
    """The counters that an AMD s_waitcnt waits on; one that it leaves alone is all ones."""
    wait = re.search(r"call .*@llvm\.amdgcn\.s\.waitcnt\(i32 (-?\d+)\)", line)
    fields = {"vmcnt": 0xC00F, "lgkmcnt": 0x0F00}
    return [name for name, mask in fields.items() if wait and ~int(wait[1]) & mask]


SYNCHRONISATION = {
    "barrier": lambda line: is_call(line, r"(amdgcn\.s\.barrier|nvvm\.barrier\.cta\.sync)"),
    "copy wait": lambda line: is_call(line, r"nvvm\.cp\.async\.wait"),
    "signal": lambda line: is_call(line, r"nvvm\.mbarrier\.expect"),
    "vmcnt": lambda line: "vmcnt" in waited_counters(line),
    "lgkmcnt": lambda line: "lgkmcnt" in waited_counters(line),
}
DELETIONS = [
    *((target, "barrier") for target in GPU_TARGETS),
    ("sm_90", "copy wait"),
    ("sm_90", "signal"),
    ("gfx950", "vmcnt"),
    ("gfx950", "lgkmcnt"),
    ("gfx942", "lgkmcnt"),
]


@pytest.mark.parametrize(("target", "kind"), DELETIONS)
def test_the_simulator_reports_deleted_synchronisation(target, kind, monkeypatch):
    call = random_call([400, 100], target=target, splits=1, schedule={"bulk": kind == "signal"})
    variant = mla_jit.plan(**call)._call.variants["decode"]
    kernel = cache.kernel(variant)
    lines = kernel.llvm_ir().splitlines()

    def run_without(deleted):
        ir = "\n".join(line for at, line in enumerate(lines) if at != deleted)
        function = with_ir(kernel, ir.encode()).load(("cpu", 0))
        monkeypatch.setitem(cache._functions, (variant, ("cpu", 0)), function)
        assert_close(mla_jit.plan(**call).run(call["q"], call["kv"]), None, call)

    run_without(None)
    # One that another makes redundant may go unnoticed, but then the result must be right.
    reports = []
    for at in (at for at, line in enumerate(lines) if SYNCHRONISATION[kind](line)):
        try:
            run_without(at)
        except RuntimeError as error:
            reports.append(str(error))
    assert reports
    assert all("decode" in report for report in reports)
