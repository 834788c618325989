"""Programs in the manner of the classic tutorials, written against `tvm`."""

import re

import numpy as np
import pytest
from support.programs import matmul, small_integers, vector_add
from support.values import poisoned

from tenloom.classic import tvm
from tenloom.interp import interpret

te, tir = tvm.te, tvm.tir


def call(function, inputs, *outputs):
    arrays = [tvm.nd.array(each, tvm.cpu(0)) for each in (*inputs, *(poisoned(e.shape, e.dtype) for e in outputs))]
    function(*arrays)
    for array, expected in zip(arrays[len(inputs) :], outputs, strict=True):
        tvm.testing.assert_allclose(array.asnumpy(), expected, rtol=1e-5, atol=1e-6)


def without_a_gpu(schedule, args, inputs, expected):
    """Interprets the loops that a GPU would be given, and returns their text."""
    module, output = tvm.lower(schedule, args, simple_mode=True), poisoned(expected.shape, expected.dtype)
    interpret(module["main"], *inputs, output)
    np.testing.assert_allclose(output, expected, rtol=1e-5)
    return str(module)


def test_gemm_with_packing_a_write_cache_and_threads():
    M, N, K, bn = 96, 64, 40, 32
    A, B, k = te.placeholder((M, K), name="A"), te.placeholder((K, N), name="B"), te.reduce_axis((0, K), "k")
    packed = te.compute((N / bn, K, bn), lambda big, k, little: B[k, big * bn + little], name="packedB")
    C = te.compute((M, N), lambda m, n: te.sum(A[m, k] * packed[n // bn, k, tir.indexmod(n, bn)], axis=k), name="C")
    s = te.create_schedule(C.op)
    CC = s.cache_write(C, "global")
    mo, no, _, ni = s[C].tile(C.op.axis[0], C.op.axis[1], bn, bn)
    s[CC].compute_at(s[C], no)
    mc, nc = s[CC].op.axis
    ko, ki = s[CC].split(s[CC].op.reduce_axis[0], factor=4)
    s[CC].reorder(ko, mc, ki, nc)
    s[CC].vectorize(nc)
    s[CC].unroll(ki)
    s[C].vectorize(ni)
    s[C].parallel(mo)
    big, _, little = s[packed].op.axis
    s[packed].vectorize(little)
    s[packed].parallel(big)
    function = tvm.build(s, [A, B, C], target=tvm.target.Target("llvm", host="llvm"), name="mmult")
    a, b = small_integers(M, K), small_integers(K, N)
    call(function, [a, b], a @ b)
    arrays = [tvm.nd.array(each) for each in (a, b, a @ b)]
    assert function.time_evaluator(function.entry_name, tvm.cpu(0), number=1)(*arrays).mean > 0


def test_a_reduction_across_threads():
    n, m = te.var("n"), te.var("m")
    A, k = te.placeholder((n, m), name="A"), te.reduce_axis((0, m), "k")
    B = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s = te.create_schedule(B.op)
    BF = s.rfactor(B, s[B].split(B.op.reduce_axis[0], factor=16)[1])
    assert "B_rf" in str(s[B].op.body)
    xo, xi = s[B].split(s[B].op.axis[0], factor=4)
    s[B].bind(xo, te.thread_axis("blockIdx.x"))
    s[B].bind(xi, te.thread_axis("threadIdx.y"))
    tx = te.thread_axis("threadIdx.x")
    s[B].bind(s[B].op.reduce_axis[0], tx)
    s[BF].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(tx.var.equal(0))
    a = small_integers(6, 37)
    assert "allreduce" in without_a_gpu(s, [A, B], [a], a.sum(1))


def test_a_convolution_with_shared_memory_and_virtual_threads():
    batch, channels, filters, size = 8, 4, 8, 2
    A, W = te.placeholder((size, size, channels, batch), name="A"), te.placeholder((3, 3, channels, filters), name="W")
    padded = te.compute(
        (size + 2, size + 2, channels, batch),
        lambda y, x, c, n: tir.if_then_else(
            tir.all(y >= 1, y - 1 < size, x >= 1, x - 1 < size), A[y - 1, x - 1, c, n], tir.const(0.0, "float32")
        ),
        name="Apad",
    )
    rc, ry, rx = te.reduce_axis((0, channels), "rc"), te.reduce_axis((0, 3), "ry"), te.reduce_axis((0, 3), "rx")
    B = te.compute(
        (size, size, filters, batch),
        lambda y, x, f, n: te.sum(padded[y + ry, x + rx, rc, n] * W[ry, rx, rc, f], axis=[ry, rx, rc]),
        name="B",
    )
    s = te.create_schedule(B.op)
    s[padded].compute_inline()
    AA, WW = s.cache_read(padded, "shared", [B]), s.cache_read(W, "shared", [B])
    AL, WL = s.cache_read(AA, "local", [B]), s.cache_read(WW, "local", [B])
    BL = s.cache_write(B, "local")
    thread_x, thread_y = (te.thread_axis((0, 2), f"threadIdx.{axis}") for axis in "xy")
    hi, wi, fi, ni = s[B].op.axis
    bz = s[B].fuse(hi, wi)
    (by, fi), (bx, ni) = s[B].split(fi, factor=8), s[B].split(ni, factor=8)
    (tyz, fi), (txz, ni) = s[B].split(fi, nparts=2), s[B].split(ni, nparts=2)
    (ty, fi), (tx, ni) = s[B].split(fi, nparts=2), s[B].split(ni, nparts=2)
    s[B].reorder(bz, by, bx, tyz, txz, ty, tx, fi, ni)
    for loop, axis in zip((bz, by, bx), "zyx", strict=True):
        s[B].bind(loop, te.thread_axis(f"blockIdx.{axis}"))
    s[B].bind(tyz, te.thread_axis((0, 2), "vthread", name="vy"))
    s[B].bind(txz, te.thread_axis((0, 2), "vthread", name="vx"))
    s[B].bind(ty, thread_y)
    s[B].bind(tx, thread_x)
    s[BL].compute_at(s[B], tx)
    ry, rx, rc = s[BL].op.reduce_axis
    rco, rci = s[BL].split(rc, factor=2)
    s[BL].reorder(rco, ry, rx, rci, *s[BL].op.axis[2:])
    for shared, local in ((AA, AL), (WW, WL)):
        s[shared].compute_at(s[BL], rx)
        s[local].compute_at(s[BL], rci)
        yi, xi, ci, ni = s[shared].op.axis
        (ty, ci), (tx, ni) = s[shared].split(ci, nparts=2), s[shared].split(ni, nparts=2)
        ni = s[shared].split(ni, factor=4)[1]
        s[shared].reorder(ty, tx, yi, xi, ci, ni)
        s[shared].bind(ty, thread_y)
        s[shared].bind(tx, thread_x)
        s[shared].vectorize(ni)
    a, w = small_integers(size, size, channels, batch), small_integers(3, 3, channels, filters)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(a, [(1, 1), (1, 1), (0, 0), (0, 0)]), (3, 3), (0, 1))
    text = without_a_gpu(s, [A, W, B], [a, w], np.einsum("yxcnij,ijcf->yxfn", windows, w))
    assert "Apad_shared" in text and "barrier" in text


def test_a_scan_with_a_kernel_for_each_step():
    m, n = te.var("m"), te.var("n")
    X, state = te.placeholder((m, n), name="X"), te.placeholder((m, n))
    init = te.compute((1, n), lambda _, i: X[0, i])
    update = te.compute((m, n), lambda t, i: state[t - 1, i] + X[t, i])
    result = tvm.te.scan(init, update, state, inputs=[X])
    s = te.create_schedule(result.op)
    block_x, thread_x = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
    for part in (init, update):
        xo, xi = s[part].split(part.op.axis[1], factor=4)
        s[part].bind(xo, block_x)
        s[part].bind(xi, thread_x)
    x = small_integers(5, 7)
    without_a_gpu(s, [X, result], [x], x.cumsum(0))


def test_an_extern_that_calls_python():
    @tvm.register_func("tutorial.add_one", override=True)
    def add_one(x, y):
        tvm.nd.array(x.numpy() + 1).copyto(y)

    A, bias = te.placeholder((9,), name="A"), te.var("bias", dtype="float32")
    B = te.extern(A.shape, [A], lambda ins, outs: tir.call_packed("tutorial.add_one", ins[0], outs[0]), name="B")
    C = te.compute(B.shape, lambda i: B[i] + bias, name="C")
    a, c = small_integers(9), tvm.nd.empty((9,))
    tvm.build(te.create_schedule(C.op), [A, C, bias], "llvm")(tvm.nd.array(a), c, 10.0)
    np.testing.assert_array_equal(c.numpy(), a + 11)


_GEMV = """
define i32 @gemv_reset(ptr %c, i32 %m) {
  %bytes = mul i32 %m, 4
  call void @llvm.memset.p0.i32(ptr %c, i8 0, i32 %bytes, i1 false)
  ret i32 0
}
declare void @llvm.memset.p0.i32(ptr, i8, i32, i1)
define i32 @gemv_update(ptr %c, ptr %a, ptr %b, i32 %m, i32 %stride) {
entry:
  %x = load <4 x float>, ptr %a, align 4
  br label %row
row:
  %i = phi i32 [0, %entry], [%next, %row]
  %start = mul i32 %i, %stride
  %from = getelementptr float, ptr %b, i32 %start
  %y = load <4 x float>, ptr %from, align 4
  %to = getelementptr float, ptr %c, i32 %i
  %before = load float, ptr %to
  %terms = fmul <4 x float> %x, %y
  %after = call float @llvm.vector.reduce.fadd.v4f32(float %before, <4 x float> %terms)
  store float %after, ptr %to
  %next = add i32 %i, 1
  %more = icmp slt i32 %next, %m
  br i1 %more, label %row, label %done
done:
  ret i32 0
}
declare float @llvm.vector.reduce.fadd.v4f32(float, <4 x float>)
"""


def test_tensorize_with_imported_code():
    a, b, k = te.placeholder((4,), name="a"), te.placeholder((8, 4), name="b"), te.reduce_axis((0, 4), name="k")
    c = te.compute((8,), lambda i: te.sum(a[k] * b[i, k], axis=k), name="c")
    binds = {
        a: tir.decl_buffer(a.shape, a.dtype, name="A", offset_factor=1, strides=[1]),
        b: tir.decl_buffer(b.shape, b.dtype, name="B", offset_factor=1, strides=[te.var("s1"), 1]),
        c: tir.decl_buffer(c.shape, c.dtype, name="C", offset_factor=1, strides=[1]),
    }

    def statements(ins, outs):
        (aa, bb), (cc,) = ins, outs
        pointers = cc.access_ptr("w"), aa.access_ptr("r"), bb.access_ptr("r")
        ib = tir.ir_builder.create()
        ib.emit(tir.call_extern("int32", "gemv_update", *pointers, 8, bb.strides[0]))
        update = ib.get()
        return update, tir.call_extern("int32", "gemv_reset", cc.access_ptr("w"), 8), update

    A, B, k = te.placeholder((5, 12), name="A"), te.placeholder((16, 12), name="B"), te.reduce_axis((0, 12), name="k")
    C = te.compute((5, 16), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="C")
    s = te.create_schedule(C.op)
    (yo, yi), (zo, zi) = s[C].split(C.op.axis[1], factor=8), s[C].split(k, factor=4)
    s[C].reorder(C.op.axis[0], yo, zo, yi, zi)
    s[C].tensorize(yi, te.decl_tensor_intrin(c.op, statements, binds=binds))
    s[C].pragma(yo, "import_llvm", _GEMV)
    assert "gemv_update" in str(tvm.lower(s, [A, B, C], simple_mode=True))
    left, right = small_integers(5, 12), small_integers(16, 12)
    call(tvm.build(s, [A, B, C], target="llvm", name="gemv"), [left, right], left @ right.T)


def test_tuple_inputs():
    def fcombine(x, y):
        return tir.Select(x[1] >= y[1], x[0], y[0]), tir.Select(x[1] >= y[1], x[1], y[1])

    argmax = te.comm_reducer(fcombine, lambda t0, t1: (tir.const(-1, t0), te.min_value(t1)), name="argmax")
    m, n = te.var("m"), te.var("n")
    idx, val = te.placeholder((m, n), name="idx", dtype="int32"), te.placeholder((m, n), name="val", dtype="int32")
    k = te.reduce_axis((0, n), "k")
    B0, B1 = te.compute((m, n), lambda i, j: (idx[i, j] + 2, val[i, j] * 3), name="B")
    T0, T1 = te.compute((m,), lambda i: argmax((B0[i, k], B1[i, k]), axis=k), name="T")
    s = te.create_schedule(T0.op)
    s[B0].compute_at(s[T0], T0.op.axis[0])
    values, places = small_integers(4, 9, dtype="int32"), np.tile(np.arange(9, dtype="int32"), (4, 1))
    call(tvm.build(s, [idx, val, T0, T1]), [places, values], values.argmax(1).astype("int32") + 2, values.max(1) * 3)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda x: tir.call_pure_extern("float32", "expf", x), np.exp),
        (lambda x: tir.call_intrin(x.dtype, "tir.exp", x), np.exp),
        (lambda x: tir.call_llvm_pure_intrin("float32", "llvm.fabs", tir.const(1, "uint32"), x), np.abs),
        (lambda x: tir.hypot(x, 3.0), lambda x: np.hypot(x, 3)),
        (lambda x: tir.copysign(2.0, x), lambda x: np.copysign(2, x)),
        (te.exp10, lambda x: 10**x),
        (lambda x: tir.clz(tir.abs(x).astype("int32") + 1), lambda x: 31 - np.log2(abs(x) + 1).astype("int32")),
        (lambda x: tir.shift_left(x.astype("int32"), 2), lambda x: x.astype("int32") * 4),
        (lambda x: tir.min(tir.max(x, 0), tir.infinity("float32")), lambda x: np.maximum(x, 0)),
        (lambda x: te.if_then_else(tir.likely(x > 0), te.multiply(x, x), 0), lambda x: np.maximum(x, 0) ** 2),
    ],
)
def test_intrinsics_and_math(function, reference):
    A = te.placeholder((te.var("n"),), name="A")
    B = te.compute(A.shape, lambda i: function(A[i]), name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], factor=4)[1])
    a = small_integers(11)
    call(tvm.build(s, [A, B], "llvm"), [a], reference(a))


