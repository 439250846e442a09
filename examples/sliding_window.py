"""Turns MLA decode into sliding-window attention by editing a copy of the kernel.

docs/tutorial.md explains the edits. Usage: sliding_window.py [TARGET]
"""

import sys
import tempfile

import numpy as np

import mla_jit

WINDOW = 100

SKIP_OLD_TILES = """\
%window = arith.constant 100 : i32
    %newest_of_first = arith.subi %length, %queries : i32
    %too_old_for_all = arith.subi %newest_of_first, %window : i32
    %oldest_of_first = arith.addi %too_old_for_all, %c1 : i32
    %window_begin = arith.maxsi %begin, %oldest_of_first : i32
    """
HIDE_OLD_ROWS = """\
%window_r = mla.splat %window : !row_i32
      %too_old_r = arith.subi %last_seen, %window_r : !row_i32
      %too_old_s = mla.broadcast %too_old_r along 1 : !row_i32 to !places
      %key_place = mla.broadcast %place along 0 : !kv_i32 to !places
      %expired = arith.cmpi sle, %key_place, %too_old_s : !places
      %weightless = mla.splat %minus_inf : !scores
      %recent = arith.select %expired, %weightless, %visible : !mask, !scores
      """
EDITS = {
    "%level0 = ": SKIP_OLD_TILES + "%level0 = ",
    "scf.for %at = %begin ": "scf.for %at = %window_begin ",
    "%weights, %level2": HIDE_OLD_ROWS + "%weights, %level2",
    "mla.online_softmax %visible": "mla.online_softmax %recent",
}


def main(target: str = "cpu") -> None:
    rng = np.random.default_rng(0)
    lengths, queries = [700, 60], 2
    q = rng.standard_normal((len(lengths) * queries, 16, 576)).astype("bfloat16")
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
        out = mla_jit.decode(q, kv, kv_indptr=kv_indptr, kernel=kernel, target=target)

    errors = []
    for token in range(len(q)):
        seq, query = divmod(token, queries)
        end = kv_indptr[seq + 1] - queries + query + 1
        rows = kv[max(kv_indptr[seq], end - WINDOW) : end].astype(float)
        weights = np.exp(q[token].astype(float) @ rows.T / 576**0.5)
        expected = weights @ rows[:, :512] / weights.sum(axis=1, keepdims=True)
        errors.append(np.linalg.norm(out[token] - expected) / np.linalg.norm(expected))
    print(f"error against a window of {WINDOW} in float64: {np.max(errors):.1e}")
    if not np.max(errors) < 8e-3:
        raise SystemExit("the error is over the bound of 8e-3")


if __name__ == "__main__":
    main(*sys.argv[1:])
