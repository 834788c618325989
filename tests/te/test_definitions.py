"""What can be computed: expressions, reducers, scans and externs, and the errors in defining them."""

import numpy as np
import pytest
from support.programs import small_integers, vector_add
from support.schedules import assert_gives, refused, start
from support.statements import assert_computes

import tenloom
from tenloom import te, tir

DATA = small_integers(6, 5)
A = te.placeholder((6, 5), name="A")


def test_what_a_compute_tells_of_itself():
    k = te.reduce_axis((1, 5), "k")
    with te.tag_scope("rows"):
        b = te.compute((6.0,), lambda row: te.sum(A[row][k], axis=k), "B", attrs={"key": 1})
    assert (b.shape[0].value, b.dtype, b.op.tag, b.op.attrs["key"], b.op.input_tensors) == (
        6,
        "float32",
        "rows",
        1,
        [A],
    )
    assert (b.op.axis[0].var.name, k.dom.min, k.dom.extent, b.op.output(0)) == ("row", 1, 4, b)
    assert [axis.name for axis in te.compute((2, 3), lambda *at: 0).op.axis] == ["i0", "i1"]


def test_operators_on_tensors_broadcast():
    row, scale = te.placeholder((5,), name="row"), te.var("scale", "float32")
    out = -(A + row) * scale
    assert_gives(start(out), [A, row, scale, out], [DATA, DATA[0], 0.5], -(DATA + DATA[0]) / 2)


def test_a_reducer_of_ones_own():
    product, k = te.comm_reducer(lambda x, y: x * y, lambda t: tir.const(1, t), "product"), te.reduce_axis((0, 5))
    b = te.compute((6,), lambda i: product(A[i, k], axis=k))
    assert_gives(start(b), [A, b], [DATA], DATA.prod(1))


def test_a_tuple_reduction_can_be_factored_and_cached():
    both = te.comm_reducer(lambda x, y: (x[0] + y[0], te.max(x[1], y[1])), lambda s, t: (0.0, te.min_value(t)))
    k = te.reduce_axis((0, 5), "k")
    total, greatest = te.compute((6,), lambda i: both((A[i, k], A[i, k]), axis=k), "B")
    s = start(total)
    s.cache_write(list(s.rfactor(total, s[total].split(k, 2)[0])), "local")
    assert_gives(s, [A, total, greatest], [DATA], DATA.sum(1), DATA.max(1))


def test_a_scan_with_a_cell_of_several_stages():
    x = te.placeholder((te.var("m"), te.var("n")), name="X")
    state = te.placeholder(x.shape, name="state")
    doubled = te.compute(x.shape, lambda t, i: state[t - 1, i] * 2, "doubled")
    update = te.compute(x.shape, lambda t, i: doubled[t, i] + x[t, i], "update")
    out = te.scan(te.compute((1, x.shape[1]), lambda _, i: x[0, i]), update, state, inputs=[x])
    s = start(out)
    outer, inner = s[update].split(update.op.axis[1], 4)
    s[doubled].compute_at(s[update], outer)
    s[update].vectorize(inner)
    s[out].unroll(s[out].split(out.op.scan_axis, 2)[1])
    assert_gives(s, [x, out], [DATA], np.tril(2.0 ** np.subtract.outer(range(6), range(6))) @ DATA)


def test_a_scan_of_two_states_in_threads_that_persist():
    p, q = (te.placeholder((6, 5), name=name) for name in "pq")
    inits = [te.compute((1, 5), lambda _, i: A[0, i]), te.compute((1, 5), lambda _, i: 0.0)]
    updates = [
        te.compute((6, 5), lambda t, i: p[t - 1, 4 - i] + q[t - 1, i]),
        te.compute((6, 5), lambda t, i: p[t - 1, i]),
    ]
    outs = te.scan(inits, updates, [p, q])
    rows = [(DATA[0], np.zeros(5))]
    for _ in range(5):
        rows.append((rows[-1][0][::-1] + rows[-1][1], rows[-1][0]))
    s, expected = start(outs[0]), np.array(rows).transpose(1, 0, 2)
    assert_gives(s, [A, *outs], [DATA], *expected)
    threads = te.thread_axis((0, 5), "threadIdx.x")
    s[outs[0]].env_threads([threads])
    for part in (*inits, *updates):
        s[part].bind(part.op.axis[1], threads)
    assert assert_gives(s, [A, *outs], [DATA], *expected, native=False).count("thread_binding") == 1


def _sorted_rows(ins, outs):
    builder = tir.ir_builder.create()
    source, result = builder.buffer_ptr(ins[0]), builder.buffer_ptr(outs[0])
    with builder.for_range(0, 6, kind="parallel") as row, builder.for_range(0, 5, "j") as j:
        at = builder.allocate("int32", (1,), "at", "local")
        at[0] = j
        with builder.while_loop(tir.if_then_else(at[0] > 0, result[row, at[0] - 1] > source[row, j], False)):
            result[row, at[0]] = result[row, at[0] - 1]
            at[0] -= 1
        result[row, at[0]] = source[row, j]
    return builder.get()


