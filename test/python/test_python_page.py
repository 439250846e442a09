"""The code of docs/python.md runs as the page says."""

import re
import runpy
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs" / "python.md"


def test_the_tutorial_runs(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert all("assert" in block for block in blocks)
    (decode,) = (block for block in blocks if "def mla_decode" in block)
    assert len(decode.splitlines()) < 40
    # A kernel's source must be in a file.
    script = tmp_path / "tutorial.py"
    script.write_text("\n".join(blocks))
    runpy.run_path(str(script))
