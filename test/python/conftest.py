"""Fixtures for the Python tests.

A test that takes `place` runs with NumPy arrays on the four targets, with PyTorch tensors on the
CPU, and, where PyTorch sees a GPU, with tensors on it. `-k cuda` selects that last case.
"""

import os

# The references are small, and NumPy's idle threads would spin on the cores that tests need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import pytest
from compat_places import GPUS, HOSTS
from places import PLACES

from mla_jit import compat
from mla_jit._call import Call


def pytest_configure(config):
    # Test processes share a kernel cache, and stay out of the user's.
    os.environ.setdefault("MLA_JIT_CACHE_DIR", str(config.rootpath / "build" / "kernel-cache"))
    # No test writes this file, so calls take the default schedules whatever the user has tuned.
    os.environ["MLA_JIT_TUNING_FILE"] = str(config.rootpath / "build" / "no-tuning.json")


@pytest.fixture(params=PLACES, ids=str)
def place(request):
    return request.param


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
