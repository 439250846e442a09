"""Checks the values of a decode call, and finds its problem and the kernels' views of them."""

from dataclasses import dataclass
from typing import Any, final

from .._runtime import checks
from .._runtime.binding import View
from .._runtime.operands import Operand, Signature
from .addresses import Addresses, Ints, check_addresses, check_ints
from .arithmetic import ceil_div
from .caches import Cache, check_cache, factor_of
from .formats import FP8_TYPES, Q_TYPES, plain_record
from .problem import (
    MAX_HEADS,
    MAX_KV_LEN,
    MAX_Q_LEN,
    MAX_SPLITS,
    MAX_WIDTH,
    MIN_WIDTH,
    WIDTH_STEP,
    Pool,
    Problem,
)
from .values import Options


@dataclass(frozen=True)
class Queries:
    # Of sizes (groups, tokens, heads). An array of three dimensions is one group.
    rows: View
    record: str
    factor: View | None
    dtype: str
    # Without the last dimension.
    shape: tuple[int, ...]
    width: int

    @property
    def tokens(self) -> int:
        return self.rows.sizes[0] * self.rows.sizes[1]


@final
@dataclass(frozen=True)
class Keys:
    """A cache, with all that the kernel reads it by."""

    cache: Cache
    addresses: Addresses
    score_factor: Operand
    value_factor: Operand

    def pool_fields(self, max_kv_len: int = MAX_KV_LEN) -> dict[str, Any]:
        return self.addresses.pool_fields(max_kv_len) | {
            "kv_format": self.cache.kv_format,
            "record": self.cache.record,
            "scale_in_memory": self.cache.factor is not None,
            "page_size": self.cache.page_size,
        }


@dataclass(frozen=True)
class Inputs:
    problem: Problem
    queries: Queries
    keys: Keys
    extra: Keys | None
    qo_indptr: Ints | None
    sinks: View | None
    cap: Operand


@dataclass(frozen=True)
class Outputs:
    """In groups, as Q is."""

    out: View
    lse: View | None
    dtype: str


def check_inputs(call: Signature, options: Options, planned: bool = False) -> Inputs:
    """Checks all of VALUES but the results and the scratch."""
    queries = _queries(call)
    keys = _keys(call, queries, options.kv_format, options.indices_are_slots)
    batch, heads, kv_heads = keys.addresses.batch, queries.shape[-1], keys.cache.kv_heads
    if heads % kv_heads:
        raise ValueError(f"q has {heads} heads; expected a multiple of kv's {kv_heads} KV heads")
    extra = None
    if call["extra_kv"] is not None:
        by_slot = options.extra_indices_are_slots
        extra = _keys(call, queries, options.extra_kv_format, by_slot, "extra_", batch)
        if extra.cache.kv_heads != kv_heads:
            raise ValueError(
                f"extra['kv'] has {extra.cache.kv_heads} KV heads; expected kv's {kv_heads}"
            )
    qo_indptr = check_ints(call, "qo_indptr", batch + 1)
    q_len = _q_len(queries, batch, qo_indptr is not None, options.max_q_len)
    sinks = check_sinks(call, heads)
    max_kv_len = _optional("max_kv_len", options.max_kv_len, 0, MAX_KV_LEN, MAX_KV_LEN)
    problem = Problem(
        **keys.pool_fields(max_kv_len),
        batch=batch,
        extra=extra and Pool(**extra.pool_fields()),
        q_dtype=queries.dtype,
        mean_q_len=qo_indptr and min(q_len, ceil_div(queries.tokens, max(1, batch))),
        splits=_optional("splits", options.splits, 1, MAX_SPLITS, 0),
        deterministic=checks.flag("deterministic", options.deterministic),
        planned=planned,
        has_totals=options.has_totals,
        stale_starts=options.stale_starts,
        lse_in_base2=options.lse_in_base2,
        empty_lse_is_inf=options.empty_lse_is_inf,
        fp16_products=options.fp16_products,
        heads=heads,
        kv_heads=kv_heads,
        q_len=q_len,
        v_width=value_width(queries.width, options.v_width),
        window=_optional("window", options.window, 1, MAX_KV_LEN, 0),
        ragged=qo_indptr is not None,
        batched=len(queries.shape) == 3,
        causal=checks.flag("causal", options.causal),
        capped=options.capped,
        has_sinks=sinks is not None,
        q_record=queries.record,
        q_scale_in_memory=queries.factor is not None,
        qo_type=qo_indptr.type if qo_indptr else "i32",
    )
    return Inputs(problem, queries, keys, extra, qo_indptr, sinks, call.number("cap"))


