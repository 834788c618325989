import math

import numpy as np
import pytest
from topi.harness import agree, assert_matches, noise, run

from tenloom import ProgramError, te, topi
from tenloom.topi import nn, testing

NAN, INF = math.nan, math.inf


def agree_on_all(pairs, *arrays, **options):
    agree(
        lambda *xs: [ours(*xs) for ours, _ in pairs],
        lambda *xs: [theirs(*xs) for _, theirs in pairs],
        *arrays,
        **options,
    )


def same_names(names):
    return [(getattr(topi, name), getattr(np, name)) for name in names.split()]


def test_broadcast_operators_on_floats():
    pairs = same_names("add subtract multiply divide maximum minimum atan2 floor_divide equal not_equal less greater")
    pairs += same_names("less_equal greater_equal logical_and logical_or logical_xor")
    pairs += [(topi.mod, np.fmod), (topi.floor_mod, np.mod), (topi.log_add_exp, np.logaddexp)]
    pairs += [(topi.trunc_divide, lambda a, b: np.trunc(a / b))]
    agree_on_all(pairs, noise(3, 1, 11), noise(5, 1), symbolic=(11,))


def test_broadcast_operators_on_integers():
    pairs = same_names("bitwise_and bitwise_or bitwise_xor left_shift right_shift floor_divide power")
    pairs += [(topi.divide, lambda a, b: np.trunc(a / b)), (topi.mod, np.fmod), (topi.floor_mod, np.mod)]
    agree_on_all(pairs, noise(13, dtype="int32"), np.array([[1], [3], [19]], "int32"))


def test_integer_powers_with_negative_exponents():
    got = run(topi.power, np.array([1, -1, -1, 2, 5], "int64"), np.array([-3, -3, -2, -1, 0], "int64"))
    assert got.tolist() == [1, -1, 1, 0, 1]


def test_scalars_on_either_side():
    agree(lambda x: topi.subtract(2.0, topi.multiply(x, 3)), lambda x: 2 - x * 3, noise(7))
    assert topi.add(2, 3).value == 5


def test_nan_passes_through_maximum_and_relu():
    x, y = np.array([NAN, 1, -2], "float32"), np.array([0, NAN, 0], "float32")
    assert_matches(run(lambda x, y: [nn.relu(x), topi.maximum(x, y)], x, y), [[NAN, 1, 0], [NAN, NAN, 0]])


def test_functions_of_one_tensor():
    pairs = same_names("abs acos asin asinh atan atanh ceil cos cosh exp floor log1p negative round sign sin sinh tan")
    pairs += same_names("tanh trunc isnan isinf isfinite logical_not")
    agree_on_all(pairs, np.tanh(noise(19)))
    pairs = [*same_names("acosh log log2 log10 sqrt"), (topi.rsqrt, lambda x: x**-0.5)]
    agree_on_all(pairs, 1 + abs(noise(19)))


def test_clip_cast_where_and_sums():
    x = noise(3, 7) * 4
    agree(lambda x: topi.cast(topi.clip(x, -1.5, 2), "int8"), lambda x: x.clip(-1.5, 2).astype("int8"), x)
    agree(lambda x: topi.clip(x, -1000, 3), lambda x: x.clip(None, 3), noise(9, dtype="int8"))
    agree(topi.where, np.where, noise(3, 1, dtype="bool"), x, noise(7))
    agree(lambda x: topi.elemwise_sum([x, x, x]), lambda x: 3 * x, x)
    agree(lambda x: topi.reinterpret(x, "int32"), lambda x: x.view("int32"), x)


