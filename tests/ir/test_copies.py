"""A copy that Python makes of a program or a schedule means the same as the original."""

import copy
import pickle

import numpy as np
import pytest

import tenloom
from tenloom import te, tir

A = te.placeholder((6,), name="A")
B = te.compute((6,), lambda i: A[i] * 2, name="B")
C = te.compute((6,), lambda i: B[i] + 1, name="C")


def assert_computes_c(*source):
    data, result = np.arange(6, dtype="float32"), np.full(6, np.nan, "float32")
    tenloom.build(*source)(data, result)
    np.testing.assert_array_equal(result, data * 2 + 1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_modules(duplicate):
    function = te.create_prim_func([A, C])
    for source in (function, tir.Schedule(function).mod, tenloom.lower(function)):
        assert_computes_c(duplicate(source))
    assert duplicate(A.shape) == (6,)


def test_tensors_that_are_pickled_together_share_their_parts():
    assert_computes_c(te.create_prim_func(pickle.loads(pickle.dumps([A, C]))))


def test_a_te_schedule():
    s = te.create_schedule(C.op)
    other, args = copy.deepcopy((s, [A, C]))
    other[B].compute_inline()
    assert (len(s.trace), len(other.trace)) == (0, 1)
    assert_computes_c(other, args)


def test_a_block_schedule():
    sch = tir.Schedule(te.create_prim_func([A, C]))
    other, block = copy.deepcopy((sch, sch.get_block("B")))
    other.compute_inline(block)
    assert 'block("B")' in sch.mod.script()
    assert 'block("B")' not in other.mod.script()
    assert_computes_c(other.mod)
