"""`mla_jit.merge`, against float64."""

import numpy as np
import pytest
from attention import padded

import mla_jit


def shards(parts, dtype, heads=12):
    rng = np.random.default_rng(parts)
    outs = rng.standard_normal((parts, 3, heads, 512)).astype(dtype)
    lses = (3 * rng.standard_normal((parts, 3, heads)) + 200).astype(np.float32)
    # Token 1 has only empty shards, and token 2 an empty first one.
    for empty in (np.s_[:, 1], np.s_[0, 2]):
        outs[empty], lses[empty] = np.nan, -np.inf
    return outs, lses


def expected(outs, lses):
    lse = np.logaddexp.reduce(lses.astype(float), axis=0)
    weights = np.exp(lses - np.where(np.isinf(lse), 0, lse))
    return (weights[..., None] * np.nan_to_num(outs.astype(float))).sum(axis=0), lse


@pytest.mark.parametrize("parts", [1, 2, 8, 37])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_merge(place, dtype, parts):
    outs, lses = shards(parts, dtype)
    out, lse = map(place.get, mla_jit.merge(*place.put((outs, lses)), target=place.target))
    wanted, wanted_lse = expected(outs, lses)
    assert out.dtype == dtype
    rounding = {"float32": 0, "bfloat16": 2**-8, "float16": 2**-11}[dtype]
    np.testing.assert_allclose(out.astype(float), wanted, rtol=rounding, atol=3e-4)
    np.testing.assert_allclose(lse, wanted_lse, atol=1e-3)


def test_strided_partials_into_another_type(place):
    rng = np.random.default_rng(0)
    outs, lses = shards(3, "float32")
    results = {"out": np.zeros((3, 12, 512), "bfloat16"), "lse": np.zeros((3, 12), np.float32)}
    results = {name: place.put(padded(array, rng)) for name, array in results.items()}
    mla_jit.merge(
        *place.put((padded(outs, rng), padded(lses, rng))), **results, target=place.target
    )
    wanted, wanted_lse = expected(outs, lses)
    np.testing.assert_allclose(place.get(results["out"]).astype(float), wanted, 2**-8, 3e-4)
    np.testing.assert_allclose(place.get(results["lse"]), wanted_lse, atol=1e-3)


def test_bad_arguments():
    outs, lses = shards(2, "float32")
    for arguments, message in (
        ((list(outs), lses), "outs is a list; expected a PyTorch"),
        ((outs[0], lses), r"outs has shape \(3, 12, 512\); expected \(parts, query tokens"),
        ((outs[:0], lses[:0]), "expected 1 to 1024 parts"),
        ((outs, lses[:1]), r"lses has shape \(1, 3, 12\); expected \(2, 3, 12\)"),
        ((outs, lses.astype(float)), "lses has dtype float64; expected float32"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            mla_jit.merge(*arguments)
