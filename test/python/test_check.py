"""`mla-jit check`, through the stand-in HIP library and in the simulator.

The whole of it takes a minute for each target, so each test runs a few cases of each kind.
"""

import dataclasses
import functools
import getpass
import json
import os
import re
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from hip_stand_in import DEVICES, StandInHip

from mla_jit._attention import tiling
from mla_jit._attention.formats import NAMES
from mla_jit._runtime import cache
from mla_jit._runtime.chips import CHIPS
from mla_jit._tools import cli
from mla_jit._tools.check import cases, decodes, families, instructions, place, report, session
from mla_jit._tools.check.trial import Outcome

GPUS = [name for name, chip in CHIPS.items() if chip.is_gpu]
ROOT = Path(__file__).parents[2]


class StandIn(place.Place):
    """A ROCm device. `planted` maps a kernel's name and its LLVM IR to what it does instead."""

    def __init__(self, planted, target):
        self._hip, self._device = StandInHip(), DEVICES[target]
        super().__init__(None, self._device, "a stand-in")
        # The library has no locks.
        self.threads, self._hosts, load = 1, {}, cache.function

        @functools.cache
        def known_to_hip(variant, device):
            kernel = cache.kernel(variant)
            self._hip.add_kernel(kernel, planted and planted(kernel.name, kernel.llvm_ir()))
            return load(variant, device)

        cache.function = known_to_hip

    def put(self, host):
        copy = torch.empty_strided(host.shape, host.stride(), dtype=host.dtype).copy_(host)
        self._hosts[copy.data_ptr()] = copy
        return self._hip.on_device(copy, self._device)

    def fetch(self, array):
        return self._hosts[array.pointer]


class Fragile(place.Place):
    """Results of these shapes, which are those of three probes, never come back."""

    def __init__(self, target):
        super().__init__(target)
        self._spoilt = False

    def fetch(self, array):
        if array.shape == (8, 32):
            os._exit(11)
        if array.shape == (2, 128):
            threading.Event().wait()
        self._spoilt = array.shape == (4, 64)
        self.wait()
        return array

    def wait(self):
        if self._spoilt:
            raise RuntimeError("an illegal memory access was encountered")


