"""Finding blocks, and attaching notes to blocks and loops."""

import difflib
from dataclasses import replace
from typing import Any

from tenloom.ir.equality import plain_value
from tenloom.ir.stmt import BUFFER_DIM_ALIGN, Allocate, Block, Buffer, For, View
from tenloom.tir.schedule.tree import Refusal, Site, Tree


def block_named(tree: Tree, name: str) -> Site:
    """Return the one block of a name."""
    found = [site for site in tree.blocks() if site.stmt.name == name]
    if len(found) > 1:
        raise Refusal(
            f"{len(found)} blocks have the name {name!r}.",
            "Keep the handle that a step returns, or use get_child_blocks, get_producers or get_consumers.",
        )
    if not found:
        names = [str(site.stmt.name) for site in tree.blocks()]
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        raise Refusal(f"Cannot find a block with the name {name!r}.", f"{hint}The blocks are: {', '.join(names[:40])}.")
    return found[0]


def _blocks(units: list[Site]) -> list[Site]:
    return [unit for unit in units if isinstance(unit.stmt, Block)]


def child_blocks(site: Site) -> list[Site]:
    """Return the outermost blocks inside a block or a loop."""
    return _blocks([unit for child in site.children for unit in child.units])


def producers(block: Site) -> list[Site]:
    """Return the earlier blocks of its scope that write what a block reads."""
    earlier = [unit for unit in block.scope.units if unit.order < block.order]
    return _blocks([unit for unit in earlier if not unit.written.isdisjoint(block.read)])


def consumers(block: Site) -> list[Site]:
    """Return the later blocks of its scope that read what a block writes."""
    later = [unit for unit in block.scope.units if unit.order > block.order]
    return _blocks([unit for unit in later if not unit.read.isdisjoint(block.written)])


def output_blocks(scope: Site, version: int) -> list[Site]:
    """Return the blocks inside a block, at any depth, that write a buffer from outside it."""
    if version == 1:
        return [block for block in child_blocks(scope) if not all(map(block.owns, block.written))]
    inner: set[Buffer] = set()
    for stmt in (site.stmt for site in scope.inside()):
        if isinstance(stmt, Allocate):
            inner.update(stmt.buffers)
        elif isinstance(stmt, View) and stmt.source.buffer in inner:
            inner.add(stmt.buffer)
    return [block for block in _blocks(scope.inside()) if not block.written <= inner]


def _notes(site: Site) -> dict[str, Any]:
    return dict(site.stmt.pragmas if isinstance(site.stmt, For) else site.stmt.attrs)


def _with_notes(site: Site, notes: dict[str, Any]) -> Tree:
    return site.tree.replacing(
        site, replace(site.stmt, **{"pragmas" if isinstance(site.stmt, For) else "attrs": notes})
    )


def annotate(site: Site, key: str, value: Any) -> Tree:
    """Attach a value to a block or a loop."""
    notes = _notes(site)
    if key in notes and plain_value(notes[key]) != value:
        raise Refusal(f"It already has {key!r}, with the value {notes[key]!r}.", "Call unannotate first.")
    return _with_notes(site, {**notes, key: value})


def unannotate(site: Site, key: str, version: int) -> Tree:
    """Take a value off a block or a loop."""
    notes = _notes(site)
    if version == 1 and key == BUFFER_DIM_ALIGN and key not in notes:
        return site.tree  # The parser has moved it to the buffer.
    if key not in notes:
        raise Refusal(f"It has no annotation {key!r}.", f"Its annotations are: {', '.join(notes) or 'none'}.")
    del notes[key]
    return _with_notes(site, notes)
