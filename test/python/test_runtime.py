"""The driver and the runtime, through the native module, on small kernels."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hip_stand_in import DEVICES, Launch, StandInHip, own_process

from mla_jit import _core

ROOT = Path(__file__).parents[2]
AXPY = ROOT / "examples" / "cpp_host" / "axpy.mlir"
TARGETS = ["cpu", "gfx950", "gfx942", "sm_90"]
HOST = ("cpu", 0)

# For a grid of (5, 3, 2). Each program adds `narrow` to its counter; the first stores `wide`.
PROBE = """
module attributes {mla.params = {warps = 1 : i32}} {
func.func @probe(%base: !mla.ptr, %wide_base: !mla.ptr, %narrow: i32, %wide: i64) {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c4 = arith.constant 4 : i32
  %x = mla.program_id 0
  %y = mla.program_id 1
  %z = mla.program_id 2
  %nx = arith.constant 5 : i32
  %ny = arith.constant 3 : i32
  %nz = arith.constant 2 : i32
  %row = arith.muli %nx, %c4 : i32
  %plane = arith.muli %ny, %row : i32
  %counts = mla.view %base[%nz, %ny, %nx] strides [%plane, %row] : !mla.view<3, i32>
  %old = mla.load %counts[%z, %y, %x] : !mla.view<3, i32>[i32, i32, i32] -> i32
  %new = arith.addi %old, %narrow : i32
  mla.store %new, %counts[%z, %y, %x] : i32 -> !mla.view<3, i32>[i32, i32, i32]
  %xy = arith.ori %x, %y : i32
  %xyz = arith.ori %xy, %z : i32
  %echo = mla.view %wide_base[%c1] : !mla.view<1, i64>
  mla.store %wide, %echo[%xyz] : i64 -> !mla.view<1, i64>[i32]
  return
}
}
"""


@cache
def axpy(target):
    return _core.compile(AXPY.read_text(), target, filename=str(AXPY))


def vectors(n=1000):
    return np.ones(n, np.float32), np.arange(n, dtype=np.float32)


def check_axpy(function):
    y, x = vectors()
    function.launch([4], [y, x, 2.0, len(x)])
    np.testing.assert_array_equal(y, 2 * x + 1)


@pytest.mark.parametrize("target", TARGETS)
def test_every_program_runs_once_with_its_arguments(target):
    counts, echo = np.zeros((2, 3, 5), np.int32), np.zeros(1, np.int64)
    kernel = _core.compile(PROBE, target)
    assert kernel.argument_kinds == ("ptr", "ptr", "i32", "i64")
    function = kernel.load(HOST)
    function.launch((5, 3, 2), [counts, echo, -7, -(2**40)])
    function.launch((5, 0, 2), [counts, echo, 1, 1])
    assert (counts == -7).all()
    assert echo[0] == -(2**40)


@pytest.mark.parametrize("target", TARGETS)
def test_the_tools_give_what_the_jit_loads(target):
    def tool(name, *arguments, text=None):
        command = [ROOT / "build" / "bin" / name, *arguments]
        return subprocess.run(command, input=text, capture_output=True, check=True).stdout

    kernel = axpy(target)
    lowered = tool("mla-opt", f"--mla-pipeline=target={target}", AXPY)
    assert tool("mla-translate", "--emit=binary", text=lowered) == kernel.binary
    assert tool("mla-translate", "--emit=asm", text=lowered).decode() == kernel.assembly()


@pytest.mark.parametrize("target", TARGETS)
def test_a_stored_kernel_runs(target):
    stored = _core.Kernel.from_bytes(axpy(target).to_bytes())
    assert (stored.target, stored.name, stored.binary) == (target, "axpy", axpy(target).binary)
    check_axpy(stored.load(HOST))


def test_a_damaged_kernel_is_refused():
    data = axpy("cpu").to_bytes()
    flipped = data[:100] + bytes([data[100] ^ 1]) + data[101:]
    for damaged in (b"", data[:5], data[:-1], data + b"\0", flipped):
        with pytest.raises(ValueError, match="damaged"):
            _core.Kernel.from_bytes(damaged)


def test_threads_compile_the_same_bytes():
    with ThreadPoolExecutor(4) as pool:
        kernels = list(pool.map(axpy.__wrapped__, TARGETS * 3))
    assert [kernel.binary for kernel in kernels] == [axpy(t).binary for t in TARGETS * 3]


def test_ordinary_variations_of_a_file_and_a_target():
    text = "\ufeff" + AXPY.read_text().replace("\n", "\r\n")
    assert _core.compile(text, "GFX950").binary == axpy("gfx950").binary


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        ("\nfunc.func @f( {", "cpu", r"mine.mlir:2:\d+: error"),
        ("é", "cpu", "mine.mlir:1:1: error"),
        (PROBE, "gfx1", "unknown target 'gfx1'; expected one of gfx950"),
        ("func.func @f() -> " + "(() -> " * 10**5, "cpu", "nested more than 256"),
    ],
    ids=["syntax", "letter", "target", "depth"],
)
def test_compile_errors(text, target, message):
    with pytest.raises(_core.CompileError, match=message):
        _core.compile(text, target, filename="mine.mlir")


def test_a_parameter_stays_text():
    with pytest.raises(_core.CompileError, match="tile"):
        _core.compile(AXPY.read_text(), "cpu", params={"tile": "64} target={sm_90"})
    with pytest.raises(ValueError, match="NUL"):
        _core.compile(AXPY.read_text(), "cpu", params={"tile": "64\0"})


def test_ir_after_a_pass():
    ir = _core.ir_after("mla-specialize", AXPY.read_text(), "cpu", params={"tile": "64"})
    assert "mla.load" in ir
    assert "tensor<64xf32>" in ir
    with pytest.raises(_core.CompileError, match=r"no pass is called 'x'.*mla-specialize"):
        _core.ir_after("x", AXPY.read_text(), "cpu")


@pytest.mark.parametrize(
    ("grid", "change", "error", "message"),
    [
        ([1, 1, 1, 1], {}, ValueError, "one to three sizes"),
        ([-1], {}, ValueError, "one to three sizes"),
        ([1, 65536], {}, RuntimeError, "the limit is"),
        ([1], {4: 0}, TypeError, "takes 4 arguments, but got 5"),
        ([1], {0: 4096}, TypeError, r"argument 0 \(ptr\) of kernel 'axpy' is int"),
        ([1], {2: np.ones(1)}, TypeError, "expected a number"),
        ([1], {3: 1.0}, TypeError, "expected an integer"),
        ([1], {3: 2**31}, ValueError, "cannot hold 2147483648"),
        ([1], {1: _core.Array(16, "float32", [1], [1], ("cuda", 1))}, ValueError, "on cuda:1"),
    ],
)
def test_launch_errors(grid, change, error, message):
    arguments = dict(enumerate([*vectors(), 2.0, 1000])) | change
    with pytest.raises(error, match=message):
        axpy("cpu").load(HOST).launch(grid, list(arguments.values()))


def test_the_simulator_knows_where_arrays_end():
    y, x = vectors()
    with pytest.raises(RuntimeError, match="axpy"):
        axpy("gfx950").load(HOST).launch([4], [y, x[:-1], 2.0, len(x)])


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_prepared(target):
    function, (y, x) = axpy(target).load(HOST), vectors()
    prepared = _core.Prepared(
        [
            (function, [4], [_core.Slot(0), x, _core.Slot(1), 1000]),
            (function, [1], [_core.Slot(0, 16), x, 1.0, _core.Slot(2)]),
        ],
        [_core.Expect(y, written=True), float, int, None],
    )
    other = y.copy()
    assert prepared.run((other, 2, 8, None))
    expected = 2 * x + 1
    expected[4:12] += x[:8]
    np.testing.assert_array_equal(other, expected)

    longer = np.ones(2001, np.float32)
    read_only = np.broadcast_to(y, y.shape)
    wrong = [y.view(np.int32), y[:-1], y[None], longer[:2000:2], longer[1:1001], read_only, None]
    assert not any(prepared.run((array, 2, 8, None)) for array in wrong)
    for rest in [(y, 8, None), (2, 8.0, None), (2, 2**31, None), (2, 8, y)]:
        assert not prepared.run((y, *rest))
    assert (y == 1).all()
    assert (longer == 1).all()


def test_threads_share_the_cpu():
    function = axpy("cpu").load(HOST)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check_axpy, [function] * 400))


def run_script(script, **environment):
    return subprocess.run(
        [sys.executable, "-c", "from test_runtime import *\n" + script],
        cwd=Path(__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_a_forked_child_has_threads_of_its_own():
    script = """
