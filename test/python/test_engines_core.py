"""What the engines' back ends share: plans, graphs, the warm-up and the check at start-up.

test/engines has the tests that need vLLM or SGLang.
"""

import dataclasses
import math

import attention
import numpy as np
import pytest
import records
import torch
from places import CUDA_PLACES, TORCH_PLACES

from mla_jit._runtime import cache
from mla_jit.engines import _decoder, _startup
from mla_jit.engines._decoder import Decoder
from mla_jit.engines._workload import Cache, Listing, Rows, Unserved, Workload

LAYERS, BATCH, PAGE = 3, 6, 64
DENSE = {"cache": Cache("bf16", PAGE, Listing.PAGES, 4096)}
WORKLOADS = {
    "dense": DENSE,
    "fp8 drafts": {"cache": Cache("fp8", PAGE, Listing.PAGES, 4096), "q_lens": (3,)},
    "packed list": {"cache": Cache("bf16", 1, Listing.PACKED_SLOTS, 2048, torch.int64)},
    "sparse": {"cache": Cache("packed", 1, Listing.SLOTS, 2048), "heads": 64},
    "v4": {
        "cache": Cache("v4", PAGE, Listing.SLOTS, 128),
        "extra": Cache("v4", 2, Listing.SLOTS, 512),
        "width": 512,
        "has_sinks": True,
    },
    "invariant": DENSE | {"deterministic": True},
}


def workload_on(place, **fields):
    usual = {"dtype": torch.bfloat16, "heads": 16, "width": 576, "v_width": 512, "max_batch": 64}
    return Workload(
        kind="test", device=torch.empty(0, device=place.device).device, **usual | fields
    )


class Pool:
    """Each layer's cache, and index arrays that keep their addresses, as a graph's do."""

    def __init__(self, place, cache, width, rng):
        self.place, self.cache, self.rng = place, cache, rng
        self.unit = cache.page_size if cache.listing is Listing.PAGES else 1
        self.room = cache.tokens // self.unit
        shape = LAYERS, cache.tokens // cache.page_size, cache.page_size, width
        stored = [records.make_cache(each, cache.kv_format) for each in rng.normal(size=shape)]
        self.layers = [{"kv": kv, "kv_scale": scale} for kv, scale in stored]
        self.placed = [place.put(layer) for layer in self.layers]
        self.arrays = place.put(self._draw())

    def _draw(self):
        lengths = self.rng.integers(self.cache.tokens + 1, size=BATCH) >> self.rng.permutation(
            BATCH
        )
        lengths[self.rng.integers(BATCH)] = 0
        dtype = str(self.cache.list_dtype).removeprefix("torch.")
        table = self.rng.integers(self.room, size=(BATCH, self.room), dtype=dtype)
        self.indices = {"block_table": table, "kv_lens": attention.ints(lengths)}
        if self.cache.listing is Listing.PACKED_SLOTS:
            self.indices = {"kv_indptr": attention.bounds(lengths), "kv_indices": table.ravel()}
        return self.indices

    def advance(self):
        for name, values in self._draw().items():
            self.place.write(self.arrays[name], values)

    def rows(self, layer):
        return Rows(self.placed[layer]["kv"], **self.arrays)

    def call(self, layer):
        form = {"kv_format": self.cache.kv_format, "indices_are_slots": self.unit == 1}
        return self.layers[layer] | self.indices | form


class Model:
    def __init__(self, place, workload):
        rng = np.random.default_rng(0)
        self.place, self.decoder = place, Decoder(workload)
        caches = filter(None, (workload.cache, workload.extra))
        self.pools = [Pool(place, each, workload.width, rng) for each in caches]
        shape = LAYERS, BATCH * workload.q_lens[0], workload.heads, workload.width
        self.q = rng.normal(size=shape).astype("bfloat16")
        self.sinks = rng.normal(size=workload.heads).astype("f4") if workload.has_sinks else None
        self._q, self._sinks = place.put((self.q, self.sinks))

    def step(self, metadata):
        own, *extra = self.pools
        return [
            self.decoder.run(
                metadata,
                layer,
                self._q[layer],
                own.rows(layer),
                0.07,
                kv_scale=own.placed[layer]["kv_scale"],
                sinks=self._sinks,
                extra=extra[0].rows(layer) if extra else None,
                return_lse=True,
            )
            for layer in range(LAYERS)
        ]

    def advance(self):
        for pool in self.pools:
            pool.advance()

    def check(self, results):
        own, *extra = self.pools
        for layer, (out, lse) in enumerate(results):
            call = own.call(layer) | {"q": self.q[layer], "sm_scale": 0.07, "sinks": self.sinks}
            if extra:
                call["extra"] = extra[0].call(layer)
            attention.assert_close(self.place.get(out), self.place.get(lse), call)


