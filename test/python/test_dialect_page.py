"""The whole kernels of docs/dialect.md run as the page says."""

import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "dialect.md"


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


def test_the_kernels_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scale, pack = (text for text in blocks("mlir") if "module" in text)
    Path("scale.mlir").write_text(scale)
    Path("pack.mlir").write_text(pack)
    first, second = blocks("python")
    names = {}
    exec(first, names)
    assert names["x"].tolist() == [2.5] * 3000
    exec(second, names)
    assert names["scales"].all()