def test_activations():
    def softplus(x):
        return np.logaddexp(x, 0)

    pairs = [
        (lambda x: nn.leaky_relu(x, 0.1), lambda x: np.where(x < 0, 0.1 * x, x)),
        (lambda x: nn.elu(x, 2), lambda x: np.where(x < 0, 2 * np.expm1(np.minimum(x, 0)), x)),
        (lambda x: nn.selu(x, 2, 3), lambda x: 3 * np.where(x < 0, 2 * np.expm1(np.minimum(x, 0)), x)),
        (nn.gelu, lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / 2**0.5))),
        (lambda x: nn.gelu(x, True), lambda x: x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))),
        (nn.silu, lambda x: x * np.exp(-softplus(-x))),
        (nn.softplus, softplus),
        (nn.softsign, lambda x: x / (1 + abs(x))),
        (nn.mish, lambda x: x * np.tanh(softplus(x))),
        (nn.hard_sigmoid, lambda x: (x / 5 + 0.5).clip(0, 1)),
        (nn.hard_swish, lambda x: x * (x / 6 + 0.5).clip(0, 1)),
    ]
    agree_on_all(pairs, np.append(3 * noise(17), np.float32([200, -200, 0])))
    agree(nn.prelu, lambda x, s: np.where(x < 0, x * s[:, None], x), noise(2, 3, 5), noise(3))


@pytest.mark.parametrize(
    "axis, keepdims, symbolic", [(None, False, ()), ((0, -1), True, (3, 11)), (1, False, ()), ((), False, ())]
)
def test_reductions(axis, keepdims, symbolic):
    pairs = [*same_names("sum prod max min mean all any"), (topi.variance, np.var)]
    pairs += [(topi.logsumexp, lambda x, **options: np.log(np.exp(x).sum(**options)))]
    agree(
        lambda x: [ours(x, axis=axis, keepdims=keepdims) for ours, _ in pairs],
        lambda x: [theirs(x, axis=axis, keepdims=keepdims) for _, theirs in pairs],
        noise(3, 5, 11),
        symbolic=symbolic,
    )


def test_reductions_of_nothing():
    got = run(lambda x: [topi.sum(x, 1), topi.max(x, 1), topi.prod(x, 1), topi.logsumexp(x, 1)], noise(2, 0))
    assert_matches(got, [[0, 0], [-INF, -INF], [1, 1], [-INF, -INF]])


def test_half_precision_sums_do_not_stall():
    assert run(topi.sum, np.ones(5000, "float16")) == 5000


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_arg_reductions_with_ties_and_nan(name, axis):
    x = noise(9, 37, dtype="int8").astype("float32")
    x[2, 5] = x[2, 30] = x[7, 5] = NAN
    x[4] = -INF if name == "argmax" else INF
    ours, theirs = getattr(topi, name), getattr(np, name)
    last = (x.size if axis is None else x.shape[axis]) - 1
    agree(
        lambda x: [ours(x, axis), ours(x, axis, select_last_index=True, dtype="int64")],
        lambda x: [theirs(x, axis), last - theirs(np.flip(x, axis), axis)],
        x,
    )


def test_collapse_sum():
    agree(lambda x: topi.collapse_sum(x, (4, 1)), lambda x: x.sum((0, 2))[:, None], noise(3, 4, 5))


@pytest.mark.parametrize(
    "a, b, symbolic",
    [
        ((7, 13), (13, 19), ()),
        ((2, 1, 7, 5), (3, 5, 11), (2, 7, 5)),
        ((5,), (3, 5, 4), ()),
        ((3, 4, 5), (5,), ()),
        ((9,), (9,), ()),
        ((2, 0), (0, 3), ()),
        ((2, 0), (0, 3), (0,)),
    ],
)
def test_matmul_as_in_numpy(a, b, symbolic):
    agree(topi.matmul, np.matmul, noise(*a), noise(*b), symbolic=symbolic)


@pytest.mark.parametrize("batches, symbolic", [((3, 3), (3, 7, 9, 11)), ((1, 4), ()), ((4, 1), ())])
def test_batch_matmul(batches, symbolic):
    agree(nn.batch_matmul, testing.batch_matmul, noise(batches[0], 7, 11), noise(batches[1], 9, 11), symbolic=symbolic)


def test_dense_transposes_and_tensordot():
    agree(nn.dense, lambda x, w, b: x @ w.T + b, noise(2, 7, 13), noise(19, 13), noise(19))
    agree(lambda a, b: topi.matmul(a, b, True, True), lambda a, b: a.T @ b.T, noise(5, 7), noise(3, 5))
    axes = ([2, 0], [0, 1])
    agree(
        lambda a, b: topi.tensordot(a, b, axes), lambda a, b: np.tensordot(a, b, axes), noise(3, 4, 5), noise(5, 3, 2)
    )