def captured(step):
    """As the engines do it: a rehearsal, then a capture, with the same metadata."""
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = step()

    def replay():
        for out, lse in results:
            out.fill_(math.nan), lse.fill_(math.nan)
        graph.replay()
        return results

    return replay


@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.parametrize("place", TORCH_PLACES, ids=str)
def test_a_step_is_replayed_with_changing_lengths(place, name):
    """From a graph on a GPU, and by running it again on the CPU. Nothing compiles meanwhile."""
    workload = workload_on(
        place, **WORKLOADS[name], max_batch=64 if place in CUDA_PLACES else BATCH
    )
    assert "test decode" in _startup.start(workload)
    kernels = set(cache._kernels)
    model, metadata = Model(place, workload), object()

    def step():
        return model.step(metadata)

    replay = captured(step) if place in CUDA_PLACES else step
    for _ in range(3):
        model.advance()
        model.check(replay())
        # An engine runs other steps between two replays.
        model.advance()
        model.check(model.step(object())[:1])
    assert set(cache._kernels) == kernels


@pytest.mark.parametrize("place", TORCH_PLACES, ids=str)
def test_no_batch_size_or_table_width_compiles_after_the_start(place):
    workload = workload_on(place, **DENSE)
    _startup.start(workload)
    kernels, decoder = set(cache._kernels), Decoder(workload)
    kv = torch.ones(1, PAGE, 576, dtype=torch.bfloat16, device=place.device)
    for batch in range(1, workload.max_batch + 1):
        table = torch.zeros(batch, batch * 7 % 64 + 1, dtype=torch.int32, device=place.device)
        rows = Rows(kv, block_table=table, kv_lens=table[:, 0] + 5)
        out, _ = decoder.run(rows, 0, kv.new_ones(batch, 16, 576), rows, 0.1)
        assert (out == 1).all()
    assert set(cache._kernels) == kernels


@pytest.mark.parametrize("place", TORCH_PLACES, ids=str)
def test_one_plan_serves_all_layers(place, monkeypatch):
    model, launched = Model(place, workload_on(place, **DENSE)), []
    launch = _decoder.run

    def counted(prepared, values, framework):
        launched.append("planning" if values[0] is None else "layer")
        launch(prepared, values, framework)

    monkeypatch.setattr(_decoder, "run", counted)
    model.step(object())
    model.step(object())
    assert launched == ["planning", *["layer"] * LAYERS] * 2


@pytest.mark.parametrize("place", TORCH_PLACES, ids=str)
def test_an_invariant_sequence_has_the_same_bits_alone(place):
    model = Model(place, workload_on(place, **WORKLOADS["invariant"]))
    rows = model.pools[0].rows(0)
    together, _ = model.step(object())[0]
    for seq in range(BATCH):
        own = slice(seq, seq + 1)
        alone = Rows(rows.kv, block_table=rows.block_table[own], kv_lens=rows.kv_lens[own])
        out, _ = model.decoder.run(alone, 0, model._q[0, own], alone, 0.07)
        assert torch.equal(out, together[own])


@pytest.fixture
def workload():
    _startup._outcome.cache_clear()
    yield workload_on(TORCH_PLACES[0], **DENSE, max_batch=4)
    _startup._outcome.cache_clear()


@pytest.mark.parametrize("result", [0, 1], ids=["out", "lse"])
@pytest.mark.parametrize("factor", [1.02, math.nan])
def test_the_check_finds_one_wrong_row(workload, result, factor, monkeypatch):
    run = Decoder.run

    def spoiled(*arguments, **named):
        results = run(*arguments, **named)
        results[result][0, 3] *= factor
        return results

    monkeypatch.setattr(Decoder, "run", spoiled)
    with pytest.raises(Unserved, match="the kernels for cpu fail their check"):
        _startup.start(workload)


def test_a_shape_that_is_refused_gives_its_reason(workload):
    with pytest.raises(Unserved, match="256"):
        _startup.start(dataclasses.replace(workload, heads=256))


def test_the_start_ignores_and_keeps_the_state_in_which_engines_make_models(workload):
    state = torch.get_rng_state()
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.device("meta"):
            line = _startup.running_line({workload: [4, 0, 1, 2, 7, 8]})
    finally:
        torch.set_default_dtype(torch.float32)
    assert "runs test decode on cpu (16 heads, bf16 cache" in line
    assert line.endswith("for layers 0-2, 4, 7-8")
    assert torch.equal(state, torch.get_rng_state())
