"""The tuning file: schedules that `mla-jit tune` has found, which calls prefer to the default."""

import fcntl
import functools
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from .._runtime import cache, checks
from .._runtime.cache import Variant
from .._runtime.chips import CHIPS, Chip, target_name
from .formats import FORMATS, Q_TYPES
from .problem import MAX_BATCH, MAX_HEADS, MAX_KV_LEN, MAX_Q_LEN, Problem
from .schedule import MAX_WORKERS, Schedule, ceil_div, schedule_for

VERSION = 1


class Key(NamedTuple):
    """The calls that an entry is for. The fields are spelled as in the file."""

    target: str
    units: int
    format: str
    q_dtype: str
    # None for a contiguous cache.
    page_size: int | None
    heads: int
    q_len: int
    batch: int
    # A sequence's mean length, rounded up to a power of two.
    length: int


Entries = dict[Key, Mapping[str, int]]

_LIMITS = {
    "units": MAX_WORKERS,
    "page_size": MAX_KV_LEN,
    "heads": MAX_HEADS,
    "q_len": MAX_Q_LEN,
    "batch": MAX_BATCH,
    "length": MAX_KV_LEN,
}


def key_for(problem: Problem, chip: Chip) -> Key:
    return Key(
        target=chip.name,
        units=chip.units,
        format=problem.kv_format.name,
        q_dtype=problem.q_dtype,
        page_size=problem.entry_tokens if problem.indexed else None,
        heads=problem.heads,
        q_len=problem.q_len,
        batch=problem.batch,
        length=_bucket(ceil_div(problem.tokens, problem.batch or 1)),
    )


def tuned_schedule(problem: Problem, chip: Chip, overrides: Mapping[str, int] | None) -> Schedule:
    """The caller's overrides, or else the file's, on top of the default schedule."""
    key = _entry_for(problem, chip, overrides)
    if key is None:
        return schedule_for(problem, chip, overrides)
    # Entries are measured on plans. A plain call would trade the reduce for clearing counters.
    fields = entries()[key] if problem.planned else {**entries()[key], "fused": False}
    try:
        return schedule_for(problem, chip, fields)
    except ValueError as error:
        raise ValueError(f"{error}\n{_origin(key)}") from None


def with_origin(
    variants: dict[str, Variant], problem: Problem, chip: Chip, overrides: Mapping[str, int] | None
) -> dict[str, Variant]:
    """Makes the errors of a `tuned_schedule`'s kernels name its entry, if it has one."""
    key = _entry_for(problem, chip, overrides)
    if key is None:
        return variants
    origin = _origin(key)
    return {name: replace(variant, origin=origin) for name, variant in variants.items()}


def _entry_for(problem: Problem, chip: Chip, overrides: Mapping[str, int] | None) -> Key | None:
    # Entries are measured on calls that leave the cutting of sequences to the schedule.
    is_cut = problem.splits or problem.is_even
    geometry = problem.width, problem.v_width, problem.kv_heads, problem.window, problem.extra
    if (
        overrides is not None
        or problem.deterministic
        or is_cut
        or geometry != (576, 512, 1, 0, None)
    ):
        return None
    key = key_for(problem, chip)
    return key if key in entries() else None


def _origin(key: Key) -> str:
    return (
        f"The schedule is from entry {list(entries()).index(key) + 1} of the tuning file "
        f"{default_path()}: {_spell(key, entries()[key])}"
    )


def _spell(key: Key, schedule: Mapping[str, int]) -> str:
    return json.dumps({**key._asdict(), "schedule": schedule})


def as_overrides(schedule: Schedule) -> dict[str, int]:
    """The fields, in the form that `schedule=` takes."""
    fields = asdict(schedule)
    if not schedule.balanced:
        del fields["workers"]
    return fields


def default_path() -> Path:
    return cache.path_from("MLA_JIT_TUNING_FILE") or cache.folder() / "tuning.json"


def entries() -> Entries:
    return _read_once(default_path())


def read(path: Path) -> Entries:
    """A file that does not exist has no entries."""
    if not os.path.exists(path):
        return {}
    try:
        return _parse(json.loads(path.read_bytes(), object_pairs_hook=_without_repeats))
    except (ValueError, TypeError, RecursionError) as error:
        raise ValueError(f"cannot use the tuning file {path}: {error}") from None


_read_once = functools.cache(read)


def add(path: Path, new: Entries) -> None:
    """Keeps the file's other entries, even those that another process is adding."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    # The lock is on the folder, as each write replaces the file.
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        lines = ",\n".join(
            "  " + _spell(key, schedule) for key, schedule in (read(path) | new).items()
        )
        text = f'{{"version": {VERSION}, "entries": [\n{lines}\n]}}\n'
        cache.write_atomically(path, text.encode())
    finally:
        os.close(folder)
    _read_once.cache_clear()


def _bucket(length: int) -> int:
    return 1 << max(0, length - 1).bit_length()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"an object has the field {name!r} twice")
        found[name] = value
    return found


def _parse(document: Any) -> Entries:
    if isinstance(document, dict) and document.get("version", VERSION) != VERSION:
        raise ValueError(f"version is {document['version']!r}; expected {VERSION}")
    _check_fields("it", document, ("version", "entries"))
    if not isinstance(document["entries"], list):
        raise ValueError("entries is not a list")
    found: Entries = {}
    for number, entry in enumerate(document["entries"], 1):
        _check_fields(f"entry {number}", entry, (*Key._fields, "schedule"))
        try:
            key, schedule = _key(entry), _schedule(entry["schedule"])
        except (ValueError, TypeError) as error:
            raise ValueError(f"in entry {number}, {error}") from None
        if key in found:
            raise ValueError(f"entries {list(found).index(key) + 1} and {number} have the same key")
        found[key] = schedule
    return found


def _check_fields(label: str, value: object, names: Collection[str]) -> None:
    expected = f"expected an object with the fields {', '.join(names)}"
    if not isinstance(value, dict):
        raise ValueError(f"{label} is a {type(value).__name__}; {expected}")
    if odd := sorted(value.keys() - names):
        raise ValueError(f"{label} has the field {odd[0]!r}; {expected}")
    if missing := [name for name in names if name not in value]:
        raise ValueError(f"{label} lacks the field {missing[0]!r}; {expected}")


def _key(entry: dict[str, Any]) -> Key:
    parts: dict[str, Any] = {"target": target_name(entry["target"]), "page_size": None}
    for name, known in (("format", FORMATS), ("q_dtype", Q_TYPES)):
        parts[name] = str(entry[name]).strip().lower()
        if parts[name] not in known:
            raise ValueError(f"{name} is {entry[name]!r}; expected one of {', '.join(known)}")
    for name, limit in _LIMITS.items():
        if name != "page_size" or entry[name] is not None:
            parts[name] = checks.integer(name, entry[name], 1, limit)
    parts["length"] = _bucket(parts["length"])
    return Key(**parts)


def _schedule(fields: Any) -> Mapping[str, int]:
    if not isinstance(fields, dict):
        raise ValueError(f'schedule is {fields!r}; expected an object such as {{"tile": 64}}')
    if schedule_for(Problem(batch=1, kv_len=1, capacity=1), CHIPS["cpu"], fields).fp8_products:
        raise ValueError("fp8_products is set; it loses accuracy, so only a call may ask for it")
    return fields
