"""Tiles replaced by intrinsics."""

import pytest
from fuzzing.te_steps import loops_intrinsic
from support.programs import matmul, small_integers
from support.schedules import assert_gives, refused, start

import tenloom
from tenloom import te, tir
from tenloom.runtime.registry import register_func

BODY, BODY_AND_UPDATE, RESET_AND_UPDATE, ALL = (1, 0, 0), (1, 0, 1), (0, 1, 1), (1, 1, 1)


def tiled(sizes, depth, intrinsic):
    args = matmul(*sizes)
    s, c = start(args[2]), args[2]
    _, _, i, j = s[c].tile(*c.op.axis, 2, 4)
    k_outer, k = s[c].split(c.op.reduce_axis[0], depth)
    s[c].reorder(k_outer, i, j, k)
    s[c].tensorize(i, intrinsic)
    return s, args


@pytest.mark.parametrize("parts", [BODY_AND_UPDATE, RESET_AND_UPDATE, ALL])
@pytest.mark.parametrize("sizes", [(4, 8, 3), (4, 8, 9), (5, 7, 8)])
def test_whole_tiles_use_the_intrinsic_and_edges_use_loops(sizes, parts):
    s, args = tiled(sizes, 3, loops_intrinsic(matmul(2, 4, 3)[2].op, parts))
    left, right = small_integers(sizes[0], sizes[2]), small_integers(sizes[2], sizes[1])
    assert ("k_inner" in assert_gives(s, args, [left, right], left @ right)) == (sizes[2] == 8)


def test_an_intrinsic_with_a_symbolic_size_and_a_scalar():
    shapes = []

    def scale(source, result, factor):
        shapes.append(source.shape)
        result.copyfrom(source.numpy() * factor)

    register_func("tests.te.scale", scale, override=True)
    x, factor = te.placeholder((te.var("n"),), name="x"), te.var("factor", "float32")
    intrinsic = te.decl_tensor_intrin(
        te.compute(x.shape, lambda i: x[i] * factor).op,
        lambda ins, outs, scalars: tir.call_packed("tests.te.scale", ins[0], outs[0], scalars[0]),
        scalar_params=[factor],
    )
    a = te.placeholder((2, 5), name="A")
    b, data = te.compute(a.shape, lambda i, j: a[i, j] * (i + 2).astype("float32")), small_integers(2, 5)
    s = start(b)
    s[b].tensorize(b.op.axis[1], intrinsic)
    assert_gives(s, [a, b], [data], data * [[2], [3]])
    assert shapes == [(5,)] * 4


def test_a_mismatch_shows_both_sides():
    a, b, k = te.placeholder((2, 3), name="a"), te.placeholder((4, 3), name="b"), te.reduce_axis((0, 3), "k")
    transposed = te.compute((2, 4), lambda i, j: te.sum(a[i, k] * b[j, k], axis=k))
    with refused("tensorize(i.inner", "The tile computes", "* B[k_outer * 3 + k, ", "computes", "a[i, k] * b[j, k]"):
        tenloom.lower(*tiled((4, 8, 9), 3, loops_intrinsic(transposed.op, ALL)))


def test_a_reduction_around_the_tile_needs_an_update():
    with refused("k.outer reduces outside the tile", "Return (body, reset, update)"):
        tenloom.lower(*tiled((4, 8, 9), 3, loops_intrinsic(matmul(2, 4, 3)[2].op, BODY)))


@pytest.mark.parametrize(
    ("wording", "options"), [("in the scope shared, but", {"scope": "shared"}), ("multiple of 5", {"offset_factor": 5})]
)
def test_an_operand_must_lie_as_the_intrinsic_declares(wording, options):
    x = te.placeholder((4,), name="x")
    intrinsic = te.decl_tensor_intrin(
        te.compute((4,), lambda i: -x[i]).op,
        lambda ins, outs: tir.call_extern("int32", "negate", ins[0].access_ptr("r"), outs[0].access_ptr("w")),
        default_buffer_params=options,
    )
    a = te.placeholder((8,), name="A")
    s = start(b := -a)
    s[b].tensorize(s[b].split(b.op.axis[0], 4)[1], intrinsic)
    with refused(wording, error=tenloom.TenloomError):
        tenloom.lower(s, [a, b])


def test_threads_cannot_share_a_reduction_around_the_tile():
    s, args = tiled((4, 8, 9), 3, loops_intrinsic(matmul(2, 4, 3)[2].op, ALL))
    stage = s[args[2]]
    stage.bind(stage.leaf_iter_vars[2], te.thread_axis("threadIdx.x"))
    with refused("Threads share k.outer"):
        tenloom.lower(s, args)
