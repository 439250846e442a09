"""`install()` of the three layers, with and without the real package."""

import importlib
import inspect
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import test_aiter
import test_flash_mla
import test_flashinfer
import torch
from attention import random_call
from compat_places import check

from mla_jit.compat import _overlay, aiter, flash_mla, flashinfer


def forget_the_libraries():
    for name in list(sys.modules):
        if name.partition(".")[0] in ("aiter", "flash_mla", "flashinfer"):
            del sys.modules[name]


@pytest.fixture(autouse=True)
def nothing_installed(monkeypatch, tmp_path):
    """Beside Python's own, only packages in `tmp_path` can be found, and none stays imported."""
    own = [path for path in sys.path if "-packages" not in path]
    monkeypatch.setattr(sys, "path", [str(tmp_path), *own])
    monkeypatch.setattr(_overlay, "_reported", set())
    forget_the_libraries()
    yield
    forget_the_libraries()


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


def library(folder, name, *modules, **functions):
    """A package whose functions have these parameters, note their calls and return "theirs"."""
    (folder / name).mkdir()
    text = "calls = []\ndtypes = 'theirs'\n" + "".join(
        f"def {function}({parameters}): return calls.append({function!r}) or 'theirs'\n"
        for function, parameters in functions.items()
    )
    (folder / name / "__init__.py").write_text(text)
    for module in modules:
        (folder / name / f"{module}.py").write_text("from . import *")
    return importlib.import_module(name)


def test_aiter_keeps_all_but_its_decode_and_gets_what_we_refuse(cpu, tmp_path, monkeypatch, caplog):
    kept = ["mla_decode_stage1_asm_fwd", "mla_reduce_v1", "per_tensor_quant_hip"]
    kept += ["get_mla_metadata_info_v1", "dynamic_per_tensor_quant", "static_per_tensor_quant"]
    others = ["mla_decode_fwd", "get_mla_metadata_v1", "decode_update_mla_metadata_v1"]
    real = library(tmp_path, "aiter", "mla", **dict.fromkeys(kept + others, "*rest, **named"))
    before = dict(vars(real))
    program = test_aiter.Program(cpu).plan()
    aiter.install()
    aiter.install()
    assert all(vars(real)[name] is before[name] for name in [*kept, "dtypes"])

    # Its planner still fills the buffers, for its own kernels.
    monkeypatch.setattr(test_aiter, "aiter", real)
    program.check(program.plan().forward()[1])
    assert real.calls == ["get_mla_metadata_v1"] and not caplog.records
    assert program.forward(logit_cap=30.0) == program.forward(unknown=1) == "theirs"
    (warning,) = caplog.messages
    assert "mla_decode_fwd" in warning and "logit_cap is 30" in warning
    # A plan that only AITER understands replaces ours.
    assert program.plan(mla_version=1).forward() == "theirs"
    assert program.plan().forward() != "theirs"


def test_flash_mla_and_flashinfer_alone():
    flash_mla.install()
    flashinfer.install()
    for name in ("flash_mla", "flash_mla.flash_mla_interface"):
        for member in set(flash_mla.__all__) - {"install"}:
            assert getattr(importlib.import_module(name), member) is getattr(flash_mla, member)
    from flashinfer import BatchMLAPagedAttentionWrapper, decode, mla

    assert BatchMLAPagedAttentionWrapper is flashinfer.BatchMLAPagedAttentionWrapper
    assert all(hasattr(mla, member) for member in set(flashinfer.__all__) - {"install"})
    assert decode.trtllm_batch_decode_with_kv_cache_mla is mla.trtllm_batch_decode_with_kv_cache_mla


@pytest.mark.parametrize(
    ("later", "record"), [("", "v41_planar"), ("enable_batch_invariant=False, ", "v41")]
)
def test_flash_mla_keeps_its_metadata_and_its_layout(cpu, tmp_path, monkeypatch, later, record):
    real = library(
        *(tmp_path, "flash_mla", "flash_mla_interface"),
        flash_mla_with_kvcache=f"{later}**named",
        flash_mla_sparse_fwd="",
        get_mla_decoding_metadata="",
    )
    before = set(vars(real))
    flash_mla.install()
    flash_mla.install()
    assert set(vars(real)) - before == {"flash_mla_interface"}
    real.get_mla_metadata = lambda *_: (SimpleNamespace(tile_scheduler_metadata=None), None)
    monkeypatch.setattr(test_flash_mla, "flash_mla", real)
    call = random_call([24], addressing="slots", kv_format=record, kv_heads=1, page_size=4)
    indices = call["kv_indices"].reshape(1, 1, 24)
    test_flash_mla.check_layout(cpu, *test_flash_mla.run(cpu, call, 1, indices=indices), call)
    assert not real.calls

    assert test_flash_mla.run(cpu, call, 1, indices=indices, heads_per_group=8) == "theirs"
    assert real.flash_mla_sparse_fwd() == real.get_mla_decoding_metadata() == "theirs"
    assert "named" in inspect.signature(real.flash_mla_with_kvcache).parameters


