"""The Python examples, each of which checks its own result, and the manual's code."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from places import TARGETS

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize("name", ["demo", "deepseek_attention"])
def test_example(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert "error against" in capsys.readouterr().out


def test_context_parallel():
    output = subprocess.check_output([sys.executable, EXAMPLES / "context_parallel.py"], text=True)
    assert output.count("rank 0") == output.count("rank 1") == 3


@pytest.mark.parametrize("target", TARGETS)
def test_alibi(target, capsys):
    runpy.run_path(str(EXAMPLES / "alibi.py"))["main"](target)
    assert "error against ALiBi" in capsys.readouterr().out


def test_the_tutorial_shows_the_edits_that_are_tested():
    example = runpy.run_path(str(EXAMPLES / "alibi.py"))
    tutorial = (ROOT / "docs" / "tutorial.md").read_text()
    shown = "".join(re.findall(r"```mlir\n(.*?)```", tutorial, re.DOTALL))
    tested = example["FOR_EACH_ROW"] + example["TYPES"] + example["FOR_EACH_TILE"]
    assert shown.split() == tested.split()


@pytest.mark.parametrize("page", ["api", "serving"])
def test_the_manuals_code_runs(page, monkeypatch):
    """Each block asserts something of its own, or feeds one that does."""
    monkeypatch.chdir(ROOT)
    text = (ROOT / "docs" / f"{page}.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert "assert" in code
    exec(code, {})
