"""The first kernel of docs/dialect.md runs as the page says."""

import re
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "dialect.md"


def first_block(language):
    return re.search(f"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]


def test_first_kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scale.mlir").write_text(first_block("mlir"))
    names = {}
    exec(first_block("python"), names)
    assert names["x"].tolist() == [2.5] * 3000