def check_outputs(
    call: Signature, rows: tuple[int, ...], v_width: int, dtypes: tuple[str, ...]
) -> Outputs:
    """Checks the values "out" and, unless it is None, "lse", which has the shape `rows`."""
    out = call.describe("out", dtypes)
    checks.shape("out", out, *rows, v_width)
    lse = None
    if call["lse"] is not None:
        described = call.describe("lse", ("float32",))
        checks.shape("lse", described, *rows)
        lse = _in_groups(rows, call.operand("lse", described, alignment=4, written=True))
    rows_of_out = _in_groups(rows, call.operand("out", out, written=True))
    return Outputs(rows_of_out._replace(sizes=(*rows_of_out.sizes, v_width)), lse, out.dtype)


def check_sinks(call: Signature, heads: int) -> View | None:
    if call["sinks"] is None:
        return None
    described = call.describe("sinks", ("float32",))
    checks.shape("sinks", described, heads)
    return View.of(call.operand("sinks", described, alignment=4), heads)


def value_width(width: int, v_width: object) -> int:
    if v_width is None:
        return 1 << (width.bit_length() - 1)
    found = checks.integer("v_width", v_width, WIDTH_STEP, width)
    if found % WIDTH_STEP:
        raise ValueError(f"v_width is {found}; expected a multiple of {WIDTH_STEP}")
    return found


def _optional(name: str, value: object, lowest: int, highest: int, default: int) -> int:
    return default if value is None else checks.integer(name, value, lowest, highest)


def _in_groups(rows: tuple[int, ...], *planes: Operand) -> View:
    if len(rows) == 3:
        return View(rows, planes)
    return View((1, *rows), tuple(each._replace(strides=(0, *each.strides)) for each in planes))


def _queries(call: Signature) -> Queries:
    paired = call["q_rope"] is not None
    label = "q[0]" if paired else "q"
    q = call.describe("q", Q_TYPES, label)
    outer = ("batch", "queries") if len(q.shape) == 4 else ("query tokens",)
    *shape, width = checks.shape(label, q, *outer, "heads", "width")
    if not 1 <= shape[-1] <= MAX_HEADS:
        raise ValueError(f"q has {shape[-1]} heads; expected 1 to {MAX_HEADS}")
    if width % WIDTH_STEP or not MIN_WIDTH <= width <= MAX_WIDTH:
        raise ValueError(
            f"{label} has shape {q.shape}; expected the last size to be "
            f"a multiple of {WIDTH_STEP} from {MIN_WIDTH} to {MAX_WIDTH}"
        )
    parts = [(width, call.operand("q", q, label=label))]
    if paired:
        rope = call.describe("q_rope", (q.dtype,), "q[1]")
        rope_width = checks.shape("q[1]", rope, *shape, "rope width")[-1]
        if rope_width % WIDTH_STEP or width + rope_width > MAX_WIDTH:
            raise ValueError(
                f"q[1] has shape {rope.shape}; expected the last size to be "
                f"a multiple of {WIDTH_STEP} that is at most {MAX_WIDTH - width}"
            )
        parts.append((rope_width, call.operand("q_rope", rope, label="q[1]")))
    widths, planes = zip(*(part for part in parts if part[0]), strict=True)
    factor = factor_of(call, "q_scale", f"q of dtype {q.dtype}", q.dtype in FP8_TYPES)
    rows, record = _in_groups(tuple(shape), *planes), plain_record(q.dtype, widths)
    return Queries(rows, record, factor, q.dtype, tuple(shape), sum(widths))


def _keys(
    call: Signature,
    queries: Queries,
    kv_format: Any,
    by_slot: object,
    prefix: str = "",
    batch: int | None = None,
) -> Keys:
    cache = check_cache(call, kv_format, queries.width, prefix=prefix)
    addresses = check_addresses(call, cache, by_slot, prefix, batch)
    factors = (call.number(prefix + name) for name in ("score_factor", "value_factor"))
    return Keys(cache, addresses, *factors)


def _q_len(queries: Queries, batch: int, ragged: bool, max_q_len: int | None) -> int:
    limit = _optional("max_q_len", max_q_len, 1, MAX_Q_LEN, MAX_Q_LEN)
    if len(queries.shape) == 3:
        if ragged:
            raise ValueError("qo_indptr is given; expected None, as q has four dimensions")
        if queries.shape[0] != batch or not 1 <= queries.shape[1] <= limit:
            raise ValueError(
                f"q has {queries.shape[0]} sequences of {queries.shape[1]} query tokens; "
                f"expected {batch} sequences of 1 to {limit}"
            )
        return queries.shape[1]
    if ragged:
        if max_q_len is None:
            raise ValueError(f"max_q_len is None; expected 1 to {MAX_Q_LEN} with qo_indptr")
        return limit
    tokens = queries.tokens
    if tokens == batch == 0:
        return 1
    if batch == 0 or tokens % batch or not 1 <= tokens // batch <= limit:
        raise ValueError(
            f"q has {tokens} query tokens for {batch} sequences; "
            f"expected the same number for each, from 1 to {limit}, or else qo_indptr"
        )
    return tokens // batch
