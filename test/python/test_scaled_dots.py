"""Attention over rows that come in pieces, each with its own type and block scales."""

import math
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from attention import random_call
from dot_kernels import Input, check
from places import GPU_TARGETS, HOST_PLACES, TARGETS

VALUES = ["f8E4M3FN", "f8E4M3FNUZ", "f8E5M2", "f4E2M1FN", "bf16", "f16"]
SCALES = ["f8E8M0FNU", "f8E4M3FN", "f32", "bf16", "f16"]


@dataclass
class Piece:
    width: int
    stored: str
    # The column of the row's scales for each block.
    order: list[int] | None = None
    first: int = 0


@dataclass
class Attention:
    pieces: list[Piece]
    scale_type: str = "f8E8M0FNU"
    scale_columns: int = 8
    rows: int = 16
    tokens: int = 16

    def _piece(self, k, step, nth, scales):
        piece = self.pieces[nth]
        tile = k.load(Input(f"kv{nth}", piece.stored, self.tokens, piece.width, piece.first), step)
        return k.scale(tile, scales, piece.order) if piece.order else tile

    def __call__(self, k):
        widths = [piece.width for piece in self.pieces]
        queries = [
            k.load(Input(f"q{nth}", "bf16", self.rows, width), k.first)
            for nth, width in enumerate(widths)
        ]

        def body(step, *sums):
            scales = k.load(Input("s", self.scale_type, self.tokens, self.scale_columns), step)
            tiles = [self._piece(k, step, nth, scales) for nth in range(len(widths))]
            scores = k.zeros(self.rows, self.tokens)
            for query, tile in zip(queries, tiles, strict=True):
                scores = k.dot(query, tile, scores, True)
            weights = k.shrink(scores)
            return [k.dot(weights, tile, c) for tile, c in zip(tiles, sums, strict=True)]

        return k.loop(body, *[k.zeros(self.rows, width) for width in widths])


def random_attention(rng, widths, rows, tokens):
    block = 16 << rng.randrange(4)
    pieces, used = [], 0
    for width in sorted(widths, reverse=True):
        blocks = max(1, width // block)
        order = list(range(used, used + blocks))
        if blocks >= 4 and rng.random() < 0.5:
            order = order[::2] + order[1::2]
        used += blocks
        pieces.append(Piece(width, rng.choice(VALUES), order, rng.choice([0, 32, 224])))
    pieces.append(Piece(rng.choice([32, 64]), "bf16"))
    return Attention(pieces, rng.choice(SCALES), 2 << (used - 1).bit_length(), rows, tokens)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dots.mlir"


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("scale_type", SCALES)
@pytest.mark.parametrize("stored", VALUES)
def test_each_type_with_each_type_of_scales(path, stored, scale_type, target):
    check(path, Attention([Piece(64, stored, [4, 6, 5, 7])], scale_type), target=target, warps=1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(4))
def test_random_pieces_and_schedule(path, seed, target):
    rng = random.Random(f"{target} {seed}")
    widths = rng.choices([32, 64, 128], k=rng.randint(1, 3))
    kernel = random_attention(rng, widths, rng.choice([16, 32]), rng.choice([16, 32]))
    schedule = {"warps": rng.choice([4, 8]), "k_warps": rng.choice([0, 1, 2, 4])}
    check(path, kernel, target=target, stages=rng.randint(1, 3), bulk=True, **schedule)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("order", [[5], [2, 2, 3, 3], [*range(0, 32, 2), *range(1, 32, 2)]])
def test_an_order_outside_a_dot(path, order, target):
    def kernel(k):
        scales = k.load(Input("s", "f32", 16, 32), k.first)
        return k.scale(k.load(Input("x", "f32", 16, 32), k.first), scales, order)

    check(path, kernel, target=target)


@pytest.mark.parametrize("stages", [2, 3])
@pytest.mark.parametrize("scale_columns", [8, 16])
def test_tma_takes_the_pieces_at_any_column_and_leaves_the_scales(path, scale_columns, stages):
    pieces = [
        Piece(256, "f8E4M3FN", [0, 1, 2, 3]),
        Piece(128, "f4E2M1FN", [4, 5], first=96),
        Piece(64, "bf16", first=264),
    ]
    attention = Attention(pieces, scale_columns=scale_columns, tokens=64)
    kernel = check(path, attention, target="sm_90", stages=stages, bulk=True)
    assert kernel.llvm_ir().count("byval") == len(pieces)


@pytest.mark.parametrize("place", HOST_PLACES, ids=str)
def test_packed_rows_with_any_scales_and_an_outlier_channel(place):
    """One channel is all of a row's size, so its roundings do not average out."""
    # The weight of all tokens but the first, and the outlier, lie just past ties of bf16.
    weight, outlier = (1 + 2**-8 + 2**-14) / 2, 1.1875 + 2**-8 + 2**-14
    call = random_call([16], kv_format="packed", sm_scale=-math.log(weight))
    call["q"][:] = np.arange(576) == 512
    latent = np.where(np.arange(512) == 200, 288, 2**-6).astype(ml_dtypes.float8_e4m3fn)
    rope = np.zeros((16, 64), ml_dtypes.bfloat16)
    rope[1:, 0] = -1
    rows = call["kv"][:16, 0]
    rows[:, :512] = latent.view(np.uint8)
    rows[:, 512:528] = np.float32([0.003, outlier / 288, 0.011, 0.007]).view(np.uint8)
    rows[:, 528:] = rope.view(np.uint8)
    place.check(**call)