def unopenable(target):
    os._exit(7)


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Returns the exit status, the report, and its cases by name."""

    def run(find, target, *only):
        monkeypatch.setattr(place, "find", find)
        file = tmp_path / "report.json"
        status = cli.main(["check", "--target", target, "--json", str(file), "--only", *only])
        found = json.loads(file.read_text())
        return status, found, {case["name"]: case for case in found["cases"]}

    return run


def with_result(named, result):
    return [name for name, case in named.items() if case["result"] == result]


@pytest.mark.parametrize(
    "target, only",
    [
        ("gfx950", ["instruction", "mxfp4, 128", "ragged queries, 128", "append v4", "RoPE"]),
        ("gfx942", ["instruction", "holes", "deterministic"]),
    ],
)
def test_it_passes_through_hip(check, capsys, target, only):
    status, found, named = check(functools.partial(StandIn, None), target, *only)
    assert (status, found["verdict"], found["ran_on"]) == (0, "pass", "gpu")
    assert found["chip"]["name"] == target
    assert with_result(named, "passed") == list(named)
    probes = [probe.name for probe in instructions.probes_for(target)]
    assert list(named)[: len(probes)] == probes
    decodes = [case for case in found["cases"] if case["schedule"]]
    assert len(decodes) >= 2
    for case in decodes:
        assert 1e-4 < case["error"] < 8e-3
        assert (case["schedule"]["rows"] > 16) == ("128" in case["name"])
    assert f"PASS on a stand-in ({target}): {len(named)} passed" in capsys.readouterr().out


def faulty(kernel, llvm_ir):
    wrong, instead = {
        "sum_columns": (r"(call [^@]*@llvm\.amdgcn\.permlane)16", r"\g<1>32"),
        "append": ("fmul float", "fadd float"),
        # Only the merge of partials is wrong, so the results stay finite and near.
        "reduce": ("amdgcn.exp2", "exp"),
    }.get(kernel, ("^", ""))
    return re.sub(wrong, instead, llvm_ir)


def test_planted_faults_are_found_and_named(check, capsys):
    find = functools.partial(StandIn, faulty)
    status, found, named = check(find, "gfx950", "swap", "deterministic", "append mxfp4_no")
    assert (status, found["verdict"]) == (1, "fail")
    assert with_result(named, "passed") == ["instruction v_permlane32_swap_b32"]
    assert "elements are wrong: out[" in named["instruction v_permlane16_swap_b32"]["cause"]
    assert "The first to fail was instruction v_permlane16_swap_b32" in capsys.readouterr().out
    decode = named["schedule deterministic"]
    assert 8e-3 < decode["error"] < 1
    assert decode["cause"].startswith("out errs by")
    assert decode["schedule"]["splits"] > 1
    assert "elements are wrong: kv[" in named["append mxfp4_no_rope"]["cause"]


def test_a_crash_a_fault_and_a_hang_end_in_a_verdict(check, monkeypatch):
    monkeypatch.setattr(session, "TIMEOUT", 10)
    monkeypatch.setattr(session, "MOST_LOSSES", 3)
    status, found, named = check(Fragile, "gfx942", "v_exp", "ds_", "row_ror", "v_perm")
    assert (status, found["verdict"]) == (1, "fail")
    assert [case["cause"] or case["result"] for case in named.values()] == [
        "passed",
        "its process ended with status 11",
        "RuntimeError: an illegal memory access was encountered",
        "no answer within the timeout of 10 s",
        "not run",
    ]


def test_a_device_that_cannot_be_opened_ends_in_a_verdict(check):
    status, found, named = check(unopenable, "gfx950", "v_exp")
    assert (status, found["verdict"], found["chip"]) == (1, "fail", None)
    assert named["opening the device"]["cause"] == "its process ended with status 7"


def test_the_simulator_is_not_passed_off_as_a_gpu(tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    only = "instruction", "format v4, 128"
    command = [sys.executable, "-m", "mla_jit", "check", "--target", "SM_90", "--only", *only]
    done = subprocess.run(command, cwd=tmp_path, env=hidden, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "PASS in the simulator of sm_90, NOT on a GPU" in done.stdout
    text = (tmp_path / "mla-jit-check.json").read_text()
    found = json.loads(text)
    assert (found["ran_on"], found["chip"]["gpu"]) == ("simulator", None)
    assert found["versions"]["torch"] == torch.__version__
    assert found["cases"][-1]["schedule"]["warp_specialize"]
    assert found["left_out"] > 0
    assert "/" not in text
    assert not {socket.gethostname(), getpass.getuser()} & set(re.findall(r'"([^"]*)"', text))


def test_causes_lose_their_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ada Lovelace")
    kernel = Path(report.__file__).with_name("probes.mlir")
    cause = f"{kernel}:3: and/or '/home/Ada Lovelace/x.so' in /data/ada/lib: refused"
    report.Report(tmp_path / "report.json").add("a case", Outcome("failed", cause))
    (case,) = json.loads((tmp_path / "report.json").read_text())["cases"]
    assert case["cause"] == "mla_jit/_tools/check/probes.mlir:3: and/or '<path>' in <path>: refused"


@pytest.mark.parametrize("target", GPUS)
def test_each_probe_has_its_instruction(target):
    probes = instructions.probes_for(target)
    assert probes
    for probe in probes:
        pattern = r"\b.*\b".join(map(re.escape, probe.instruction.split(" ... ")))
        assert re.search(rf"\b{pattern}(\b|_e\d\d)", probe.kernel(target).assembly()), probe.name


def test_each_intrinsic_of_the_targets_tables_has_a_probe():
    tables = "".join(file.read_text() for file in (ROOT / "lib" / "Target").glob("*.cpp"))
    intrinsics = set(re.findall(r'"(llvm\.[\w.]+)"', tables))
    assert len(intrinsics) > 20
    code = "".join(
        probe.kernel(target).llvm_ir()
        for target in GPUS
        for probe in instructions.probes_for(target)
    )
    # These two order a kernel's own work, and have no result of their own to compare.
    unprobed = "llvm.nvvm.barrier.", "llvm.nvvm.griddepcontrol."
    for name in intrinsics:
        assert name in code or name.startswith(unprobed), name


@pytest.mark.parametrize("target", GPUS)
def test_every_format_and_candidate_has_a_case(target):
    every = [*instructions.probes_for(target), *cases.cases_for(CHIPS[target])]
    names = {case.name for case in every}
    assert len(names) == len(every)
    for name in NAMES:
        assert {f"format {name}, 16 heads", f"format {name}, 128 heads", f"append {name}"} <= names
    assert {families.family_name(each) for _, each in tiling._CANDIDATES[target]} <= names
    assert "schedule fused=1" in names


def test_bad_arguments(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for path in tmp_path, tmp_path / "absent" / "report.json":
        assert cli.main(["check", "--json", str(path)]) == 1
        assert "expected a file that can be written" in capsys.readouterr().err
    with pytest.raises(SystemExit, match="2"):
        cli.main(["check", "--target", "gfx1100"])
    assert "gfx950" in capsys.readouterr().err
    # The device's half then stays in this process, which saves starting another.
    monkeypatch.setattr(session, "TIMEOUT", 0)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    assert cli.main(["check", "--target", "cpu", "--only", "append", "fp5"]) == 1
    assert "--only has 'fp5'; expected part of a case's name" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="sees no GPU; expected one, or a --target"):
        place.find(None)


def test_a_card_with_less_shared_memory_takes_a_later_choice(monkeypatch):
    card, plan, refused = (
        dataclasses.replace(CHIPS["sm_80"], shared_bytes=99 << 10),
        decodes.plan,
        [],
    )

    def plan_and_load(**call):
        planned = plan(**call)
        if cache.kernel(planned._call.variants["decode"]).shared_bytes > card.shared_bytes:
            refused.append(planned.schedule)
            raise RuntimeError("impossible schedule: kernel 'decode' needs more shared memory")
        return planned

    monkeypatch.setattr(decodes, "plan", plan_and_load)
    case = families.as_served("nvfp4", families.batch_of("nvfp4", 128), card)
    trial = case.prepare(place.Place("sm_80"))
    assert refused
    assert trial.schedule not in refused
    assert trial.run().result == "passed"
