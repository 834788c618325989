"""What neighbouring iterations of a parallel loop would repeat is done once on each thread."""

import numpy as np
import pytest

import tenloom
from tenloom import te
from tenloom.analysis.prologues import repeated_prologues
from tenloom.ir.stmt import For, LoopKind
from tenloom.ir.visit import statements


def in_tasks(P, C, *, by_rows=True):
    s = te.create_schedule(C.op)
    block, row = s[C].split(C.op.axis[0], 4)
    outer = (block, C.op.axis[1])[:: 1 if by_rows else -1]
    s[C].reorder(*outer, row)
    task = s[C].fuse(*outer)
    s[C].parallel(task)
    s[P].compute_at(s[C], task)
    return s


def scheduled(rows, *, by_rows=True, reads_columns=False):
    A, B = te.placeholder((rows, 9000), name="A"), te.placeholder((37, 9000), name="B")
    k = te.reduce_axis((0, 9000), "k")
    P = te.compute(A.shape, lambda i, j: A[i, j] * 2 + 1, name="P")
    C = te.compute((rows, 37), lambda i, j: te.sum(P[j if reads_columns else i, k] * B[j, k], axis=k), name="C")
    return in_tasks(P, C, by_rows=by_rows), [A, B, C]


def is_kept(schedule, args):
    body = tenloom.lower(schedule, args)["main"].body
    return any(repeated_prologues(x) for x in statements(body) if isinstance(x, For) and x.kind is LoopKind.PARALLEL)


@pytest.mark.parametrize("rows", [41, te.size_var("n")])
@pytest.mark.parametrize("by_rows", [True, False])
def test_each_call_sees_its_own_inputs(rows, by_rows):
    s, args = scheduled(rows, by_rows=by_rows)
    assert is_kept(s, args) == by_rows
    kernel, random = tenloom.build(s, args), np.random.default_rng(0)
    for count in [41] * 3 if isinstance(rows, int) else (3, 3, 41, 0):
        a, b = (random.integers(-3, 4, (n, 9000)).astype("float32") for n in (count, 37))
        c = np.full((count, 37), np.nan, "float32")
        kernel(a, b, c)
        np.testing.assert_array_equal(c, (a * 2 + 1) @ b.T)


def test_what_differs_between_neighbours_is_not_kept():
    assert not is_kept(*scheduled(41, reads_columns=True))


def test_a_fault_in_a_prologue_leaves_nothing_behind():
    A, rows = te.placeholder((50, 9000), name="A"), te.placeholder((41,), "int32", name="rows")
    B, k = te.placeholder((37, 9000), name="B"), te.reduce_axis((0, 9000), "k")
    P = te.compute((41, 9000), lambda i, j: A[rows[i], j], name="P")
    C = te.compute((41, 37), lambda i, j: te.sum(P[i, k] * B[j, k], axis=k), name="C")
    s = in_tasks(P, C)
    assert is_kept(s, [A, rows, B, C])
    kernel, random = tenloom.build(s, [A, rows, B, C]), np.random.default_rng(0)
    a, b = (random.integers(-3, 4, (n, 9000)).astype("float32") for n in (50, 37))
    for wrong in (0, 22, 40):
        chosen, c = random.integers(0, 50, 41, "int32"), np.full((41, 37), np.nan, "float32")
        with pytest.raises(tenloom.TenloomError, match="50"):
            kernel(a, np.where(np.arange(41) == wrong, 50, chosen).astype("int32"), b, c)
        kernel(a, chosen, b, c)
        np.testing.assert_array_equal(c, a[chosen] @ b.T)
