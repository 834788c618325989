"""`te.gradient` against PyTorch's autograd."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tenloom
from tenloom import te, topi
from tenloom.base.errors import ProgramError
from tenloom.ir.expr import TRUE
from tenloom.relay.evaluate import evaluate
from tenloom.te.tensor import ComputeOp, post_order


def normal(*shape):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape)


def check(ours, theirs, *arrays, compiled=False, shapes=None):
    """Compare gradients under a random head. NumPy evaluates the stages, unless they are to be compiled."""
    inputs = [
        te.placeholder(shape, x.dtype.name) for x, shape in zip(arrays, shapes or map(np.shape, arrays), strict=True)
    ]
    leaves = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    output, result = ours(*inputs), theirs(*leaves)
    head, weights = te.placeholder(output.shape, output.dtype), np.random.default_rng(0).standard_normal(result.shape)
    weights = weights.astype(output.dtype)
    expected = torch.autograd.grad(result, [x for x in leaves if x.requires_grad], torch.tensor(weights))
    gradients = te.gradient(output, [x for x in inputs if "float" in x.dtype], head)
    if compiled or shapes:
        actual = [np.full_like(x.numpy(), np.nan) for x in expected]
        tenloom.kernel([*inputs, head, *gradients])(*arrays, weights, *actual)
    else:
        actual = evaluate(gradients, dict(zip([*inputs, head], [*arrays, weights], strict=True)))
    tolerance = 1e-9 if output.dtype == "float64" else 1e-4
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), rtol=tolerance, atol=tolerance)
    return gradients


def each(function):
    return lambda *xs: te.compute(xs[0].shape, lambda *at: function(*(x(*at) for x in xs)))


def over_rows(reducer, term=lambda x: x, **options):
    def define(x):
        k = te.reduce_axis((0, x.shape[1]), "k")
        return te.compute(x.shape[:1], lambda i: reducer(term(x[i, k]), axis=k, **options))

    return define


UNARY = (
    "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt tanh sigmoid erf sin cos tan asin acos atan sinh cosh asinh atanh"
)


@pytest.mark.parametrize("name", UNARY.split())
def test_functions(name):
    check(each(getattr(te, name)), getattr(torch, name), np.linspace(0.1, 0.9, 7))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda a, b: (a - b) * a / b + te.fma(a, b, -a), lambda a, b: (a - b) * a / b + a * b - a),
        (lambda a, b: te.power(abs(a), b) + a**2, lambda a, b: abs(a) ** b + a**2),
        (te.atan2, torch.atan2),
        (te.hypot, torch.hypot),
        (te.fmod, torch.fmod),
        (te.floormod, torch.remainder),
        (lambda a, b: te.max(a, b) * te.min(a, 2 * b), lambda a, b: torch.maximum(a, b) * torch.minimum(a, 2 * b)),
        (lambda a, b: te.acosh(a * a + 2) + te.cbrt(b * b), lambda a, b: (a * a + 2).acosh() + (b * b) ** (1 / 3)),
        (lambda a, b: te.floor(a) * b + a.astype("int32") * a, lambda a, b: a.floor() * b + a.int() * a),
        (lambda a, b: te.if_then_else(a > b, a * b, te.exp(a)), lambda a, b: torch.where(a > b, a * b, a.exp())),
    ],
)
def test_arithmetic(ours, theirs):
    check(each(ours), theirs, normal(20), normal(21)[1:])


def test_kinks_follow_pytorch():
    x = np.array([[0.0, 2, 2, -1], [0, 0, 0, 0], [3, 0, 1, 2], [1, 2, 3, 4]])
    check(topi.nn.relu, F.relu, x)
    check(topi.nn.softplus, F.softplus, x)
    check(topi.abs, torch.abs, x)
    check(lambda x: topi.max(x, 1), lambda x: x.amax(1), x, compiled=True)
    check(lambda x: topi.prod(x, 1), lambda x: x.prod(1), x, compiled=True)
    check(topi.nn.log_softmax, lambda x: x.log_softmax(1), x)
    check(lambda x: topi.nn.pool2d(x, 3, 1, 1, 1, "max"), lambda x: F.max_pool2d(x, 3, 1, 1), x[None, None])


def test_a_branch_that_is_not_taken_gives_no_nan():
    ours = each(lambda x: te.if_then_else(x > 0, te.sqrt(x), 0 * x))
    check(ours, lambda x: torch.where(x > 0, x.abs().sqrt(), 0), normal(9), compiled=True)


def test_nested_branches():
    def nest(choose):
        def function(x):
            for _ in range(5):
                x = choose(x > 0.3, x * 0.9, x + 0.2)
            return x

        return function

    check(each(nest(te.if_then_else)), nest(torch.where), normal(5), compiled=True)


OPERATORS = {
    "broadcast": (lambda a, b: a * b, lambda a, b: a * b, (3, 1, 5), (4, 1)),
    "matmul": (topi.matmul, torch.matmul, (5, 7), (7, 3)),
    "square": (lambda a: topi.matmul(a, a), lambda a: a @ a, (5, 5)),
    "reshape": (lambda a: topi.reshape(a, (4, 3, 5)), lambda a: a.reshape(4, 3, 5), (6, 10)),
    "slice": (lambda a: topi.strided_slice(a, [1, 6], [7, 0], [3, -2]), lambda a: a[1:7:3, [6, 4, 2]], (8, 7)),
    "concatenate": (lambda a, b: topi.concatenate([a, b, a], 1), lambda a, b: torch.cat([a, b, a], 1), (2, 3), (2, 4)),
    "tile": (lambda a: topi.tile(a, (2, 3)), lambda a: a.tile(2, 3), (3, 4)),
    "repeat": (lambda a: topi.repeat(a, 3, 1), lambda a: a.repeat_interleave(3, 1), (3, 4)),
    "diagonal": (
        lambda a: te.compute((4,), lambda i: a[i, i] * a[0, 3 - i]),
        lambda a: a.diag() * a[0].flip(0),
        (4, 4),
    ),
    "reflect": (
        lambda a: topi.nn.pad(a, [0, 2, 3], mode="reflect"),
        lambda a: F.pad(a, (3, 3, 2, 2), "reflect"),
        (2, 5, 6),
    ),
    "resize": (
        lambda a: topi.image.resize2d(a, [0] * 4, (9, 8)),
        lambda a: F.interpolate(a, (9, 8), mode="bilinear"),
        (1, 2, 4, 5),
    ),
    "adaptive": (lambda a: topi.nn.adaptive_pool(a, 3, "avg"), lambda a: F.adaptive_avg_pool2d(a, 3), (1, 2, 7, 8)),
    "adaptive max": (lambda a: topi.nn.adaptive_pool(a, 3, "max"), lambda a: F.adaptive_max_pool2d(a, 3), (1, 2, 7, 8)),
    "softmax": (topi.nn.softmax, lambda a: a.softmax(1), (3, 7)),
    "layer norm": (topi.nn.layer_norm, lambda a, g, b: F.layer_norm(a, (6,), g, b), (3, 6), (6,), (6,)),
    "variance": (lambda a: topi.variance(a, (0, 2)), lambda a: a.var((0, 2), unbiased=False), (3, 4, 5)),
    "transposed": (
        lambda a, w: topi.nn.conv_transpose(a, w, 2, 1),
        lambda a, w: F.conv_transpose2d(a, w, None, 2, 1),
        (1, 3, 4, 5),
        (3, 2, 3, 3),
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    ours, theirs, *shapes = OPERATORS[name]
    dtype = "float32" if name == "resize" else "float64"
    check(ours, theirs, *(normal(*shape).astype(dtype) for shape in shapes), compiled=name in ("resize", "softmax"))


@pytest.mark.parametrize(
    ("taps", "stride", "padding", "dilation", "groups"),
    [
        (3, 1, 1, 1, 1),
        (3, 2, 1, 1, 1),
        (1, 2, 0, 1, 1),
        (2, 3, 0, 2, 1),
        (3, 1, 0, 2, 2),
        (3, 2, 2, 1, 2),
        (5, 2, 2, 1, 16),
    ],
)
def test_convolutions_are_contractions(taps, stride, padding, dilation, groups):
    gradients = check(
        lambda x, w: topi.nn.conv(x, w, stride, padding, dilation, groups),
        lambda x, w: F.conv2d(x, w, None, stride, padding, dilation, groups),
        normal(2, 16, 9, 10).astype("float32"),
        normal(16, 16 // groups, taps, taps).astype("float32"),
        compiled=groups == dilation == 1,
    )
    sums = [op for op in post_order(x.op for x in gradients) if isinstance(op, ComputeOp) and op.reduce_axis]
    assert all(op.formula.where is TRUE for op in sums)
    if stride > 1:  # No zeros between the strides are multiplied.
        places = np.prod([(size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1 for size in (9, 10)])
        work = [np.prod([int(axis.dom.extent) for axis in (*op.axis, *op.reduce_axis)]) for op in sums]
        assert set(work) == {2 * 16 * places * 16 // groups * taps * taps}


@pytest.mark.parametrize("seed", range(24))
def test_random_indices(seed):
    draw = random.Random(seed)
    sizes = [draw.randint(1, 6) for _ in range(3)]

    def random_index():
        steps, divisor = [draw.choice([0, 0, 1, 1, 2, 3, -1, -2, 6]) for _ in sizes], draw.randint(2, 4)
        finish = draw.choice([lambda x: x, lambda x: x, lambda x: x // divisor, lambda x: x % divisor, abs])
        return lambda *at: finish(sum(step * each for step, each in zip(steps, at, strict=True)) + 1)

    indices, grid = [random_index(), random_index()], np.indices(sizes)
    starts = [int(index(*grid).min()) - draw.randint(0, 1) for index in indices]
    places = [index(*grid) - start for index, start in zip(indices, starts, strict=True)]

    def ours(x, w):
        k = te.reduce_axis((0, sizes[2]), "k")
        read = lambda *at: x(*(index(*at) - start for index, start in zip(indices, starts, strict=True)))  # noqa: E731
        return te.compute(sizes[:2], lambda i, j: te.sum(read(i, j, k.var) * w[k], axis=k))

    x = normal(*(int(each.max()) + draw.randint(1, 2) for each in places))
    check(ours, lambda x, w: x[tuple(map(torch.tensor, places))] @ w, x, normal(sizes[2]))


def test_gathers_are_scattered():
    rows = np.array([[3, 19, 3], [0, 3, 7]])
    check(lambda x, at: topi.take(x, at, 0), lambda x, at: x[at], normal(20, 5), rows, compiled=True)
    check(lambda x, at: topi.gather(x, 1, at), lambda x, at: x.gather(1, at), normal(2, 20), rows, compiled=True)
    table, at = te.placeholder((1000, 8)), te.placeholder((50,), "int32")
    head = te.placeholder((50, 8))
    schedule = tenloom.auto_schedule([table, at, head, *te.gradient(topi.take(table, at, 0), table, head)])
    assert any(isinstance(stage.op, te.ExternOp) for stage in schedule.stages)


def test_ranges_that_vary():
    def running_sum(x):
        def element(i):
            k = te.reduce_axis((1, i + 1), "k")
            return te.sum(x[k] * x[k], axis=k, init=x[0])

        return te.compute(x.shape, element)

    def segments(x, ends):
        def element(i):
            k = te.reduce_axis((ends[i], ends[i + 1]), "k")
            return te.sum(te.exp(x[k]), axis=k)

        return te.compute((3,), element)

    def split_sums(x, ends):
        return torch.stack([part.exp().sum() for part in x.tensor_split(ends)[1:-1]])

    check(running_sum, lambda x: (x * x).cumsum(0) - x[0] * x[0] + x[0], normal(6), compiled=True)
    check(segments, split_sums, normal(9), np.array([1, 4, 4, 8]), compiled=True)


def test_custom_reducers():
    def add_logs(a, b):
        return te.max(a, b) + te.log1p(te.exp(-abs(a - b)))

    def of_pairs(x):
        rotate = te.comm_reducer(
            lambda a, b: (a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]), lambda s, t: (1.0, 0.0)
        )
        k = te.reduce_axis((0, x.shape[0]), "k")
        real, imaginary = te.compute((), lambda: rotate((x[k, 0], x[k, 1]), axis=k))
        return real * imaginary

    def complex_product(x):
        return (total := torch.view_as_complex(x).prod()).real * total.imag

    check(
        over_rows(te.comm_reducer(add_logs, lambda t: -np.inf)), lambda x: x.logsumexp(1), normal(3, 5), compiled=True
    )
    check(of_pairs, complex_product, normal(4, 2))
    check(over_rows(te.min, te.sin, init=-0.5), lambda x: x.sin().amin(1).clamp(max=-0.5), normal(6, 3))


@pytest.mark.parametrize("steps", [2, 6, "symbolic"])
def test_scans(steps):
    def ours(x, w, first):
        state, k = te.placeholder(x.shape, x.dtype), te.reduce_axis((0, 3), "k")
        mixed = te.compute(x.shape, lambda t, i: te.sum(state[t - 1, k] * w[k, i], axis=k))
        update = te.compute(x.shape, lambda t, i: te.tanh(mixed[t, i] + x[t, i]) * state[t - lag, i])
        return te.scan(first, update, state)

    def theirs(x, w, first):
        rows = list(first)
        for row in x[lag:]:
            rows.append((rows[-1] @ w + row).tanh() * rows[-lag])
        return torch.stack(rows) + 0 * x * w.sum()

    lag = 2 if steps == 6 else 1
    shapes = [(te.size_var("n"), 3), (3, 3), (1, 3)] if steps == "symbolic" else None
    check(ours, theirs, normal(5 if shapes else steps, 3), normal(3, 3), normal(lag, 3), compiled=True, shapes=shapes)


def test_symbolic_sizes():
    n, h, w = te.size_var("n"), te.size_var("h"), te.size_var("w")
    x, shapes = normal(2, 4, 7, 6), [(n, 4, h, w), (4, 4, 3, 3)]
    check(lambda x: topi.reshape(x, (n, -1)), lambda x: x.flatten(1), x, shapes=shapes[:1])
    for stride in (1, 2):
        ours, theirs = (lambda x, k: topi.nn.conv(x, k, stride, 1)), (lambda x, k: F.conv2d(x, k, None, stride, 1))  # noqa: B023
        check(ours, theirs, x, normal(4, 4, 3, 3), shapes=shapes)


def test_jacobians_and_second_derivatives():
    x, unused, values = te.placeholder((4,), "float64"), te.placeholder((2,), "float64"), np.array([0.0, 2, -1, 3])
    jacobian, zeros = te.gradient(topi.nn.softmax(x), [x, unused])
    (hessian,) = te.gradient(te.gradient(topi.prod(x), x)[0], x)
    actual = evaluate([jacobian, zeros, hessian], {x: values})
    np.testing.assert_allclose(actual[0], torch.func.jacrev(lambda x: x.softmax(0))(torch.tensor(values)))
    np.testing.assert_array_equal(actual[1], np.zeros((4, 2)))
    np.testing.assert_allclose(actual[2], torch.autograd.functional.hessian(torch.prod, torch.tensor(values)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_gradient_has_its_inputs_dtype(dtype):
    x, values = te.placeholder((5,), dtype), np.arange(5) / 4
    (found,) = te.gradient(topi.sum(each(lambda x: te.exp2(x).astype("float32"))(x)), x)
    (actual,) = evaluate([found], {x: values.astype(dtype)})
    assert found.dtype == dtype
    np.testing.assert_allclose(actual.astype("float64"), 2**values * np.log(2), rtol=1e-2)


def test_refusals():
    x = te.placeholder((4,), name="x")
    with pytest.raises(ProgramError, match="Only floats"):
        te.gradient(x * x, te.placeholder((4,), "int32"))
    with pytest.raises(ProgramError, match="does not suit the output"):
        te.gradient(x * x, x, te.placeholder((5,)))
    with pytest.raises(ProgramError, match="loops of its own"):
        te.gradient(topi.cumsum(x), x)
    with pytest.raises(ProgramError, match="`reinterpret` is unknown"):
        te.gradient(topi.reinterpret(topi.reinterpret(x, "float32"), "float32"), x)
