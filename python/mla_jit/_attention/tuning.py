"""The tuning file: schedules that `mla-jit tune` has found, which calls prefer to the default."""

import fcntl
import functools
import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from .._runtime import cache, checks
from .._runtime.cache import Variant
from .._runtime.chips import CHIPS, Chip, target_name
from .arguments import value_width
from .arithmetic import ceil_div, ceil_power_of_two
from .formats import FORMATS, Q_TYPES, Format, named, plain
from .problem import (
    MAX_BATCH,
    MAX_HEADS,
    MAX_KV_LEN,
    MAX_Q_LEN,
    MAX_WIDTH,
    MIN_WIDTH,
    WIDTH_STEP,
    Problem,
)
from .schedule import MAX_WORKERS, Schedule, schedule_for

# A file stays at the first version while it can, as releases may share a kernel cache.
_VERSIONS = (1, 2)
_FIRST_FORMATS = ("bf16", "fp16", "fp8", "fp8_fnuz", "mxfp4", "packed")
# An entry leaves these out where they are the usual ones for its format.
_GEOMETRY = ("width", "v_width", "kv_heads", "window")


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
    # The mean of the rows that are read for a sequence, rounded up to a power of two.
    length: int
    width: int
    v_width: int
    kv_heads: int
    window: int | None


Entries = dict[Key, Mapping[str, int]]

_LIMITS = {
    "units": MAX_WORKERS,
    "page_size": MAX_KV_LEN,
    "heads": MAX_HEADS,
    "q_len": MAX_Q_LEN,
    "batch": MAX_BATCH,
    "length": MAX_KV_LEN,
    "kv_heads": MAX_HEADS,
    "window": MAX_KV_LEN,
}


def key_for(problem: Problem, chip: Chip) -> Key:
    return Key(
        target=chip.name,
        units=chip.units,
        format=_label(problem.kv_format),
        q_dtype=problem.q_dtype,
        page_size=problem.entry_tokens if problem.indexed else None,
        heads=problem.heads,
        q_len=problem.q_len,
        batch=problem.batch,
        length=ceil_power_of_two(ceil_div(problem.tokens, problem.batch or 1)),
        width=problem.width,
        v_width=problem.v_width,
        kv_heads=problem.kv_heads,
        window=problem.window or None,
    )


@functools.lru_cache(256)
def _label(form: Format) -> str:
    """The name of the format that is read as this one is, or else a hash of how it is read."""
    if form.is_plain:
        return plain(form.dtypes[0], form.width).name
    layout = _layout(form)
    digest = hashlib.sha256(json.dumps(layout).encode()).hexdigest()[:12]
    return next((name for name, each in FORMATS.items() if _layout(each) == layout), f"#{digest}")


def _layout(form: Format) -> list[object]:
    """Files hold hashes of this, so it must not change. It leaves out the rules for writers."""
    layout: list[object] = [form.row_bytes, form.scale_bytes]
    for segment in form.segments:
        layout += segment.count, segment.dtype, segment.offset
        if scales := segment.scales:
            layout += scales.dtype, scales.block, scales.place, scales.offset, scales.interleave
    return layout


def given_fields(
    problem: Problem, chip: Chip, overrides: Mapping[str, int] | None
) -> Mapping[str, int]:
    """The caller's overrides, or else the file's."""
    key = _entry_for(problem, chip, overrides)
    if key is None:
        return {} if overrides is None else overrides
    # Entries are measured on plans. A plain call would trade the reduce for clearing counters.
    return entries()[key] if problem.planned else {**entries()[key], "fused": False}


def tuned_schedule(
    problem: Problem, chip: Chip, overrides: Mapping[str, int] | None, rank: int = 0
) -> Schedule:
    """The given fields, on top of the default schedule with the candidate of that rank."""
    try:
        return schedule_for(problem, chip, given_fields(problem, chip, overrides), rank)
    except ValueError as error:
        if key := _entry_for(problem, chip, overrides):
            raise ValueError(f"{error}\n{_origin(key)}") from None
        raise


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
    # Entries are measured on calls that have one cache, and let the schedule cut the sequences.
    is_cut = problem.splits or problem.is_even
    if overrides is not None or problem.deterministic or is_cut or problem.extra:
        return None
    key = key_for(problem, chip)
    return key if key in entries() else None


def _origin(key: Key) -> str:
    return (
        f"The schedule is from entry {list(entries()).index(key) + 1} of the tuning file "
        f"{default_path()}: {_spell(key, entries()[key])}"
    )


def _spell(key: Key, schedule: Mapping[str, int]) -> str:
    return json.dumps({**_written_fields(key), "schedule": schedule})