WRAPPER = """
class BatchMLAPagedAttentionWrapper:
    def __init__(self, workspace, *graph, backend="auto"):
        self.device, self._plans, self.backend = workspace.device, 0, backend

    def plan(self, *lists, **named):
        if self.backend == "fa3":
            raise RuntimeError("no such kernel")
        self._plans += 1

    def run(self, *rows, their_option=None, **named):
        return f"theirs, after {self._plans}"
"""


@pytest.fixture
def paired(tmp_path):
    library(tmp_path, "flashinfer", "decode", trtllm_batch_decode_with_kv_cache_mla="*_")
    (tmp_path / "flashinfer" / "mla.py").write_text(WRAPPER)
    flashinfer.install()
    flashinfer.install()
    return importlib.import_module("flashinfer.mla").BatchMLAPagedAttentionWrapper


def test_flashinfers_wrapper_gets_the_plans_and_runs_that_we_refuse(cpu, paired):
    call, prefill = (test_flashinfer.paged_call(q_lens=[first, 1, 2]) for first in (2, 513))
    rows, plan = test_flashinfer.views(cpu, call), test_flashinfer.plan
    wrapper = plan(paired(torch.empty(0)), call)
    assert wrapper.device.type == "cpu"
    check(cpu, wrapper.run(*rows), None, call)
    assert wrapper.run(*rows, o_scale=2.0) == "theirs, after 1"
    assert plan(wrapper, prefill).run(*rows) == "theirs, after 2"
    check(cpu, plan(wrapper, call).run(*rows), None, call)
    assert plan(paired(torch.empty(0), backend="cutlass"), call).run(*rows) == "theirs, after 1"
    assert sys.modules["flashinfer.decode"].trtllm_batch_decode_with_kv_cache_mla(*rows) == "theirs"
    assert "their_option" in inspect.signature(paired.run).parameters

    # What only we can serve still runs, and what neither can raises an error.
    wrapper = plan(paired(torch.empty(0), backend="fa3"), call)
    check(cpu, wrapper.run(*rows), None, call)
    with pytest.raises(NotImplementedError, match="o_scale"):
        wrapper.run(*rows, o_scale=2.0)
    with pytest.raises(RuntimeError, match="no such kernel"):
        plan(wrapper, prefill)


@pytest.mark.parametrize(
    ("reach", "plans"),
    [
        (lambda wrapper: wrapper._plans, 1),
        (lambda wrapper: setattr(wrapper, "_plans", 9), 9),
        (lambda wrapper: setattr(wrapper, "plan", None), 1),
    ],
)
def test_a_wrapper_whose_private_members_are_used_is_flashinfers(cpu, paired, reach, plans):
    call = test_flashinfer.paged_call()
    wrapper = test_flashinfer.plan(paired(torch.empty(0)), call)
    reach(wrapper)
    assert wrapper.run(*test_flashinfer.views(cpu, call)) == f"theirs, after {plans}"


def test_a_wrapper_that_a_graph_may_hold_is_not_handed_on(cpu, paired):
    call = test_flashinfer.paged_call()
    buffers = [cpu.put(call[name]) for name in ("qo_indptr", "kv_indptr", "kv_indices", "kv_lens")]
    wrapper = test_flashinfer.plan(paired(torch.empty(0), True, *buffers), call)
    check(cpu, wrapper.run(*test_flashinfer.views(cpu, call)), None, call)
    with pytest.raises(ValueError, match="at most the first plan's 2"):
        test_flashinfer.plan(wrapper, test_flashinfer.paged_call(q_lens=[3, 1, 1]))
    with pytest.raises(RuntimeError, match="plan cannot be replaced"):
        wrapper.plan = None


def test_the_manuals_code_runs(monkeypatch):
    monkeypatch.undo()
    text = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks and all("assert" in block for block in blocks)
    exec("\n".join(blocks), {"__name__": "__main__"})
