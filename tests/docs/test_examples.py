"""Runs the programs in `examples/`, and the Python examples of each page in order, as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.boards import emulated

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def assert_runs(program, folder):
    if re.search(r'EmulatedBoard|"emulator"', program.read_text()):
        emulated()
    result = subprocess.run([sys.executable, program], cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("program", sorted((ROOT / "examples").glob("*.py")), ids=lambda program: program.name)
def test_programs_run(program, tmp_path):
    assert_runs(program, tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_examples_run(page, tmp_path):
    program = tmp_path / "examples.py"
    program.write_text("\n".join(EXAMPLE.findall(page.read_text())))
    assert_runs(program, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```$|`[^`\n]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
