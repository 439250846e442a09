"""Tests of the back ends in the real engines, on the CPU. `make test-engines` runs them.

They need the environment that it installs, and a process for each engine.
"""

import logging
import os
from pathlib import Path

_BUILD = Path(__file__).parents[2] / "build"
os.environ |= {
    # Otherwise the engines look for a public address, report their use, or ask a model hub.
    "VLLM_HOST_IP": "127.0.0.1",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    # Their wheels are built for GPUs.
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "1",
    "VLLM_TARGET_DEVICE": "cpu",
    "VLLM_CPU_CI_ENV": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "SGLANG_USE_CPU_ENGINE": "1",
    "OMP_NUM_THREADS": "1",
    # The engines' own processes import the stand-ins from here.
    "PYTHONPATH": str(Path(__file__).parent),
    "VLLM_CACHE_ROOT": str(_BUILD / "vllm-cache"),
    "MLA_JIT_TUNING_FILE": str(_BUILD / "no-tuning.json"),
}
os.environ.setdefault("MLA_JIT_CACHE_DIR", str(_BUILD / "kernel-cache"))

import pytest  # noqa: E402
import small_model  # noqa: E402


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return small_model.save(tmp_path_factory.mktemp("model"))


@pytest.fixture
def own_lines(caplog, monkeypatch):
    """What the back ends log. A filter sees it, as vLLM replaces every handler."""
    lines = []

    def note(record):
        lines.append(record.getMessage())
        return True

    for name in ("vllm.mla_jit", "mla_jit"):
        caplog.set_level(logging.INFO, name)
        monkeypatch.setattr(logging.getLogger(name), "filters", [note])
    return lines
