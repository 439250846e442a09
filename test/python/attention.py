"""Random decode calls, and their results in float64.

A call is a dictionary of `mla_jit.decode`'s arguments, in NumPy. The reference reads the stored
bytes itself and shares no code with the package.
"""

import itertools

import ml_dtypes
import numpy as np

from mla_jit import quantize

KV_FORMATS = ["bf16", "fp16", "fp8", "fp8_fnuz", "mxfp4", "packed"]
Q_FORMATS = KV_FORMATS[:4]
ADDRESSING = ["contiguous", "indices", "slots", "table"]
BOUND = 8e-3


def ints(values):
    return np.array(values, np.int32)


def bounds(counts):
    return ints([0, *itertools.accumulate(counts)])


def encode(values, form):
    """Returns the stored array and its scale."""
    if form in ("bf16", "fp16"):
        return values.astype({"bf16": "bfloat16", "fp16": "float16"}[form]), None
    if form == "packed":
        return quantize.packed_fp8(values), None
    if form == "mxfp4":
        return quantize.mxfp4(values)
    return quantize.fp8(values, encoding="e4m3fn" if form == "fp8" else "e4m3fnuz")


def values_of(stored, scale=None):
    """The rows that an array or a pair holds, as (rows, 576) in float64."""
    if isinstance(stored, tuple):
        stored = np.concatenate(stored, axis=-1)
    rows = np.ascontiguousarray(stored).reshape(-1, stored.shape[-1])
    if rows.shape[1] == 656:
        latent = rows[:, :512].view(ml_dtypes.float8_e4m3fn).astype(float)
        latent *= rows[:, 512:528].view(np.float32).astype(float).repeat(128, axis=1)
        return np.hstack([latent, rows[:, 528:].view(ml_dtypes.bfloat16).astype(float)])
    if rows.shape[1] == 288:
        codes = np.stack([rows & 15, rows >> 4], axis=-1).reshape(len(rows), 576)
        factors = scale[: len(rows), :18].view(ml_dtypes.float8_e8m0fnu).astype(float)
        return codes.view(ml_dtypes.float4_e2m1fn).astype(float) * factors.repeat(32, axis=1)
    return rows.astype(float) * (1.0 if scale is None else float(np.ravel(scale)[0]))


def _first(array):
    return array[0] if isinstance(array, tuple) else array


def blank_results(q):
    tokens, heads, _ = _first(q).shape
    dtype = "float16" if _first(q).dtype == np.float16 else "bfloat16"
    return {
        "out": np.full((tokens, heads, 512), np.nan, dtype),
        "lse": np.full((tokens, heads), np.nan, np.float32),
    }


def slots_of(call):
    """Each sequence's slots, in order. A negative one is never seen."""
    kv = _first(call["kv"])
    size = 1 if kv.ndim == 2 or call.get("indices_are_slots") else kv.shape[1]
    if "block_table" in call:
        lists = list(call["block_table"])
    else:
        pages = call.get("kv_indices", np.arange(call["kv_indptr"][-1]))
        lists = [pages[a:b] for a, b in itertools.pairwise(call["kv_indptr"])]
    lengths = call.get("kv_lens", [None] * len(lists))
    return [
        (pages.astype(np.int64)[:, None] * size + np.arange(size)).ravel()[:length]
        for pages, length in zip(lists, lengths, strict=True)
    ]


def reference(call):
    """Returns out, lse, and for each row the size that its error is measured against."""
    tokens, heads, _ = _first(call["q"]).shape
    with np.errstate(invalid="ignore"):
        q = values_of(call["q"], call.get("q_scale")).reshape(tokens, heads, 576)
        pool = values_of(call["kv"], call.get("kv_scale"))
    sequences = slots_of(call)
    q_bounds = call.get("qo_indptr", np.linspace(0, tokens, len(sequences) + 1).round().astype(int))
    out, lse = np.zeros((tokens, heads, 512)), np.full((tokens, heads), -np.inf)
    size = np.zeros((tokens, heads))
    for slots, (first, end) in zip(sequences, itertools.pairwise(q_bounds), strict=True):
        for token in range(first, end):
            hidden = end - 1 - token if call.get("causal", True) else 0
            seen = slots[: max(0, len(slots) - hidden)]
            keys = pool[seen[seen >= 0]]
            if not len(keys):
                continue
            scores = q[token] @ keys.T * call.get("sm_scale", 1 / 24)
            if cap := call.get("logit_cap"):
                scores = cap * np.tanh(scores / cap)
            lse[token] = np.logaddexp.reduce(scores, axis=1)
            weights = np.exp(scores - lse[token][:, None])
            out[token] = weights @ keys[:, :512]
            size[token] = np.sqrt(weights**2 @ (keys[:, :512] ** 2).sum(axis=1))
    return out, lse, np.maximum(size, np.linalg.norm(out, axis=-1))


