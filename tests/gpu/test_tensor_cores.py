"""The classic wmma intrinsics: checked by the interpreter, run as loops on OpenCL, and compiled for CUDA."""

import numpy as np
import pytest
from support.gpus import assert_runs, bind, source_of
from support.programs import small_integers
from support.schedules import refused, start

import tenloom
from tenloom import te, tir
from tenloom.interp import UnsetReadError, interpret

A_SCOPE, B_SCOPE, TOTAL_SCOPE = "wmma.matrix_a", "wmma.matrix_b", "wmma.accumulator"


def intrinsic(out, inputs, scopes, instructions):
    binds = {
        each: tir.decl_buffer(each.shape, each.dtype, scope=scope, offset_factor=8)
        for each, scope in zip([*inputs, out], scopes, strict=True)
    }

    def statements(ins, outs):
        return [tir.call_intrin("handle", f"tir.{name}", *args) for name, *args in instructions(*ins, *outs)]

    return te.decl_tensor_intrin(out.op, statements, binds=binds)


def fragment(buffer):
    return buffer.data, buffer.elem_offset // (buffer.shape[0] * buffer.shape[1])


def transfer(name, tile, dtype, scopes, shape, layout="row_major", shift=0):
    def instructions(source, goal):
        held, kept, access = (goal, source, "r") if "load" in name else (source, goal, "w")
        data, index = fragment(held)
        return [(name, data, *shape, index, kept.access_ptr(access, shift), tile[1], layout)]

    x = te.placeholder(tile, dtype)
    return intrinsic(te.compute(tile, lambda i, j: x[i, j]), [x], scopes, instructions)


def blocked_product(shape=(16, 16, 16), dtype="float16", total="float32", lanes=32, skip=None, shift=0):
    """C = A @ B in tiles, with B's tiles transposed. A block has two warps, each with two tiles of C."""
    m, n, depth = shape
    A, B = te.placeholder((2, 2, m, depth), dtype, "A"), te.placeholder((2, 4, n, depth), dtype, "B")
    t, k = te.reduce_axis((0, 2), "t"), te.reduce_axis((0, depth), "k")
    C = te.compute(
        (2, 4, m, n), lambda y, x, i, j: te.sum(A[y, t, i, k].astype(total) * B[t, x, j, k].astype(total), [t, k]), "C"
    )
    s = start(C)
    shared = s.cache_read(A, "shared", [C])
    parts = [s.cache_read(shared, A_SCOPE, [C]), s.cache_read(B, B_SCOPE, [C])]
    sums = s.cache_write(C, TOTAL_SCOPE)
    warp = s[C].split(C.op.axis[1], nparts=2)[0]
    bind(s[C], bx=C.op.axis[0], ty=warp)
    s[sums].compute_at(s[C], warp)
    s[sums].reorder(t, *s[sums].op.axis, k)
    for each in (shared, *parts):
        s[each].compute_at(s[sums], t)
    warp, rest = s[shared].split(s[shared].fuse(*shared.op.axis), nparts=2)
    bind(s[shared], ty=warp, tx=s[shared].split(rest, lanes)[1])

    def multiply(a, b, c):
        update = ("tvm_mma_sync", *fragment(c), *fragment(a), *fragment(b), *fragment(c))
        return update, ("tvm_fill_fragment", c.data, *shape, fragment(c)[1], te.const(0, total)), update

    a, b, r = te.placeholder((m, depth), dtype), te.placeholder((n, depth), dtype), te.reduce_axis((0, depth))
    product = te.compute((m, n), lambda i, j: te.sum(a[i, r].astype(total) * b[j, r].astype(total), r))
    load = "tvm_load_matrix_sync"
    for tensor, instruction in {
        parts[0]: transfer(load, (m, depth), dtype, ["shared", A_SCOPE], shape, shift=shift),
        parts[1]: transfer(load, (n, depth), dtype, ["global", B_SCOPE], shape, "col_major"),
        sums: intrinsic(product, [a, b], [A_SCOPE, B_SCOPE, TOTAL_SCOPE], multiply),
        C: transfer("tvm_store_matrix_sync", (m, n), total, [TOTAL_SCOPE, "global"], shape),
    }.items():
        if tensor.name != skip:
            s[tensor].tensorize(s[tensor].op.axis[2], instruction)
    return s, [A, B, C]


@pytest.mark.parametrize(
    ("shape", "dtype", "total"), [((16, 16, 16), "float16", "float32"), ((8, 32, 16), "int8", "int32")]
)
def test_a_product(kind, shape, dtype, total):
    s, args = blocked_product(shape, dtype, total)
    a, b = (small_integers(*map(int, each.shape), dtype=dtype) for each in args[:2])
    assert_runs(kind, s, args, [a, b], np.einsum("ytik,txjk->yxij", a.astype(total), b.astype(total)))


def test_the_instructions_reach_the_binary():
    text = source_of(*blocked_product((32, 8, 16), "bfloat16"), fmt="ptx")
    assert all(f"wmma.{step}.sync.aligned" in text for step in ("load.a", "load.b", "mma", "store.d"))


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"lanes": 16}, "need whole warps, but threadIdx.x has the extent 16"),
        ({"skip": "C"}, "only tensor cores can use it"),
        ({"shift": 4}, "may not be a multiple of 16 elements"),
        ({"dtype": "float32"}, "cannot multiply float32 by float32"),
    ],
)
def test_what_tensor_cores_cannot_do_is_refused(options, why):
    with refused(why):
        source_of(*blocked_product(**options))


def test_the_interpreter_checks_tiles():
    def run(**options):
        s, args = blocked_product(**options)
        interpret(tenloom.lower(s, args)["main"], *(np.zeros([*map(int, x.shape)], x.dtype) for x in args))

    with pytest.raises(tenloom.BoundsError, match=r"16x16 tile from element 16 does not lie in A\.shared"):
        run(shift=16)
    with pytest.raises(UnsetReadError, match="read before it is written"):
        run(skip="A.shared.wmma.matrix_a")
    with pytest.raises(tenloom.ProgramError, match="The shapes are"):
        run(shape=(16, 16, 8))
