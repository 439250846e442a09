"""Runs the .mlir and .test files here: `lit test`, or `lit test/Translate/errors.mlir`.

`-Dbuild=FOLDER` takes the tools from another build.
"""

import os
import sys
from pathlib import Path

import lit.formats

root = Path(__file__).resolve().parent.parent
build = root / lit_config.params.get("build", "build")
llvm = Path(os.environ.get("MLA_LLVM_ROOT", "/usr/lib/llvm-22"))

config.name = "mla"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs", "python", "released", "unit"]
config.test_source_root = str(root / "test")
config.test_exec_root = str(build / "test" / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), str(llvm / "bin"), os.environ["PATH"]]
)
config.substitutions += [
    ("%kernels", str(root / "python" / "mla_jit" / "kernels")),
    ("%examples", str(root / "examples")),
    ("%build", str(build)),
    ("%python", sys.executable),
]