def assert_close(out, lse, call):
    """The documented accuracy."""
    expected, expected_lse, size = reference(call)
    error = np.linalg.norm(out.astype(float) - expected, axis=-1)
    wrong = np.argwhere(~(error <= BOUND * size))
    assert not len(wrong), (
        f"{len(wrong)} of {error.size} rows are wrong; (token, head) {wrong[0]} "
        f"errs by {error[tuple(wrong[0])]:.3g} at a size of {size[tuple(wrong[0])]:.3g}"
    )
    if lse is not None:
        np.testing.assert_allclose(lse, expected_lse, rtol=1e-3, atol=1e-3, equal_nan=False)


def random_call(
    lengths,
    *,
    heads=16,
    q_lens=1,
    q_format="bf16",
    kv_format="bf16",
    page_size=1,
    addressing="contiguous",
    holes=0.0,
    q_magnitude=1.0,
    kv_magnitude=1.0,
    seed=0,
    **options,
):
    """Every slot that no sequence sees holds NaN. A list of `q_lens` gives qo_indptr."""
    rng = np.random.default_rng(seed)
    entry = 1 if addressing == "slots" else page_size
    counts = [-(-length // entry) for length in lengths]
    pages = -(-sum(counts) * entry // page_size) + 2
    listed = rng.permutation(pages * page_size // entry)[: sum(counts)]
    listed = ints(np.where(rng.random(len(listed)) < holes, -1, listed))

    call = dict(options)
    if addressing == "table":
        call["block_table"] = np.full((len(counts), max(counts) + 1), 2**30, np.int32)
        rows = np.split(listed, bounds(counts)[1:-1])
        for row, own in zip(call["block_table"], rows, strict=True):
            row[: len(own)] = own
    else:
        call["kv_indptr"] = bounds(counts)
    if addressing in ("indices", "slots"):
        call["kv_indices"] = listed
    if addressing == "slots":
        call["indices_are_slots"] = True
    if addressing == "table" or entry > 1:
        call["kv_lens"] = ints(lengths)

    if isinstance(q_lens, list):
        call |= {"qo_indptr": bounds(q_lens), "max_q_len": options.get("max_q_len", max(q_lens))}
    tokens = sum(q_lens) if isinstance(q_lens, list) else q_lens * len(lengths)
    q = rng.standard_normal((tokens, heads, 576), np.float32) * q_magnitude
    call["q"], call["q_scale"] = encode(q, q_format)

    rows = rng.standard_normal((pages * page_size, 576), np.float32) * kv_magnitude
    if kv_format in ("mxfp4", "packed"):
        # Each block gets a scale of its own.
        rows *= np.exp2(rng.integers(-2, 2, (len(rows), 18))).repeat(32, axis=1)
    seen = np.concatenate(slots_of(call | {"kv": rows.reshape(pages, page_size, 576)}))
    rows[np.setdiff1d(np.arange(len(rows)), seen)] = np.nan
    with np.errstate(invalid="ignore"):
        kv, call["kv_scale"] = encode(rows, kv_format)
    call["kv"] = kv.reshape(pages, page_size, -1)
    return call


def padded(array, rng):
    """The same values, with gaps of 0xFF bytes (NaN in most types) along every dimension."""
    unit = 16 // array.itemsize
    shape = [size + rng.integers(3) for size in array.shape[:-1]]
    width = -(-array.shape[-1] // unit) * unit + unit * rng.integers(1, 4)
    whole = np.full((*shape, width * array.itemsize), 0xFF, np.uint8).view(array.dtype)
    view = whole[..., unit:][tuple(map(slice, array.shape))]
    view[...] = array
    return view


def as_pair(array):
    cut = array.shape[-1] * 8 // 9
    return array[..., :cut].copy(), array[..., cut:].copy()