@tir.transform.prim_func_pass(opt_level=0)
def vectorize_by_eight(function, module, context):
    found = []

    def find(op):
        if isinstance(op, tir.For) and isinstance(op.extent, tir.IntImm) and op.extent.value % 8 == 0:
            found.append(op)

    def split(op):
        if op not in found:
            return None
        outer, inner = te.var(op.loop_var.name + ".outer"), te.var(op.loop_var.name + ".inner")
        body = tir.stmt_functor.substitute(op.body, {op.loop_var: outer * 8 + inner})
        body = tir.For(inner, 0, 8, tir.ForKind.VECTORIZED, body)
        return tir.For(outer, 0, op.extent.value // 8, tir.ForKind.SERIAL, body)

    tir.stmt_functor.post_order_visit(function.body, find)
    return function.with_body(tir.stmt_functor.ir_transform(function.body, None, split, ["tir.For"]))


@pytest.mark.parametrize("phase", range(4))
def test_a_custom_lowering_pass(phase):
    args, a = vector_add(24), small_integers(24)
    s = te.create_schedule(args[-1].op)
    with tvm.transform.PassContext(config={"tir.add_lower_pass": [(phase, vectorize_by_eight)]}):
        assert "for i_inner in T.vectorized(8)" in str(tvm.lower(s, args))
        call(tvm.build(s, args), [a, a], a * 2)


def _replacing(kind, change):
    def apply(function):
        return function.with_body(tir.stmt_functor.ir_transform(function.body, None, change, [kind]))

    return tir.transform.Apply(apply)


def test_what_a_pass_does_to_lowered_loops_is_built():
    args, a, b = vector_add(5), small_integers(5), small_integers(5, seed=1)
    s, subtract = te.create_schedule(args[-1].op), _replacing("tir.Add", lambda op: op.a - op.b)
    call(tvm.build(subtract(tvm.lower(s, args))), [a, b], a - b)
    with tvm.transform.PassContext(config={"tir.add_lower_pass": [(1, subtract)]}):
        lowered = tvm.lower(s, args)
    call(tvm.build(lowered), [a, b], a - b)


def test_loops_that_a_pass_has_changed_are_checked_again():
    args = vector_add(5)
    lowered = tvm.lower(te.create_schedule(args[-1].op), args)
    longer = _replacing("tir.For", lambda op: tir.For(op.loop_var, op.min, 6, op.kind, op.body))
    with pytest.raises(tvm.TVMError, match=r"\[i\]"):
        tvm.build(longer(lowered))


def test_visits_go_in_order_and_can_be_cut_short():
    buffer, i = tir.decl_buffer((4,), "int32"), te.var("i")
    store = tir.BufferStore(buffer, 1, [i])
    branch = tir.IfThenElse(i < 2, store, None)
    body = tir.SeqStmt([tir.For(i, 0, 4, tir.For.Unrolled, 0, branch), tir.Evaluate(0)])
    after, before = [], []
    tir.stmt_functor.post_order_visit(body, after.append)
    tir.stmt_functor.pre_order_visit(body, lambda op: before.append(op) or not isinstance(op, tir.For))
    assert [op for op in after if isinstance(op, tir.Stmt)] == [store, branch, *body.seq, body]
    assert [op for op in before if isinstance(op, tir.Stmt)] == [body, *tir.stmt_list(body)]
    assert (branch.then_case, branch.else_case, body.seq[0].kind) == (store, None, tir.ForKind.UNROLLED)
    with pytest.raises(tvm.TVMError, match="no kind of node named"):
        tir.stmt_functor.ir_transform(body, None, None, ["tir.Loop"])


def test_options_for_unrolling_and_partitioning():
    args, a = vector_add(10), small_integers(10)
    s = te.create_schedule(args[-1].op)
    s[args[-1]].split(args[-1].op.axis[0], 4)
    assert "T.min" in str(tvm.lower(s, args))
    config = {"tir.LoopPartition": {"partition_const_loop": True}}
    with tvm.transform.PassContext(config=config):
        assert "T.min" not in str(tvm.lower(s, args))
        call(tvm.build(s, args), [a, a], a * 2)
    args = matmul(2, 3, 50)
    with tvm.transform.PassContext(config={"tir.UnrollLoop": {"auto_max_step": 64, "explicit_unroll": True}}):
        assert re.findall(r"for (\w+) in", str(tvm.lower(te.create_schedule(args[-1].op), args))) == ["i", "j"]
    with pytest.raises(tvm.TVMError, match=r"Try: .*auto_max_step"):
        tvm.transform.PassContext(config={"tir.UnrollLoop": {"depth": 1}})


def test_the_analyzer():
    analyzer, x, y = tvm.arith.Analyzer(), te.var("x"), te.var("y")
    analyzer.bind(y, tvm.ir.Range(0, 4))
    assert analyzer.simplify((x * 4 + y) // 4) is x
    assert analyzer.can_prove_equal((x * 4 + y) % 4, y) and not analyzer.can_prove(x < 9)
    with analyzer.constraint_scope(x < 5):
        assert analyzer.can_prove(x + y < 8)
    assert not analyzer.can_prove(x < 5)
    analyzer.update(x, tvm.arith.ConstIntBound(-2, 7))
    assert analyzer.const_int_bound(x * 2 + y) == (-4, 17)


def _fragment_intrinsic(compute, scopes, instructions):
    """`scopes` are those of the inputs and then of the output, each a tile of 16 by 16."""
    inputs = [te.placeholder((16, 16), "float16" if "accumulator" not in scopes[0] else "float32") for _ in scopes[1:]]
    out = te.compute((16, 16), lambda i, j: compute(i, j, *inputs))
    binds = {
        each: tir.decl_buffer(each.shape, each.dtype, scope=scope, data_alignment=32, offset_factor=256)
        for each, scope in zip([*inputs, out], scopes, strict=True)
    }

    def statements(ins, outs):
        return [tir.call_intrin("handle", f"tir.{name}", *args) for name, *args in instructions(*ins, *outs)]

    return te.decl_tensor_intrin(out.op, statements, binds=binds)


def test_a_tensor_core_schedule_lowers():
    def fragment(buffer):
        return buffer.data, 16, 16, 16, buffer.elem_offset // 256

    def load(source, to):
        return [("tvm_load_matrix_sync", *fragment(to), source.access_ptr("r"), 16, "row_major")]

    def store(source, to):
        return [("tvm_store_matrix_sync", *fragment(source), to.access_ptr("w"), 16, "row_major")]

    def multiply(a, b, c):
        update = ("tvm_mma_sync", *(part for each in (c, a, b, c) for part in (each.data, each.elem_offset // 256)))
        return update, ("tvm_fill_fragment", *fragment(c), 0.0), update

    def product(i, j, a, b):
        return te.sum(a[i, k].astype("float32") * b[k, j].astype("float32"), axis=k)

    A, B = (te.placeholder((4, 4, 16, 16), "float16", name) for name in "AB")
    t, k = te.reduce_axis((0, 4), "t"), te.reduce_axis((0, 16), "k")
    C = te.compute(
        A.shape,
        lambda m, n, i, j: te.sum(A[m, t, i, k].astype("float32") * B[t, n, k, j].astype("float32"), axis=[t, k]),
        name="C",
    )
    s = te.create_schedule(C.op)
    shared = [s.cache_read(each, "shared", [C]) for each in (A, B)]
    scopes = ["wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator"]
    fragments = [s.cache_read(each, scope, [C]) for each, scope in zip(shared, scopes, strict=False)]
    total = s.cache_write(C, scopes[2])
    m, n, i, _ = C.op.axis
    warp = s[C].split(n, nparts=2)[0]
    s[C].bind(m, te.thread_axis("blockIdx.x"))
    s[C].bind(warp, te.thread_axis("threadIdx.y"))
    s[total].compute_at(s[C], warp)
    s[total].reorder(t, *s[total].op.axis, k)
    for copy, part, scope in zip(shared, fragments, scopes, strict=False):
        s[copy].compute_at(s[total], t)
        warp, rest = s[copy].split(s[copy].fuse(*copy.op.axis), nparts=2)
        s[copy].bind(warp, te.thread_axis("threadIdx.y"))
        s[copy].bind(s[copy].split(rest, factor=32)[1], te.thread_axis("threadIdx.x"))
        s[part].compute_at(s[total], t)
        s[part].tensorize(part.op.axis[2], _fragment_intrinsic(lambda i, j, x: x[i, j], ["shared", scope], load))
    s[total].tensorize(s[total].op.axis[2], _fragment_intrinsic(product, scopes, multiply))
    s[C].tensorize(i, _fragment_intrinsic(lambda i, j, x: x[i, j], [scopes[2], "global"], store))
    text = str(tvm.lower(s, [A, B, C], simple_mode=True))
    assert re.findall(r"tvm_(fill|load|mma|store)", text) == ["fill", "load", "load", "mma", "store"]
