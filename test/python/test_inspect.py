"""`mla-jit inspect` on the real kernels. What their figures must be is in test_amd_assembly.py."""

import itertools
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import records
from places import GPU_TARGETS, TARGETS

import mla_jit
from mla_jit._attention import variants
from mla_jit._attention.call import Call
from mla_jit._runtime import cache
from mla_jit._runtime.source import KERNELS
from mla_jit._tools import cli
from mla_jit._tools.inspect import amd
from mla_jit._tools.inspect.case import Case
from mla_jit._tools.shapes import LEADERBOARD, Shape


@pytest.fixture
def inspect(capsys):
    def run(*arguments, status=0):
        assert cli.main(["inspect", *arguments]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


@pytest.fixture
def report(inspect):
    def run(*arguments):
        (only,) = json.loads(inspect("--json", *arguments))
        return only

    return run


@pytest.mark.parametrize("target", TARGETS)
def test_ir_and_assembly(inspect, target):
    call = "--target", target.upper(), "--shape", "1x8k"
    passes = inspect(*call, "--show", "passes").split()
    assert "mla.dot" in inspect(*call, "--ir", passes[0])
    assert re.search(r"llvm\.func .*@decode", inspect(*call, "--ir", passes[-1]))
    assert re.search(r"define .*@reduce", inspect(*call, "--stage", "reduce", "--show", "llvm"))
    assert re.search(r"^decode\S*:|\.entry decode", inspect(*call, "--show", "asm"), re.MULTILINE)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_the_counts_add_up_and_match_the_listing(inspect, report, target):
    call = "--target", target, "--pages", "1"
    found = report(*call)
    loop = found["loop"]
    waves_a_token = found["launch"]["waves_per_block"] / found["schedule"]["tile"]
    steady = inspect(*call, "--show", "loop").split("\n\n")[0].splitlines()[1:]
    assert len(steady) * waves_a_token == loop["instructions_per_token"]
    assert sum(loop["classes_per_token"].values()) == loop["instructions_per_token"]
    assert sum(loop["opcodes_per_token"].values()) == loop["instructions_per_token"]
    assert found["simulated"]["bank_cycles_per_token"] > 0
    words = inspect(*call, "--opcodes")
    assert f"{loop['instructions_per_token']:.2f}" in words
    assert all(opcode in words for opcode in loop["opcodes_per_token"])
    assert ("(model)" in words, "ptxas" in words) == (target != "sm_90", target == "sm_90")


@pytest.mark.parametrize("heads", [16, 128])
def test_the_matrix_cycles_are_those_of_the_two_products(report, heads):
    """It shows that a trip takes one tile, and that every wave and row tile is counted once."""
    multiplies = heads * (576 + 512)
    cycles = report("--shape", f"64x4kx{heads}")["model"]["cycles_per_token"]
    assert 1 <= cycles["matrix"] / (multiplies / (16 * 16 * 32) * 16) < 2


@pytest.mark.parametrize("heads", [16, 128])
def test_waves_that_share_a_simd_issue_side_by_side(report, heads):
    found = report("--shape", f"64x4kx{heads}")
    loop, model, issue = found["loop"], found["model"], found["model"]["issue"]
    waves_a_simd = model["resident_blocks"] * found["launch"]["waves_per_block"] / amd.SIMDS
    trips = loop["instructions_per_token"] / loop["instructions_per_trip"] / waves_a_simd
    slots, stalls = 4 * loop["issue_slots_per_trip"], issue["stall_cycles_per_trip"]
    assert loop["issue_slots_per_trip"] >= loop["instructions_per_trip"]
    assert issue["slot_cycles_per_token"] == pytest.approx(slots * trips)
    assert model["cycles_per_token"]["issue"] == pytest.approx((slots + stalls) * trips)


def test_memorys_time_counts_each_fetch(inspect, report, monkeypatch):
    """Left in their order, no two of six blocks are on one XCD."""
    call = "--shape", "64x4kx32", "--schedule", "rows=16,workers=3"
    assert report(*call)["model"]["fetches"] == {"by_blocks": 2, "from_memory": 1}
    monkeypatch.setattr(variants, "dies_for", lambda *_: 1)
    model = report(*call)["model"]
    once = amd.memory_cycles(1152, amd.MACHINES["gfx950"], 256)
    assert model["fetches"] == {"by_blocks": 2, "from_memory": 2}
    assert model["cycles_per_token"]["memory"] == 2 * once
    assert "2 by blocks (count), 2 from memory (model)" in inspect(*call)


@pytest.mark.parametrize("target", ["gfx950", "sm_90"])
def test_each_stage_puts_another_tile_in_flight(report, target):
    def least(stages):
        found = report("--target", target, "--schedule", f"tile=32,stages={stages}")
        return (
            found["simulated"]["least_bytes_in_flight_per_block"]
            if target == "sm_90"
            else found["model"]["least_bytes_in_flight"]
        )

    assert least(4) - least(3) == 32 * 1152


@pytest.mark.parametrize(
    ("target", "kv_format"), [("gfx950", "v4"), ("gfx942", "nvfp4"), ("sm_90", "v41_fp4_planar")]
)
def test_other_records(report, target, kv_format):
    found = report("--target", target, "--format", kv_format)
    assert (found["format"], found["width"]) == (kv_format, records.width_of(kv_format))
    assert found["page_size"] == (0 if kv_format == "nvfp4" else 64)
    assert found["simulated"]["bank_cycles_per_token"] > 0


def test_every_format_can_be_laid_out():
    for name, page_size in itertools.product(records.NAMES, (0, 3, 64)):
        case = Case("sm_90", LEADERBOARD[0], name, page_size)
        assert case.launch("decode").programs > 0
        assert case.call.problem.width == records.width_of(name)


def test_another_geometry(inspect, report):
    call = "--shape", "64x4kx32", "--width", "320", "--v-width", "128", "--kv-heads", "2"
    whole, windowed = report(*call), report(*call, "--sliding-window", "128", "--sinks")
    multiplies = 32 * (320 + 128)
    assert 1 <= whole["model"]["cycles_per_token"]["matrix"] / (multiplies / 512) < 2
    assert whole["model"]["cycles_per_token"]["memory"] == amd.memory_cycles(
        2 * 640, amd.MACHINES["gfx950"], 256
    )
    assert windowed["launch"]["most_tokens_per_block"] <= 128
    assert windowed["simulated"]["bank_cycles_per_token"] > 0
    assert "bf16 KV, rows of 320, V of 128, 2 KV heads, contiguous" in inspect(*call)


def test_the_sm_90_path_copies_in_bulk_and_widens_once(report):
    found = report("--target", "sm_90", "--shape", "256x8k", "--format", "mxfp4")
    opcodes = found["loop"]["opcodes_per_token"]
    assert found["loop"]["classes_per_token"]["matrix"] == 16 * (576 + 512) / (16 * 8 * 16)
    assert [name[:13] for name in opcodes if name.startswith("cp.")] == ["cp.async.bulk"] * 2


def test_the_replay_of_vmcnt_agrees_with_the_simulator():
    case = Case("gfx950", LEADERBOARD[-1])
    kernel = cache.kernel(case.variant("decode"))
    flight = amd.in_flight(amd.main_loop(kernel.assembly()).steady)
    assert flight.least * kernel.threads // amd.LANES == case.simulate_trip()[2]


@pytest.mark.parametrize("target", ["gfx950", "gfx942"])
def test_the_entry_path_ends_at_a_load_like_the_main_loops(inspect, report, target):
    call = "--target", target, "--pages", "1"
    found = report(*call)
    way, load = (part.splitlines()[1:] for part in inspect(*call, "--show", "entry").split("\n\n"))
    line, opcode = load[0].split()[:2]
    assert (len(way), int(line)) == (found["entry"]["instructions"], found["entry"]["load_line"])
    assert opcode.endswith("dwordx4")
    assert opcode in found["loop"]["opcodes_per_token"]
    # A page's number comes from the list, and its place in the list from kv_indptr.
    assert found["entry"]["memory_waits"] >= 2
    assert f"{len(way)} instructions and {found['entry']['memory_waits']} memory" in inspect(*call)


@pytest.mark.parametrize("target", ["gfx950", "gfx942"])
def test_the_assembly_is_the_code_that_is_loaded(target, tmp_path):
    kernel = cache.kernel(Case(target, LEADERBOARD[-1], "fp8", 1).variant("decode"))
    (tmp_path / "code").write_bytes(kernel.binary)
    dump = subprocess.check_output(["llvm-objdump-22", "-d", tmp_path / "code"], text=True)
    loaded = re.findall(r"^\t(\w+)", dump, re.MULTILINE)
    listed = [each.opcode for each in amd.listing(kernel.assembly()) if not isinstance(each, str)]
    # The prologue that loads the preloaded arguments is padded to 256 bytes.
    start = listed.index("s_branch") + 1
    loaded[start:] = itertools.dropwhile("s_nop".__eq__, loaded[start:])
    assert loaded[: len(listed)] == listed
    assert set(loaded[len(listed) :]) <= {"s_nop"}


@pytest.mark.parametrize("schedule", [{"workers": 7}, {"workers": 29}, {"splits": 5}], ids=str)
@pytest.mark.parametrize("block_table", [False, True])
def test_the_tokens_of_workers_are_the_kernels(monkeypatch, schedule, block_table):
    """With Q = 0 a partial's lse is the logarithm of its tokens. Every sequence here is cut."""
    lengths = np.array([333, 250, 401], np.int32)
    shape = Shape("uneven", tuple(map(int, lengths)))
    case = Case("cpu", shape, page_size=1, block_table=block_table, schedule=schedule)
    scratch = np.full(case.call.scratch_bytes, 0xFF, np.uint8)
    monkeypatch.setattr(Call, "new_scratch", lambda _: scratch)
    indices = {"block_table": np.zeros((3, 401), np.int32), "kv_lens": lengths}
    if not block_table:
        indptr = np.cumsum([0, *lengths], dtype=np.int32)
        indices = {"kv_indptr": indptr, "kv_indices": np.zeros(indptr[-1], np.int32)}
    q, kv = np.zeros((3, 16, 576), "bfloat16"), np.zeros((1, 576), "bfloat16")
    mla_jit.decode(q, kv, **indices, schedule=schedule, target="cpu")

    lse = scratch.view(np.float32)[-(scratch.size // 4 // 513) :: 16]
    tokens = np.nan_to_num(np.exp(lse)).round()
    if "splits" in schedule:
        assert case.tokens_of_workers() == tokens.reshape(-1, 3).T.ravel().tolist()
    else:
        assert case.tokens_of_workers() == tokens.reshape(2, -1).sum(axis=0).tolist()


def test_idle_units_are_seen(report):
    launch = report("--shape", "2x256", "--schedule", "tile=32,splits=2")["launch"]
    assert (launch["busy_units"], launch["possible_units"], launch["units"]) == (4, 16, 256)


@pytest.mark.parametrize(
    "call",
    [
        "--shape 65536x16k --format mxfp4",
        "--shape ragged --pages 64 --block-table --format packed",
        "--shape 3x100x5x3 --pages 48 --format fp16 --capped",
        "--shape 4096x1k --deterministic --format fp8_fnuz --q-dtype float8_e4m3fnuz",
    ],
)
def test_any_call_has_a_report(report, call):
    bound_by = report(*call.split())["model"]["bound_by"]
    assert bound_by in ("matrix", "vector", "lds", "issue", "memory")


def test_the_reduce_has_resources_and_no_main_loop(report):
    found = report("--shape", "4x8k", "--stage", "reduce")
    assert found["resources"]["vgprs"] > 0
    assert found["entry"]["instructions"] > 0
    assert "loop" not in found


def test_one_report_for_each_shape_format_and_schedule(inspect):
    call = "--json --shape 4x8k 32x8k --format bf16 fp8 --schedule stages=2 --schedule stages=3"
    reports = json.loads(inspect(*call.split(), "--stage", "reduce"))
    assert len({(r["shape"], r["format"], r["schedule"]["stages"]) for r in reports}) == 8


def test_the_listed_layouts_name_their_lines_and_can_be_drawn(inspect):
    listed = inspect("--show", "layouts")
    number, tile, lines = re.search(
        r"(\d+)  shared +(tensor<\d+x512xbf16.*)\n +decode.mlir:(\S+)", listed
    ).groups()
    source = (KERNELS / "decode.mlir").read_text().splitlines()
    assert any("mla.load" in source[int(line) - 1] for line in lines.split(","))
    assert inspect("--layout", number) == inspect("--layout", tile)
    for each in re.findall("tensor<.*", listed):
        assert inspect("--layout", each).startswith(each)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("--target cpu", "the cpu target has only IR and assembly"),
        ("--target cpu --show layouts", "the cpu target has no layouts"),
        ("--ir nothing", "no pass is called 'nothing'; the pipeline runs mla-link-imports"),
        ("--stage plan", "256x8k needs no plan kernel"),
        ("--shape 4x8k --stage reduce --show loop", "no loop with matrix instructions"),
        ("--target sm_90 --show entry", "expected the decode or reduce stage on an AMD target"),
        ("--shape leaderboard --show asm", "make 8 calls; expected one"),
        ("--layout 0", "--layout is 0; expected 1 to"),
        ("--block-table", "expected --pages SIZE too"),
        ("--schedule tiles=4", "schedule has the field 'tiles'"),
        ("--kernel missing.mlir", "there is no file missing.mlir"),
        ("--shape 65536x16384k", "slots; expected at most"),
    ],
)
def test_errors(inspect, call, message):
    assert message in inspect(*call.split(), status=1)


def test_a_reader_that_stops_early_is_no_error():
    command = [sys.executable, "-m", "mla_jit", "inspect", "--show", "llvm"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
