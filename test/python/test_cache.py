"""The kernel cache, `mla_jit.compile` and `mla_jit.warmup`."""

import codecs
import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from attention import assert_close, bounds, random_call, random_extra
from places import TARGETS

import mla_jit
from mla_jit import _core
from mla_jit._attention import formats
from mla_jit._attention import schedule as _schedule
from mla_jit._attention import variants as _variants
from mla_jit._attention.call import Call
from mla_jit._attention.problem import Problem
from mla_jit._attention.sources import sources_for
from mla_jit._runtime import cache, chips

KERNEL = """
module attributes {mla.params = {extra = 0 : i32, warps = 1 : i32}} {
func.func private @value() -> i32 attributes {mla.from = "parts/middle.mlir"}
func.func @fill(%base: !mla.ptr) {
  %count = arith.constant 3 : i32
  %place = mla.program_id 0
  %extra = mla.param "extra" : i32
  %value = func.call @value() : () -> i32
  %sum = arith.addi %value, %extra : i32
  %view = mla.view %base[%count] : !mla.view<1, i32>
  mla.store %sum, %view[%place] : i32 -> !mla.view<1, i32>[i32]
  return
}
}
"""
MIDDLE = """
func.func private @inner() -> i32 attributes {mla.from = "inner.mlir"}
func.func private @value() -> i32 {
  %value = func.call @inner() : () -> i32
  return %value : i32
}
"""
INNER = """
func.func private @inner() -> i32 {
  %value = arith.constant 7 : i32
  return %value : i32
}
"""
SCRIPT = """
import sys, numpy as np, mla_jit
sys.stdin.read()
result = np.zeros(3, np.int32)
mla_jit.compile(sys.argv[1], target="cpu").launch(1, result)
print(result[0])
"""


class Project:
    """A kernel that imports through two files, and a cache of its own."""

    def __init__(self, folder, monkeypatch):
        self.kernel, self.cache = folder / "fill.mlir", folder / "cache"
        self.inner = folder / "parts" / "inner.mlir"
        self.inner.parent.mkdir()
        self.kernel.write_text(KERNEL)
        self.inner.with_name("middle.mlir").write_text(MIDDLE)
        self.inner.write_text(INNER)
        self.compiled = []
        self._monkeypatch, compile_ = monkeypatch, _core.compile
        monkeypatch.setenv("MLA_JIT_CACHE_DIR", str(self.cache))
        monkeypatch.setattr(_core, "compile", lambda *a: self.compiled.append(a) or compile_(*a))
        self.restart()

    def restart(self):
        self._monkeypatch.setattr(cache, "_kernels", {})
        self._monkeypatch.setattr(cache, "_functions", {})

    def run(self, target="cpu", **params):
        result = np.zeros(3, np.int32)
        mla_jit.compile(self.kernel, target=target, **params).launch(3, result)
        assert len(set(result)) == 1
        return result[0]

    def start(self, prelude=""):
        command = [sys.executable, "-c", prelude + SCRIPT, self.kernel]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def files(self):
        return sorted(self.cache.glob("*.kernel"))


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


@pytest.mark.parametrize("target", TARGETS)
def test_a_kernel_is_compiled_once(project, target):
    assert project.run(target) == project.run(target) == 7
    project.restart()
    assert project.run(target) == 7
    assert len(project.compiled) == len(project.files()) == 1


def test_the_key_covers_all_that_makes_a_kernel(project, monkeypatch):
    assert [project.run(), project.run(extra=1), project.run("gfx950")] == [7, 8, 7]
    project.inner.write_text(INNER.replace("7", "40"))
    assert project.run() == 40
    project.kernel.write_text(KERNEL.replace("extra = 0", "extra = 2"))
    assert project.run() == 42
    project.restart()
    monkeypatch.setattr(_core, "BUILD_ID", "another")
    assert project.run() == 42
    assert len(project.compiled) == len(project.files()) == 6


def test_an_import_that_is_edited_while_compiling_is_not_stored(project, monkeypatch):
    compile_ = _core.compile

    def edit_first(*arguments):
        project.inner.write_text(INNER.replace("7", "40"))
        return compile_(*arguments)

    monkeypatch.setattr(_core, "compile", edit_first)
    assert project.run() == 40
    assert not project.files()


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "another's"])
def test_a_corrupt_file_is_replaced(project, damage):
    project.run()
    (file,) = project.files()
    good = file.read_bytes()
    project.run(extra=1)
    (other,) = set(project.files()) - {file}
    flipped = good[:200] + bytes([good[200] ^ 1]) + good[201:]
    bad = {"empty": b"", "cut": good[:-9], "flipped": flipped, "another's": other.read_bytes()}
    file.write_bytes(bad[damage])
    project.restart()
    assert project.run() == 7
    assert file.read_bytes() == good


