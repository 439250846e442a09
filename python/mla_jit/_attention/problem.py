"""What a decode call asks for, apart from where its arrays lie."""

from dataclasses import dataclass

from .formats import BF16, Format

MAX_BATCH = 65_536
MAX_KV_LEN = 1 << 24
MAX_HEADS = 128
MAX_Q_LEN = 8
MAX_SPLITS = 1024
INT32_MAX = (1 << 31) - 1


@dataclass(frozen=True)
class Problem:
    batch: int
    # The most tokens that one sequence is expected to have. It only guides the schedule.
    kv_len: int
    # The most tokens that the sequences can own between them, from the arrays' shapes.
    capacity: int
    heads: int = 16
    # The most query tokens that a sequence has.
    q_len: int = 1
    q_dtype: str = "bfloat16"
    kv_format: Format = BF16
    page_size: int = 1
    # These six are the kernels' parameters of the same names.
    entry_tokens: int = 1
    indexed: bool = False
    tabled: bool = False
    has_lengths: bool = False
    ragged: bool = False
    causal: bool = True
    # Whether there is a logit cap, and whether each fp8 scale is an array.
    capped: bool = False
    q_factor_in_memory: bool = False
    kv_factor_in_memory: bool = False
    # The number of KV splits that the caller forces, or 0.
    splits: int = 0
    deterministic: bool = False
    # Whether the call belongs to a Plan.
    planned: bool = False

    @property
    def tokens(self) -> int:
        """An estimate of the tokens in the whole batch."""
        return min(self.capacity, self.batch * self.kv_len)

    @property
    def query_rows(self) -> int:
        return self.q_len * self.heads

    @property
    def out_dtype(self) -> str:
        return "float16" if self.q_dtype == "float16" else "bfloat16"
