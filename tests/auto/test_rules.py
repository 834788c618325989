"""The automatic rules, against NumPy on awkward sizes."""

import numpy as np
import pytest
from fuzzing import automatic
from fuzzing.variations import verifying_everything
from support.programs import matmul, runnable_targets, small_integers
from support.values import assert_identical, fenced, poisoned

import tenloom
import tenloom.topi.testing
from tenloom import te, topi
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import schedule_for
from tenloom.ir import ops
from tenloom.ir.stmt import PARALLEL_IF, For, If
from tenloom.ir.visit import statements, substitute
from tenloom.passes.pipeline import lower_function
from tenloom.search.automatic import AutomaticSpace
from tenloom.te.emit import to_function


def computed(output, *pairs, target="llvm -num-cores=2"):
    result = fenced(poisoned([int(size) for size in output.shape], output.dtype))
    tenloom.kernel([*(tensor for tensor, _ in pairs), output], target)(*(fenced(array) for _, array in pairs), result)
    return result


def given(*shape, seed=0, dtype="float32"):
    return te.placeholder(shape, dtype), small_integers(*shape, seed=seed, dtype=dtype)


@pytest.mark.parametrize("seed", range(24))
def test_random_layers(seed):
    with verifying_everything():
        automatic.run(seed)


@pytest.mark.parametrize("seed", [54, 91, 147, 529])
def test_random_layers_that_once_failed(seed):
    automatic.run(seed, varied=False)


@pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 131, 67), (131, 1, 67), (7, 5, 0), (61, 97, 2311), (203, 3, 19)])
def test_products(shape, target):
    rows, columns, depth = shape
    a, b, c = matmul(*shape)
    left, right = small_integers(rows, depth), small_integers(depth, columns, seed=1)
    assert_identical(computed(c, (a, left), (b, right), target=target) + 0, left @ right + 0)


@pytest.mark.parametrize("dtype", ["int8", "int32", "float64"])
def test_products_of_other_types(dtype):
    a, b, c = matmul(19, 45, 23, dtype)
    left, right = small_integers(19, 23, dtype=dtype), small_integers(23, 45, dtype=dtype)
    np.testing.assert_array_equal(computed(c, (a, left), (b, right)), left @ right)


@pytest.mark.parametrize("equation", ["bhqd,bhkd->bhqk", "ikl,lkj->ji", "abc,cd->dab", "ij,ij->j", "i,j->ij"])
def test_einsums(equation):
    sizes = dict(zip("abcdhijklq", (3, 5, 17, 21, 2, 13, 35, 9, 4, 11), strict=True))
    pairs = [given(*map(sizes.get, term), seed=seed) for seed, term in enumerate(equation.split("->")[0].split(","))]
    result = computed(topi.einsum(equation, *(tensor for tensor, _ in pairs)), *pairs)
    np.testing.assert_array_equal(result, np.einsum(equation, *(array for _, array in pairs)))


def test_one_build_serves_every_size():
    sizes = [te.size_var(name) for name in "mnk"]
    kernel = tenloom.kernel(matmul(*sizes))
    for rows, columns, depth in [(1, 1, 1), (0, 4, 3), (5, 3, 0), (67, 131, 1100), (200, 64, 7)]:
        a, b, c = small_integers(rows, depth), small_integers(depth, columns), fenced(poisoned((rows, columns)))
        kernel(fenced(a), fenced(b), c)
        np.testing.assert_array_equal(c, a @ b)


def test_symbolic_sizes_that_are_whole_tiles():
    count = te.size_var("count")
    args = matmul(count * 48, count * 192, 5)
    a, b, c = small_integers(96, 5), small_integers(5, 384), poisoned((96, 384))
    tenloom.kernel([*args, count])(a, b, c, 2)
    np.testing.assert_array_equal(c, a @ b)


@pytest.mark.parametrize("target", runnable_targets().values(), ids=runnable_targets())
@pytest.mark.parametrize(
    ("groups", "inputs", "filters", "stride"),
    [(21, 1, 1, 1), (21, 1, 1, 2), (3, 4, 8, 1), (1, 3, 20, 2), (5, 8, 8, 2), (9, 4, 4, 1), (11, 1, 2, 1)],
)
def test_padding_is_never_read_from_outside_the_image(groups, inputs, filters, stride, target):
    (x, image), (w, weights) = given(2, 9, 11, groups * inputs), given(groups * filters, inputs, 3, 3)
    output = topi.nn.conv(x, w, stride, 1, 1, groups, "NHWC", "OIHW")
    expected = topi.testing.conv2d_nchw_python(image.transpose(0, 3, 1, 2), weights, stride, 1, groups)
    np.testing.assert_array_equal(
        computed(output, (x, image), (w, weights), target=target), expected.transpose(0, 2, 3, 1)
    )


def test_concatenation_of_uneven_pieces():
    pairs = [given(7, width, seed=width) for width in (5, 32, 1, 19)]
    output = topi.concatenate([tensor for tensor, _ in pairs], 1)
    np.testing.assert_array_equal(computed(output, *pairs), np.concatenate([array for _, array in pairs], 1))