@pytest.mark.parametrize("obstacle", ["read-only", "a file"])
def test_a_folder_that_cannot_be_written(project, obstacle, caplog):
    """The superuser writes to a read-only folder anyway, but not into a file."""
    if obstacle == "a file":
        project.cache.touch()
    else:
        project.run()
        project.restart()
        project.cache.chmod(0o555)
    assert [project.run(), project.run(extra=1), project.run(extra=2)] == [7, 8, 9]
    assert len(project.compiled) == 3
    assert caplog.text.count("cannot keep kernels") == (len(project.files()) < 3)


def test_eight_processes_at_once(project):
    ranks = [project.start() for _ in range(8)]
    for rank in ranks:
        rank.stdin.close()
    for rank in ranks:
        with rank:
            assert rank.stdout.read() == "7\n"
    assert list(project.cache.iterdir()) == project.files()
    assert project.run() == 7
    assert not project.compiled


def test_a_writer_that_is_killed(project):
    writer = project.start("""
import pathlib, signal
write = pathlib.Path.write_bytes
def write_half(path, data):
    write(path, data[: len(data) // 2])
    signal.raise_signal(signal.SIGKILL)
pathlib.Path.write_bytes = write_half
""")
    writer.communicate()
    assert writer.returncode == -signal.SIGKILL
    assert not project.files()
    assert project.run() == 7


def test_threads_that_want_one_kernel_compile_it_once(project):
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: project.run(), range(8))) == [7] * 8
    assert len(project.compiled) == 1


def test_a_calls_kernels_compile_side_by_side(project, monkeypatch):
    both, compile_ = threading.Barrier(2), _core.compile

    def meet_first(*arguments):
        both.wait(timeout=60)
        return compile_(*arguments)

    monkeypatch.setattr(_core, "compile", meet_first)
    call = random_call([333, 222], splits=2)
    assert_close(mla_jit.plan(**call).run(call["q"], call["kv"]), None, call)
    assert len(project.compiled) == 2


def test_a_file_with_a_byte_order_mark_and_crlf(project):
    for file in (project.kernel, project.inner):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    assert project.run("SM_90") == 7


def test_bad_kernels_and_launches(project):
    with pytest.raises(mla_jit.CompileError, match="extr"):
        project.run(extr=1)
    with pytest.raises(mla_jit.CompileError, match="'extra'"):
        project.run(extra="1 warps=2")
    with pytest.raises(TypeError, match="extra is None; expected a bool, a number"):
        project.run(extra=None)
    with pytest.raises(ValueError, match="target is 'sm_70'; expected one of"):
        project.run("sm_70")
    kernel = mla_jit.compile(project.kernel, target="cpu")
    with pytest.raises(TypeError, match="base is 1; expected a PyTorch"):
        kernel.launch(1, 1)
    with pytest.raises((TypeError, ValueError), match="1 argument"):
        kernel.launch(1)
    project.inner.write_text(INNER.replace("i32\n  return", "f32\n  return"))
    with pytest.raises(mla_jit.CompileError, match=r"inner\.mlir:3:"):
        project.run()
    project.inner.unlink()
    with pytest.raises(mla_jit.CompileError, match=r"middle\.mlir:2:.*inner\.mlir"):
        project.run()
    project.kernel.write_bytes(b"\xff")
    with pytest.raises(ValueError, match="is not UTF-8 text"):
        project.run()


def test_an_edit_to_a_copy_of_the_kernels_takes_effect_at_once(tmp_path):
    call, kernel = random_call([50]), mla_jit.copy_kernels(tmp_path)
    assert_close(mla_jit.decode(**call, kernel=kernel), None, call)
    with pytest.raises(FileExistsError, match="expected a folder without the kernels"):
        mla_jit.copy_kernels(tmp_path)
    kernel.with_name("pages.mlir").write_text("nonsense")
    with pytest.raises(mla_jit.CompileError, match=r"pages\.mlir:1:"):
        mla_jit.decode(**call, kernel=str(kernel))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("heads", [16, 128])
@pytest.mark.parametrize("kv_format", ["bf16", "fp8", "mxfp4"])
def test_a_sweep_of_shapes_needs_few_variants(target, heads, kv_format):
    chip, sources = chips.chip_for(target), sources_for(None)
    lengths = [1, 33, *(int(2 ** (power / 2)) for power in range(12, 35))]
    problems = {}
    for batch, length in itertools.product(range(1, 513), lengths):
        problem = Problem(
            batch=batch,
            kv_len=length,
            capacity=batch * length,
            heads=heads,
            kv_format=formats.FORMATS[kv_format],
        )
        problems[_schedule.choose(problem, chip)] = problem
    variants = {
        variant
        for schedule, problem in problems.items()
        for variant in _variants.variants_for(sources, chip, problem, schedule).values()
    }
    assert 1 <= len(variants) <= 20


