"""Kernel files, and a digest of each that covers the files that it imports."""

import functools
import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from . import checks

KERNELS = Path(__file__).parents[1] / "kernels"

_IMPORT = re.compile(rb'mla\.from"?\s*=\s*"((?:[^"\\\n]|\\.)*)"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")


@dataclass(frozen=True)
class Source:
    path: Path = field(compare=False)
    text: str = field(compare=False, repr=False)
    digest: str
    # If not, `path` only names it in messages.
    is_file: bool = True

    def is_current(self) -> bool:
        return not self.is_file or read(self.path) == self


def generated(name: str, text: str) -> Source:
    return Source(Path(name), text, hashlib.sha256(text.encode()).hexdigest(), is_file=False)


def read(path: str | os.PathLike[str]) -> Source:
    file = checks.path(path).absolute()
    data = file.read_bytes()
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not UTF-8 text: {error}") from None
    digests = [hashlib.sha256(content).digest() for content in _with_imports(file, data, set())]
    return Source(file, text, hashlib.sha256(b"".join(digests)).hexdigest())


@functools.cache
def builtin(name: str) -> Source:
    return read(KERNELS / f"{name}.mlir")


def _with_imports(file: Path, data: bytes, seen: set[Path]) -> list[bytes]:
    contents = [data]
    for literal in _IMPORT.findall(data):
        imported = file.parent / os.fsdecode(_ESCAPE.sub(_unescape, literal))
        # The compiler reports a missing file, with the place that names it.
        if imported.is_file() and imported.resolve() not in seen:
            seen.add(imported.resolve())
            contents += _with_imports(imported, imported.read_bytes(), seen)
    return contents


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return (
        bytes.fromhex(code.decode())
        if len(code) == 2
        else {b"n": b"\n", b"t": b"\t"}.get(code, code)
    )
