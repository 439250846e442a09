"""What an engine will ask of one kind of layer, as far as it is known at start-up."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .._attention.formats import PLAIN_DTYPES
from .._attention.values import Options

# Tests name a GPU target here, to run an engine's host tensors in the simulator.
host_target: str | None = None


class Unserved(Exception):
    """Says why layers are left to the engine's own back end."""


class Listing(enum.Enum):
    """How a batch names its rows."""

    # `block_table` and `kv_lens`.
    PAGES = enum.auto()
    # The same, but the table names single slots, and -1 for none.
    SLOTS = enum.auto()
    # `kv_indptr` and `kv_indices`, of single slots.
    PACKED_SLOTS = enum.auto()


@dataclass(frozen=True)
class Cache:
    kv_format: str
    page_size: int
    listing: Listing
    # The most rows that a sequence lists.
    tokens: int
    # Of `kv_indices` or `block_table`. The other arrays are int32.
    list_dtype: torch.dtype = torch.int32


class Rows(NamedTuple):
    """One layer's cache, and the arrays that its `Listing` calls for."""

    kv: Tensor
    kv_indptr: Tensor | None = None
    kv_indices: Tensor | None = None
    block_table: Tensor | None = None
    kv_lens: Tensor | None = None


@dataclass(frozen=True, kw_only=True)
class Workload:
    # For the log: "dense", "sparse" and the like.
    kind: str
    device: torch.device
    dtype: torch.dtype
    heads: int
    width: int
    v_width: int
    cache: Cache
    extra: Cache | None = None
    has_sinks: bool = False
    max_batch: int
    # The numbers of query tokens that a batch's sequences may all have.
    q_lens: tuple[int, ...] = (1,)
    deterministic: bool = False

    @property
    def options(self) -> Options:
        return Options(
            indices_are_slots=self.cache.listing is not Listing.PAGES,
            deterministic=self.deterministic,
            target=host_target if self.device.type == "cpu" else None,
            kv_format=self.cache.kv_format,
            v_width=self.v_width,
            extra_kv_format=self.extra.kv_format if self.extra else None,
            extra_indices_are_slots=bool(self.extra and self.extra.listing is not Listing.PAGES),
        )


def plain_format(dtype: torch.dtype) -> str:
    for name, own in PLAIN_DTYPES.items():
        if dtype == getattr(torch, own):
            return name
    raise Unserved(f"the cache is of {dtype}; expected a float of 8 or 16 bits")
