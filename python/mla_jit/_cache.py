"""Compiles each kernel once, and keeps it in memory and on disk.

A file on disk is a checksum and a kernel. It appears by a rename, so processes need no lock:
those that compile the same kernel at once each write the same bytes.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import _core, _source
from ._arrays import Device
from ._source import Source

_log = logging.getLogger("mla_jit")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Variant:
    """A kernel with its parameters, for one target."""

    source: Source
    target: str
    entry: str
    params: tuple[tuple[str, str], ...]

    @staticmethod
    def of(source: Source, target: str, entry: str, params: Mapping[str, object]) -> "Variant":
        spelled = {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in params.items()
        }
        return Variant(source, target, entry, tuple(sorted(spelled.items())))

    @property
    def key(self) -> str:
        # BUILD_ID covers the host CPU's features.
        parts = [_core.BUILD_ID, self.source.digest, self.target, self.entry, self.params]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def compile(self) -> _core.Kernel:
        source = self.source
        return _core.compile(
            source.text, self.target, self.entry, dict(self.params), str(source.path)
        )


_kernels: dict[Variant, _core.Kernel] = {}
_functions: dict[tuple[Variant, Device], _core.Function] = {}
_locks: dict[Variant, threading.RLock] = {}
# A thread that held one of these does not exist in a forked child.
os.register_at_fork(after_in_child=_locks.clear)


def kernel(variant: Variant) -> _core.Kernel:
    with _locks.setdefault(variant, threading.RLock()):
        if variant not in _kernels:
            _kernels[variant] = read_stored(variant) or _compile_and_store(variant)
        return _kernels[variant]


def function(variant: Variant, device: Device) -> _core.Function:
    """Functions are never unloaded, as a captured graph may hold them."""
    with _locks.setdefault(variant, threading.RLock()):
        if (variant, device) not in _functions:
            _functions[variant, device] = kernel(variant).load(device)
        return _functions[variant, device]


def compile_all(variants: Iterable[Variant]) -> Iterator[Variant]:
    """Compiles in parallel threads, and yields each variant when it is ready."""
    wanted = list(dict.fromkeys(variants))
    missing = [variant for variant in wanted if variant not in _kernels]
    yield from (variant for variant in wanted if variant not in missing)
    if missing:
        with ThreadPoolExecutor() as pool:
            for variant, _ in zip(missing, pool.map(kernel, missing), strict=True):
                yield variant


def folder() -> Path:
    if chosen := os.environ.get("MLA_JIT_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "mla-jit")


def read_stored(variant: Variant, where: Path | None = None) -> _core.Kernel | None:
    with contextlib.suppress(OSError, ValueError):
        data = _path(variant, where).read_bytes()
        checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum == _checksum(variant, payload):
            return _core.Kernel.from_bytes(payload)
    return None


def store(variant: Variant, compiled: _core.Kernel, where: Path | None = None) -> None:
    payload = compiled.to_bytes()
    write_atomically(_path(variant, where), _checksum(variant, payload) + payload)


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as private:
        partial = Path(private, path.name)
        partial.write_bytes(data)
        partial.replace(path)


def _compile_and_store(variant: Variant) -> _core.Kernel:
    compiled = variant.compile()
    try:
        # The compiler reads imports itself, and may have seen an edit that the key has not.
        if _source.read(variant.source.path) == variant.source:
            store(variant, compiled)
    except OSError as error:
        _warn_once(folder(), error.strerror)
    return compiled


@functools.cache
def _warn_once(where: Path, reason: str) -> None:
    _log.warning("cannot keep kernels in %s (%s); set MLA_JIT_CACHE_DIR", where, reason)


def _path(variant: Variant, where: Path | None) -> Path:
    return (where or folder()) / f"{variant.key}.kernel"


def _checksum(variant: Variant, payload: bytes) -> bytes:
    """It covers the key, so that a file under another's name is refused too."""
    return hashlib.sha256(variant.key.encode() + payload).digest()
