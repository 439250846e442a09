"""Fixtures for the Python tests.

A test that takes `place` runs with NumPy arrays on the four targets, with PyTorch tensors on the
CPU, and, where PyTorch sees a GPU, with tensors on it. `-k cuda` selects that last case, and
`--require-gpu` fails without it. With `--as-sm80 KIB`, an NVIDIA GPU stands in for a card that runs
only sm_80 and has that much shared memory. The summary counts the tests that ran on each device.

Compiling takes most of the time. So where a test has several cases for all three simulated GPUs,
the GPUs take turns, and so do NumPy and PyTorch on the CPU, unless the test is marked
`every_target` or `--every-target` is given.
"""

import dataclasses
import os
import re
from collections import Counter, defaultdict

# The references are small, and idle threads would spin on the cores that tests need.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
import torch
from compat_places import GPUS, HOSTS
from places import GPU_TARGETS, PLACES, Place

from mla_jit import compat
from mla_jit._attention import tiling
from mla_jit._attention.call import Call
from mla_jit._runtime import chips


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail if PyTorch sees no GPU")
    parser.addoption("--as-sm80", type=int, metavar="KIB", help="treat the GPU as an sm_80 card")
    parser.addoption("--every-target", action="store_true", help="devices take no turns")


def pytest_configure(config):
    config.addinivalue_line("markers", "every_target: each case runs on all simulated GPUs")
    if config.getoption("--require-gpu") and not torch.cuda.is_available():
        raise pytest.UsageError(f"--require-gpu is given; PyTorch {torch.__version__} sees no GPU")
    if kib := config.getoption("--as-sm80"):
        own = chips._chips_of(("cuda", 0))
        card = dataclasses.replace(own["sm_80"], shared_bytes=kib << 10)
        own.clear()
        own["sm_80"] = card
    # Test processes share a kernel cache, and stay out of the user's.
    os.environ.setdefault("MLA_JIT_CACHE_DIR", str(config.rootpath / "build" / "kernel-cache"))
    # No test writes this file, so calls take the default schedules whatever the user has tuned.
    os.environ["MLA_JIT_TUNING_FILE"] = str(config.rootpath / "build" / "no-tuning.json")


def _out_of_turn(items, devices):
    """Leaves one of `devices` to each case that they all have, if a test has enough such cases."""
    tests = defaultdict(lambda: defaultdict(dict))
    for item in items:
        if hasattr(item, "callspec") and not item.get_closest_marker("every_target"):
            for device in filter(item.callspec.id.split("-").__contains__, devices):
                tests[item.function][item.callspec.id.replace(device, "")][device] = item
    for cases in tests.values():
        shared = [each for each in cases.values() if len(each) == len(devices)]
        for nth, each in enumerate(shared if len(shared) >= len(GPU_TARGETS) else ()):
            # The second term keeps the turns out of step with a parameter of as many values.
            del each[devices[(nth + nth // len(devices)) % len(devices)]]
            yield from each.values()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("--every-target"):
        return
    waiting = {*_out_of_turn(items, GPU_TARGETS), *_out_of_turn(items, ["cpu", "torch"])}
    config.hook.pytest_deselected(items=[item for item in items if item in waiting])
    items[:] = [item for item in items if item not in waiting]


def pytest_itemcollected(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    item.user_properties += [("device", name) for name in set(map(_device, parameters)) if name]


def _device(parameter):
    """The device that a test's parameter names, if it is a place or a target."""
    if not isinstance(parameter, Place | str):
        return None
    name = str(parameter)
    if name in (*GPU_TARGETS, "sm_80"):
        return f"{name} without a GPU (simulated or only compiled)"
    if re.fullmatch(r"cuda(:\d+)?", name) and torch.cuda.is_available():
        return torch.cuda.get_device_name(name)
    return "the CPU" if name in ("cpu", "torch") else None


def pytest_terminal_summary(terminalreporter):
    counts = Counter(
        value
        for outcome in ("passed", "failed")
        for report in terminalreporter.stats.get(outcome, ())
        for key, value in report.user_properties
        if key == "device"
    )
    terminalreporter.section("tests that take a device")
    for device, count in sorted(counts.items()):
        terminalreporter.line(f"{count:5} on {device}")
    if not terminalreporter.config.getoption("--every-target"):
        terminalreporter.line("Devices took turns at cases; see --every-target.")
    if not torch.cuda.is_available():
        terminalreporter.line("No test ran on a GPU, as PyTorch sees none.")


@pytest.fixture(params=PLACES, ids=str)
def place(request):
    return request.param


@pytest.fixture
def wide_tiles(monkeypatch):
    """Small calls, which are quick to simulate, take the tiles of large ones."""
    monkeypatch.setattr(tiling, "_SOME_WORK", 0)
    monkeypatch.setattr(tiling, "_BUSY_WORK", 0)


@pytest.fixture(autouse=True)
def poisoned_scratch(monkeypatch):
    """Scratch starts as NaN in every float type, so that reading what was not written shows."""
    new_scratch = Call.new_scratch

    def poisoned(call):
        scratch = new_scratch(call)
        if hasattr(scratch, "__setitem__"):
            scratch[:] = 0xFF
        return scratch

    monkeypatch.setattr(Call, "new_scratch", poisoned)


def _compat_place(request):
    compat.set_target(request.param.target)
    yield request.param
    compat.set_target(None)


anywhere = pytest.fixture(_compat_place, params=HOSTS + GPUS, ids=str, name="anywhere")
# For logic that is the same on every target, which needs no simulator.
native = pytest.fixture(_compat_place, params=HOSTS[:1] + GPUS, ids=str, name="native")
cpu = pytest.fixture(_compat_place, params=HOSTS[:1], ids=str, name="cpu")
