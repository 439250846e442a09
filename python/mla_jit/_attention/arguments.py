"""Checks the arguments of a decode call, and finds its problem and its operands."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._runtime import checks
from .._runtime.arrays import Array
from .._runtime.checks import FLOAT32_MAX, NUMBERS
from .._runtime.operands import Operand, Signature
from . import formats
from .formats import (
    FP8_TYPES,
    LATENT,
    MX_BLOCK,
    MXFP4,
    PACKED,
    Q_TYPES,
    ROPE,
    WIDTH,
    Format,
)
from .problem import (
    INT32_MAX,
    MAX_BATCH,
    MAX_HEADS,
    MAX_KV_LEN,
    MAX_Q_LEN,
    MAX_SPLITS,
    Problem,
)

DEFAULT_SM_SCALE = WIDTH**-0.5

# A call's values, in order. They are plain tuples, as a warm call has no time to build more.
LAYER = ("q", "q_rope", "kv", "kv_rope", "q_scale", "kv_scale", "score_factor", "value_factor")
RESULTS = ("out", "lse")
INDICES = ("kv_indptr", "kv_indices", "block_table", "kv_lens", "qo_indptr")
VALUES = (*LAYER, *RESULTS, *INDICES, "cap", "starts", "scratch")


class Options(NamedTuple):
    """The arguments that shape a call's launches, as the caller gave them."""

    max_q_len: int | None = None
    max_kv_len: int | None = None
    causal: bool = True
    capped: bool = False
    indices_are_slots: bool = False
    splits: int | None = None
    deterministic: bool = False
    target: str | None = None
    schedule: Mapping[str, int] | None = None


@dataclass(frozen=True)
class Queries:
    latent: Operand
    rope: Operand
    factor: Operand | None
    dtype: str
    tokens: int
    heads: int


@dataclass(frozen=True)
class Cache:
    latent: Operand
    rope: Operand
    scales: Operand | None
    factor: Operand | None
    kv_format: Format
    pages: int
    page_size: int


@dataclass(frozen=True)
class Sequences:
    batch: int
    kv_indptr: Operand | None
    kv_lens: Operand | None
    qo_indptr: Operand | None
    # kv_indices or block_table, and its length as a flat list; without one, the pool's pages.
    entries: Operand | None
    listed: int
    table_stride: int = 0
    table_width: int = 0


@dataclass(frozen=True)
class Inputs:
    problem: Problem
    queries: Queries
    cache: Cache
    sequences: Sequences
    score_factor: Operand
    value_factor: Operand
    cap: Operand


@dataclass(frozen=True)
class Outputs:
    out: Operand
    lse: Operand | None
    dtype: str
    tokens: int


def layer_values(
    q: Array, kv: Array, q_scale: Any, kv_scale: Any, sm_scale: Any
) -> tuple[object, ...]:
    """The values that LAYER names. Scales that are numbers fold into the two factors."""
    q_rope = kv_rope = None
    if isinstance(q, _PAIRS):
        q, q_rope = _pair("q", q)
    if isinstance(kv, _PAIRS):
        kv, kv_rope = _pair("kv", kv)
    if type(sm_scale) is not float:
        sm_scale = DEFAULT_SM_SCALE if sm_scale is None else checks.number("sm_scale", sm_scale)
    score_factor, value_factor = sm_scale, 1.0
    if q_scale is not None and isinstance(q_scale, NUMBERS):
        q_scale = checks.number("q_scale", q_scale)
        score_factor *= q_scale
    if kv_scale is not None and isinstance(kv_scale, NUMBERS):
        kv_scale = value_factor = checks.number("kv_scale", kv_scale)
        score_factor *= kv_scale
    if not -FLOAT32_MAX <= score_factor <= FLOAT32_MAX:
        checks.number("sm_scale", sm_scale)
        checks.number("the product of sm_scale, q_scale and kv_scale", score_factor)
    return q, q_rope, kv, kv_rope, q_scale, kv_scale, score_factor, value_factor


_PAIRS = (tuple, list)


def _pair(name: str, parts: Any) -> tuple[Array, Array]:
    if len(parts) != 2 or parts[1] is None:
        found = ", ".join(type(part).__name__ for part in parts[:3])
        raise ValueError(
            f"{name} is a sequence of {len(parts)} ({found}); "
            "expected an array or a pair (latent, rope)"
        )
    return parts[0], parts[1]


def cap_value(logit_cap: object) -> float:
    cap = 0.0 if logit_cap is None else checks.number("logit_cap", logit_cap)
    if cap < 0:
        raise ValueError(f"logit_cap is {logit_cap}; expected a positive number, or 0 for no cap")
    return cap


