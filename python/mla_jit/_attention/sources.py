"""The kernel files of a decode call: ours, or a user's edited copies."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from .._runtime import checks
from .._runtime.source import KERNELS, Source, builtin, read


@dataclass(frozen=True)
class Sources:
    decode: Source
    reduce: Source
    plan: Source

    @property
    def are_unmarked(self) -> bool:
        """Kernels that were copied from release 0.1 have no `mla.interface`."""
        return "mla.interface" not in self.decode.text


def sources_for(kernel: str | os.PathLike[str] | None) -> Sources:
    """An edited decode kernel takes the other two from its own folder, as they share work.mlir."""
    if kernel is None:
        return Sources(builtin("decode"), builtin("reduce"), builtin("plan"))
    if not isinstance(kernel, str | os.PathLike):
        raise TypeError(f"kernel is {kernel!r}; expected the path of a copy of decode.mlir")
    decode = checks.path(kernel)
    paths = [decode, *(decode.with_name(f"{name}.mlir") for name in ("reduce", "plan"))]
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(
                f"kernel is {os.fspath(kernel)!r}, but there is no file {path}; "
                "expected a folder like the one that mla_jit.copy_kernels makes"
            )
    return Sources(*map(read, paths))


def copy_kernels(folder: str | os.PathLike[str]) -> Path:
    """Copies the MLA kernels into a folder, to be edited, and returns its decode.mlir.

    That path is for the `kernel` option of `decode` and `plan`. No file is overwritten.
    """
    folder = checks.path(folder)
    copies = {source: folder / source.name for source in KERNELS.glob("*.mlir")}
    for copy in copies.values():
        if copy.exists():
            raise FileExistsError(f"{copy} exists; expected a folder without the kernels")
    folder.mkdir(parents=True, exist_ok=True)
    for source, copy in copies.items():
        shutil.copyfile(source, copy)
    return folder / "decode.mlir"
