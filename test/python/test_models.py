"""The attention of each model in use, and each named record, against float64."""

import numpy as np
import pytest
import records
from attention import as_pair, in_groups, random_call, random_extra

pytestmark = pytest.mark.usefixtures("wide_tiles")

DENSE = {"addressing": "table", "page_size": 64}
# A sparse model lists the slots of each query token, and pads with -1.
SPARSE = {"addressing": "slots", "page_size": 64, "holes": 0.1}


def sinks(heads):
    return np.random.default_rng(heads).normal(4, 2, heads).astype(np.float32)


def deepseek_v4(heads, kv_format):
    extra = random_extra([512, 37], kv_format=kv_format, **SPARSE)
    window = {"addressing": "table", "page_size": 256, "window": 128}
    options = {"kv_format": kv_format, "sinks": sinks(heads), "extra": extra}
    return in_groups(random_call([300, 90], heads=heads, **window, **options))


def with_rope(latent, rope, heads, **options):
    call = random_call([700, 45], heads=heads, width=latent + rope, **DENSE, **options)
    return call | {"q": as_pair(call["q"], latent)}


MODELS = {
    "deepseek-v3": lambda: random_call([200, 17], heads=128, **DENSE),
    "deepseek-v3-draft-16": lambda: random_call([150, 16], q_lens=16, kv_format="fp8", **DENSE),
    "glm-4.7-flash-draft-8": lambda: random_call([150, 9], heads=20, q_lens=8, **DENSE),
    "kimi-k3": lambda: random_call([200, 17], heads=96, **DENSE),
    "deepseek-v3.2": lambda: random_call([2048], heads=128, kv_format="packed", **SPARSE),
    "glm-5": lambda: random_call([2048], heads=64, **SPARSE),
    "hy4-sparse": lambda: random_call([2048], heads=32, sinks=sinks(32), **SPARSE),
    "hy4-window": lambda: random_call([900, 70], heads=64, sinks=sinks(64), window=512, **DENSE),
    "deepseek-v4": lambda: deepseek_v4(64, "v4"),
    "deepseek-v4.1": lambda: deepseek_v4(128, "v41"),
    "deepseek-v4.1-fp4": lambda: deepseek_v4(64, "v41_fp4_planar"),
    "glm-5.3-flash": lambda: random_call([2048], heads=64, width=512, **SPARSE),
    "glm-5.3-flash-fp8": lambda: random_call([600], heads=64, kv_format="packed_no_rope", **SPARSE),
    "mistral-small-4": lambda: with_rope(256, 64, heads=32),
    "minicpm3": lambda: with_rope(256, 32, heads=40),
    "a.x-k2": lambda: with_rope(128, 32, heads=32),
    "dots3": lambda: with_rope(1024, 64, heads=64, window=512),
}


@pytest.mark.parametrize("model", MODELS)
def test_model(place, model):
    place.check(**MODELS[model]())


@pytest.mark.parametrize("heads", [16, 64])
@pytest.mark.parametrize("kv_format", records.NAMES)
def test_record(place, kv_format, heads):
    addressing = DENSE if heads == 16 else SPARSE
    place.check(**random_call([150, 0, 33], heads=heads, kv_format=kv_format, **addressing))