def _written_fields(key: Key) -> dict[str, Any]:
    usual = {"v_width": value_width(key.width, None), "kv_heads": 1, "window": None}
    if key.format in FORMATS:
        usual["width"] = FORMATS[key.format].width
    return {
        name: value for name, value in key._asdict().items() if (name, value) not in usual.items()
    }


def _version_for(keys: Collection[Key]) -> int:
    is_old = all(
        key.format in _FIRST_FORMATS
        and key.q_dtype != "float8_e5m2"
        and key.q_len <= 8
        and key.batch <= 1 << 16
        and _written_fields(key).keys().isdisjoint(_GEOMETRY)
        for key in keys
    )
    return 1 if is_old else 2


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
        merged = read(path) | new
        lines = ",\n".join("  " + _spell(key, schedule) for key, schedule in merged.items())
        text = f'{{"version": {_version_for(merged)}, "entries": [\n{lines}\n]}}\n'
        cache.write_atomically(path, text.encode())
    finally:
        os.close(folder)
    _read_once.cache_clear()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"an object has the field {name!r} twice")
        found[name] = value
    return found


def _parse(document: Any) -> Entries:
    if isinstance(document, dict) and document.get("version", 1) not in _VERSIONS:
        raise ValueError(f"version is {document['version']!r}; expected 1 or 2")
    _check_fields("it", document, ("version", "entries"))
    if not isinstance(document["entries"], list):
        raise ValueError("entries is not a list")
    found: Entries = {}
    for number, entry in enumerate(document["entries"], 1):
        _check_fields(f"entry {number}", entry, (*Key._fields, "schedule"), _GEOMETRY)
        try:
            key, schedule = _key(entry), _schedule(entry["schedule"])
        except (ValueError, TypeError) as error:
            raise ValueError(f"in entry {number}, {error}") from None
        if key in found:
            raise ValueError(f"entries {list(found).index(key) + 1} and {number} have the same key")
        found[key] = schedule
    return found


def _check_fields(
    label: str, value: object, names: Collection[str], optional: Collection[str] = ()
) -> None:
    expected = f"expected an object with the fields {', '.join(names)}"
    if not isinstance(value, dict):
        raise ValueError(f"{label} is a {type(value).__name__}; {expected}")
    if odd := sorted(value.keys() - names):
        raise ValueError(f"{label} has the field {odd[0]!r}; {expected}")
    if missing := [name for name in names if name not in (*value, *optional)]:
        raise ValueError(f"{label} lacks the field {missing[0]!r}; {expected}")


def _key(entry: dict[str, Any]) -> Key:
    entry = {"kv_heads": 1, "window": None} | entry
    name, q_dtype = (str(entry[each]).strip().lower() for each in ("format", "q_dtype"))
    if name not in FORMATS and not re.fullmatch("#[0-9a-f]{12}", name):
        raise ValueError(
            f"format is {entry['format']!r}; expected one of {', '.join(FORMATS)}, "
            "or the hash that `mla-jit tune` writes for a Format"
        )
    if q_dtype not in Q_TYPES:
        raise ValueError(f"q_dtype is {entry['q_dtype']!r}; expected one of {', '.join(Q_TYPES)}")
    parts: dict[str, Any] = {"page_size": None, "window": None}
    for field, limit in _LIMITS.items():
        if field not in parts or entry[field] is not None:
            parts[field] = checks.integer(field, entry[field], 1, limit)
    if parts["heads"] % parts["kv_heads"]:
        raise ValueError(f"kv_heads is {parts['kv_heads']}; expected it to divide heads")
    width = _width(name, entry.get("width"))
    return Key(
        **parts | {"length": ceil_power_of_two(parts["length"])},
        target=target_name(entry["target"]),
        format=name,
        q_dtype=q_dtype,
        width=width,
        v_width=value_width(width, entry.get("v_width")),
    )


def _width(name: str, given: object) -> int:
    if given is None and name in FORMATS:
        return FORMATS[name].width
    width = checks.integer("width", given, MIN_WIDTH, MAX_WIDTH)
    if width % WIDTH_STEP:
        raise ValueError(f"width is {width}; expected a multiple of {WIDTH_STEP}")
    return named(name, width).width if name in FORMATS else width


def _schedule(fields: Any) -> Mapping[str, int]:
    if not isinstance(fields, dict):
        raise ValueError(f'schedule is {fields!r}; expected an object such as {{"tile": 64}}')
    if schedule_for(Problem(batch=1, kv_len=1, capacity=1), CHIPS["cpu"], fields).fp8_products:
        raise ValueError("fp8_products is set; it loses accuracy, so only a call may ask for it")
    return fields
