"""The classic names of `tir`, `te`, `ir` and `driver`, checked by what the programs compute."""

import pickle

import numpy as np
import pytest
from support.gpus import source_of

import tenloom.classic  # isort: skip

import tvm
from tvm import te, tir, topi
from tvm.driver.build_module import schedule_to_module
from tvm.tir.tensor_intrin import arm_cpu, cuda, hexagon, x86

from tenloom.interp import interpret

RANDOM = np.random.default_rng(0)


def results(s, inputs, outputs, *arrays):
    made = [np.empty([int(size) for size in each.shape], each.dtype) for each in outputs]
    tvm.build(s, [*inputs, *outputs])(*arrays, *made)
    return made[0] if len(made) == 1 else made


def elementwise(function, *arrays):
    inputs = [te.placeholder(each.shape, each.dtype) for each in arrays]
    out = te.compute(arrays[0].shape, lambda i: function(*(each[i] for each in inputs)))
    return results(te.create_schedule(out.op), inputs, [out], *arrays)


def test_fixed_point_products():
    x, y = RANDOM.integers(-(2**31), 2**31, (2, 200), "int32")
    s = RANDOM.integers(-40, 34, 200, "int32")
    x[:2], y[:2], s[:2] = [3, -3], 2**30, 0
    exact = [(2 * (int(a) * int(b) << 40 + int(c)) + 2**71) >> 72 for a, b, c in zip(x, y, s, strict=True)]
    expected = np.array([each % 2**32 for each in exact]).astype("int32")
    np.testing.assert_array_equal(elementwise(lambda a, b, c: tir.q_multiply_shift(a, b, 31, c), x, y, s), expected)

    def per_axis(a, b, c):
        return tir.q_multiply_shift_per_axis(a, b, te.max(c, 0), te.max(-c, 0), 31, True, True)

    np.testing.assert_array_equal(elementwise(per_axis, x, y, s), expected)
    assert tir.q_multiply_shift(100, 2**30, 31, 0).value == 50


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_functions_of_c(dtype):
    values = np.array([0, -0.0, 1, -1.5, np.inf, -np.inf, np.nan, np.finfo(dtype).max], dtype)
    a, b = values.repeat(8), np.tile(values, 8)
    n = RANDOM.integers(-20, 20, 64, "int32")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(elementwise(tir.nextafter, a, b), np.nextafter(a, b))
        np.testing.assert_array_equal(elementwise(tir.ldexp, a, n), np.ldexp(a, n))
    bits = elementwise(lambda x: tir.call_intrin(f"int{dtype[5:]}", "tir.reinterpret", x), values)
    assert bits.tobytes() == values.tobytes()


def test_constants():
    assert (tir.const(0.1, "float16").value, tir.const(1e40).dtype) == (0.1, "float64")
    assert (tir.const(0.1, "float16") * tir.const(1, "float16")).value == float(np.float16(0.1))
    for bad in (lambda: tir.const(65505.0, "float16"), lambda: tir.const(1.0) / tir.const(0.0)):
        with pytest.raises(tvm.TVMError):
            bad()


def test_numpy_functions_name_those_of_te():
    A = te.placeholder((4,))
    for function, name in ((np.exp, "exp"), (np.arctan, "atan"), (lambda x: np.maximum(0, x), "max")):
        with pytest.raises(tvm.TVMError, match=rf"Use te\.{name}\."):
            te.compute((4,), lambda i, function=function: function(A[i]))
    a = np.arange(4, dtype="float32")
    np.testing.assert_array_equal(elementwise(lambda x: np.float32(3) - x * (np.float32(1) < x), a), 3 - a * (a > 1))


