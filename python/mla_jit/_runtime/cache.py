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
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path

from .. import _core
from . import checks
from .arrays import Device
from .source import Source

_log = logging.getLogger("mla_jit")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_MOST_THREADS = 32


@dataclass(frozen=True)
class Variant:
    """A kernel with its parameters, for one target."""

    source: Source
    target: str
    entry: str
    params: tuple[tuple[str, str], ...]
    # A line for its errors, if the parameters are not the caller's or ours.
    origin: str = field(default="", compare=False)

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


@contextlib.contextmanager
def _working_on(variant: Variant) -> Iterator[None]:
    with _locks.setdefault(variant, threading.RLock()):
        try:
            yield
        except (_core.CompileError, RuntimeError) as error:
            if variant.origin:
                error.args = (f"{error}\n{variant.origin}",)
            raise


def kernel(variant: Variant) -> _core.Kernel:
    with _working_on(variant):
        if variant not in _kernels:
            _kernels[variant] = read_stored(variant) or _compile_and_store(variant)
        return _kernels[variant]


def function(variant: Variant, device: Device) -> _core.Function:
    """Functions are never unloaded, as a captured graph may hold them."""
    if (variant, device) not in _functions:
        compiled = kernel(variant)
        with _working_on(variant):
            if (variant, device) not in _functions:
                _functions[variant, device] = compiled.load(device)
    return _functions[variant, device]


def has(variant: Variant) -> bool:
    return variant in _kernels


def compile_all(variants: Iterable[Variant], strict: bool = True) -> Iterator[Variant]:
    """Compiles in parallel threads, and yields each variant when it is ready or has failed."""
    wanted = list(dict.fromkeys(variants))
    missing = {variant: Future[_core.Kernel]() for variant in wanted if variant not in _kernels}
    yield from (variant for variant in wanted if variant not in missing)
    waiting = deque(missing.items())

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                variant, future = waiting.popleft()
                try:
                    future.set_result(kernel(variant))
                except Exception as error:
                    future.set_exception(error)

    # ThreadPoolExecutor refuses work once the main thread has returned, and holds up the exit for
    # a daemon's. Python 3.12 may then refuse threads too.
    try:
        for _ in range(min(len(missing), _MOST_THREADS, len(os.sched_getaffinity(0)) + 4)):
            threading.Thread(target=work).start()
    except RuntimeError:
        work()
    try:
        for variant, future in missing.items():
            if (error := future.exception()) and strict:
                raise error
            yield variant
    finally:
        waiting.clear()


def path_from(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return checks.path(os.path.expandvars(value)) if value else None


def folder() -> Path:
    caches = path_from("XDG_CACHE_HOME") or checks.path("~/.cache")
    return path_from("MLA_JIT_CACHE_DIR") or caches / "mla-jit"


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
        if variant.source.is_current():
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
