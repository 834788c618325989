"""Runs the programs in `examples/`, and the Python examples of each page in order, as one program."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.boards import emulated
from support.needs import needs_opencl, needs_program

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")])
EMULATOR = re.compile(r'EmulatedBoard|"emulator"')
# What takes long: an emulator, a download, PyTorch's import, a search or timing.
SLOW = re.compile(rf"{EMULATOR.pattern}|\b(huggingface_hub|language_model|transformers|torch|tune|timeit)\b")


def case(path, program):
    marks = [pytest.mark.slow] if SLOW.search(program) else []
    return pytest.param(program, id=path.relative_to(ROOT).as_posix(), marks=marks)


def programs():
    for path in sorted((ROOT / "examples").glob("*.py")):
        yield case(path, path.read_text("utf-8"))
    for page in PAGES:
        if blocks := EXAMPLE.findall(page.read_text("utf-8")):
            yield case(page, "\n".join(blocks))


@pytest.mark.parametrize("program", list(programs()))
@pytest.mark.slow
def test_examples_run(program, tmp_path):
    if EMULATOR.search(program):
        emulated()
    if '"opencl"' in program:
        needs_opencl()
    if re.search(r'\.so"|"cortex-m|target="c"', program):
        needs_program("cc")
    (tmp_path / "example.py").write_text(program, "utf-8")
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def slug(heading):
    return re.sub(r"[^\w -]", "", heading).strip().lower().replace(" ", "-")


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in map(slug, re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)))


@pytest.mark.parametrize("page", sorted(ROOT.glob("*.md")), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    """MkDocs checks the links within `docs/`."""
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_readme_links_to_every_page():
    pages = [page.relative_to(ROOT).as_posix() for page in PAGES if page.parent.name in ("docs", "guides")]
    assert [page for page in pages if f"]({page}" not in prose(ROOT / "README.md")] == []