def test_tensors_of_no_dimensions():
    Z, X = te.placeholder(()), te.placeholder((3,))
    assert all(isinstance(each, te.Tensor) for each in (Z + 1, 1 + Z, te.var("n") * Z, X[0] + Z))
    assert ((X + 1).op.tag, (X + Z).op.tag) == (topi.tag.ELEMWISE, topi.tag.BROADCAST)
    Y = te.compute((3,), lambda i: Z * X[i]) + (1 - Z)
    assert list(results(te.create_schedule(Y.op), [Z, X], [Y], np.array(2, "float32"), np.float32([1, 2, 3]))) == [
        1,
        3,
        5,
    ]


def test_functions_and_modules():
    a, n, builder = tir.Var("a", "handle"), tir.Var("n", "int32"), tir.ir_builder.create()
    A, P = tir.decl_buffer((n,), "int32", "A"), builder.pointer("int32", "P")
    with builder.for_range(0, n) as i:
        builder.emit(tir.Prefetch(A, [tvm.ir.Range.from_min_extent(i + 1, 2)]))
        P[i] = A[i] + 1
    builder.emit(tir.ret(n))
    body = builder.get()
    assert (len(body), body[0].body[0].bounds[0].extent.value, str(A.data)) == (2, 2, "A")
    function = tir.PrimFunc([a, P], body, buffer_map={a: A}).with_attr({"x": 1, "y": 2}).without_attr("x")
    assert (function.buffer_map[function.params[0]], function.attrs, function.ret_type.dtype) == (A, {"y": 2}, "int32")
    module = tvm.IRModule({"f": function})
    assert (module.with_attr("k", 3).get_attr("k"), module.get_attr("k")) == (3, None)
    assert module.functions.items()[0][0].name_hint == "f"
    assert tvm.build(module, [A, P])(np.int32([4, 5]), p := np.empty(2, "int32")) == 2
    assert list(p) == [5, 6]
    assert A.access_ptr("wr", "handle", offset=1, extent=1) is A.access_ptr("rw", 1)
    assert tir.exp(n).op.name == "tir.exp"


def chain(rows=6, columns=8):
    A = te.placeholder((rows, columns), name="A")
    E = te.compute(A.shape, lambda i, j: A[i, j] + 1, "E", attrs={"note": [1, "x"]})
    k = te.reduce_axis((0, columns), "k")
    F = te.compute((rows,), lambda i: te.sum(E[i, k], k), "F")
    return A, E, F, te.create_schedule(F.op), RANDOM.integers(0, 9, (6, 8)).astype("float32")


def test_an_argument_is_computed_at_a_reduction_loop():
    A, E, F, s, a = chain()
    s[E].compute_at(s[F], F.op.reduce_axis[0])
    e, f = results(s, [A], [E, F], a)
    np.testing.assert_array_equal(e, a + 1)
    np.testing.assert_array_equal(f, (a + 1).sum(1))


def test_an_attachment_follows_its_loop():
    A, E, F, s, a = chain()
    s[E].compute_at(s[F], F.op.axis[0])
    outer, inner = s[F].split(F.op.axis[0], 4)
    assert s[E].attach_ivar is inner
    assert s[F].fuse(outer, inner) is s[E].attach_ivar
    s[F].parallel(fused := s[E].attach_ivar)
    s[F].pragma(fused, "parallel_launch_point")
    assert s[F].iter_var_attrs[fused].iter_type == te.schedule.IterVar.Parallelized
    s[F].fuse()
    assert isinstance(s[F].relations[-1], te.schedule.Singleton)
    np.testing.assert_array_equal(results(s, [A], [F], a), (a + 1).sum(1))


def test_a_split_without_predication_must_divide():
    def guards(disabled, rows):
        A, _, F, s, _ = chain(rows)
        s[F].split(F.op.axis[0], 4, disable_predication=disabled)
        module, found = schedule_to_module(s, [A, F]), []
        tir.stmt_functor.post_order_visit(module["main"].body, found.append)
        return any(isinstance(each, tir.IfThenElse) for each in found), tvm.build(module)

    assert guards(False, te.var("n"))[0]
    has_guards, function = guards(True, te.var("n"))
    function(np.ones((4, 8), "float32"), f := np.empty(4, "float32"))
    assert (has_guards, list(f)) == (False, [16] * 4)
    for call in (lambda: function(np.ones((5, 8), "float32"), np.empty(5, "float32")), lambda: guards(True, 6)):
        with pytest.raises(tvm.TVMError, match="must divide"):
            call()


