"""Whatever is printed or saved comes back structurally equal, and equality sees every difference that matters."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from support.nests import random_function
from support.programs import NEON, X86_TARGETS, matmul

import tenloom
from tenloom import te
from tenloom.base import dtypes
from tenloom.classic import tvm
from tenloom.ir import ops, syntax
from tenloom.ir.equality import assert_structural_equal, structural_equal
from tenloom.ir.expr import ZERO, Load, Var, node
from tenloom.ir.serialize import load_json, save_json, structural_hash
from tenloom.ir.stmt import PROVED_SAFE, Block, Buffer, Evaluate, For, IRModule, PrimFunc, Store, sequence
from tenloom.script import from_source
from tenloom.te.emit import to_function


def assert_comes_back(original, same_text=True):
    text = original.script()
    for copy in (from_source(text), load_json(save_json(original))):
        assert_structural_equal(copy, original)
        assert structural_hash(copy) == structural_hash(original)
        assert copy.script() == text or not same_text


def softmax(rows, columns):
    x, j, k = te.placeholder((rows, columns)), te.reduce_axis((0, columns)), te.reduce_axis((0, columns))
    top = te.compute((rows,), lambda i: te.max(x[i, j], axis=j))
    total = te.compute((rows,), lambda i: te.sum(te.exp(x[i, k] - top[i]), axis=k))
    return [x, te.compute(x.shape, lambda i, c: te.exp(x[i, c] - top[i]) / total[i])]


def gather():
    n, m = te.size_var("n"), te.var("class", "int64")
    table, ids = te.placeholder((n, 5), "float16", "for"), te.placeholder((m + 1,), "uint8", "T")
    return [table, ids, m, te.compute((m, 5), lambda i, j: te.if_then_else(i > 0, table[ids[i - 1], j], 0), "a.b")]


def leading_rows():
    n, m = te.var("n"), te.var("m")
    x, y = te.placeholder((n,)), te.placeholder((m,))
    return [x, y, te.compute((n,), lambda i: x[i] + y[i])]


PROGRAMS = {
    "matmul": lambda: matmul(67, 301, 530),
    "symbolic": lambda: matmul(te.var("m"), te.var("n"), te.var("k")),
    "softmax": lambda: softmax(te.var("n"), 1001),
    "gather": gather,
    "requirement": leading_rows,
}


@pytest.mark.parametrize("target", [X86_TARGETS["avx512"], NEON])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_before_and_after_lowering(name, target):
    args = PROGRAMS[name]()
    schedule = tenloom.auto_schedule(args, target)
    assert_comes_back(to_function(schedule, args))
    with tenloom.Target(target):
        lowered = tenloom.lower(schedule, args)
    assert_comes_back(lowered)
    assert "T.node" not in lowered.script() and "proved" not in lowered.script()


def test_random_nests():
    for seed in range(100):
        assert_comes_back(random_function(seed))


OPERATORS = sorted(op for op in (*syntax.semantics.OPERATORS, "if_then_else") if op not in ("exp2", "log2", "log10"))


def random_expression(rng, leaves, depth):
    """Half of the operations are made as passes make them, with no folding."""
    if depth == 0:
        dtype = rng.choice(list(dtypes.BITS))
        values = (
            [0.1, -0.0, 1e30, float("nan"), -float("inf")] if dtype in dtypes.FLOATS else dtypes.integer_range(dtype)
        )
        return rng.choice([*leaves, ops.const(rng.choice([0, 1, *values]), dtype), ops.const(rng.randint(-2, 4))])
    op = rng.choice([*OPERATORS, *["add", "sub", "mul", "floordiv", "lt", "and", "cast"] * 5])
    args = [random_expression(rng, leaves, rng.randrange(depth)) for _ in range(syntax.arity(op) or 1)]
    try:
        if op == "cast":
            made = ops.cast(rng.choice(list(dtypes.BITS)), *args)
        elif op == "fma":
            made = ops.fma(*args)
        else:
            made = {1: ops.unary, 2: ops.binary, 3: ops.conditional}[len(args)](op, *args)
        raw = [rng.choice([arg, ops.const(1, arg.dtype)]) for arg in made.args]
        return made.with_args(raw) if rng.random() < 0.3 and not isinstance(made, Load) and raw else made
    except tenloom.ProgramError:
        return args[0]


def random_stores(seed):
    rng = random.Random(seed)
    scalars = [Var("i"), Var("i", "int64"), Var("d", holds_data=True), Var("x", "float32"), Var("ok", "bool")]
    outputs = {dtype: Buffer("out", (ops.const(1),), dtype) for dtype in dtypes.BITS}
    leaves = [*scalars, *scalars[:2], Load(outputs["int8"], [ZERO])]
    values = [random_expression(rng, leaves, 5) for _ in range(10)]
    return PrimFunc((*scalars, *outputs.values()), sequence(Store(outputs[v.dtype], (ZERO,), v) for v in values))


def test_random_expressions():
    for seed in range(100):
        assert_comes_back(random_stores(seed), same_text=False)


def test_indices_beyond_their_dtype_are_saved():
    for index in (ops.const(2**16) * 2**16, Var("i") & 2**31 - 1):
        assert_structural_equal(load_json(save_json(index)), index, map_free_vars=True)


def test_deep_and_shared_expressions_stay_short():
    x, out = Var("x", "float32"), Buffer("out", (), "float32")
    deep = shared = x
    for _ in range(3900):
        deep = x - deep
    for _ in range(200):
        shared = shared * shared + x
    function = PrimFunc((x, out), sequence([Store(out, (), deep), Store(out, (), shared)]))
    assert len(function.script()) < 50_000
    assert_comes_back(function)


def test_any_text_stays_text():
    text, i = 'a"""\n{}\\ \u2028\U0001f600\ud800', Var("")
    block = Block(text, (), Evaluate(node("assert", "void", i > 0, syntax.StringImm(text))), attrs={text: [text, None]})
    function = PrimFunc((), For(i, ZERO, ops.const(2), block, pragmas={"x": float("nan")}))
    copy = from_source(IRModule({text: function, "root": PrimFunc((), Block("root", (), block.body))}).script())
    assert_structural_equal(copy[text], function)
    assert copy[text].body.body.name == text and isinstance(copy["root"].body, Block)


