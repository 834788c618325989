"""Runs Hopper's warpgroup instructions. An asynchronous matmul holds on to its operands and its accumulators."""

import collections
from typing import NamedTuple

import numpy as np

from tenloom.analysis.threads import is_within_block
from tenloom.interp.copies import Copies
from tenloom.interp.matrices import Tile
from tenloom.interp.memory import RaceError
from tenloom.interp.thread import Thread
from tenloom.ir.calls import BEGIN_PRODUCTS, COMMIT_PRODUCTS
from tenloom.ir.expr import Expr
from tenloom.ir.warpgroups import PANEL, STEPS, MatrixOperand, PanelCopy, Product, lines_of_sum


class _Running(NamedTuple):
    sums: Tile
    operands: list[tuple[Tile, bytes]]  # With what each held at the start.


def copy_panel(thread: Thread, copy: PanelCopy, copies: Copies) -> None:
    """Make a copy, if this is the block's first thread."""
    if any(index for tag, index in thread.index.items() if is_within_block(tag)):
        return
    values = Tile(thread, copy.origin, np.add.outer(np.arange(PANEL) * copy.stride, np.arange(PANEL))).read().ravel()
    to = Tile(thread, copy.to, np.arange(PANEL**2))
    if not all(copies.defers(thread, to.storage, *cell) for cell in zip(to.positions.tolist(), values, strict=True)):
        to.write(values, copy.to.buffer.dtype)


class Products:
    """Each thread's products that are under way."""

    def __init__(self) -> None:
        self._open: dict[Thread, list[_Running]] = {}
        self._committed: dict[Thread, collections.deque[list[_Running]]] = collections.defaultdict(collections.deque)

    def _show_sums(self, thread: Thread, shown: bool) -> None:
        """Until they are waited for, only further matmuls can use accumulators."""
        for group in (*self._committed[thread], self._open.get(thread, [])):
            for sums, _ in group:
                sums.storage.is_set[sums.positions] = shown

    def start(self, thread: Thread, product: Product) -> None:
        """Run a product. Outside a group, it is done at once."""

        def lines(operand: MatrixOperand, wanted: np.ndarray[tuple[int], np.dtype[np.int64]]) -> Tile:
            return Tile(thread, operand.start, operand.offset(np.unique(wanted)[:, None], np.arange(STEPS)))

        numbers = np.arange(product.width // 2)
        of_a, of_b = lines_of_sum(numbers)
        sums, tiles = Tile(thread, product.sums, numbers), (lines(product.a, of_a), lines(product.b, of_b))
        a, b = (tile.read() for tile in tiles)
        every = a.astype("float32") @ b.astype("float32").T
        self._show_sums(thread, True)
        sums.write(sums.read() + every[of_a // 8, of_b // 8 * 2 + of_b % 2], "float32")
        if thread in self._open:
            self._open[thread].append(_Running(sums, [(tiles[0], a.tobytes()), (tiles[1], b.tobytes())]))
        self._show_sums(thread, False)

    def mark(self, thread: Thread, mark: Expr) -> None:
        """Begin a group, commit it, or wait for some."""
        committed = self._committed[thread]
        if mark.op == BEGIN_PRODUCTS:
            self._open.setdefault(thread, [])
        elif mark.op == COMMIT_PRODUCTS:
            committed.append(self._open.pop(thread, []))
        else:
            self._show_sums(thread, True)
            while len(committed) > thread.evaluate(mark.args[0]):
                for tile, held in (operand for product in committed.popleft() for operand in product.operands):
                    if not tile.storage.is_set[tile.positions].all() or tile.read().tobytes() != held:
                        raise RaceError(f"{tile.storage.name} is written while a product that reads it is under way")
            self._show_sums(thread, False)
