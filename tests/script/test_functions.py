"""Functions that return a number, call each other, hold constants, or are specialized."""

import pickle

import numpy as np
import pytest

import tenloom
from tenloom import te, tir
from tenloom.base.errors import ProgramError, TenloomError
from tenloom.interp import interpret
from tenloom.ir.equality import assert_structural_equal
from tenloom.ir.serialize import load_json, save_json
from tenloom.script import ScriptError, from_source, ir_module
from tenloom.script import tir as T
from tenloom.target.machine import host


def runners(function):
    assert_structural_equal(from_source(function.script()), function)
    assert_structural_equal(load_json(save_json(function)), function)
    return tenloom.build(function), lambda *args: interpret(function, *args)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_function_returns_a_number(target):
    @T.prim_func
    def product(x: T.int8, y: T.int8) -> T.int8:
        T.evaluate(T.ret(x * y, dtype="int8"))

    @T.prim_func
    def five() -> T.float64:
        return 5

    for run in (*runners(product), tenloom.build(product, target=target)):
        assert run(100, 3) == 44
    result = tenloom.build(five, target=target)()
    assert (result, type(result)) == (5, float)
    with pytest.raises(TenloomError, match="arguments"):
        tenloom.build(product)(1)


def test_a_return_skips_what_follows():
    @T.prim_func  # noqa: RET503
    def find(A: T.Buffer((6,), "int32"), seen: T.Buffer((6,), "int32"), x: T.int32) -> T.int32:
        for i in range(6):
            if A[i] == x:
                return i
            seen[i] = 1
        if x > 0:
            return -1

    for run in runners(find):
        a, seen = np.int32([4, 9, 7, 7, 1, 3]), np.zeros(6, "int32")
        assert (run(a, seen, 7), list(seen), run(a, seen, 5)) == (2, [1, 1, 0, 0, 0, 0], -1)
        with pytest.raises(TenloomError, match="did not return"):
            run(a, seen, 0)
    with pytest.raises(ProgramError, match="cannot return from the parallel loop"):
        tenloom.build(from_source(find.script().replace("range", "T.parallel")))


@ir_module
class Calling:
    @T.prim_func(private=True)
    def scale(data: T.handle("float32"), n: T.int32, factor: T.float32):
        row = T.decl_buffer((n,), "float32", data=data)
        for i in range(n):
            row[i] = row[i] * factor

    @T.prim_func
    def main(A: T.Buffer((3, 4), "float32")):
        cls = Calling
        for i in range(3):
            cls.scale(T.address_of(A[i, 1]), 3, cls.largest(A.data) + 1)
        Calling.scale(A.data, 2, A[0, 0])

    @T.prim_func(private=True)
    def largest(A: T.Buffer((3, 4), "float32")) -> T.float32:
        if A[0, 0] > A[1, 0]:
            return A[0, 0]
        return A[1, 0]


def test_functions_of_a_module_call_each_other():
    given = np.arange(2, 14, dtype="float32").reshape(3, 4)
    expected = given * np.float32([1, 7, 7, 7])
    expected[0, :2] *= 2
    assert_structural_equal(from_source(Calling.script()), Calling)
    lowered = tenloom.lower(Calling)
    assert list(lowered) == ["main"]
    for run in (tenloom.build(Calling), lambda a: interpret(lowered["main"], a)):
        run(a := given.copy())
        np.testing.assert_array_equal(a, expected)
    with pytest.raises(ProgramError, match="Build the whole module"):
        tenloom.build(Calling["main"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("M.f(A)", "calls itself"),
        ("M.h(A)", "no function h"),
        ("M.g()", "takes 1 arguments"),
        ("M.g(A.access_ptr('w', offset=2))", "outside|past|range"),
        ("A[0] = M.g(A) if A[1] > 0 else 0", "or not at all"),
    ],
)
def test_a_bad_call_is_refused(call, message):
    text = f"""
@I.ir_module
class M:
    @T.prim_func
    def f(A: T.Buffer((4,), "int32")):
        {call}
    @T.prim_func
    def g(A: T.Buffer((4,), "int32")) -> T.int32:
        return A[3]
"""
    with pytest.raises(TenloomError, match=message):
        tenloom.build(from_source(text))(np.zeros(4, "int32"))


