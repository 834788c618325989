"""Slices, vector dtypes and ramps, against NumPy."""

import numpy as np
import pytest

import tenloom
from tenloom import te, tir
from tenloom.interp import interpret
from tenloom.ir.equality import assert_structural_equal
from tenloom.script import ScriptError, from_source


def parsed(*lines, dtype="int32", size=8):
    header = f"@T.prim_func\ndef f(X: T.Buffer(({size},), '{dtype}'), Y: T.Buffer(({size},), '{dtype}')):"
    return from_source("\n ".join([header, *lines]))


def assert_acts_as(function, python, shape=(8,)):
    assert_structural_equal(from_source(function.script()), function)
    x, y = np.random.default_rng(0).integers(1, 8, (2, *shape), "int32")
    exec(python, {"X": x, "Y": (expected := y.copy()), "np": np})
    for run in (tenloom.build(function), lambda *args: interpret(function, *args)):
        run(x, result := y.copy())
        np.testing.assert_array_equal(result, expected)


def test_slices_act_as_in_numpy():
    lines = [
        f"Y[0:4] = X[0:4] {op} Y[4:8]; Y[4:8] += Y[0:4] + 1"
        for op in ["+", "-", "*", "//", "%", ">>", "&", "|", "^", "<", ">=", "==", "!="]
    ]
    lines += ["Y[1:8] = Y[0:7] % 5", "Y[0:4] = X[::2] << 2", "Y[1::2] = -X[4:] + ~Y[:4]", "Y[X[0:1] - 1] = 3"]
    assert_acts_as(parsed(*lines), "\n".join(lines))


@pytest.mark.parametrize(
    ("script", "python"),
    [
        ("Y[0:4] = T.broadcast(3, 4) * X[T.Ramp(1, 2, 4)]", "Y[0:4] = 3 * X[1::2]"),
        ("Y[:] = T.max(X[:], T.int32x8(4)) + min(X[:], 2)", "Y[:] = np.maximum(X, 4) + np.minimum(X, 2)"),
        ("Y[:] = X[:] > 2 and not Y[:] > 5 or X[:] == 1", "Y[:] = (X > 2) & ~(Y > 5) | (X == 1)"),
        ("Y[0:3] = T.Shuffle([X[0:2], Y[0:2]], [3, 0, 2])", "Y[0:3] = Y[1], X[0], Y[0]"),
        ("v: T.int32x4 = Y[0:4]; Y[0:4] = 0; Y[4:8] = v", "Y[4:8] = Y[0:4]; Y[0:4] = 0"),
        ("Y[:] = T.Cast('int32x8', X[:].astype('float32') * 1.5)", "Y[:] = X * 1.5"),
        ("Y[0] = T.reinterpret('int32', X[0:4].astype('int8'))", "Y[0] = X[:4].astype('int8').view('int32')[0]"),
        ("Y[0:4] = T.reinterpret('int16x4', -X[0:2])", "Y[0:4] = (-X[:2]).view('int16')"),
        ("Y[:] = T.vectorcombine('int32x8', T.vectorhigh('int32x4', X[:]), X[0:4])", "Y[:] = np.roll(X, 4)"),
        ("Y[:] = T.call_llvm_pure_intrin('int32x8', 'llvm.ctpop', T.uint32(1), X[:])", "Y[:] = np.bitwise_count(X)"),
        ("with T.attr(0, 'pragma_auto_unroll_max_step', 4): Y[:] = 2", "Y[:] = 2"),
        ("V = T.Buffer((2,), 'int32x4', data=Y.data); V[0] = V[1] * X[0:4]", "Y[:4] = Y[4:] * X[:4]"),
    ],
)
def test_vector_forms(script, python):
    assert_acts_as(parsed(script), python)


def test_buffers_and_tensors_of_vectors():
    function = parsed("for i in range(3): Y[i] = X[i] * Y[i] + T.int32x4(1)", dtype="int32x4", size=3)
    assert_acts_as(function, "Y[:] = X * Y + 1", (3, 4))
    A, k = te.placeholder((te.var("n"), 2), "float32x4"), te.reduce_axis((0, 2))
    B = te.compute(A.shape, lambda i, j: te.sqrt(A[i, j]) + te.const(1, A.dtype))
    C = te.compute(A.shape[:1], lambda i: te.sum(B[i, k], k))
    assert (C.dtype, C.ndim) == ("float32x4", 1)
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], s[C].split(C.op.axis[0], 2)[0])
    a, c = np.random.default_rng(0).random((5, 2, 4), "float32"), np.empty((5, 4), "float32")
    tenloom.build(s, [A, C])(a, c)
    np.testing.assert_allclose(c, (np.sqrt(a) + 1).sum(1), 1e-6)


def test_vload_and_vstore():
    X, Y, builder = tir.decl_buffer((8,), "int32"), tir.decl_buffer((8,), "int32", "Y"), tir.ir_builder.create()
    with builder.for_range(0, 4) as i:
        builder.emit(Y.vstore(i * 2, X.vload(i * 2, "int32x2") + tir.const(1, "int32x2")))
    assert_acts_as(tir.PrimFunc((X, Y), builder.get()), "Y[:] = X + 1")


@pytest.mark.parametrize(
    ("line", "message"),
    [("Y[0:4] = X[0:3]", "number of lanes"), ("Y[0] = X[0:4]", "one number"), ("Y[0:4] = X[4:0:-1]", "positive step")],
)
def test_mistakes(line, message):
    with pytest.raises(ScriptError, match=message):
        parsed(line)