@pytest.mark.parametrize("shape", [(4, 700, 16), (2, 1001, 70)])
def test_attention_never_holds_all_its_scores(shape):
    (q, queries), (k, keys), (v, values) = (given(*shape, seed=seed) for seed in range(3))
    output = topi.nn.batch_matmul(topi.nn.softmax(topi.nn.batch_matmul(q, k) / 64), v, transpose_b=False)
    weights = np.exp(queries.astype("float64") @ keys.transpose(0, 2, 1) / 64)
    expected = weights / weights.sum(-1, keepdims=True) @ values
    np.testing.assert_allclose(computed(output, (q, queries), (k, keys), (v, values)), expected, atol=1e-4)
    schedule = tenloom.auto_schedule([output], "llvm -num-cores=2")
    assert all(stage.attach_stage for stage in schedule.stages if getattr(stage.op, "reduce_axis", None))


@pytest.mark.parametrize("batch", [2, 3])
@pytest.mark.parametrize("side", [9, 10, 14])
def test_a_batch_of_images_is_computed_once(batch, side):
    x, w = te.placeholder((batch, side, side, 16)), te.placeholder((48, 16, 3, 3))
    output = topi.nn.relu(topi.nn.conv(x, w, 1, 1, 1, 1, "NHWC", "OIHW"))
    function = to_function(tenloom.auto_schedule([output]), [x, w, output])
    assert automatic.reduction_steps(function.body) < 1.5 * automatic.defined_steps(output)


def test_a_symbolic_batch_before_enough_fixed_rows():
    x = te.placeholder((te.size_var("n"), 40, 3, 5))
    values, result = small_integers(2, 40, 3, 5), poisoned((2, 40, 5, 6))
    tenloom.kernel([x, topi.nn.pad(x, (0, 0, 1, 0), (0, 0, 1, 1))], "llvm -num-cores=2")(values, result)
    np.testing.assert_array_equal(result, np.pad(values, [(0, 0), (0, 0), (1, 1), (0, 1)]))


def test_stages_around_an_extern_are_stored():
    x, values = given(3, 4)
    np.testing.assert_array_equal(computed(topi.cumsum(x * 2.0) + 1.0, (x, values)), np.cumsum(values * 2) + 1)


@pytest.mark.parametrize("batch", [1, 9])
def test_a_scan_packs_its_constant_weights_once(batch):
    (start, first), (w, weights) = given(1, batch, 37), given(37, 37)
    state, k = te.placeholder((4, batch, 37)), te.reduce_axis((0, 37))
    product = te.compute(state.shape, lambda t, b, j: te.sum(state[t - 1, b, k] * w[j, k], axis=k))
    update = te.compute(state.shape, lambda t, b, j: te.min(te.abs(product[t, b, j]), 9.0) - 4.0)
    rows = te.scan(te.compute(start.shape, lambda *at: start(*at)), update, state)
    schedule = schedule_for([rows], tenloom.Target("llvm").machine, [w])
    assert all(stage.group is None for stage in schedule.stages if stage.op.name.endswith(".packed"))
    result, expected = poisoned((4, batch, 37)), [first[0]]
    tenloom.build(schedule, [start, w, rows])(first, weights, result)
    for _ in range(3):
        expected.append(np.minimum(abs(expected[-1] @ weights.T), 9) - 4)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("columns", [384, 1000])
def test_no_guard_is_left_inside_the_sum_of_a_symbolic_product(columns):
    x, w = te.placeholder((te.size_var("batch"), te.size_var("length"), 384)), te.placeholder((384, columns))
    output, machine = topi.nn.matmul(x, w), tenloom.Target("llvm -num-cores=2").machine
    function, *_ = AutomaticSpace([x, w, output], machine, constants=[w]).program(Choices())
    sums = [
        each
        for each in statements(lower_function(function, machine).body)
        if isinstance(each, For) and each.var.name.partition(".")[0] == "k"
    ]
    assert sums
    assert not any(isinstance(inner, If) for each in sums for inner in statements(each))


def test_a_choice_that_does_not_fit_gives_way_to_the_nearest():
    args, machine = matmul(64, 64, 64), tenloom.Target("llvm").machine
    schedule_for(args[-1:], machine, (), default := Choices())
    (name,) = [name for name in default.made if name.endswith("tile_rows")]
    schedule_for(args[-1:], machine, (), wild := Choices({name: 1000}))
    assert wild.made[name].value == max(wild.made[name].candidates) < 1000


def test_nothing_to_compute_is_refused():
    with pytest.raises(tenloom.ProgramError, match="nothing to compute"):
        tenloom.auto_schedule([te.placeholder((3,))])


def test_a_loop_of_symbolic_size_is_launched_only_for_enough_work():
    x, machine = te.placeholder((te.size_var("rows"), 70), name="x"), tenloom.Target("llvm").machine
    space = AutomaticSpace([x, topi.nn.softmax(x)], machine)
    function = lower_function(space.packed_function(space.by_rules(Choices()))[0], machine)
    [test] = [x.pragmas[PARALLEL_IF] for x in statements(function.body) if isinstance(x, For) and x.pragmas]
    for rows, is_launched in ((2, False), (5000, True)):
        assert substitute(test, dict.fromkeys(test.free, ops.convert(rows))) is ops.const(is_launched, "bool")
