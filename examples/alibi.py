"""Adds ALiBi's position bias to MLA decode by editing a copy of the kernel.

docs/tutorial.md explains the edits. Usage: alibi.py [TARGET]
"""

import sys
import tempfile

import numpy as np

import mla_jit

HEADS = 16

TYPES = """\
!kv_f32 = tensor<?xf32, ["tile"]>
"""
FOR_EACH_ROW = """\
%heads = mla.param "heads" : i32
  %heads_f = arith.sitofp %heads : i32 to f32
  %minus_8 = arith.constant -8.0 : f32
  %step = arith.divf %minus_8, %heads_f : f32
  %step_r = mla.splat %step : !row
  %head_f = arith.sitofp %head : !row_i32 to !row
  %exponent = math.fma %head_f, %step_r, %step_r : !row
  %slope = math.exp2 %exponent : !row
  %log2e = arith.constant 1.44269504 : f32
  %log2e_r = mla.splat %log2e : !row
  %slope_log2 = arith.mulf %slope, %log2e_r : !row
  %query_f = arith.sitofp %query : !row_i32 to !row
  %first_query = arith.subi %length, %queries : i32
  """
FOR_EACH_TILE = """\
%start = arith.subi %at, %first_query : i32
    %key = mla.range %start : !kv_i32
    %key_f = arith.sitofp %key : !kv_i32 to !kv_f32
    %key_s = mla.broadcast %key_f along 0 : !kv_f32 to !scores
    %query_s = mla.broadcast %query_f along 1 : !row to !scores
    %slope_s = mla.broadcast %slope_log2 along 1 : !row to !scores
    %distance = arith.subf %key_s, %query_s : !scores
    %biased = math.fma %slope_s, %distance, %scores : !scores
    """
EDITS = {
    "!q = ": TYPES + "!q = ",
    "%result:3 = ": FOR_EACH_ROW + "%result:3 = ",
    "%visible = func.call @hide(%scores": FOR_EACH_TILE + "%visible = func.call @hide(%biased",
}


def main(target: str = "cpu") -> None:
    rng = np.random.default_rng(0)
    lengths, queries = [700, 60], 2
    q = rng.standard_normal((len(lengths) * queries, HEADS, 576)).astype("bfloat16")
    kv = rng.standard_normal((sum(lengths), 576)).astype("bfloat16")
    kv_indptr = np.cumsum([0, *lengths], dtype=np.int32)

    with tempfile.TemporaryDirectory() as folder:
        kernel = mla_jit.copy_kernels(folder)
        text = kernel.read_text()
        for old, new in EDITS.items():
            if text.count(old) != 1:
                raise SystemExit(f"expected {old!r} once in the kernel")
            text = text.replace(old, new)
        kernel.write_text(text)
        out, lse = mla_jit.decode(
            q, kv, kv_indptr=kv_indptr, return_lse=True, kernel=kernel, target=target
        )

    slopes = 2 ** (-8 * np.arange(1, HEADS + 1) / HEADS)
    errors = []
    for token in range(len(q)):
        seq, query = divmod(token, queries)
        rows = kv[kv_indptr[seq] : kv_indptr[seq + 1] - queries + query + 1].astype(float)
        bias = np.outer(slopes, np.arange(1 - len(rows), 1))
        weights = np.exp(q[token].astype(float) @ rows.T / 576**0.5 + bias)
        expected = weights @ rows[:, :512] / weights.sum(axis=1, keepdims=True)
        errors.append(np.linalg.norm(out[token] - expected) / np.linalg.norm(expected))
        np.testing.assert_allclose(lse[token], np.log(weights.sum(axis=1)), atol=1e-3)
    print(f"error against ALiBi in float64: {np.max(errors):.1e}")
    if not np.max(errors) < 8e-3:
        raise SystemExit("the error is over the bound of 8e-3")


if __name__ == "__main__":
    main(*sys.argv[1:])