def check_inputs(call: Signature, options: Options, planned: bool = False) -> Inputs:
    """Checks all of VALUES but the results and the scratch."""
    queries = _queries(call)
    cache = _cache(call)
    sequences = _sequences(call, cache.pages)
    by_slot = checks.flag("indices_are_slots", options.indices_are_slots)
    if by_slot and sequences.entries is None:
        raise ValueError("indices_are_slots is True; expected kv_indices or block_table with it")
    entry_tokens = 1 if by_slot else cache.page_size
    tabled = sequences.kv_indptr is None
    room = (sequences.table_width if tabled else sequences.listed) * entry_tokens
    kv_len = min(room, MAX_KV_LEN)
    if options.max_kv_len is not None:
        kv_len = min(kv_len, checks.integer("max_kv_len", options.max_kv_len, 0, MAX_KV_LEN))
    capacity = room * sequences.batch if tabled else room
    if call["kv_lens"] is None and tabled and room > MAX_KV_LEN:
        raise ValueError(
            f"block_table gives each sequence {room} tokens; expected at most {MAX_KV_LEN}"
        )
    splits = options.splits
    problem = Problem(
        batch=sequences.batch,
        kv_len=kv_len,
        capacity=capacity,
        heads=queries.heads,
        q_len=_q_len(queries.tokens, sequences, options.max_q_len),
        q_dtype=queries.dtype,
        kv_format=cache.kv_format,
        page_size=cache.page_size,
        entry_tokens=entry_tokens,
        indexed=sequences.entries is not None,
        tabled=tabled,
        has_lengths=sequences.kv_lens is not None,
        ragged=sequences.qo_indptr is not None,
        causal=checks.flag("causal", options.causal),
        capped=options.capped,
        q_factor_in_memory=queries.factor is not None,
        kv_factor_in_memory=cache.factor is not None,
        splits=0 if splits is None else checks.integer("splits", splits, 1, MAX_SPLITS),
        deterministic=checks.flag("deterministic", options.deterministic),
        planned=planned,
    )
    factors = map(call.number, ("score_factor", "value_factor", "cap"))
    return Inputs(problem, queries, cache, sequences, *factors)


def check_outputs(call: Signature, tokens: int, heads: int, dtypes: tuple[str, ...]) -> Outputs:
    """Checks the values "out" and, unless it is None, "lse"."""
    out = call.describe("out", dtypes)
    checks.shape("out", out, tokens, heads, LATENT)
    lse = None
    if call["lse"] is not None:
        described = call.describe("lse", ("float32",))
        checks.shape("lse", described, tokens, heads)
        lse = call.operand("lse", described, alignment=4, written=True)
    return Outputs(call.operand("out", out, written=True), lse, out.dtype, tokens)


def _queries(call: Signature) -> Queries:
    paired = call["q_rope"] is not None
    label = "q[0]" if paired else "q"
    q = call.describe("q", Q_TYPES, label)
    tokens, heads, _ = checks.shape(label, q, "query tokens", "heads", LATENT if paired else WIDTH)
    if not 1 <= heads <= MAX_HEADS:
        raise ValueError(f"q has {heads} heads; expected 1 to {MAX_HEADS}")
    latent = call.operand("q", q, label=label)
    if paired:
        q_rope = call.describe("q_rope", (q.dtype,), "q[1]")
        checks.shape("q[1]", q_rope, tokens, heads, ROPE)
        rope = call.operand("q_rope", q_rope, label="q[1]")
    else:
        rope = latent.skip(LATENT, q.itemsize)
    factor = _factor(call, "q_scale", f"q of dtype {q.dtype}", q.dtype in FP8_TYPES)
    return Queries(latent, rope, factor, q.dtype, tokens, heads)


def _cache(call: Signature) -> Cache:
    paired = call["kv_rope"] is not None
    label = "kv[0]" if paired else "kv"
    kv = call.describe("kv", label=label)
    rank = len(kv.shape)
    if rank not in (2, 3, 4) or (rank == 4 and kv.shape[2] != 1):
        raise ValueError(
            f"{label} has shape {kv.shape}; expected (slots, width), "
            "(pages, page size, width) or (pages, page size, 1, width)"
        )
    pages, page_size = kv.shape[0], 1 if rank == 2 else kv.shape[1]
    if not 1 <= page_size <= MAX_KV_LEN:
        raise ValueError(f"kv has pages of {page_size} tokens; expected 1 to {MAX_KV_LEN}")
    if pages * page_size > INT32_MAX:
        raise ValueError(f"kv has {pages * page_size} slots; expected at most {INT32_MAX}")

    def paged(operand: Operand) -> Operand:
        return operand._replace(strides=(*operand.strides, 0)[:2])

    if paired:
        kv_rope = call.describe("kv_rope", (kv.dtype,), "kv[1]")
        checks.shape("kv[1]", kv_rope, *kv.shape[:-1], "rope width")
        kv_format = formats.recognise(kv.dtype, (kv.shape[-1], kv_rope.shape[-1]))
        latent = paged(call.operand("kv", kv, label=label))
        rope = paged(call.operand("kv_rope", kv_rope, label="kv[1]"))
    else:
        kv_format = formats.recognise(kv.dtype, kv.shape[-1:])
        latent = paged(call.operand("kv", kv))
        rope = latent.skip(kv_format.rope_offset, 1)

    scales: Operand | None
    if kv_format is MXFP4:
        scales, factor = _block_scales(call, pages, page_size), None
    else:
        scales = latent.skip(LATENT, 1) if kv_format is PACKED else None
        factor = _factor(call, "kv_scale", f"{kv_format.name} kv", kv.dtype in FP8_TYPES)
    return Cache(latent, rope, scales, factor, kv_format, pages, page_size)


