"""`install()` of the three layers, with and without the real package."""

import importlib
import re
import sys
from pathlib import Path

import pytest
import torch

from mla_jit.compat import aiter, flash_mla, flashinfer


@pytest.fixture(autouse=True)
def nothing_installed(monkeypatch, tmp_path):
    """Only packages in `tmp_path` can be found, and none stays imported."""
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.setattr(aiter._direct, "other_reduce", None)
    yield
    for name in list(sys.modules):
        if name.partition(".")[0] in ("aiter", "flash_mla", "flashinfer"):
            del sys.modules[name]


def test_aiter_alone():
    aiter.install()
    aiter.install()
    from aiter import dtypes, get_mla_metadata_v1, mla_reduce_v1
    from aiter.dtypes import fp8
    from aiter.mla import mla_decode_fwd
    from aiter.ops.quant import per_tensor_quant_hip

    assert dtypes is aiter.dtypes and fp8 == aiter.dtypes.fp8
    assert get_mla_metadata_v1 is aiter.get_mla_metadata_v1
    assert mla_decode_fwd is aiter.mla.mla_decode_fwd
    assert per_tensor_quant_hip is aiter.per_tensor_quant_hip
    assert importlib.util.find_spec("aiter").name == "aiter"
    with pytest.raises(ValueError, match="holds no partials"):
        mla_reduce_v1(*[torch.zeros(1)] * 5, 1, torch.zeros(1))


def test_aiter_over_the_real_package(tmp_path):
    (tmp_path / "aiter").mkdir()
    (tmp_path / "aiter" / "mla.py").write_text("mla_decode_fwd = mla_prefill_fwd = 'theirs'")
    (tmp_path / "aiter" / "__init__.py").write_text(
        "dtypes = get_mla_metadata_v1 = 'theirs'\n"
        "def mla_reduce_v1(*arguments): arguments[-1].fill_(7)\n"
    )
    aiter.install()
    aiter.install()
    import aiter as real

    assert real.dtypes == real.mla.mla_prefill_fwd == "theirs"
    assert real.mla.mla_decode_fwd is aiter.mla.mla_decode_fwd
    assert real.get_mla_metadata_v1 is aiter.get_mla_metadata_v1
    assert real.mla_reduce_v1 is aiter.mla_reduce_v1
    # Their prefill reduces partials of its own plan.
    out = torch.zeros(1)
    real.mla_reduce_v1(*[torch.zeros(1)] * 5, 1, out)
    assert out == 7


def test_flash_mla_and_flashinfer(tmp_path):
    (tmp_path / "flashinfer.py").write_text("rmsnorm = 'theirs'")
    flash_mla.install()
    flashinfer.install()
    from flash_mla import flash_mla_with_kvcache
    from flashinfer import rmsnorm
    from flashinfer.mla import BatchMLAPagedAttentionWrapper

    assert flash_mla_with_kvcache is flash_mla.flash_mla_with_kvcache
    assert BatchMLAPagedAttentionWrapper is flashinfer.BatchMLAPagedAttentionWrapper
    assert rmsnorm == "theirs"


def test_the_manuals_code_runs(monkeypatch):
    monkeypatch.undo()
    text = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks and all("assert" in block for block in blocks)
    exec("\n".join(blocks), {"__name__": "__main__"})
