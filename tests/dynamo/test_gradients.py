"""With gradients enabled."""

import copy

import pytest
import torch
from support.dynamo import agrees, compiled, perceptron


def gradients(net):
    return [each.grad for each in net.parameters()]


def test_a_module_that_only_runs_forward_is_compiled(built):
    net = perceptron()
    fast = compiled(net)
    for rows in (3, 4, 6):
        agrees(fast, net, torch.randn(rows, 5))
    assert fast(torch.randn(3, 5)).mul_(2).requires_grad
    assert built == [4, 4]


def test_training(built):
    net = perceptron()
    twin, fast = copy.deepcopy(net), compiled(net)
    optimizer = torch.optim.SGD([*net.parameters(), *twin.parameters()], 0.1)
    for _ in range(3):
        x = torch.randn(4, 5)
        optimizer.zero_grad()
        (fast(x).square().sum() + twin(x).square().sum()).backward()
        torch.testing.assert_close(gradients(net), gradients(twin))
        optimizer.step()
    assert built == [4]


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo reads it.
def test_dependent_inputs_hooks_and_second_derivatives(built):
    def function(x, y, unused):
        with torch.no_grad():
            scale = x.abs()
        return (x * y * scale).sin()[:, 0], x.detach() + 1, y.argmax(), unused * 2

    results = []
    for each in (compiled(function), function):
        x, unused, seen = torch.linspace(-1, 1, 6).reshape(2, 3).requires_grad_(), torch.ones(2, requires_grad=True), []
        y = x.exp()
        y.register_hook(seen.append)
        outputs = each(x, y, unused)
        (first,) = torch.autograd.grad(outputs[0].mul_(2).sum(), x, create_graph=True)
        first.sum().backward()
        results.append([outputs, [z.requires_grad for z in outputs], first, x.grad, unused.grad, seen[0]])
    torch.testing.assert_close(*results)
    assert built == [0]


def test_an_input_may_change_before_the_backward_pass():
    weight, x = torch.ones(3, requires_grad=True), torch.arange(3.0)
    result = compiled(lambda x: x.exp() * weight)(x)
    x.zero_()
    result.sum().backward()
    torch.testing.assert_close(weight.grad, torch.arange(3.0).exp())


def test_autocast_is_repeated_in_the_backward_pass():
    net, x = perceptron(), torch.randn(4, 5)
    twin = copy.deepcopy(net)
    with torch.autocast("cpu", torch.bfloat16):
        total = compiled(net)(x).sum() + twin(x).sum()
    total.backward()
    torch.testing.assert_close(gradients(net), gradients(twin))


def test_what_cannot_be_repeated_is_left_to_pytorch(built):
    def aliasing(net, x):
        y = net[0](x)
        return y, y[0]

    def mutating(net, x):
        x.mul_(net[0].weight[0])
        return (net[0](x),)

    for function in (lambda net, x: (net[:2](x),), lambda net, x: (net[::2](x),), aliasing, mutating):
        results = []
        for each in (compiled(function), function):
            torch.manual_seed(1)
            net = torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.Dropout(), torch.nn.BatchNorm1d(4))
            x = torch.randn(3, 5)
            outputs = each(net, x)
            outputs[-1].mul_(2)
            (outputs[0] ** 3).sum().backward()
            results.append([outputs, x, gradients(net), net.state_dict()])
        torch.testing.assert_close(*results)
    assert built == []


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_forward_mode():
    fast = compiled(torch.sin)
    x = torch.randn(3)
    fast(x)
    with torch.autograd.forward_ad.dual_level():
        result = fast(torch.autograd.forward_ad.make_dual(x, torch.ones(3)))
        torch.testing.assert_close(torch.autograd.forward_ad.unpack_dual(result).tangent, x.cos())