@pytest.mark.parametrize("axis, symbolic", [(-1, ()), (1, (3, 5)), (0, ())])
def test_softmax(axis, symbolic):
    agree(
        lambda x: [nn.softmax(x, axis), nn.log_softmax(x, axis)],
        lambda x: [testing.softmax_python(x, axis), testing.log_softmax_python(x, axis)],
        noise(3, 5, 19) * 50,
        symbolic=symbolic,
    )


def test_softmax_has_four_stages():
    stages = te.create_schedule(nn.softmax(te.placeholder((2, 3))).op).stages[1:]
    assert [stage.op.name.removeprefix("T_softmax_") for stage in stages] == ["maxelem", "exp", "expsum", "norm"]


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-4), ("float16", 4e-3)])
def test_norms(dtype, tolerance):
    x, by_channel, by_place = noise(2, 6, 5, 7, dtype=dtype) + 30, noise(6, dtype=dtype), noise(5, 7, dtype=dtype)
    pairs = [
        (nn.layer_norm, testing.layer_norm_python, (by_place, by_place * 2), ([2, 3],)),
        (nn.rms_norm, testing.rms_norm_python, (by_place,), ([2, 3],)),
        (nn.instance_norm, testing.instance_norm_python, (by_channel, by_channel * 2), ([2, 3],)),
        (nn.group_norm, testing.group_norm_python, (by_channel, by_channel * 2), (2, 1, [2, 3])),
        (nn.l2_normalize, testing.l2_normalize_python, (), (1e-3, [1])),
    ]
    for ours, theirs, arrays, options in pairs:
        got = run(lambda *xs, ours=ours, options=options: ours(*xs, *options), x, *arrays, symbolic=(2,))
        assert_matches(got, theirs(x, *arrays, *options), tolerance)


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm(training):
    options = (1, 1e-3, True, True, training, 0.25)
    statistics = [1 + abs(noise(3, seed=seed)) for seed in range(4)]
    agree(
        lambda *xs: nn.batch_norm(*xs, *options),
        lambda *xs: testing.batch_norm(*xs, *options),
        noise(2, 3, 5),
        *statistics,
    )


@pytest.mark.parametrize("size", [3, 4])
def test_lrn(size):
    agree(
        lambda x: nn.lrn(x, size, 1, 0.5, 0.75, 2),
        lambda x: testing.lrn_python(x, size, 1, 2, 0.5, 0.75),
        noise(1, 7, 3, 5),
    )


@pytest.mark.parametrize(
    "operator, message",
    [
        (topi.add, r"add: cannot broadcast a \[3, 4\] and b \[5, n\]"),
        (topi.matmul, r"matmul: a \[3, 4\] and b \[5, n\] disagree on the length of the sum: 4 against 5"),
        (nn.dense, "must be written with the same symbol"),
        (lambda a, b: topi.sum(a, 2), r"sum: axis 2 is out of range for a \[3, 4\]"),
        (lambda a, b: topi.max(a, (1, -1)), "twice"),
        (lambda a, b: topi.argmax(te.placeholder((2, 0))), "has no elements"),
        (lambda a, b: nn.layer_norm(a, b, None), r"layer_norm: b \[5, n\] must have the shape \[4\]"),
        (lambda a, b: nn.softmax(a.astype("int32")), "not a floating-point type"),
    ],
)
def test_refusals(operator, message):
    with pytest.raises(ProgramError, match=message):
        operator(te.placeholder((3, 4), name="a"), te.placeholder((5, te.var("n")), name="b"))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_nll_loss(reduction):
    targets = noise(3, 7, dtype="uint8").astype("int64") - 1
    arrays = noise(3, 9, 7), targets, abs(noise(9))
    agree(
        lambda *xs: nn.nll_loss(*xs, reduction, -1),
        lambda *xs: testing.nll_loss(*xs, reduction, -1),
        *arrays,
        symbolic=[7],
    )


def test_log_softmax_keeps_a_tiny_result_and_shares_between_ties():
    data = np.array([[0, -18, -18], [5, 5, 5], [1, -np.inf, 1]], "float32")
    np.testing.assert_allclose(run(nn.log_softmax, data), testing.log_softmax_python(data), rtol=1e-5)
