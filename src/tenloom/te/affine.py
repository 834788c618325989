"""Affine reads, which only rearrange an array, so that NumPy can do them with strides."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.arith.linear import form_of
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Load, constant_value
from tenloom.te.layouts import StorageLayout
from tenloom.te.tensor import ComputeOp

Array = np.ndarray[Any, Any]


class AffineRead(NamedTuple):
    """Reads an array at `steps @ position + starts`, for each position within a shape. No step is negative."""

    shape: Sequence[int]
    steps: Sequence[Sequence[int]]
    starts: Sequence[int]

    @staticmethod
    def of(load: Load, op: ComputeOp) -> "AffineRead | None":
        """Describe one of an operation's reads, if it has this form."""
        forms = [form_of(index) for index in load.indices if index.is_index]
        axes = [axis.var for axis in op.axis]
        plain = all(
            form.const >= 0 and form.terms.keys() <= set(axes) and all(step > 0 for step in form.terms.values())
            for form in forms
        )
        shape = tuple(size.value for size in op.shape if isinstance(size, IntImm))
        if not plain or len(forms) < len(load.indices) or len(shape) < len(op.shape):
            return None
        steps = [[form.terms.get(var, 0) for var in axes] for form in forms]
        return AffineRead(shape, steps, [form.const for form in forms])

    def laid_out(self, layout: StorageLayout) -> "AffineRead | None":
        """Return the read that fills another layout of the same elements, if that only splits and orders the axes."""
        places, sources = {id(axis): at for at, axis in enumerate(layout.index_map.initial_indices)}, []
        for index in layout.index_map.final_indices:
            axis, size = index.args if index.op in ("floordiv", "floormod") else (index, ONE)
            if id(axis) not in places or not isinstance(size, IntImm):
                return None
            sources.append((places[id(axis)], size.value if index.op == "floordiv" else 1))
        shape = tuple(constant_value(size) or 0 for size in layout.shape)
        steps = [[row[at] * times for at, times in sources] for row in self.steps]
        return None if layout.index_map.separators else AffineRead(shape, steps, self.starts)

    def _digits(self, dimension: int) -> list[tuple[int, int]]:
        """Return the axes that move along one of the array's dimensions, each after its step, from the least."""
        return sorted((step, axis) for axis, step in enumerate(self.steps[dimension]) if step and self.shape[axis] > 1)

    @property
    def is_invertible(self) -> bool:
        """Whether it only splits and orders the array's dimensions."""
        digits = list(map(self._digits, range(len(self.steps))))
        axes = [axis for own in digits for _, axis in own]
        nested = (
            step == math.prod(self.shape[x] for _, x in own[:n]) for own in digits for n, (step, _) in enumerate(own)
        )
        return not any(self.starts) and len(set(axes)) == len(axes) and all(nested)

    def position_of(self, indices: Sequence[Expr]) -> list[Expr]:
        """Return where an invertible read has one of the array's elements."""
        position: list[Expr] = [ZERO] * len(self.shape)
        for dimension, index in enumerate(indices):
            for step, axis in self._digits(dimension):
                position[axis] = index // step % self.shape[axis]
        return position

    def view(self, array: Array) -> Array:
        """Return what is read, with zeros past the array's end. Unless there are such, nothing is copied."""
        if 0 in self.shape:
            return np.zeros(self.shape, array.dtype)
        steps = np.array(self.steps, np.int64).reshape(array.ndim, len(self.shape))
        ends = steps @ (np.array(self.shape, np.int64) - 1) + self.starts + 1
        if (ends > array.shape).any():
            array = np.pad(array, [(0, max(0, end - size)) for end, size in zip(ends, array.shape, strict=True)])
        strides = np.array(array.strides, np.int64) @ steps
        # As plain integers, since NumPy cannot stride over a dtype that it does not define itself.
        tail: Any = (*(slice(start, None) for start in self.starts), ...)
        first = array[tail].view(f"u{array.itemsize}")
        return np.lib.stride_tricks.as_strided(first, self.shape, strides.tolist(), writeable=False).view(array.dtype)
