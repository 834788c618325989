"""What the interpreter notices. It runs functions as they are, with no verifier before it."""

import numpy as np
import pytest
from support.statements import view, written

from tenloom import te, tir
from tenloom.base.errors import ArgumentError, BoundsError
from tenloom.interp import RaceError, UnsetReadError, interpret
from tenloom.ir.stmt import Evaluate, PrimFunc

buffer = tir.decl_buffer


def run(write, size=4):
    data = np.arange(size, dtype="float32")
    interpret(written(write, buffer((size,), name="A")), data)
    return data.tolist()


@pytest.mark.parametrize("kind", ["parallel", "vectorize"])
def test_iterations_may_agree_on_a_cell_but_not_contest_it(kind):
    def filling(value):
        def write(ib, a):
            with ib.for_range(0, 3, kind=kind) as i:
                a[0] = value(a, i)

        return write

    assert run(filling(lambda a, i: a[3])) == [3, 1, 2, 3]
    for value in (lambda a, i: i.astype("float32"), lambda a, i: a[0] + 1):
        with pytest.raises(RaceError, match="loop i race on element 0 of A"):
            run(filling(value))


def test_a_temporary_starts_unset_each_time():
    def write(ib, a):
        with ib.for_range(0, 2) as i:
            kept = ib.allocate("float32", 1, name="kept")
            with ib.if_scope(i == 0):
                kept[0] = a[0]
            a[i] = kept[0]

    with pytest.raises(UnsetReadError, match="element 0 of kept"):
        run(write)


@pytest.mark.parametrize(("scope", "expected"), [("shared", [3, 2, 1, 0]), ("local", None)])
def test_threads_see_each_others_writes_only_in_shared_memory(scope, expected):
    def write(ib, a):
        thread = te.thread_axis("threadIdx.x")
        ib.scope_attr(thread, "thread_extent", 4)
        copy = ib.allocate("float32", 4, scope=scope)
        copy[thread] = a[thread]
        a[thread] = copy[3 - thread]

    if expected is not None:
        assert run(write) == expected
    else:
        with pytest.raises(UnsetReadError):
            run(write)


def test_one_statement_cannot_pass_shared_values_between_threads():
    def write(ib, a):
        thread = te.thread_axis("threadIdx.x")
        ib.scope_attr(thread, "thread_extent", 4)
        ring = ib.allocate("float32", 4, name="ring", scope="shared")
        ring[thread] = a[thread]
        ring[thread] = ring[(thread + 1) % 4]

    with pytest.raises(RaceError, match=r"threads race on element \d of ring"):
        run(write)


def test_a_view_has_its_own_bounds_and_those_of_its_buffer():
    a, box = buffer((4,), name="A"), buffer((2,), name="box")
    clear = Evaluate(tir.call_extern("", "memset", box.access_ptr("w"), 0, tir.const(8, "int64")))
    for start, body, named in (
        (0, box.vstore(2, 0), r"box\[2\]"),
        (3, box.vstore(1, 0), r"A\[4\]"),
        (3, clear, r"A\[4\]"),
    ):
        with pytest.raises(BoundsError, match=named):
            interpret(PrimFunc((a,), view(box, a, [(start, 2)], body)), np.zeros(4, "float32"))


def test_arguments_must_fit():
    function = written(lambda ib, a: None, buffer((4,), name="A"))
    for arguments in ([], [np.zeros(5, "float32")], [np.zeros(4, "int32")]):
        with pytest.raises(ArgumentError):
            interpret(function, *arguments)


def test_a_copy_of_an_unset_cell_is_unset():
    def using(position):
        def write(ib, a):
            partial, cache = ib.allocate("float32", 2, name="partial"), ib.allocate("float32", 2, name="cache")
            partial[0], cache[1] = 7, 5
            with ib.for_range(0, 2) as i:
                cache[i] = partial[i]
            a[0] = cache[position]

        return write

    assert run(using(0)) == [7, 1, 2, 3]
    with pytest.raises(UnsetReadError, match="element 1 of cache"):
        run(using(1))
