"""What script means: each program is run and compared with NumPy, or with a plainer spelling of itself."""

import linecache

import numpy as np
import pytest
from support.values import poisoned

import tenloom
from tenloom.interp import interpret
from tenloom.ir.equality import assert_structural_equal
from tenloom.ir.stmt import Allocate, Block, For, LoopKind
from tenloom.ir.visit import statements
from tenloom.script import ScriptError, from_source, ir_module
from tenloom.script import tir as T


def check(function, inputs, expected):
    """Runs a function, and what its printed text parses to, with the interpreter and as native code."""
    reparsed = from_source(function.script())
    assert_structural_equal(reparsed, function)
    for run in (lambda *args: interpret(function, *args), tenloom.build(reparsed)):
        output = poisoned(expected.shape, expected.dtype)
        run(*inputs, output)
        np.testing.assert_array_equal(output, expected)


def body(text, params='A: T.Buffer((8,), "float32"), N: T.Buffer((8,), "int8")'):
    return from_source(f"@T.prim_func\ndef f({params}):\n" + "".join(f"    {line}\n" for line in text.splitlines()))


def test_blocks_with_symbolic_sizes():
    @T.prim_func
    def matmul(a: T.handle, b: T.handle, d: T.handle) -> None:
        """A docstring is no statement."""
        n, m = T.int32(), T.var("int64")
        A = T.match_buffer(a, (n, m))
        B = T.match_buffer(b, [m, 5], dtype="float32")
        D = T.match_buffer(d, (n, 5))
        for i, j, k in T.grid(n, 5, m):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    D[vi, vj] = 1
                D[vi, vj] += A[vi, vk] * B[vk, vj]

    a, b = np.arange(21, dtype="float32").reshape(3, 7), np.arange(35, dtype="float32").reshape(7, 5)
    check(matmul, [a, b], a @ b + 1)
    assert matmul.attrs["global_symbol"] == "matmul"


def test_control_flow():
    @T.prim_func
    def collatz(A: T.Buffer((7,), "int32"), B: T.Buffer((7,), "int32")):
        for i in range(6, -1, -1):
            state = T.alloc_buffer((), "int32")
            start = A[i]
            state[()], B[i] = start, 0
            assert start > 0, "needs a positive number"
            while state[()] != 1:
                value: T.int32 = state[()]
                if value % 2 == 0:
                    state[()] = value // 2
                elif 0 < value < 1000 and not value < 0:
                    state[()] = 3 * value + 1
                else:
                    state[()] = 1
                B[i] += 1 if value > 0 else 5

    check(collatz, [np.arange(1, 8, dtype="int32")], np.array([0, 1, 7, 2, 5, 8, 16], "int32"))


def test_views_see_their_strides_and_serve_the_init_too():
    @T.prim_func
    def sums(A: T.Buffer((4, 6), "int32"), B: T.Buffer((4, 2), "int32")):
        stride = T.int32()
        for i, k in T.grid(2, 3):
            with T.block("sum"):
                vi, vk = T.axis.S(2, i), T.axis.R(3, k)
                part = T.match_buffer(A[vi * 2 : vi * 2 + 2, vk * 2 : (vk + 1) * 2], (2, 2), strides=[stride, 1])
                total = T.match_buffer(B[2 * vi : 2 * vi + 2, :], offset_factor=1)
                with T.init():
                    for x, y in T.grid(2, 2):
                        total[x, y] = 0
                for x, y in T.grid(*total.shape):
                    total[x, y] += part[x, y] * stride

    a = np.arange(24, dtype="int32").reshape(4, 6)
    check(sums, [a], a.reshape(4, 3, 2).sum(1, dtype="int32") * 6)


def test_other_shapes_for_the_same_elements():
    @T.prim_func
    def transpose(A: T.Buffer[(2, 3), "int32"], B: T.Buffer[6, "int32"]):  # noqa: F821
        with T.allocate([6], "int32", "local") as data:
            kept = T.decl_buffer((3, 2), "int32", data=data)
            columns = T.Buffer((3, 2), "int32", data=A.data, strides=[1, 3])
            for i, j in T.grid(3, 2):
                kept[i, j] = columns[i, j]
            for i in T.serial(1, 7):
                B[i - 1] = data[i - 1]

    a = np.arange(6, dtype="int32").reshape(2, 3)
    check(transpose, [a], a.T.ravel())


def test_python_values_are_captured_and_macros_expand():
    @T.macro
    def power(B, at, times, base=2):
        if times > 0:
            B[at] *= base
            power(B, at, times - 1)

    def make(shape, dtype, flip):
        def mirrored(*indices):
            return [size - 1 - index for size, index in zip(shape, indices, strict=True)]

        @T.prim_func
        def kernel(A: T.Buffer(shape, dtype), B: "T.Buffer(shape, dtype)"):
            for loops in T.grid(*shape):
                with T.block(f"rank_{len(shape)}"):
                    axes = T.axis.remap("S" * len(shape), loops)
                    source = T.meta_var(mirrored(*axes) if flip else [each for each in axes])  # noqa: C416
                    B[axes] = A[source]
                    power(B, axes, 3)

        return kernel

    a = np.arange(6, dtype="int16").reshape(2, 3)
    check(make((2, 3), "int16", True), [a], a[::-1, ::-1] * 8)
    check(make((2, 3), "int16", False), [a], a * 8)


