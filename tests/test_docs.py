"""The README, the manual and the examples run as they are written."""

import re
import runpy
import sys
import types
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.M | re.S)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]

matplotlib.use("Agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_code(page, tmp_path, monkeypatch):
    text = page.read_text()
    if re.search("^import torch", text, re.M):
        pytest.importorskip("torch")
    module = types.ModuleType(f"page_{page.stem}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    for block in BLOCK.finditer(text):
        # The blank lines make a traceback show the page's own line numbers.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), vars(module))


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


def test_the_module_lists_what_it_finds(capsys):
    runpy.run_module("diface", run_name="__main__")
    assert re.search(r"tape +available.*numpy +\d.*cpu:0|gpu:0", capsys.readouterr().out, re.S)