@pytest.mark.filterwarnings("error")
def test_an_extern_between_computes():
    negated = -A
    ordered = te.extern(A.shape, [negated], _sorted_rows, "ordered")
    out = ordered + 1
    s = start(out)
    te.inline_injective(s)
    assert_gives(s, [A, out], [DATA], np.sort(-DATA) + 1)
    assert_computes(te.create_prim_func([A, out]), [DATA], np.sort(-DATA) + 1)


def test_lower_supplies_the_arguments_that_are_left_out():
    a, _, c = vector_add(te.var("n"))
    assert [param.name for param in tenloom.lower(start(c), [a])["main"].params] == ["A", "B"]


def test_an_argument_can_be_bound_to_a_buffer():
    a, b, c = vector_add(5)
    buffer = tir.decl_buffer((5,), name="mine")
    tenloom.build(start(c), [buffer, b, c], binds={a: buffer})(DATA[0], DATA[1], result := np.zeros(5, "float32"))
    np.testing.assert_array_equal(result, DATA[0] + DATA[1])


K, STATE = te.reduce_axis((0, 5), "k"), te.placeholder((6, 5), name="state")
FIRST = te.compute((1, 5), lambda _, i: A[0, i], "first")


def _build(tensor, *inputs):
    return tenloom.build(start(tensor), [*inputs, tensor])


@pytest.mark.parametrize(
    ("wording", "mistake"),
    [
        ("has 2 dimensions, but its function takes 1", lambda: te.compute((6, 5), lambda i: 0)),
        ("A has 2 dimensions, but is read with 3", lambda: A[0, 0, 0]),
        ("an index of A must be an integer", lambda: A[0, 0.5]),
        ("has the negative size -1", lambda: te.placeholder((-1,))),
        ("must be the whole body", lambda: te.compute((6,), lambda i: te.sum(A[i, K], axis=K) + 1)),
        ("is not a reduction axis", lambda: te.sum(A[0, 0], axis=[FIRST.op.axis[0]])),
        ("one axis is given twice", lambda: te.sum(A[0, K], axis=[K, K])),
        ("ends at 2, before it begins at 3", lambda: te.reduce_axis((3, 2))),
        ("Use te.if_then_else for `if`", lambda: te.compute((6,), lambda i: 1 if i < 3 else 0)),
        ("divides integers", lambda: te.var("n") / 2),
        ("cannot broadcast", lambda: A + te.placeholder((6,))),
        ("is not a thread tag", lambda: te.thread_axis("thread.x")),
        ("uses k, which is not one of its axes", lambda: _build(te.compute((6,), lambda i: A[i, K]), A)),
        ("the input A is missing", lambda: _build(FIRST)),
        ("A is an argument twice", lambda: _build(FIRST, A, A)),
        ("may not be computed yet", lambda: te.scan(FIRST, te.compute((6, 5), lambda t, i: STATE[t, i]), STATE)),
        ("needs float32 of shape [6, 5]", lambda: te.scan(FIRST, te.compute((6, 4), lambda t, i: 0.0), STATE)),
        ("never writes its output", lambda: te.extern((6,), [A], lambda ins, outs: 0)),
        ("Return a statement", lambda: te.extern((6,), [A], lambda ins, outs: None)),
    ],
)
def test_mistakes(wording, mistake):
    with refused(wording, error=tenloom.ProgramError):
        mistake()


@pytest.mark.parametrize("axis", [0, -1, None, te.var("j")])
def test_an_axis_given_as_in_numpy_is_not_added_to_the_value(axis):
    with pytest.raises(tenloom.TenloomError, match="not a reduction axis"):
        te.compute((6,), lambda i: te.sum(A[i, 0], axis=axis))


@pytest.mark.parametrize(
    "condition",
    [lambda i, j: i % 2 == 0, lambda i, j: A[0, 0] != 0, lambda i, j: i == j, lambda i, j: i in (0, 1)],
)
def test_pythons_if_on_an_equality_that_varies_is_refused(condition):
    with pytest.raises(tenloom.ProgramError, match="no truth value"):
        te.compute((6, 6), lambda i, j: 1 if condition(i, j) else 0)


def test_an_axis_may_be_looked_for_in_a_list():
    assert te.compute((6, 6), lambda i, j: [i, j].index(j) + (j in [i])).op.body[0].value == 1


@pytest.mark.filterwarnings("error")
def test_a_size_may_be_compared_by_python():
    n = te.var("n")
    assert te.compute((n,), lambda i: 1 if n == 1 else 2).op.body[0].value == 2