def _factor(call: Signature, name: str, scaled: str, needed: bool) -> Operand | None:
    """The operand of a scale for a whole array, if it is in memory."""
    scale = call[name]
    if not needed:
        if scale is not None:
            raise ValueError(f"{name} is given; expected None, as {scaled} takes no scale")
        return None
    if scale is None:
        raise ValueError(
            f"{name} is None; expected a float or a one-element float32 array for {scaled}"
        )
    if isinstance(scale, float):
        call.number(name)
        return None
    described = call.describe(name, ("float32",))
    checks.one_element(name, described)
    return call.operand(name, described, alignment=4)


def _block_scales(call: Signature, pages: int, page_size: int) -> Operand:
    slots, blocks = pages * page_size, WIDTH // MX_BLOCK
    wanted = f"e8m0 bytes of shape (at least {slots}, at least {blocks}) for mxfp4 kv"
    if call["kv_scale"] is None or isinstance(call["kv_scale"], float):
        raise ValueError(f"kv_scale is {call['kv_scale']}; expected {wanted}")
    scales = call.describe("kv_scale", ("uint8", "float8_e8m0fnu"))
    if len(scales.shape) != 2 or scales.shape[0] < slots or scales.shape[1] < blocks:
        raise ValueError(f"kv_scale has shape {scales.shape}; expected {wanted}")
    operand = call.operand("kv_scale", scales, alignment=1)
    (row_stride,) = operand.strides
    page_stride = checks.stride_fits("a page of kv_scale", row_stride * page_size)
    return operand._replace(strides=(page_stride, row_stride))


def _ints(call: Signature, name: str, *shape: int | str) -> tuple[Operand | None, tuple[int, ...]]:
    if call[name] is None:
        return None, ()
    described = call.describe(name, ("int32",))
    sizes = checks.shape(name, described, *shape)
    return call.operand(name, described, alignment=4), sizes


def _sequences(call: Signature, pages: int) -> Sequences:
    kv_indptr, bounds = _ints(call, "kv_indptr", "batch + 1")
    indices, index_count = _ints(call, "kv_indices", "entries")
    table, table_shape = _ints(call, "block_table", "batch", "max pages")
    if table is not None and (kv_indptr is not None or indices is not None):
        other = "kv_indices" if kv_indptr is None else "kv_indptr"
        raise ValueError(f"block_table and {other} are both given; expected one of them")
    if table is None and kv_indptr is None:
        raise ValueError("kv_indptr and block_table are both None; expected one of them")
    if bounds == (0,):
        raise ValueError("kv_indptr has shape (0,); expected (batch + 1,)")

    batch = bounds[0] - 1 if table is None else table_shape[0]
    if batch > MAX_BATCH:
        name = "kv_indptr" if table is None else "block_table"
        raise ValueError(f"{name} has {batch} sequences; expected at most {MAX_BATCH}")
    kv_lens, _ = _ints(call, "kv_lens", batch)
    qo_indptr, _ = _ints(call, "qo_indptr", batch + 1)
    if table is None:
        listed = pages if indices is None else index_count[0]
        return Sequences(batch, kv_indptr, kv_lens, qo_indptr, indices, listed)

    stride, width = table.strides[0] // 4, table_shape[1]
    listed = max(0, batch - 1) * stride + width
    if stride < 0 or listed > INT32_MAX:
        raise ValueError(
            f"block_table has {batch} rows with a stride of {stride}; "
            f"expected them to ascend and to span at most {INT32_MAX} elements"
        )
    return Sequences(batch, None, kv_lens, qo_indptr, table, listed, stride, width)


def _q_len(tokens: int, sequences: Sequences, max_q_len: int | None) -> int:
    limit = MAX_Q_LEN if max_q_len is None else checks.integer("max_q_len", max_q_len, 1, MAX_Q_LEN)
    batch = sequences.batch
    if sequences.qo_indptr is not None:
        if max_q_len is None:
            raise ValueError(f"max_q_len is None; expected 1 to {MAX_Q_LEN} with qo_indptr")
        return limit
    if tokens == batch == 0:
        return 1
    if batch == 0 or tokens % batch or not 1 <= tokens // batch <= limit:
        raise ValueError(
            f"q has {tokens} query tokens for {batch} sequences; "
            f"expected the same number for each, from 1 to {limit}, or else qo_indptr"
        )
    return tokens // batch