def test_blocks_are_scheduled_beneath_constants():
    @T.prim_func
    def main(A: T.Buffer((4,), "float32"), C: T.Buffer((4,), "float32")):
        B = T.alloc_buffer((4,), "float32")
        data = T.allocate_const([1.5, 2, 3, 4], "float32", [4])
        offsets = T.Buffer((4,), "float32", data=data)
        for i in range(4):
            with T.block("B"):
                v = T.axis.spatial(4, i)
                B[v] = A[v] + offsets[v]
        for i in range(4):
            with T.block("C"):
                v = T.axis.spatial(4, i)
                C[v] = B[v] * offsets[3 - v]

    for step in (
        lambda sch: sch.compute_inline("B"),
        lambda sch: sch.compute_at("B", sch.get_loops("C")[0]),
        lambda sch: (sch.cache_read("B", 1, "global"), sch.cache_write("C", 0, "global")),
    ):
        step(sch := tir.Schedule(main))
        for run in runners(sch.mod["main"]):
            run(np.ones(4, "float32"), c := np.empty(4, "float32"))
            assert list(c) == [10, 9, 8, 7.5]
    with pytest.raises(ScriptError, match="4 elements, but is given 1"):
        from_source("@T.prim_func\ndef f():\n x = T.allocate_const([1], 'int8', [4])")


def test_specialize():
    @T.prim_func
    def main(a: T.handle, b: T.handle, n: T.int32, x: T.float32):
        m = T.int32()
        A, B = T.match_buffer(a, (m, n)), T.match_buffer(b, (m, n * 2))
        for i, j in T.grid(m, n * 2):
            with T.block("B"):
                vi, vj = T.axis.remap("SS", [i, j])
                B[vi, vj] = A[vi, vj // 2] * x

    first, _, n, x = main.params
    fixed = main.specialize({first: tir.decl_buffer((2, 3)), x: 2})
    assert [list(each.shape) for each in fixed.params] == [[2, 3], [2, 6]]
    assert len(main.specialize({n: 3}).params) == 3
    a = np.arange(6, dtype="float32").reshape(2, 3)
    for run in runners(fixed):
        run(a, b := np.empty((2, 6), "float32"))
        np.testing.assert_array_equal(b, a.repeat(2, 1) * 2)
    for bad in ({first: tir.decl_buffer((2, 3)), n: 4}, {te.var(): 1}, {first: 3}, {n: -1}):
        with pytest.raises(ProgramError):
            main.specialize(bad)


def test_lets_and_assertions():
    def parsed(body):
        return from_source(f"@T.prim_func\ndef f(A: T.Buffer((9,), 'int32'), i: T.int32):\n {body}")

    for value in ("i", "i // 4", "A[1] + 1"):
        declared = parsed(f"j = T.int32(); T.LetStmt({value}, var=j); A[0] = j")
        assert_structural_equal(declared, parsed(f"j = {value}; A[0] = j"))
    with pytest.raises(ScriptError, match="nothing defines it"):
        parsed("j = T.int32()\n with T.LetStmt(i, var=j): A[0] = j\n A[1] = j")
    loop = parsed("for k in T.vectorized(8):\n  j = k + 1\n  A[j] = j // 4")
    assert loop.body.body.var.name == "j"
    for run in runners(loop):
        run(a := np.zeros(9, "int32"), 0)
        assert list(a) == [at // 4 for at in range(9)]
    failing = parsed("assert 0 == 1, 'text'")
    assert_structural_equal(failing, parsed("assert T.bool(False), 'text'"))
    with pytest.raises(TenloomError, match="text"):
        tenloom.build(failing)(a, 0)


def test_vscale_is_the_width_of_the_machine():
    @T.prim_func
    def main(A: T.Buffer((37,), "int32")):
        for i in range(37):
            with T.block("A"):
                v = T.axis.spatial(37, i)
                A[v] = v + T.vscale()

    sch = tir.Schedule(main)
    sch.vectorize(sch.split(sch.get_loops("A")[0], [T.ceildiv(37, 4 * T.vscale()), 4 * T.vscale()])[1])
    B = te.compute((37,), lambda i: i + tir.vscale())
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], 4 * tir.vscale())[1])
    s, B = pickle.loads(pickle.dumps((s, B)))
    assert "tir.vscale()" in s.trace.as_python()
    for run in (*runners(sch.mod["main"]), tenloom.build(s, [B])):
        run(a := np.empty(37, "int32"))
        np.testing.assert_array_equal(a, np.arange(37) + host().vector_bytes // 16)
