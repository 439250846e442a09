"""Seeded random calls against float64.

A seed draws what the kernel is compiled for, and then several batches that share that kernel.
MLA_TEST_SEEDS=100 draws more.
"""

import os

import numpy as np
import pytest
from attention import ADDRESSING, KV_FORMATS, Q_FORMATS, as_pair, padded, random_call

SEEDS = range(int(os.environ.get("MLA_TEST_SEEDS", "8")))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_kernel(rng):
    return {
        "heads": pick(rng, [int(rng.integers(1, 33)), 16, 48, int(rng.integers(33, 129))]),
        "q_format": pick(rng, Q_FORMATS),
        "kv_format": pick(rng, KV_FORMATS),
        "page_size": pick(rng, [1, 2, 16, 64, 256, int(rng.integers(3, 100))]),
        "addressing": pick(rng, ADDRESSING),
        "causal": pick(rng, [True, True, False]),
        "logit_cap": pick(rng, [None, None, 5.0]),
        "splits": pick(rng, [None, None, int(rng.integers(1, 9))]),
    }


def draw_call(rng, kernel, q_len, ragged):
    batch = rng.integers(1, 5)
    lengths = (np.exp(rng.uniform(0, 6, batch)).astype(int) - 1).tolist()
    # Results must fit float16 if q is float16.
    reach = 8 if "fp16" in (kernel["q_format"], kernel["kv_format"]) else 40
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
    for name in ("q", "kv"):
        if call[name].shape[-1] != 656 and rng.random() < 0.5:
            call[name] = tuple(padded(part, rng) for part in as_pair(call[name]))
        elif rng.random() < 0.5:
            call[name] = padded(call[name], rng)
    return call


@pytest.mark.parametrize("seed", SEEDS)
def test_random_calls(place, seed):
    rng = np.random.default_rng(seed)
    kernel = draw_kernel(rng)
    q_len, ragged = pick(rng, [1, 2, int(rng.integers(1, 9))]), rng.random() < 0.4
    for _ in range(4):
        place.check(**draw_call(rng, kernel, q_len, ragged))
