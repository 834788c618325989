"""Builds small functions from the text of their bodies, and runs them."""

import textwrap

import numpy as np

import tenloom
from tenloom.interp import interpret
from tenloom.ir.stmt import Allocate, Block
from tenloom.ir.visit import statements
from tenloom.script import from_source


def function(body, **shapes):
    """A function of int32 buffers. A shape may name the sizes n and m."""
    lines = [f"{size} = T.int32()" for size in "nm" if size in repr(list(shapes.values()))]
    lines += [f'{name} = T.match_buffer({name}_, {_text(shape)}, "int32")' for name, shape in shapes.items()]
    header = f"@T.prim_func\ndef main({', '.join(f'{name}_: T.handle' for name in shapes)}):\n"
    return from_source(header + textwrap.indent("\n".join([*lines, textwrap.dedent(body)]), "    "))


def _text(shape):
    return "(" + "".join(f"{size}, " for size in (shape if isinstance(shape, tuple) else (shape,))) + ")"


def numbers(*shape, seed=0):
    """Small signed integers."""
    return np.random.default_rng([seed, *shape]).integers(-8, 9, shape, "int32")


def run(func, *arrays):
    """Compiles and runs a function, on random arrays unless some are given, and returns them."""
    arrays = arrays or _arguments(func)
    tenloom.build(func)(*arrays)
    return arrays


def simulate(func):
    """Like `run`, but interprets the lowered function, so that it may have threads."""
    arrays, (lowered,) = _arguments(func), tenloom.lower(func).values()
    interpret(lowered, *arrays)
    return arrays


def _arguments(func):
    return [numbers(*map(int, each.shape), seed=at) for at, each in enumerate(func.params)]


def assert_runs_as_interpreted(func):
    """The compiled function leaves in every argument what the interpreter does."""
    expected = _arguments(func)
    interpret(func, *expected)
    for got, wanted in zip(run(func), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


def first_block(func):
    """The outermost, first block of a function."""
    return next(stmt for stmt in statements(func.body) if isinstance(stmt, Block))


def allocated_sizes(func):
    """How many elements each buffer of the lowered function has."""
    (lowered,) = tenloom.lower(func).values()
    allocations = [stmt for stmt in statements(lowered.body) if isinstance(stmt, Allocate)]
    return {buffer.name: int(buffer.shape[0]) for stmt in allocations for buffer in stmt.buffers}