def test_rfactor_keeps_axes():
    A, j, k = te.placeholder((6, 8)), te.reduce_axis((0, 6), "j"), te.reduce_axis((0, 8), "k")
    S = te.compute((), lambda: te.sum(A[j, k], [j, k]))
    s = te.create_schedule(S.op)
    outer, inner = s[S].split(j, 4)
    first, second = s.rfactor(S, inner).op.reduce_axis
    assert first is k
    assert second.var is outer.var
    a = chain()[-1]
    for each in (s, s.trace.apply(tenloom.te.create_schedule(S.op))):
        assert results(each, [A], [S], a) == a.sum()


def test_a_whole_reduction_in_one_block():
    X = te.placeholder((8, 8))
    S = topi.sum(X)
    s = te.create_schedule(S.op)
    s[S].bind(S.op.reduce_axis[0], te.thread_axis("threadIdx.x"))
    interpret(
        tvm.lower(s, [X, S])["main"], np.arange(64, dtype="float32").reshape(8, 8), total := np.empty((), "float32")
    )
    assert total == 63 * 32
    assert source_of(s, [X, S]).count("__global__") == 1


def test_a_temporary_of_an_automatic_schedule_is_an_argument():
    A, W = te.placeholder((1, 3, 6, 6)), te.placeholder((4, 3, 3, 3))
    B = topi.nn.conv2d_nchw(A, W, 1, 1, 1)
    C = B + 2.0
    a, w = (RANDOM.integers(0, 5, shape).astype("float32") for shape in ((1, 3, 6, 6), (4, 3, 3, 3)))
    b, c = results(topi.generic.schedule_conv2d_nchw([C]), [A, W], [B, C], a, w)
    np.testing.assert_array_equal(b, results(te.create_schedule(B.op), [A, W], [B], a, w))
    np.testing.assert_array_equal(c, b + 2)


@pytest.mark.parametrize(
    "copied", [lambda x: tvm.ir.load_json(tvm.ir.save_json(x)), lambda x: pickle.loads(pickle.dumps(x))]
)
def test_tensors_and_schedules_are_stored(copied):
    A, E, F, s, a = chain(te.var("n"))
    s[s.cache_read(A, "local", [E])].compute_at(s[E], s[E].split(E.op.axis[0], 4)[0])
    state = te.placeholder(F.shape)
    G = te.scan(te.compute((1,), lambda _: F[0]), te.compute(F.shape, lambda t: state[t - 1] + F[t]), state)
    H = te.extern((1,), [G], lambda ins, outs: outs[0].vstore(0, ins[0][5]))
    other, (A2, E2, F2, H2) = copied([s, [A, E, F, H]])
    assert (other.outputs, E2.op.attrs, type(F2.op)) == ([F2.op], E.op.attrs, te.ComputeOp)
    assert str(tvm.lower(other, [A2, F2])) == str(tvm.lower(s, [A, F]))
    assert results(te.create_schedule(H2.op), [A2], [H2], a) == (a + 1).sum()
    assert copied(dot_intrinsic()).buffers[0].shape[0] == 4


def dot_intrinsic():
    x, y, k = te.placeholder((4,)), te.placeholder((2, 4)), te.reduce_axis((0, 4))

    def statements(ins, outs):
        (a, b), (c,) = ins, outs
        sums = [sum(a[at] * b[i, at] for at in range(4)) for i in range(2)]
        return [
            tir.stmt_seq(*(c.vstore(i, value(i)) for i in range(2)))
            for value in (sums.__getitem__, lambda _: 0, lambda i: c[i] + sums[i])
        ]

    return te.decl_tensor_intrin(te.compute((2,), lambda i: te.sum(x[k] * y[i, k], k)).op, statements)


