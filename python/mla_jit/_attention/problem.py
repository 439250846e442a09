"""What a decode call asks for, apart from where its arrays lie."""

from dataclasses import dataclass

from .arithmetic import ceil_div
from .formats import BF16, LATENT, WIDTH, Format, plain_record

MAX_BATCH = 1 << 20
MAX_KV_LEN = 1 << 24
MAX_HEADS = 128
MAX_Q_LEN = 512
MAX_SPLITS = 1024
MIN_WIDTH = 64
MAX_WIDTH = 1088
# Of a row, of each part of a pair, and of V.
WIDTH_STEP = 32

_PLAIN_RECORD = plain_record("bfloat16", (WIDTH,))


@dataclass(frozen=True, kw_only=True)
class Pool:
    """A cache, and how a sequence finds its rows there."""

    # The most tokens that one sequence is expected to have. It only guides the schedule.
    kv_len: int
    # The most tokens that the sequences can own between them, from the arrays' shapes.
    capacity: int
    kv_format: Format = BF16
    # The rest are the kernels' parameters of the same names.
    record: str = _PLAIN_RECORD
    scale_in_memory: bool = False
    page_size: int = 1
    entry_tokens: int = 1
    indexed: bool = False
    tabled: bool = False
    has_lengths: bool = False
    indptr_type: str = "i32"
    lens_type: str = "i32"
    list_type: str = "i32"

    @property
    def has_one_length(self) -> bool:
        """Whether every sequence's is the table's width."""
        return self.tabled and not self.has_lengths


@dataclass(frozen=True, kw_only=True)
class Problem(Pool):
    """The fields of a Pool describe `kv`."""

    batch: int
    extra: Pool | None = None
    q_dtype: str = "bfloat16"
    # With qo_indptr, a sequence's mean number of query tokens. It only guides the schedule.
    mean_q_len: int | None = None
    # The number of KV splits that the caller forces, or 0.
    splits: int = 0
    deterministic: bool = False
    # Whether the call belongs to a Plan.
    planned: bool = False
    # Whether the caller has the running total of kv_lens, in place of plan.mlir's `starts`.
    has_totals: bool = False
    # Whether the kernels are from release 0.1, whose plan.mlir needs kv_lens.
    has_unmarked_kernels: bool = False
    # The rest are the kernels' parameters of the same names.
    heads: int = 16
    kv_heads: int = 1
    q_len: int = 1
    v_width: int = LATENT
    window: int = 0
    ragged: bool = False
    batched: bool = False
    causal: bool = True
    capped: bool = False
    has_sinks: bool = False
    q_record: str = _PLAIN_RECORD
    q_scale_in_memory: bool = False
    qo_type: str = "i32"
    stale_starts: bool = False
    lse_in_base2: bool = False
    empty_lse_is_inf: bool = False
    fp16_products: bool = False

    @property
    def width(self) -> int:
        return self.kv_format.width

    @property
    def pools(self) -> tuple[Pool, ...]:
        return (self,) if self.extra is None else (self, self.extra)

    @property
    def is_even(self) -> bool:
        """Whether all sequences are known to be as long."""
        return all(pool.has_one_length for pool in self.pools)

    @property
    def needs_splits(self) -> bool:
        return self.deterministic or (self.is_even and self.has_unmarked_kernels)

    @property
    def windowed_tokens(self) -> int:
        """The most rows of `kv` that a sequence's queries see between them."""
        return self.window + self.q_len - 1 if self.window else MAX_KV_LEN

    @property
    def longest(self) -> int:
        """An estimate of the most tokens that are read for one sequence."""
        return min(self.kv_len, self.windowed_tokens) + (self.extra.kv_len if self.extra else 0)

    @property
    def tokens(self) -> int:
        """An estimate of the tokens that are read for the whole batch."""
        own = min(self.capacity, self.batch * min(self.kv_len, self.windowed_tokens))
        return own + (min(self.extra.capacity, self.batch * self.extra.kv_len) if self.extra else 0)

    @property
    def query_rows(self) -> int:
        """The most rows of a sequence that share a KV head."""
        return self.q_len * self.heads // self.kv_heads

    def row_tiles(self, rows: int, q_len: int | None = None) -> int:
        """The programs that each take `rows` query rows through a worker's tokens."""
        sharing = (q_len or self.q_len) * self.heads // self.kv_heads
        return self.kv_heads * ceil_div(sharing, rows)

    @property
    def out_dtype(self) -> str:
        return "float16" if self.q_dtype == "float16" else "bfloat16"