@pytest.mark.parametrize(
    ("loose", "exact"),
    [
        ("N[0] = N[1] + 1", "N[0] = N[1] + T.int8(1)"),
        ("N[0] = N[1] + 300", 'N[0] = T.Cast("int8", T.cast(N[1], "int32") + 300)'),
        ("A[0] = N[1] * 0.5", 'A[0] = N[1].astype("float32") * T.float32(0.5)'),
        ("A[0] = T.float64(A[1]) * 0.1", "A[0] = T.float64(A[1]) * T.float64(0.1)"),
        ("A[0] = max(A[1], 0)", "A[0] = T.max(A[1], T.float32(0))"),
        ('A[0] = T.exp(A[1], dtype="float32")', 'A[0] = T.call_intrin("float32", "tir.exp", A[1])'),
        ('T.call_extern("f", A.data, dtype="int32")', 'T.evaluate(T.call_extern("int32", "f", T.address_of(A[0])))'),
        ("T.evaluate(0)", "pass"),
        ('A[0] = T.float32("-inf")', 'A[0] = -T.infinity("float32")'),
        ("with T.LetStmt(A[1]) as x: A[0] = x", "x = A[1]\nA[0] = x"),
        ("n = 2 * 4\nfor i in range(n): A[i] = n", "for j in T.serial(0, 8): A[j] = 8.0"),
        (
            'x = T.env_thread("threadIdx.x")\nT.launch_thread(x, 8)\nA[x] = 0',
            'for i in T.thread_binding(8, thread="threadIdx.x"): A[i] = 0',
        ),
        (
            'T.evaluate(T.tvm_access_ptr(T.type_annotation("float32"), A.data, 2, 4, 1, dtype="handle"))',
            'T.evaluate(A.access_ptr("r", offset=2, extent=4))',
        ),
    ],
)
def test_spellings_agree(loose, exact):
    assert_structural_equal(body(loose), body(exact))


def test_the_root_block_is_implicit_and_holds_every_allocation():
    function = body(
        'X = T.alloc_buffer(8)\nwith T.block("root"):\n  T.reads()\n  T.block_attr({"a": T.bool(True)})\n'
        "  for i in T.parallel(8, annotations={'b': [1]}): X[i] = 0\n  Y = T.alloc_buffer(8)\n  Y[0] = X[0]"
    )
    assert isinstance(function.body, Allocate) and [each.name for each in function.body.buffers] == ["X", "Y"]
    assert function.attrs["root_attrs"] == {"a": True}
    assert not any(isinstance(each, Block) for each in statements(function.body))
    (loop,) = [each for each in statements(function.body) if isinstance(each, For)]
    assert (loop.kind, loop.pragmas, loop.origin) == (LoopKind.PARALLEL, {"b": [1]}, "<script>:7")


def test_a_module_holds_its_functions_by_name():
    @ir_module
    class Module:
        @T.prim_func(private=True)
        def first(A: T.Buffer(1)):
            A[0] = 1

        @staticmethod
        @T.prim_func
        def second(A: T.Buffer(1)):
            T.func_attr({"global_symbol": "other", "target": T.target("llvm")})
            A[0] = 2

    assert list(Module) == ["first", "second"] and "global_symbol" not in Module["first"].attrs
    assert_structural_equal(from_source(Module.script()), Module)
    assert from_source(Module.script())["second"].attrs["global_symbol"] == "other"


TEXT = (
    "from tvm.script import tir as S\n@S.prim_func\ndef f(A: S.Buffer(4)):\n\t# é\n\tfor i in range(4):\n\t\tA[i] = 1\n"
)


@pytest.mark.parametrize("text", ["\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), "\n  " + TEXT.replace("\n", "\n  ")])
def test_text_as_editors_save_it(text):
    assert_structural_equal(from_source(text), from_source(TEXT))


def test_a_notebook_cell(monkeypatch):
    cell = TEXT.replace("tvm", "tenloom")
    with pytest.raises(ScriptError, match="from_source"):
        exec(compile(cell, "<cell 1>", "exec"), {})
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(cell), None, cell.splitlines(True), "<cell 1>"))
    exec(compile(cell, "<cell 1>", "exec"), names := {})
    assert_structural_equal(names["f"], from_source(TEXT))


def test_a_pragma_of_the_root_block_covers_the_function():
    function = body(
        'with T.block("root"):\n  T.block_attr({"pragma_auto_unroll_max_step": 8})\n  for i in range(8): A[i] = 0'
    )
    assert "T.unroll(8)" in str(tenloom.lower(function))


@pytest.mark.parametrize(
    "text",
    [
        "A[i] or 7",
        "A[i] and i + 2",
        "i > 4 and A[i]",
        "0 or A[i] or i",
        "any([i == 1, i == 2])",
        "all(i != skipped for skipped in (1, 2))",
        "any([False, A[i]])",
        "bool(i == 1)",
        "A.shape == (8,) and i is not None",
    ],
)
def test_truth_is_as_in_python(text):
    function = body(f"for i in range(8): B[i] = {text}", 'A: T.Buffer(8, "int32"), B: T.Buffer(8, "int32")')
    data = np.int32([0, 3, 0, -2, 5, 0, 9, 1])
    check(function, [data], np.int32([eval(text, {"A": data, "i": i}) for i in range(8)]))
