"""Checks the shapes of the index arrays by which sequences find their rows in a cache."""

from dataclasses import dataclass, replace
from typing import Any, final

from .._runtime import checks
from .._runtime.binding import View
from .._runtime.operands import Signature
from .caches import Cache
from .problem import MAX_BATCH, MAX_KV_LEN
from .values import label_of

_TYPES = {"int32": "i32", "int64": "i64"}


@final
@dataclass(frozen=True)
class Ints:
    view: View
    # The dialect's name for the element type.
    type: str

    def without(self, count: int) -> "Ints":
        """Drops the first entries of a list, or the first rows of a table."""
        itemsize = int(self.type[1:]) // 8 if len(self.view.sizes) == 1 else None
        return replace(self, view=self.view.skip(count, stride=itemsize))


@dataclass(frozen=True)
class Addresses:
    batch: int
    indptr: Ints | None
    lens: Ints | None
    # block_table, or kv_indices as a table of one row.
    entries: Ints | None
    # The entries in a row of that; without one, the pool's pages.
    listed: int
    entry_tokens: int

    @property
    def room(self) -> int:
        """The most tokens that one sequence can own."""
        return self.listed * self.entry_tokens

    def pool_fields(self, max_kv_len: int) -> dict[str, Any]:
        arrays = {"indptr_type": self.indptr, "lens_type": self.lens, "list_type": self.entries}
        return {name: ints.type for name, ints in arrays.items() if ints} | {
            "kv_len": min(self.room, max_kv_len),
            "capacity": self.room * (1 if self.indptr else self.batch),
            "entry_tokens": self.entry_tokens,
            "indexed": self.entries is not None,
            "tabled": self.indptr is None,
            "has_lengths": self.lens is not None,
        }

    def slice(self, first: int, count: int) -> "Addresses":
        return replace(
            self,
            batch=count,
            indptr=self.indptr and bounds_slice(self.indptr, first, count),
            lens=self.lens and self.lens.without(first),
            entries=self.entries if self.indptr else self.entries and self.entries.without(first),
        )


def bounds_slice(bounds: Ints, first: int, count: int) -> Ints:
    return replace(bounds, view=bounds.without(first).view.first(count + 1))


def check_ints(call: Signature, name: str, *shape: int | str) -> Ints | None:
    if call[name] is None:
        return None
    label = label_of(name)
    described = call.describe(name, tuple(_TYPES), label)
    sizes = checks.shape(label, described, *shape)
    operand = call.operand(name, described, alignment=described.itemsize, label=label)
    return Ints(View.of(operand, *sizes), _TYPES[described.dtype])


def check_addresses(
    call: Signature, cache: Cache, by_slot: object, prefix: str = "", batch: int | None = None
) -> Addresses:
    """Checks the values that ADDRESSES names. `batch` is given if other arrays have fixed it."""

    def said(name: str) -> str:
        return label_of(prefix + name)

    indptr = check_ints(call, prefix + "kv_indptr", "batch + 1" if batch is None else batch + 1)
    indices = check_ints(call, prefix + "kv_indices", "entries")
    table = check_ints(
        call, prefix + "block_table", "batch" if batch is None else batch, "max pages"
    )
    if table and (indptr or indices):
        other = said("kv_indptr" if indptr else "kv_indices")
        raise ValueError(f"{said('block_table')} and {other} are both given; expected one of them")
    counted = table or indptr
    if counted is None:
        raise ValueError(
            f"{said('kv_indptr')} and {said('block_table')} are both None; expected one of them"
        )
    batch = counted.view.sizes[0] - (0 if table else 1)
    if batch < 0:
        raise ValueError("kv_indptr has shape (0,); expected (batch + 1,)")
    if batch > MAX_BATCH:
        name = "block_table" if table else "kv_indptr"
        raise ValueError(f"{name} has {batch} sequences; expected at most {MAX_BATCH}")
    lens = check_ints(call, prefix + "kv_lens", batch)

    entries = table
    if indices:
        row = indices.view.planes[0]._replace(strides=(0,))
        entries = replace(indices, view=View.of(row, 1, *indices.view.sizes))
    by_slot = checks.flag(said("indices_are_slots"), by_slot)
    if by_slot and entries is None:
        raise ValueError(
            f"{said('indices_are_slots')} is True; expected kv_indices or block_table with it"
        )
    listed = entries.view.sizes[1] if entries else cache.pages
    found = Addresses(batch, indptr, lens, entries, listed, 1 if by_slot else cache.page_size)
    if table and lens is None and found.room > MAX_KV_LEN:
        raise ValueError(
            f"{said('block_table')} gives each sequence {found.room} tokens; "
            f"expected at most {MAX_KV_LEN}"
        )
    return found