BASE = """
@T.prim_func
def f(a: T.handle, B: T.Buffer((8,), "float32")):
    T.func_attr({"key": 1})
    n = T.int32()
    A = T.match_buffer(a, (n, 8), "float32")
    X = T.alloc_buffer((8,), "float32", scope="local")
    Y = T.alloc_buffer((8,), "float32", scope="local")
    for i in T.serial(0, 8):
        for k in range(n):
            with T.block("sum"):
                vi = T.axis.spatial(8, i)
                vk = T.axis.reduce(n, k)
                T.where(i < 7)
                T.writes(B[vi])
                with T.init():
                    B[vi] = 0.0
                B[vi] = B[vi] + A[vk, vi] * X[vi + 1 - 1]
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"key": 1', '"key": 2'),
        ('"key"', '"other"'),
        ("T.int32()", "T.int64()"),
        ("(n, 8)", "(n, 9)"),
        ('"local"', '"shared"'),
        ("T.serial", "T.parallel"),
        ("(0, 8)", "(0, 8, annotations={'a': 1})"),
        ("(0, 8)", "(1, 9)"),
        ("axis.reduce", "axis.spatial"),
        ("spatial(8, i)", "spatial(8, k)"),
        ("i < 7", "i <= 7"),
        ("T.writes(B[vi])", "T.writes(B[0:8])"),
        ("= 0.0", "= -0.0"),
        ("A[vk, vi]", "A[vi, vk]"),
        ("* X[", "* Y["),
        ("vi + 1 - 1", "vi"),
        ("with T.init():", "if True:"),
    ],
)
def test_each_change_is_a_difference(old, new):
    assert old in BASE
    with pytest.raises(ValueError, match=r"(?s)left: .*right:"):
        assert_structural_equal(from_source(BASE), from_source(BASE.replace(old, new, 1)))


def test_names_and_proofs_are_no_difference():
    renamed = from_source(BASE.replace("vi", "row").replace("sum", "total").replace("X", "Z").replace("def f", "def g"))
    assert structural_equal(from_source(BASE), renamed.with_attr(PROVED_SAFE, True))
    assert PROVED_SAFE not in load_json(save_json(renamed.with_attr(PROVED_SAFE, True))).attrs


def test_inferred_regions_equal_declared_ones_that_say_the_same():
    def declaring(text):
        return from_source(BASE.replace("T.writes(B[vi])", text))

    inferred = declaring("pass")
    assert tvm.ir.structural_equal(inferred, declaring("T.writes(B[vi : vi + 1]); T.reads(X[vi], A[vk, vi])"))
    assert tvm.ir.structural_equal(inferred, declaring("T.reads(B[vi], A[vk, vi], X[vi])"))
    assert not tvm.ir.structural_equal(inferred, declaring("T.reads(A[vk, 0:8], X[vi])"))
    assert not tvm.ir.structural_equal(inferred, declaring("T.reads(X[vi])"))


def test_free_variables_pair_up_only_on_request():
    x, y = Var("x"), Var("y")
    assert structural_equal(x + y, x + y) and not structural_equal(x + y, y + x)
    assert structural_equal(x + y, y + x, map_free_vars=True)
    assert not structural_equal(x + x, x + y, map_free_vars=True)
    assert not structural_equal(ops.const(1), ops.const(1, "int64"))


STORED = Path(__file__).with_name("function_v1.json")


def test_the_first_version_of_the_json_format_loads():
    assert_structural_equal(load_json(STORED.read_bytes()), from_source(BASE))
    with pytest.raises(tenloom.FormatError, match="version 2"):
        load_json(json.dumps(json.loads(STORED.read_text()) | {"version": 2}))


def test_damaged_json_is_refused_or_is_sound():
    rng, text, refused = random.Random(0), STORED.read_text(), 0
    pieces = text.split(" ")
    for _ in range(500):
        changed, at = list(pieces), rng.randrange(len(pieces))
        changed[at] = rng.choice([piece for piece in pieces if piece[-2:] == pieces[at][-2:] or piece[-1] == "}"])
        try:
            assert repr(load_json(" ".join(changed)))
        except tenloom.FormatError:
            refused += 1
    assert 100 < refused < 500


def test_a_stored_lowered_function_keeps_its_partial_vector_of_accumulators():
    a, b, c = matmul(1, 5, 4)
    s = te.create_schedule(c.op)
    (_, j), (k,) = c.op.axis, c.op.reduce_axis
    s[c].reorder(k, j)
    s[c].vectorize(j)
    stored = load_json(save_json(tenloom.lower(s, [a, b, c])["main"]))
    assert 'scope="register"' in stored.script()
    x, y, z = (np.arange(np.prod(n), dtype="float32").reshape(n) for n in (tuple(map(int, t.shape)) for t in (a, b, c)))
    tenloom.build(stored)(x, y, z)
    np.testing.assert_array_equal(z, x @ y)
