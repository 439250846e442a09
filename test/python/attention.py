"""Random decode calls, and their results in float64.

A call is a dictionary of `mla_jit.decode`'s arguments, in NumPy. The reference reads the stored
bytes itself and shares no code with the package.
"""

import itertools

import numpy as np
import records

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
        return values.astype(records.PLAIN[form]), None
    if form == "packed":
        return quantize.packed_fp8(values), None
    return records.make_cache(values, form)


def values_of(stored, scale=None, kv_format=None):
    """The rows that an array or a pair holds, as (rows, D) in float64."""
    values = records.read_cache(stored, scale, kv_format)
    return values.reshape(-1, values.shape[-1])


def _first(array):
    return array[0] if isinstance(array, tuple) else array


def _shapes(q, v_width):
    """Q's shape without its last size, that size, and V's."""
    width = sum(part.shape[-1] for part in q) if isinstance(q, tuple) else q.shape[-1]
    return _first(q).shape[:-1], width, v_width or 2 ** int(np.log2(width))


def blank_results(q, v_width=None):
    rows, _, v_width = _shapes(q, v_width)
    dtype = "float16" if _first(q).dtype == np.float16 else "bfloat16"
    return {
        "out": np.full((*rows, v_width), np.nan, dtype),
        "lse": np.full(rows, np.nan, np.float32),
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


def _pool(cache):
    """(slots, KV heads, D) in float64."""
    kv = _first(cache["kv"])
    with np.errstate(invalid="ignore"):
        rows = values_of(cache["kv"], cache.get("kv_scale"), cache.get("kv_format"))
    return rows.reshape(-1, kv.shape[2] if kv.ndim == 4 else 1, rows.shape[-1])


def _attend(q, keys, call, v_width):
    """One token's heads on (rows, KV heads, D)."""
    q, keys = q.reshape(keys.shape[1], -1, q.shape[-1]), keys.transpose(1, 0, 2)
    scores = q @ keys.transpose(0, 2, 1) * call.get("sm_scale", q.shape[-1] ** -0.5)
    if cap := call.get("logit_cap"):
        scores = cap * np.tanh(scores / cap)
    total = lse = np.logaddexp.reduce(scores, axis=-1)
    if call.get("sinks") is not None:
        total = np.logaddexp(lse, call["sinks"].reshape(lse.shape))
    weights, values = np.exp(scores - total[..., None]), keys[..., :v_width]
    size = np.sqrt(weights**2 @ (values**2).sum(axis=-1, keepdims=True))
    return (weights @ values).reshape(-1, v_width), lse.ravel(), size.ravel()


def reference(call):
    """Returns out, lse, and for each row the size that its error is measured against."""
    shape, width, v_width = _shapes(call["q"], call.get("v_width"))
    with np.errstate(invalid="ignore"):
        q = values_of(call["q"], call.get("q_scale")).reshape(-1, shape[-1], width)
    pool, sequences, extra = _pool(call), slots_of(call), call.get("extra")
    extra_pool, extra_sequences = (_pool(extra), slots_of(extra)) if extra else (None, None)
    even = np.linspace(0, len(q), len(sequences) + 1).round().astype(int)
    out, lse = np.zeros((*q.shape[:2], v_width)), np.full(q.shape[:2], -np.inf)
    size = np.zeros(q.shape[:2])
    for seq, (first, end) in enumerate(itertools.pairwise(call.get("qo_indptr", even))):
        for token in range(first, end):
            hidden = end - 1 - token if call.get("causal", True) else 0
            seen = sequences[seq][: max(0, len(sequences[seq]) - hidden)]
            seen = seen[-(call.get("window") or len(seen)) :]
            keys = pool[seen[seen >= 0]]
            if extra:
                more = extra_sequences[seq]
                keys = np.concatenate([keys, extra_pool[more[more >= 0]]])
            if len(keys):
                out[token], lse[token], size[token] = _attend(q[token], keys, call, v_width)
    size = np.maximum(size, np.linalg.norm(out, axis=-1))
    return out.reshape(*shape, v_width), lse.reshape(shape), size.reshape(shape)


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
    width=576,
    kv_heads=None,
    page_size=1,
    addressing="contiguous",
    holes=0.0,
    q_magnitude=1.0,
    kv_magnitude=1.0,
    seed=0,
    **options,
):
    """Every slot that no sequence sees holds NaN. A list of `q_lens` gives qo_indptr.

    `width` only counts for a plain format.
    """
    rng, width = np.random.default_rng(seed), records.width_of(kv_format, width)
    call, pages = _random_addresses(rng, lengths, page_size, addressing, holes)
    call |= options

    if isinstance(q_lens, list):
        call |= {"qo_indptr": bounds(q_lens), "max_q_len": options.get("max_q_len", max(q_lens))}
    counts = q_lens if isinstance(q_lens, list) else [q_lens] * len(lengths)
    q = rng.standard_normal((sum(counts), heads, width), np.float32) * q_magnitude
    call["q"], call["q_scale"] = encode(q, q_format)

    shape = pages, page_size, *([kv_heads] if kv_heads else []), width
    rows = rng.standard_normal((pages * page_size, *shape[2:]), np.float32) * kv_magnitude
    if kv_format not in records.PLAIN:
        # Each block gets a scale of its own.
        rows *= np.exp2(rng.integers(-2, 2, (*rows.shape[:-1], width // 32))).repeat(32, axis=-1)
    unseen = np.ones(len(rows), bool)
    for slots, count in zip(slots_of(call | {"kv": rows.reshape(shape)}), counts, strict=True):
        window = options.get("window") or len(slots)
        seen = slots[-(window + max(0, count - 1) * options.get("causal", True)) :]
        unseen[seen[seen >= 0]] = False
    rows[unseen] = np.nan
    with np.errstate(invalid="ignore"):
        call["kv"], call["kv_scale"] = encode(rows.reshape(shape), kv_format)
    if kv_format not in (*records.PLAIN, *KV_FORMATS):
        call["kv_format"] = kv_format
    return call


def _random_addresses(rng, lengths, page_size, addressing, holes):
    """The index arrays, and the pool's number of pages."""
    entry = 1 if addressing == "slots" else page_size
    counts = [-(-length // entry) for length in lengths]
    pages = -(-sum(counts) * entry // page_size) + 2
    listed = rng.permutation(pages * page_size // entry)[: sum(counts)]
    listed = ints(np.where(rng.random(len(listed)) < holes, -1, listed))

    call = {}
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
    return call, pages


def random_extra(lengths, seed=1, **options):
    """A second cache. The options are those of `random_call` that describe a cache."""
    call = random_call(lengths, heads=1, seed=seed, **options)
    return {name: value for name, value in call.items() if not name.startswith("q")}


def in_groups(call):
    """The same call, with q as (batch, queries, heads, D)."""
    return call | {"q": call["q"].reshape(len(slots_of(call)), -1, *call["q"].shape[1:])}


def in_int64(call):
    """The same call, with both caches' indices and lengths in int64."""
    narrow = (name for name in call if getattr(call[name], "dtype", None) == np.int32)
    wide = call | {name: call[name].astype(np.int64) for name in narrow}
    return wide | {"extra": in_int64(call["extra"])} if call.get("extra") else wide


def padded(array, rng):
    """The same values, with gaps of 0xFF bytes (NaN in most types) along every dimension."""
    unit = 16 // array.itemsize
    shape = [size + rng.integers(3) for size in array.shape[:-1]]
    width = -(-array.shape[-1] // unit) * unit + unit * rng.integers(1, 4)
    whole = np.full((*shape, width * array.itemsize), 0xFF, np.uint8).view(array.dtype)
    view = whole[..., unit:][tuple(map(slice, array.shape))]
    view[...] = array
    return view


def as_pair(array, cut=None):
    cut = cut or array.shape[-1] * 8 // 9
    return array[..., :cut].copy(), array[..., cut:].copy()
