"""PyTorch modules, against what they compute themselves."""

import warnings

import numpy as np
import pytest
from support.needs import needs_package
from support.onnx_models import is_one_build, normal

import tenloom
from tenloom.frontend import UnsupportedError


@pytest.fixture(scope="module")
def torch():
    needs_package("onnxscript")
    with warnings.catch_warnings(action="ignore"):
        return needs_package("torch")


@pytest.fixture
def network(torch):
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, 5))


def module_of(torch, forward):
    return type("Custom", (torch.nn.Module,), {"forward": forward})()


def assert_same(torch, model, module, **inputs):
    with torch.no_grad():
        wanted = module.eval()(*map(torch.tensor, inputs.values()))
    for ours, theirs in zip(model.run(inputs), wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4, atol=1e-5, strict=True)


def test_a_module_is_compiled_for_evaluation_and_left_as_it_was(torch, network, capsys):
    network[0].eval()
    model = tenloom.compile(network, example_inputs=torch.ones(1, 3, 9, 9), shapes={"input": ("batch", 3, 9, 9)})
    assert [each.training for each in network][:3] == [False, True, True]
    assert capsys.readouterr() == ("", "")
    assert is_one_build(model)
    for batch in (1, 5):
        assert_same(torch, model, network, input=normal(batch, 3, 9, 9))
    tenloom.check(model)


def test_shapes_alone_are_enough(torch, network):
    model = tenloom.compile(network, {"image": (2, 3, "height", "width")})
    assert_same(torch, model, network, image=normal(2, 3, 7, 12))


def test_examples_by_name_in_any_order(torch):
    module = module_of(torch, lambda self, x, rows, scale=2.0: (x[rows] * scale, x.sum(0)))
    inputs = {"x": normal(4, 3), "rows": np.array([3, 0])}
    model = tenloom.compile(module, example_inputs=dict(reversed(inputs.items())))
    assert_same(torch, model, module, **inputs)


def test_one_tensor_as_two_examples_makes_two_inputs(torch):
    module, example = module_of(torch, lambda self, a, b: a - 2 * b), torch.ones(3)
    model = tenloom.compile(module, example_inputs=(example, example))
    assert_same(torch, model, module, a=normal(3), b=normal(3) ** 2)


def test_traced_and_exported_modules(torch, network):
    example = torch.ones(2, 3, 9, 9)
    with warnings.catch_warnings(action="ignore"):
        traced, exported = torch.jit.trace(network.eval(), example), torch.export.export(network, (example,))
    assert_same(torch, tenloom.compile(traced, {"x": ("n", 3, 9, 9)}), network, x=normal(3, 3, 9, 9))
    assert_same(torch, tenloom.compile(exported), network, input=normal(2, 3, 9, 9))


@pytest.mark.parametrize(
    "condition, other", [(lambda n: n > 10, 5), (lambda n: n < 20, 30), (lambda n: n % 2 == 0, 13)]
)
def test_a_size_that_takes_another_branch_in_python_is_refused(torch, condition, other):
    module = module_of(torch, lambda self, x: x + 1 if condition(x.shape[0]) else x - 1)
    model = tenloom.compile(module, {"x": ("n",)}, example_inputs=torch.ones(12))
    assert_same(torch, model, module, x=normal(14))
    with pytest.raises(tenloom.ArgumentError, match="PyTorch traced"):
        model.run({"x": normal(other)})


def test_mistakes_are_named(torch, network):
    with pytest.raises(tenloom.ArgumentError, match="example_inputs= or shapes="):
        tenloom.compile(network)
    with pytest.raises(tenloom.ArgumentError, match=r"(?s)no input 'x'.*'input'"):
        tenloom.compile(network, {"x": (1, 3, 9, 9)}, example_inputs=torch.ones(1, 3, 9, 9))
    with pytest.raises(tenloom.ArgumentError, match="example_inputs="):
        tenloom.compile(network, torch.ones(1, 3, 9, 9))
    with pytest.raises(UnsupportedError, match=r"(?s)PyTorch cannot export.*data-dependent"):
        tenloom.compile(module_of(torch, lambda self, x: x if x.sum() > 0 else -x), {"x": (3,)})


def test_a_clamp_on_one_side_keeps_infinity_on_the_other(torch):
    module = module_of(torch, lambda self, x: (x.clamp(min=0), x.clamp(max=1), x.clamp(-1, 1)))
    assert_same(torch, tenloom.compile(module, {"x": (3,)}), module, x=np.float32([np.inf, -np.inf, 0.5]))


@pytest.mark.parametrize(
    "forward, example, other",
    [
        (lambda self, x: x.clamp(max=100) if x.shape[0] > 1 else x, 3, 1),
        (lambda self, x: x + 1 if len(x) == 1 else x, 3, 1),
        (lambda self, x: x.sum(0) if x.shape[0] else x.sum(0) + 1, 3, 0),
        (lambda self, x: x.softmax(0) if x.shape[0] > 1 else x, 1, 2),
        (lambda self, x: x + 1 if x.shape[0] == 1 else x, 1, 2),
    ],
)
def test_a_small_size_that_the_trace_does_not_hold_for_is_refused(torch, forward, example, other):
    module = module_of(torch, forward)
    model = tenloom.compile(module, {"x": ("n", 4)}, example_inputs=torch.ones(example, 4))
    assert_same(torch, model, module, x=normal(example, 4))
    with pytest.raises(tenloom.ArgumentError, match="PyTorch traced"):
        model.run({"x": normal(other, 4)})


@pytest.mark.parametrize("kind", ["buffer", "attribute", "exported", "traced"])
def test_a_module_with_state_is_refused_and_left_as_it_was(torch, kind):
    def forward(self, x):
        if kind == "attribute":
            self.total = self.total + x
        else:
            self.total.add_(x)
        return self.total * 2

    module, x = module_of(torch, forward), torch.zeros(4)
    (setattr if kind == "attribute" else torch.nn.Module.register_buffer)(module, "total", torch.zeros(4))
    with warnings.catch_warnings(action="ignore"):
        source = {"exported": torch.export.export, "traced": torch.jit.trace}.get(kind, lambda m, _: m)(module, (x,))
    with pytest.raises(UnsupportedError, match="keeps nothing between runs"):
        tenloom.compile(source, example_inputs=None if kind == "exported" else x)
    assert not module.total.any()


def test_what_pytorch_assumes_of_sizes_does_not_rule_out_a_batch_of_one(torch):
    module = module_of(torch, lambda self, x: self.lstm(x)[0].transpose(0, 1).reshape(-1))
    module.lstm = torch.nn.LSTM(4, 3, batch_first=True)
    assert_same(torch, tenloom.compile(module, {"x": ("n", 2, 4)}), module, x=normal(1, 2, 4))
