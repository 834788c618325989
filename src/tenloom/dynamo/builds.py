"""A graph's builds. Dynamo passes the weights to every call, so each call must find the build that has them."""

from __future__ import annotations

import copy
import functools
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tenloom.dynamo.barrier import barrier
from tenloom.dynamo.layouts import is_static, span_bytes
from tenloom.dynamo.partition import Partition, value_of
from tenloom.dynamo.programs import Weight
from tenloom.dynamo.regions import Arguments, Values, compile_region
from tenloom.dynamo.settings import Settings
from tenloom.dynamo.watching import Snapshot, Watch, borrowed

# A change is hasty unless the build has lasted this many times as long as it took.
_PAYBACK = 100
# After so many hasty changes in a row, the weights that change become inputs. After more, all do.
_CHANGES_TO_DEMOTE, _CHANGES_TO_GIVE_UP = 2, 4
# How many modules with different weights may reach one graph and have them compiled in.
MAX_BUILDS = 256
_REMEMBERED_SIGNATURES = 4 * MAX_BUILDS
_LARGE_TABLE_BYTES = 1 << 20

Run = Callable[[Values], Sequence[Any]]


def _is_worth_packing(node: Node, constants: Collection[Node]) -> bool:
    """Tell whether to compile a weight in. A large table in which data is only looked up is as fast where it lies."""
    size = span_bytes(value_of(node))
    is_table = all(user.target is torch.ops.aten.embedding.default and user not in constants for user in node.users)
    return size > 0 and not (is_table and size >= _LARGE_TABLE_BYTES)


def _no_signature(args: Values) -> int:
    return 0


class _Build:
    """The graph for one set of weights. It is freed when they all are."""

    def __init__(self, run: Run, seconds: float, on_release: Callable[[], None]) -> None:
        self.run: Run | None = run
        self.pays_at, self._on_release = time.monotonic() + _PAYBACK * seconds, on_release

    def follow(self, snapshots: Mapping[int, Snapshot]) -> None:
        """Say where the weights now lie."""
        self.snapshots = snapshots
        storages = {each.storage() for each in snapshots.values()}
        self._alive = [weakref.ref(each, self._lose) for each in storages]

    def _lose(self, storage: weakref.ref[Any]) -> None:
        self._alive = [each for each in self._alive if each is not storage]
        if not self._alive:
            self.run = None
            self._on_release()


class Builds:
    """Runs a functional ATen graph. `weights` are the positions of the parameters and buffers that it only reads."""

    def __init__(self, module: GraphModule, weights: Collection[int], settings: Settings) -> None:
        nodes = list(module.graph.find_nodes(op="placeholder"))
        static = frozenset(at for at in weights if is_static(value_of(nodes[at])))
        self.partition, self._arguments = Partition(module, static, settings.gpu), Arguments(len(nodes), static)
        read = static.intersection(source for region in self.partition.regions for source in region.sources)
        # What PyTorch reads itself may lower its barrier at every call.
        # A GPU's memory cannot be watched, so its weights are read where they lie.
        inside = [] if settings.gpu else sorted(read - self.partition.read_outside)
        packed = (at for at in inside if _is_worth_packing(nodes[at], self.partition.constants))
        self._packed = {at: value_of(nodes[at]) for at in packed}
        self._start(settings)

    def _start(self, settings: Settings) -> None:
        self._settings, self._lock, self._changes = settings, threading.RLock(), 0
        self._other_levels: dict[str, Builds] = {}
        self._watch: Watch | None = None
        self._by_content: dict[tuple[bytes, ...], _Build] = {}
        # One pair, so that another thread never sees half of a change.
        self._known: tuple[Callable[[Values], int], dict[int, Run]] = _no_signature, {}

    def run(self, *args: Any) -> Sequence[Any]:
        """Return the graph's outputs."""
        level = self._settings.level()
        builds = self if level == self._settings.precision.level else self._at(level)
        signature, runs = builds._known
        return (runs.get(signature(args)) or builds._find(args))(args)

    def _at(self, level: str) -> Builds:
        """Dynamo's guards do not tell all the levels of precision apart, so one graph may be called at several."""
        with self._lock:
            if level not in self._other_levels:
                other = self._other_levels[level] = copy.copy(self)
                other._start(self._settings.at(level))
            return self._other_levels[level]

    def _demote(self, positions: Collection[int]) -> None:
        """Make some weights plain inputs from now on."""
        self._packed = {at: example for at, example in self._packed.items() if at not in positions}
        for build in self._by_content.values():
            build.run = None
        self._watch, self._known, self._by_content = None, (_no_signature, {}), {}

    def _find(self, args: Values) -> Run:
        with self._lock, torch._C.DisableTorchFunction():
            if self._packed and barrier() is None:
                why = f"Tenloom cannot watch weights for changes in PyTorch {torch.__version__}"
                warnings.warn(f"{why}, so it does not pack them.", stacklevel=1)
                self._demote(self._packed)
            while self._packed:
                if run := self._find_packed(args):
                    return run
            runs = self._known[1]
            runs[0] = runs.get(0) or self._compile(args, {})
            return runs[0]

    def _find_packed(self, args: Values) -> Run | None:
        """Return the build for some weights, or None after some have been demoted."""
        if self._watch is None:
            found = barrier()
            assert found is not None
            self._watch = Watch(found, self._packed)
            self._known = self._watch.signature, {}
        signature, snapshots = self._watch.read(args)
        if unwatched := self._packed.keys() - snapshots.keys():
            self._demote(unwatched)
            return None
        content, runs = tuple(each.digest for each in snapshots.values()), self._known[1]
        build = self._by_content.get(content)
        if build is None or (run := build.run) is None:
            if demoted := self._retire():
                self._demote(demoted)
                return None
            start, run = time.monotonic(), self._compile(args, snapshots)
            build = _Build(run, time.monotonic() - start, runs.clear)
            if not all(each.is_current() for each in snapshots.values()):  # Another thread wrote meanwhile.
                return run
            self._by_content[content] = build
        build.follow(snapshots)
        if len(runs) >= _REMEMBERED_SIGNATURES:
            runs.clear()
        if signature:
            runs[signature] = run
        return run

    def _retire(self) -> Collection[int]:
        """Drop the builds whose weights have changed or gone, and return the weights to stop compiling in."""
        changed, is_hasty = set[int](), False
        for content, build in list(self._by_content.items()):
            if stale := [at for at, each in build.snapshots.items() if not each.is_current()]:
                changed.update(stale)
                is_hasty |= time.monotonic() < build.pays_at
                build.run = None
                del self._by_content[content]
        if changed:
            self._known[1].clear()
            self._changes = self._changes + 1 if is_hasty else 0
        if self._changes >= _CHANGES_TO_GIVE_UP or len(self._by_content) >= MAX_BUILDS:
            return self._packed
        return changed if self._changes >= _CHANGES_TO_DEMOTE else ()

    def _compile(self, args: Values, snapshots: Mapping[int, Snapshot]) -> Run:
        def is_worth_keeping() -> bool:
            return not self._changes and all(each.is_current() for each in snapshots.values())

        weights = {at: Weight(borrowed(args[at]), each.digest) for at, each in snapshots.items()}
        regions = [
            compile_region(region, self._arguments, weights, self._settings, is_worth_keeping)
            for region in self.partition.regions
        ]
        return functools.partial(self.partition.run, regions)
