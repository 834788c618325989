"""Sizes, strides, dtypes, aliasing and mutation."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.dynamo import agrees, compiled, perceptron

from tenloom.dynamo.layouts import Dense


@pytest.fixture(autouse=True)
def no_gradients_and_no_copies(monkeypatch):
    monkeypatch.delattr(Dense, "copy")
    with torch.no_grad():
        yield


def test_sizes_may_vary(built):
    net = perceptron()
    fast = compiled(net)
    for rows in (4, 9, 1, 33, 2, 0, 9):
        agrees(fast, net, torch.randn(rows, 5))
    assert built[:3] == [4, 4, 4]
    assert len(built) == 4


@pytest.mark.parametrize("dynamic", [False, True])
def test_any_strides(dynamic):
    def function(x):
        return x.sin() + 1, x.sum(-1)

    fast = compiled(function, dynamic=dynamic)
    for view in (
        lambda x: x.permute(2, 0, 1),
        lambda x: x[1:, :, 1::2],
        lambda x: x[:, :1].expand(-1, 6, -1),
        lambda x: x[0].unfold(1, 3, 2),
    ):
        for shape in [(3, 4, 7), (5, 3, 11)][: 1 + dynamic]:
            agrees(fast, function, view(torch.randn(shape)))
        torch.compiler.reset()


def test_a_stride_that_happened_to_leave_no_gap():
    fast = compiled(torch.cos)
    for x in (torch.randn(3, 9)[:, :4], torch.randn(3, 4), torch.randn(3, 7)[:, :4], torch.randn(3, 4)):
        agrees(fast, torch.cos, x)


def test_channels_last():
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.BatchNorm2d(5), torch.nn.ReLU()).eval()
    net = net.to(memory_format=torch.channels_last)
    agrees(compiled(net), net, torch.randn(2, 3, 7, 9).contiguous(memory_format=torch.channels_last))


def test_dtypes_and_scalars():
    def function(x, mask, count, gain):
        return x * 2, (x > 0) & mask, count + 1, gain.double(), x.shape[0] * 2, None

    args = torch.randn(5).bfloat16(), torch.rand(5) > 0.5, torch.arange(3, dtype=torch.int16), torch.tensor(1.5).half()
    agrees(compiled(function, dynamic=True), function, *args)


def test_python_numbers_that_vary():
    def function(x, start, gain):
        return x * gain + start, torch.arange(start, start + x.shape[0]), x.new_ones(abs(start), 2).t()

    fast = compiled(function)
    for start, gain in ((2, 0.5), (3, 1.5), (7, 2.5), (-4, 0.25)):
        agrees(fast, function, torch.randn(6), start, gain)


def test_an_input_can_still_be_resized():
    x = torch.randn(4)
    compiled(torch.cos)(x).resize_(100)
    assert x.resize_(100).shape == (100,)


def test_outputs_alias_as_in_eager_mode():
    def function(x):
        y, z = x + 1, x + 1
        return y, y[1], y.t(), z, x[0], x.clone(), (x * 2)[:, ::2], (x * 3)[None].expand(2, -1, -1)

    results = []
    for each in (compiled(function), function):
        x = torch.arange(12.0).reshape(3, 4)
        outputs = each(x)
        for at, output in enumerate(outputs[:-1]):
            output.add_(2**at)
        results.append([x, *outputs])
    torch.testing.assert_close(*results, check_stride=True)


@pytest.mark.filterwarnings("ignore:Tenloom leaves to PyTorch. aten.as_strided")  # For inputs that overlap.
@pytest.mark.parametrize("aliasing", [(False, False, True), (True, False)])
def test_mutated_inputs_and_buffers(aliasing):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.total = torch.nn.BatchNorm1d(4), torch.nn.Buffer(torch.zeros(4))

        def forward(self, x, other):
            self.total.add_(x.sum(0))
            x[1].mul_(2)
            return self.norm(x) + self.total + other

    net = Counter()
    twin, fast = copy.deepcopy(net), compiled(net, fallback=aliasing[0])
    for is_aliased in aliasing:
        x = torch.randn(3, 4)
        y = x.clone()
        torch.testing.assert_close(*(f(a, a[1] if is_aliased else torch.ones(4)) for f, a in ((fast, x), (twin, y))))
        torch.testing.assert_close([x, net.state_dict()], [y, twin.state_dict()])


def test_autocast():
    net, x = perceptron(), torch.randn(4, 5)
    fast = compiled(net)
    with torch.autocast("cpu", torch.bfloat16):
        agrees(fast, net, x, atol=1e-2, rtol=2e-2)
    agrees(fast, net, x)


def test_a_bad_index_is_an_error():
    net = torch.nn.Embedding(3000, 100)
    fast = compiled(net)
    agrees(fast, net, torch.tensor([2999, 0]))
    with pytest.raises(IndexError):
        fast(torch.tensor([3000, 0]))


def test_threads_call_at_once():
    net, inputs = torch.nn.Linear(200, 300), torch.randn(24, 150, 200)
    fast = compiled(net)
    fast(inputs[0])
    with ThreadPoolExecutor(3) as threads:
        torch.testing.assert_close(torch.stack(list(threads.map(torch.no_grad(fast), inputs))), net(inputs))
