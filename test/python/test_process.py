"""The process's own affairs: its end, its threads' stacks, pickling and its environment."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from attention import assert_close, random_call

import mla_jit
from mla_jit import _core

AXPY = Path(__file__).parents[2] / "examples" / "cpp_host" / "axpy.mlir"
PRELUDE = f"""
import itertools, threading, time
import numpy as np
AXPY = {str(AXPY)!r}

def decode(target="cpu", heads=16, length=2000):
    import mla_jit
    q, kv = np.zeros((1, heads, 576), "bfloat16"), np.ones((length, 576), "bfloat16")
    out = mla_jit.decode(q, kv, kv_indptr=np.array([0, length], np.int32), target=target)
    assert (out == 1).all()
"""


def run(script, cwd=None, **environment):
    command = [sys.executable, "-c", PRELUDE + script]
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=300
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize(
    "work",
    [
        "decode()",
        "import torch; mla_jit.merge(torch.zeros(1, 1, 1, 512), torch.zeros(1, 1, 1))",
        "decode('gfx950', length=40)",
        "mla_jit.compile(AXPY, target='gfx950', tile=64 << step % 4).assembly()",
    ],
)
def test_the_main_thread_returns_while_daemons_work(work):
    script = f"""
import mla_jit, os
busy = threading.Barrier(3)

def serve():
    for step in itertools.count():
        {work}
        if step == 0:
            busy.wait()

class Slow:
    # Lets the daemons ask for the GIL while the interpreter ends.
    def __del__(self, sleep=time.sleep):
        sleep(0.05)

mla_jit.slow = Slow()
for _ in range(2):
    threading.Thread(target=serve, daemon=True).start()
busy.wait()
time.sleep(0.02)
"""
    run(script)


def test_a_thread_that_outlives_the_main_one_imports_and_compiles(tmp_path):
    script = """
def serve():
    threading.main_thread().join()
    decode()
    print("done")

threading.Thread(target=serve).start()
"""
    assert run(script, MLA_JIT_CACHE_DIR=str(tmp_path)) == "done\n"


def test_a_thread_with_a_small_stack(tmp_path):
    script = """
import mla_jit

def serve(target, heads):
    decode(target, heads, 70)
    mla_jit.compile(AXPY, target=target).assembly()
    print("done")

for kib, *case in [(512, "cpu", 128), (64, "cpu", 128), (64, "gfx942", 16)]:
    threading.stack_size(kib << 10)
    thread = threading.Thread(target=serve, args=case)
    thread.start()
    thread.join()
"""
    assert run(script, MLA_JIT_CACHE_DIR=str(tmp_path)) == "done\n" * 3


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickling_is_refused(protocol):
    call = random_call([30, 7])
    kernel = _core.compile(AXPY.read_text(), "cpu")
    natives = kernel, kernel.load(("cpu", 0)), _core.describe(call["q"]), _core.Slot(0)
    natives += _core.Expect(call["q"]), _core.Prepared([], [])
    for value in (mla_jit.plan(**call), mla_jit.compile(AXPY, target="cpu"), *natives):
        with pytest.raises(TypeError, match="cannot pickle"):
            pickle.dumps(value, protocol)
        with pytest.raises(TypeError, match="cannot pickle"):
            copy.deepcopy(value)


def test_a_copy_of_a_plan_plans_for_itself():
    call = random_call([300, 70], addressing="table", page_size=16)
    planned = mla_jit.plan(**call)
    twin = copy.copy(planned)
    call["kv_lens"][0] = 3
    twin.update()
    assert_close(twin.run(call["q"], call["kv"]), None, call)
    with pytest.raises(ValueError, match="expected a call of update"):
        planned.run(call["q"], call["kv"])


@pytest.mark.parametrize(
    ("variable", "value", "folder"),
    [
        ("MLA_JIT_CACHE_DIR", "~/k", "k"),
        ("MLA_JIT_CACHE_DIR", "$HOME/k", "k"),
        ("XDG_CACHE_HOME", "~/k", "k/mla-jit"),
    ],
)
def test_the_cache_folder_may_name_the_home_folder(tmp_path, variable, value, folder):
    environment = {"HOME": str(tmp_path / "home"), "MLA_JIT_CACHE_DIR": "", variable: value}
    run("import mla_jit; mla_jit.compile(AXPY, target='cpu')", tmp_path, **environment)
    assert os.listdir(tmp_path) == ["home"]
    assert len(list((tmp_path / "home" / folder).glob("*.kernel"))) == 1


def test_other_paths_may_name_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert mla_jit.copy_kernels("~/mine") == tmp_path / "home" / "mine" / "decode.mlir"
    call = random_call([30, 7])
    assert np.array_equal(
        mla_jit.decode(**call, kernel="~/mine/decode.mlir"), mla_jit.decode(**call)
    )
    monkeypatch.setenv("MLA_JIT_TUNING_FILE", "~/tuned.json")
    (tmp_path / "home" / "tuned.json").write_text("{}")
    with pytest.raises(ValueError, match=f"cannot use the tuning file {tmp_path}/home/tuned.json"):
        mla_jit.plan(**call)
    assert os.listdir(tmp_path) == ["home"]