def test_an_intrinsic_is_called_in_a_compute():
    dot, A, B, k = dot_intrinsic(), te.placeholder((3, 5, 4)), te.placeholder((5, 2, 4)), te.reduce_axis((0, 5))
    C = te.compute((3, 2), lambda i: dot(A[i, k, 0:4], B[k], reduce_axis=k))
    s = te.create_schedule(C.op)
    a, b = (RANDOM.integers(0, 5, shape).astype("float32") for shape in ((3, 5, 4), (5, 2, 4)))
    assert str(tvm.lower(s, [A, B, C])).count("for ") == 2
    np.testing.assert_array_equal(results(s, [A, B], [C], a, b), np.einsum("ikr,kjr->ij", a, b))
    with pytest.raises(tvm.TVMError, match="needs"):
        te.compute((3, 2), lambda i: dot(A[i, 0, 0:3], B[0]))

    n, v, w = te.size_var("n"), te.size_var("v"), te.size_var("w")
    x = te.placeholder((n,))
    affine = te.decl_tensor_intrin(
        te.compute((n,), lambda i: x[i] * v + w).op,
        lambda ins, outs, scalars: outs[0].vstore(0, ins[0][0] * scalars[0] + scalars[1]),
        scalar_params=[v, w],
    )
    D = te.compute((3, 5), lambda i, j: affine(i * i, A[i, j, 1], i + j))
    i, j = np.indices((3, 5))
    np.testing.assert_array_equal(results(te.create_schedule(D.op), [A], [D], a), a[..., 1] * i * i + i + j)


@pytest.mark.parametrize(
    "name",
    [
        x86.VNNI_DOT_16x4_INTRIN,
        arm_cpu.ARM_DOT_4x4_i8_SDOT_INTRIN,
        arm_cpu.ARM_DOT_4x4_u8_UDOT_INTRIN,
        hexagon.VDMPY_i16i16i32_INTRIN,
    ],
)
def test_ready_made_dot_products(name):
    first, second, total = tir.TensorIntrin.get(name).desc.params
    lanes, depth = map(int, second.shape)
    A, B, k = te.placeholder((3, 8), first.dtype), te.placeholder((64, 8), second.dtype), te.reduce_axis((0, 8))
    C = te.compute((3, 64), lambda i, j: te.sum(A[i, k].astype(total.dtype) * B[j, k].astype(total.dtype), k), "C")
    sch = tir.Schedule(te.create_prim_func([A, B, C]))
    _, columns, steps = sch.get_loops("C")
    (_, lane), (step, part) = sch.split(columns, [None, lanes]), sch.split(steps, [None, depth])
    sch.reorder(step, lane, part)
    sch.decompose_reduction("C", step)
    sch.tensorize(lane, name)
    a, b = (RANDOM.integers(0, 2**16, shape).astype(each.dtype) for shape, each in (((3, 8), A), ((64, 8), B)))
    tvm.build(sch.mod)(a, b, c := np.empty((3, 64), total.dtype))
    np.testing.assert_array_equal(c, a.astype(total.dtype) @ b.astype(total.dtype).T)


