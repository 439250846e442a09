"""Seeded random calls against float64.

A seed draws what the kernel is compiled for, and then several batches that share that kernel.
MLA_TEST_SEEDS=100 draws more.
"""

import os
import re

import numpy as np
import pytest
import records
from attention import (
    ADDRESSING,
    KV_FORMATS,
    Q_FORMATS,
    as_pair,
    in_groups,
    in_int64,
    padded,
    random_call,
    random_extra,
    reference,
)
from nvidia_tools import assemble, decode_kernel

SEEDS = range(int(os.environ.get("MLA_TEST_SEEDS", "8")))


@pytest.fixture(params=SEEDS)
def seed(request):
    if request.param % 4:
        request.getfixturevalue("wide_tiles")
    return request.param


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_pages(rng):
    return {
        "page_size": pick(rng, [1, 2, 16, 64, 256, int(rng.integers(3, 100))]),
        "addressing": pick(rng, ADDRESSING),
    }


def draw_kernel(rng):
    return {
        "heads": pick(rng, [int(rng.integers(1, 33)), 16, 48, int(rng.integers(33, 129))]),
        "q_format": pick(rng, Q_FORMATS),
        "kv_format": pick(rng, KV_FORMATS),
        **draw_pages(rng),
        "causal": pick(rng, [True, True, False]),
        "logit_cap": pick(rng, [None, None, 5.0]),
        "splits": pick(rng, [None, None, int(rng.integers(1, 9))]),
    }


def draw_lengths(rng, batch):
    return (np.exp(rng.uniform(0, 6, batch)).astype(int) - 1).tolist()


def draw_call(rng, kernel, q_len, ragged, reach, extra=None):
    """Magnitudes are within 2^reach of 1. `extra` has the options of a second cache."""
    batch = rng.integers(1, 5)
    lengths = draw_lengths(rng, batch)
    q_magnitude, kv_magnitude = np.exp2(rng.uniform(-reach, reach, 2)).tolist()
    call = random_call(
        lengths,
        q_lens=rng.integers(0, q_len + 1, batch).tolist() if ragged else q_len,
        max_q_len=q_len,
        holes=pick(rng, [0, 0.1, 0.9]),
        q_magnitude=q_magnitude,
        kv_magnitude=kv_magnitude,
        sm_scale=2 ** rng.uniform(-8, 2) / (q_magnitude * kv_magnitude),
        seed=rng.integers(1 << 30),
        **kernel,
    )
    if extra:
        own = {"holes": pick(rng, [0, 0.3]), "kv_magnitude": kv_magnitude * 2 ** rng.uniform(-2, 2)}
        call["extra"] = random_extra(draw_lengths(rng, batch), **own, **extra)
    return call


def test_random_calls(place, seed):
    rng = np.random.default_rng(seed)
    kernel = draw_kernel(rng)
    q_len, ragged = pick(rng, [1, 2, int(rng.integers(1, 9))]), rng.random() < 0.4
    # Results must fit float16 if q is float16.
    reach = 8 if "fp16" in (kernel["q_format"], kernel["kv_format"]) else 40
    for _ in range(4):
        call = draw_call(rng, kernel, q_len, ragged, reach)
        for name in ("q", "kv"):
            if call[name].shape[-1] != 656 and rng.random() < 0.5:
                call[name] = tuple(padded(part, rng) for part in as_pair(call[name]))
            elif rng.random() < 0.5:
                call[name] = padded(call[name], rng)
        place.check(**call)


def draw_geometry(rng):
    """The options of the call, and those of a second cache or None."""
    kv_format = pick(rng, [pick(rng, records.NAMES), records.random_format(rng)])
    width = records.width_of(kv_format, 32 * int(rng.integers(2, 35)))
    kv_heads = pick(rng, [1, 1, int(rng.integers(2, 5))])
    shared = {"width": width, "kv_heads": kv_heads}
    kernel = draw_kernel(rng) | shared
    kernel |= {
        "heads": kv_heads * pick(rng, [16, int(rng.integers(1, 33))]),
        "kv_format": kv_format,
        "v_width": pick(rng, [None, width, 32 * int(rng.integers(1, width // 32 + 1))]),
        "window": pick(rng, [None, int(rng.integers(1, 200))]),
        "deterministic": pick(rng, [False, False, True]),
        "schedule": pick(rng, [None, None, {"fused": True}]),
    }
    named = [name for name in records.NAMES if records.width_of(name, width) == width]
    second = pick(rng, [kv_format, pick(rng, named), records.random_format(rng, width)])
    return kernel, pick(rng, [None, {"kv_format": second, **shared, **draw_pages(rng)}])


def draw_sinks(rng, call):
    """Near each head's least lse, so that they count, but shrink no result out of its type."""
    lse = reference(call)[1]
    least = np.min(lse, axis=0, initial=1e4, where=np.isfinite(lse))
    return (least + rng.uniform(-2, 2, len(least))).astype(np.float32)


def geometry_calls(seed):
    rng = np.random.default_rng(seed)
    kernel, extra = draw_geometry(rng)
    q_len = pick(rng, [1, int(rng.integers(2, 9)), int(rng.integers(9, 41))])
    queries = pick(rng, ["flat", "ragged", "grouped"])
    has_sinks, is_int64 = rng.random(2) < 0.4
    for _ in range(2):
        call = draw_call(rng, kernel, q_len, queries == "ragged", 4, extra)
        if has_sinks:
            call["sinks"] = draw_sinks(rng, call)
        if queries == "grouped":
            call = in_groups(call)
        yield in_int64(call) if is_int64 else call


def test_random_geometries(place, seed):
    for call in geometry_calls(seed):
        place.check(**call)


def test_ptxas_gives_hinted_copies_a_descriptor(seed, tmp_path):
    """Before 13.4 it does not if it adds a uniform register to the destination, as seed 6 shows."""
    call = next(geometry_calls(seed))
    call["schedule"] = {**(call["schedule"] or {}), "nontemporal": True}
    sass = assemble(decode_kernel(call, "sm_90"), "sm_90a", tmp_path).sass
    assert "EXIT" in sass
    assert not re.findall(r"LDGSTS\S*\.128 .*(?:\+UR|desc\[UR\d*[13579]\])", sass)
