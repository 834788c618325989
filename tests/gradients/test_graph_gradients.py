"""Gradients of graphs against PyTorch's autograd, and their classic spellings."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tenloom import relay, te, topi
from tenloom.base.errors import ProgramError
from tenloom.classic import tvm
from tenloom.classic.tvm import relay as classic
from tenloom.classic.tvm import topi as classic_topi
from tenloom.classic.tvm.relay.testing import check_grad
from tenloom.topi.testing import conv2d_backward_weight_python, pool_grad_nchw


def normal(*shape):
    return np.random.default_rng(len(shape) + sum(shape)).standard_normal(shape, "float32")


def check(ours, theirs, *arrays, shapes=None):
    shapes = shapes or [x.shape for x in arrays]
    inputs = [relay.var(f"x{at}", shape=shapes[at], dtype=x.dtype) for at, x in enumerate(arrays)]
    leaves = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    output, result = ours(*inputs), theirs(*leaves)
    head, weights = relay.var("head", output.checked_type), normal(1, *result.shape)[0]
    expected = torch.autograd.grad(result, [x for x in leaves if x.requires_grad], torch.tensor(weights))
    gradients = relay.gradient(output, [x for x in inputs if "float" in x.checked_type.dtype], head)
    model = relay.build(relay.Function([*inputs, head], relay.Tuple(gradients)))
    actual = model.run({"head": np.asarray(weights)} | {f"x{at}": x for at, x in enumerate(arrays)})
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted.numpy(), rtol=1e-4, atol=1e-4)


def test_a_convolutional_network():
    def ours(x, first, bias, second, last, labels):
        y = relay.nn.relu(relay.nn.bias_add(relay.nn.conv2d(x, first, padding=(1, 1)), bias))
        y = relay.nn.max_pool2d(y, (2, 2), (2, 2))
        y = relay.nn.conv2d(y, second, strides=(2, 2), padding=(1, 1)) + relay.nn.avg_pool2d(y, (2, 2), (2, 2))
        scores = relay.nn.log_softmax(relay.nn.dense(relay.nn.batch_flatten(y), last))
        return -relay.mean(relay.gather(scores, 1, labels))

    def theirs(x, first, bias, second, last, labels):
        y = F.max_pool2d(F.conv2d(x, first, bias, padding=1).relu(), 2)
        y = F.conv2d(y, second, None, 2, 1) + F.avg_pool2d(y, 2)
        return F.cross_entropy(F.linear(y.flatten(1), last), labels[:, 0])

    weights = normal(8, 3, 3, 3), normal(8), normal(8, 8, 3, 3) / 8, normal(5, 32) / 8
    check(ours, theirs, normal(2, 3, 8, 8), *weights, np.array([[1], [4]]))


def test_attention_with_a_symbolic_length():
    def ours(x, w):
        x = relay.nn.layer_norm(x, relay.const(np.ones(8)), relay.const(np.zeros(8)))
        q, k, v = relay.split(relay.nn.dense(x, w), 3, 1)
        return relay.nn.dense(relay.nn.softmax(relay.nn.dense(q, k)), relay.transpose(v))

    def theirs(x, w):
        q, k, v = F.linear(F.layer_norm(x, (8,)), w).chunk(3, 1)
        return (q @ k.T).softmax(1) @ v

    check(ours, theirs, normal(5, 8), normal(24, 8) / 3, shapes=[(relay.Any(), 8), (24, 8)])


def test_an_lstm():
    def theirs(x, w, start):
        rows, memory = [start], start
        for step in x:
            i, f, g, o = (step + rows[-1] @ w.T).chunk(4, 1)
            memory = f.sigmoid() * memory + i.sigmoid() * g.tanh()
            rows.append(o.sigmoid() * memory.tanh())
        return torch.stack(rows[1:])

    check(lambda x, w, start: relay.nn.lstm(x, w, start, start)[0], theirs, normal(5, 3, 8), normal(8, 2), normal(3, 2))


def test_a_users_operator_and_repeated_arguments():
    @relay.operator("test.gated")
    def gated(a, b, beta=1.0):
        return te.compute(a.shape, lambda i: a[i] * te.sigmoid(beta * b[i]))

    def ours(x, y):
        return relay.concatenate([gated(x, x, 2.0), gated(relay.exp(x), x), y, x], 0)

    check(ours, lambda x, y: torch.cat([x * (2 * x).sigmoid(), x.exp() * x.sigmoid(), y, x]), normal(5), normal(3))


@pytest.mark.parametrize("sign", [1, -1])
def test_only_the_branch_that_is_taken_counts(sign):
    def ours(x):
        for _ in range(3):
            x = relay.If(relay.sum(x) > relay.const(0.0), relay.sqrt(x), x * relay.abs(x))
        return x

    check(ours, lambda x: x ** (1 / 8) if sign > 0 else -(x**8), sign * np.float32([0.5, 1, 1.25]))


ROWS = np.array([[2, 0, 2, 1]])
WITH_LOOPS = {
    "cumsum": (lambda x: relay.cumsum(x, 1, exclusive=True), lambda x: x.cumsum(1) - x),
    "flat cumsum": (relay.cumsum, lambda x: x.flatten().cumsum(0)),
    "sort": (lambda x: relay.sort(x, 0, False), lambda x: x.sort(0, True)[0]),
    "topk": (lambda x: relay.topk(x, 2)[0], lambda x: x.topk(2)[0]),
    "segment_sum": (
        lambda x: relay.segment_sum(x, relay.const(ROWS[0]), 3),
        lambda x: torch.zeros(3, 5).index_add(0, torch.tensor(ROWS[0]), x),
    ),
    "update": (
        lambda x: relay.scatter_nd(x, relay.const(ROWS), x * x),
        lambda x: torch.stack([x[1] ** 2, x[3] ** 2, x[2] ** 2, x[3]]),
    ),
    "add": (
        lambda x: relay.scatter_elements(x, relay.const(ROWS.T), relay.max(x, 1, True), 1, "add"),
        lambda x: x.scatter_add(1, torch.tensor(ROWS.T), x.amax(1, True)),
    ),
}


@pytest.mark.parametrize("name", WITH_LOOPS)
def test_operators_with_loops_of_their_own(name):
    check(*WITH_LOOPS[name], normal(4, 5))


def test_a_registered_gradient():
    @relay.operator("test.rounded")
    def rounded(x):
        return topi.round(x)

    relay.register_gradient(rounded)(lambda call, adjoint: [adjoint])
    check(rounded, lambda x: x + (x.round() - x).detach(), normal(6))
    x = relay.var("x", shape=(6,))
    classic.op.register_gradient("test.rounded", lambda call, adjoint: [relay.sum(adjoint)])
    with pytest.raises(ProgramError, match=r"gives float32\[\] for float32\[6\]"):
        relay.gradient(rounded(x), x)
    with pytest.raises(ProgramError, match="cannot differentiate cumprod"):
        relay.gradient(relay.cumprod(x), x)
    with pytest.raises(ProgramError, match="the head is"):
        relay.gradient(x, x, relay.const(1.0))


def test_the_classic_transform():
    x, count, values = classic.var("x", shape=(4,)), classic.var("count", shape=(), dtype="int32"), normal(4)
    function = classic.Function([x, count], classic.sin(x) * count.astype("float32"))
    first = classic.transform.gradient(function, mode="first_order")
    assert tvm.ir.structural_equal(
        classic.transform.FirstOrderGradient()(tvm.IRModule.from_expr(function))["main"], first
    )
    second = classic.transform.gradient(classic.Function([x, count], first.body[1][0]))
    slopes, (curvatures, of_count) = classic.create_executor().evaluate(second)(values, np.int32(3))
    np.testing.assert_allclose(slopes.numpy(), 3 * np.cos(values), rtol=1e-5)
    np.testing.assert_allclose(curvatures.numpy(), -3 * np.sin(values), rtol=1e-5)
    assert of_count.numpy() == 0


def test_different_gradients_are_not_structurally_equal():
    x, y = (relay.var(name, shape=(3, 3)) for name in "xy")
    along = [relay.Function([x, y], relay.gradient(relay.nn.softmax(x, axis), x, y)[0]) for axis in (0, 0, 1)]
    assert tvm.ir.structural_equal(*along[:2]) and not tvm.ir.structural_equal(*along[1:])
    assert "gradient(nn.softmax)" in str(along[0])


def test_check_grad_finds_a_wrong_gradient():
    @relay.operator("test.cube")
    def cube(x):
        return x * x * x

    x, y = (classic.var(name, shape=(2, 3), dtype="float64") for name in "xy")
    check_grad(classic.Function([x, y], classic.Tuple([cube(x), classic.nn.dense(x, y)])), scale=1)
    classic.op.register_gradient("test.cube")(lambda call, adjoint: [adjoint])
    inputs = [np.ones((2, 3)), np.ones((2, 3))]
    check_grad(classic.Function([x, y], cube(x) * y), inputs, inputs[1:])
    with pytest.raises(AssertionError, match="the gradient for x"):
        check_grad(classic.Function([x, y], cube(x) * y), inputs)


@pytest.mark.parametrize(
    ("kind", "taps", "stride", "padding", "ceil_mode", "include_pad"),
    [
        ("max", 3, 2, 1, True, True),
        ("max", 2, 2, 0, False, True),
        ("avg", 3, 2, 1, True, True),
        ("avg", 5, 1, 2, False, False),
    ],
)
def test_pool_grad(kind, taps, stride, padding, ceil_mode, include_pad):
    x = torch.tensor(normal(2, 3, 8, 9).round(), requires_grad=True)  # With ties.
    options = {"count_include_pad": include_pad} if kind == "avg" else {}
    pooled = getattr(F, f"{kind}_pool2d")(x, taps, stride, padding, ceil_mode=ceil_mode, **options)
    head = normal(*pooled.shape)
    (expected,) = torch.autograd.grad(pooled, x, torch.tensor(head))
    settings = (taps, taps), (stride, stride), (padding,) * 4, kind, ceil_mode, include_pad
    np.testing.assert_allclose(pool_grad_nchw(x.detach().numpy(), head, *settings), expected, atol=1e-6)
    tensors, actual = [te.placeholder(head.shape), te.placeholder(x.shape)], np.full(x.shape, np.nan, "float32")
    result = classic_topi.nn.pool_grad(*tensors, *settings)
    tvm.build(classic_topi.x86.schedule_pool_grad(result), [*tensors, result], "llvm")(head, x.detach().numpy(), actual)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_conv2d_backward_weight():
    x, head = normal(2, 4, 7, 7), normal(2, 6, 4, 4)
    expected = torch.nn.grad.conv2d_weight(torch.tensor(x), (6, 2, 3, 3), torch.tensor(head), 2, 1, 1, 2)
    np.testing.assert_allclose(conv2d_backward_weight_python(head, x, 3, 2, 1, groups=2), expected, atol=1e-5)
    call = relay.nn.conv2d_backward_weight(head, x, 2, 1, groups=2, channels=6, kernel_size=(3, 3))
    np.testing.assert_allclose(classic.create_executor().evaluate(call).numpy(), expected, atol=1e-5)