@pytest.mark.parametrize(("dtype", "total", "transposed"), [("float16", "float32", False), ("int8", "int32", True)])
def test_ready_made_fragment_instructions(dtype, total, transposed):
    A, B, k = te.placeholder((32, 32), dtype), te.placeholder((32, 32), dtype), te.reduce_axis((0, 32))
    C = te.compute(
        (32, 32),
        lambda i, j: te.sum(A[i, k].astype(total) * (B[j, k] if transposed else B[k, j]).astype(total), k),
        "C",
    )
    sch, names = (
        tir.Schedule(te.create_prim_func([A, B, C])),
        cuda.get_wmma_intrin_group("shared", "global", dtype, total, transposed),
    )
    block = sch.get_block("C")
    (i, ii), (j, ji), (step, ki) = (sch.split(loop, [None, 16]) for loop in sch.get_loops(block))
    whole, i = sch.split(i, [1, None])
    sch.reorder(whole, step, i, j, ii, ji, ki)
    sch.bind(whole, "blockIdx.x")

    def tensorize(copy, name):
        (_, rows), (outer, _) = (sch.split(loop, [None, 16]) for loop in sch.get_loops(copy)[-2:])
        sch.reorder(outer, rows)
        sch.tensorize(rows, names[name])

    copies = {"store": sch.cache_write(block, 0, "wmma.accumulator")}
    sch.reverse_compute_at(copies["store"], whole, preserve_unit_loops=True)
    for at, side in enumerate("ab"):
        shared, copies[f"load_{side}"] = (
            sch.cache_read(block, at, "shared"),
            sch.cache_read(block, at, f"wmma.matrix_{side}"),
        )
        sch.compute_at(copies[f"load_{side}"], step)
        sch.compute_at(shared, step)
        sch.bind(sch.split(sch.fuse(*sch.get_loops(shared)[-2:]), [None, 32])[1], "threadIdx.x")
    sch.tensorize(sch.get_loops(sch.decompose_reduction(block, step))[-2], names["init"])
    sch.tensorize(ii, names["compute"])
    for name, copy in copies.items():
        tensorize(copy, name)
    a, b = RANDOM.integers(-3, 4, (2, 32, 32)).astype(dtype)
    interpret(tvm.lower(sch.mod)["main"], a, b, c := np.empty((32, 32), total))
    np.testing.assert_array_equal(c, a.astype(total) @ (b.T if transposed else b).astype(total))
    assert "wmma.mma.sync" in source_of(sch.mod, None, fmt="ptx")
    assert names["init"] == getattr(cuda, f"WMMA_FILL_16x16x16_{'S' if transposed else 'F'}32_INTRIN")


def test_layouts():
    change = tir.bijective_layout("NCHW2c", "NHWC4c")
    source = np.arange(48).reshape(1, 4, 2, 3, 2)
    moved = source.transpose(0, 2, 3, 1, 4).reshape(1, 2, 3, 2, 4)
    assert (change.forward_shape(source.shape), change.backward_shape(moved.shape)) == (
        list(moved.shape),
        list(source.shape),
    )
    for index in np.ndindex(source.shape):
        assert moved[tuple(map(int, there := change.forward_index(index)))] == source[index]
        assert change.backward_index(there) == list(index)
    assert (tir.layout("NCHW16c").factor_of("C"), tir.bijective_layout("NC", "NH")) == (16, None)
    for bad in ("NCc", "N4C", "NN", "N4c"):
        with pytest.raises(tvm.TVMError, match="not a layout"):
            tir.layout(bad)


def test_a_function_defines_a_tensor():
    from tvm.script.parser import tir as T

    @T.prim_func
    def double(a: T.handle, b: T.handle):
        n = T.SizeVar("n", "int32")
        A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
        for i in range(n):
            B[i] = A[i] * 2

    X = te.placeholder((3,))
    Y = te.extern_primfunc([te.extern_primfunc([X], double)], double)
    Z = te.compute((3,), lambda *at: Y(*at) + 1, varargs_names=["row"])
    assert Z.op.axis[0].var.name == "row"
    assert list(results(te.create_schedule(Z.op), [X], [Z], np.float32([1, 2, 3]))) == [5, 9, 13]
    assert double.script(show_meta=True) == double.script()
    for use in (lambda: double.show(style="dark"), tir.transform.StorageRewrite):
        with pytest.raises(tvm.TVMError):
            use()
