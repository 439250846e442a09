"""The rules of `mla-jit inspect`'s model of a wave's own time, and of fetches of the cache."""

import numpy as np
import pytest

import mla_jit
from mla_jit._runtime.source import KERNELS
from mla_jit._tools.geometry import Geometry
from mla_jit._tools.inspect import amd, fetches, timing
from mla_jit._tools.inspect.case import Case
from mla_jit._tools.shapes import Shape

# On gfx950 the LDS takes 4 cycles to move this read's bytes, and 8 for the write's.
READ = "ds_read_b128 v[0:3], v4"
WRITE = "ds_write_b128 v4, v[0:3]"
MFMA = "v_mfma_f32_16x16x32_bf16 v[0:3], v[4:7], v[8:11], v[0:3]"
ADD = "v_add_f32_e32 v0, v1, v2"
LATENCY = timing.LDS_LATENCY


def wait(count):
    return f"s_waitcnt lgkmcnt({count})"


def waits_in(*lines):
    return timing.lds_waits(list(amd.listing("\n".join(lines))), amd.MACHINES["gfx950"])


def test_an_instruction_takes_a_slot_and_a_nop_as_many_more_as_it_names():
    listing = amd.listing("\n".join([ADD, MFMA, wait(0), "s_nop 0", "s_nop 7"]))
    assert list(map(timing.slots, listing)) == [1, 1, 1, 1, 8]


@pytest.mark.parametrize(
    ("lines", "ahead"),
    [
        ([READ, wait(0), READ, wait(0)], [0, 0]),
        ([READ, READ, READ, wait(2), wait(1), READ, wait(0)], [2, 1, 0]),
        # A wait that lands no read is not one for a read.
        ([READ, wait(1), wait(0), wait(0), WRITE, wait(0), "s_waitcnt vmcnt(0)"], [0]),
        # A write takes a place in the queue. A copy takes none.
        ([READ, READ, WRITE, wait(2), wait(0)], [1, 0]),
        ([READ, READ, "global_load_lds_dword v[2:3], off", wait(1), wait(0)], [1, 0]),
        # Reads stay in flight from one trip to the next.
        ([wait(12), READ], [12]),
    ],
)
def test_reads_ahead(lines, ahead):
    assert waits_in(*lines).reads_ahead == ahead


@pytest.mark.parametrize(
    ("lines", "stalls"),
    [
        # The read's own slot passes while its bytes move.
        ([READ, wait(0)], [LATENCY]),
        ([READ, ADD, "s_nop 1", wait(0)], [LATENCY - 12]),
        ([READ, *[ADD] * (LATENCY // 4), wait(0)], []),
        # The second MFMA issues 16 cycles after the first.
        ([READ, MFMA, MFMA, wait(0)], [LATENCY - 20]),
        # Latencies overlap, and bytes move one access after another.
        ([READ, READ, wait(1), wait(0)], [LATENCY - 4]),
        ([WRITE, WRITE, wait(0)], [LATENCY + 8]),
        ([wait(0), *[ADD] * 20, READ], [LATENCY]),
        ([wait(1), *[ADD] * 20, READ], []),
    ],
)
def test_stalls(lines, stalls):
    assert [cycles for _, cycles in waits_in(*lines).stalls] == stalls


def test_a_last_short_group_of_workers_is_filled_up():
    workers, tiles = fetches.own_tiles(5, 2, {"dies": "3"})
    assert workers.tolist() == [0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5]
    assert tiles.tolist() == [0, 0, 0, 1, 1, 1] * 2


@pytest.mark.parametrize(
    ("tokens", "tiles", "kv_heads", "params", "times"),
    [
        ([5] * 16, 1, 1, {}, 1),
        ([5] * 16, 4, 1, {}, 4),
        ([5] * 16, 16, 1, {}, 8),
        ([5] * 16, 4, 1, {"dies": "8"}, 1),
        # Different KV heads share no bytes.
        ([5] * 16, 4, 2, {}, 2),
        ([5] * 8 + [10] * 4, 4, 1, {"dies": "8"}, 1),
    ],
)
def test_fetches_from_memory(tokens, tiles, kv_heads, params, times):
    assert fetches.from_memory(tokens, tiles, kv_heads, params, 8) == times


OWN_TILE = """
!out = !mla.view<1, i32>
func.func private @own_tile() -> (i32, i32, i32) attributes {mla.from = "rows.mlir"}
func.func @own(%workers: !out, %kv_heads: !out, %first_rows: !out) {
  %program = mla.program_id 0
  %worker, %kv_head, %first_row = func.call @own_tile() : () -> (i32, i32, i32)
  mla.store %worker, %workers[%program] : i32 -> !out[i32]
  mla.store %kv_head, %kv_heads[%program] : i32 -> !out[i32]
  mla.store %first_row, %first_rows[%program] : i32 -> !out[i32]
  return
}
"""


@pytest.mark.parametrize(("workers", "kv_heads"), [(11, 1), (16, 2)])
def test_the_tiles_of_programs_are_the_kernels(tmp_path, workers, kv_heads):
    schedule, geometry = {"rows": 16, "workers": workers}, Geometry(kv_heads=kv_heads)
    case = Case("gfx950", Shape("wide", (999,) * 4, 64), schedule=schedule, geometry=geometry)
    params = dict(case.variant("decode").params)
    rows = (KERNELS / "rows.mlir").read_text()
    (tmp_path / "rows.mlir").write_text(rows)
    (tmp_path / "own.mlir").write_text(OWN_TILE)
    used = {name: value for name, value in params.items() if f'mla.param "{name}"' in rows}
    found = np.zeros((3, case.launch("decode").programs), np.int32)
    mla_jit.compile(tmp_path / "own.mlir", target="cpu", **used).launch(found.shape[1], *found)

    reader, nth = fetches.own_tiles(workers * kv_heads, case.row_tiles // kv_heads, params)
    worker, kv_head = np.divmod(reader, kv_heads)
    np.testing.assert_array_equal(found, [worker, kv_head, 16 * nth])
