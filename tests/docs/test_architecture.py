"""The files that the page on architecture names exist, and it lists the packages that there are."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE, PAGE = ROOT / "src" / "tenloom", (ROOT / "docs" / "architecture.md").read_text("utf-8")


def test_every_path_exists():
    paths = re.findall(r"`([\w.]+/[\w./]*)`", PAGE)
    assert len(paths) > 50
    assert [path for path in paths if not (SOURCE / path).exists() and not (ROOT / path).exists()] == []


def test_every_package_is_listed():
    table = PAGE.partition("## Packages")[2].partition("\n## ")[0]
    cells = (line.split("|")[1] for line in table.splitlines() if line.startswith("| `"))
    listed = {name for cell in cells for name in re.findall(r"\w+", cell)}
    assert listed == {path.parent.name for path in SOURCE.glob("*/__init__.py")}