@pytest.mark.parametrize("target", ["cpu", "gfx950"])
def test_after_a_warm_up_nothing_compiles(target, monkeypatch, capsys):
    example = random_call([5], addressing="indices", page_size=64, target=target)
    monkeypatch.setattr(cache, "_kernels", {})
    monkeypatch.setattr(cache, "_functions", {})
    count = mla_jit.warmup(**example, max_batch=300, max_kv_len=40000)
    assert f"{count}/{count}" in capsys.readouterr().err
    assert len(cache._kernels) == count

    rng = np.random.default_rng(0)
    for batch, pages in np.exp(rng.uniform(0, np.log([300, 625]), (60, 2))).astype(int).tolist():
        shape = {
            "q": np.broadcast_to(example["q"], (batch, 16, 576)),
            "kv_indptr": bounds([pages] * batch),
            "kv_indices": np.zeros(batch * pages, np.int32),
            "kv_lens": np.zeros(batch, np.int32),
        }
        mla_jit.plan(**example | shape)
    mla_jit.decode(**example)
    assert len(cache._kernels) == count


def sized(cache_arguments, batch, length):
    """The same cache, with index arrays for another batch. Their values are never read."""
    entry = 1 if cache_arguments.get("indices_are_slots") else cache_arguments["kv"].shape[1]
    count = -(-length // entry)
    shapes = {
        "block_table": (batch, count),
        "kv_indices": (batch * count,),
        "kv_indptr": (batch + 1,),
        "kv_lens": (batch,),
    }
    arrays = {name: np.empty(shapes[name], np.int32) for name in shapes.keys() & cache_arguments}
    return cache_arguments | arrays


WARM_UPS = {
    "table": {"addressing": "table", "page_size": 64, "kv_format": "fp8"},
    "window": {"addressing": "table", "page_size": 64, "window": 300, "width": 320},
    "ragged": {"addressing": "indices", "q_lens": [3], "max_q_len": 12, "kv_heads": 2},
    "deterministic": {"addressing": "indices", "page_size": 16, "deterministic": True},
    "extra": {
        **{"addressing": "slots", "page_size": 64, "kv_format": "v4", "window": 128},
        "sinks": np.zeros(16, np.float32),
        "extra": random_extra([5], addressing="table", page_size=16, kv_format="v41_fp4"),
    },
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", WARM_UPS)
def test_a_warm_up_asks_for_every_kernel_of_later_calls(target, name, monkeypatch):
    """Nothing is compiled here, so that many calls can be tried."""
    asked, needed = set(), set()

    def compile_all(variants, strict=True):
        asked.update(variants)
        return variants

    monkeypatch.setattr(cache, "compile_all", compile_all)
    monkeypatch.setattr(cache, "has", asked.__contains__)
    example, limits = random_call([5], target=target, **WARM_UPS[name]), (600, 20000)
    mla_jit.warmup(**example, max_batch=limits[0], max_kv_len=limits[1], progress=False)
    warmed = set(asked)

    monkeypatch.setattr(Call, "load_kernels", lambda call: needed.update(call.variants.values()))
    monkeypatch.setattr(mla_jit.Plan, "_allocate", lambda plan: None)
    rng = np.random.default_rng(0)
    draws = np.exp(rng.uniform(0, np.log([*limits, limits[1], 12]), (150, 4))).astype(int)
    longest = [(batch, limits[1], limits[1], 12) for batch in (*range(1, 34), limits[0])]
    for batch, length, extra_length, queries in [*draws.tolist(), *longest]:
        call = sized(example, batch, length)
        if "extra" in call:
            call["extra"] = sized(call["extra"], batch, extra_length)
        if "qo_indptr" in call:
            call["qo_indptr"] = np.empty(batch + 1, np.int32)
        rows = batch * (queries if "qo_indptr" in call else 1)
        call["q"] = np.broadcast_to(example["q"][:1], (rows, *example["q"].shape[1:]))
        for max_kv_len in (None, int(rng.integers(length)) + 1):
            mla_jit.plan(**call, max_kv_len=max_kv_len)
    assert needed and needed <= warmed


def test_a_warm_up_without_a_length_covers_its_cache(monkeypatch):
    call = random_call([3000, 200], width=64, window=2500, extra=random_extra([5, 9], width=64))
    monkeypatch.setattr(cache, "_kernels", {})
    monkeypatch.setattr(cache, "_functions", {})
    count = mla_jit.warmup(**call, max_batch=2, progress=False)
    assert_close(*mla_jit.decode(**call, return_lse=True), call)
    assert len(cache._kernels) == count