function = axpy("cpu").load(HOST)
check_axpy(function)
if os.fork() == 0:
    check_axpy(function)
    print(len(os.listdir("/proc/self/task")), flush=True)
    os._exit(0)
os.wait()
"""
    result = run_script(script, MLA_JIT_NUM_THREADS="5")
    assert result.stdout == "5\n", result.stderr


def test_thread_count(monkeypatch):
    monkeypatch.delenv("MLA_JIT_NUM_THREADS", raising=False)
    assert _core.query_device(HOST) == ("cpu", len(os.sched_getaffinity(0)))
    monkeypatch.setenv("MLA_JIT_NUM_THREADS", "0")
    with pytest.raises(RuntimeError, match="MLA_JIT_NUM_THREADS is '0'"):
        _core.query_device(HOST)


@own_process
def test_hip():
    with pytest.raises(RuntimeError, match="has not loaded libamdhip64"):
        _core.query_device(("rocm", 0))
    hip = StandInHip()
    assert [_core.query_device(d) for d in DEVICES.values()] == [("gfx950", 256), ("gfx942", 304)]
    assert _core.device_targets(DEVICES["gfx942"]) == [("gfx942", 304, 64 << 10, 8, 0)]
    with pytest.raises(RuntimeError, match="open device 2: invalid device"):
        _core.query_device(("rocm", 2))
    with pytest.raises(RuntimeError, match="compiled for gfx950, but device 1 is gfx942"):
        axpy("gfx950").load(DEVICES["gfx942"])

    for target, device in DEVICES.items():
        hip.add_kernel(axpy(target))
        function, (y, x) = axpy(target).load(device), vectors()
        arguments = [hip.on_device(y, device), hip.on_device(x, device), 2.0, 1000]
        function.launch([4], arguments, stream=0xABCD00)
        np.testing.assert_array_equal(y, 2 * x + 1)
        assert hip.launches.pop() == Launch("axpy", device[1], 0xABCD00, (4, 1, 1), 64)
        with pytest.raises(RuntimeError, match="64 threads each, HIP's limit is 67108863"):
            function.launch([1 << 26], arguments)

        scratch = _core.allocate(4000, device)
        function.launch([4], [scratch, arguments[1], 2.0, 1000])
        freed = _core.Array(scratch.pointer, "uint8", [4000], [1], device)
        del scratch
        with pytest.raises(RuntimeError, match="HIP failed to launch 'axpy'"):
            function.launch([4], [freed, arguments[1], 2.0, 1000])

    current = ctypes.c_int(-1)
    hip.library.hipGetDevice(ctypes.byref(current))
    assert current.value == 0
