"""PyTorch modules, against what they compute themselves."""

import dataclasses
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from support.onnx_models import normal

import tenloom
from tenloom.frontend import UnsupportedError


@pytest.fixture
def network():
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.SiLU(), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(8, 5))


def module_of(forward):
    return type("Custom", (torch.nn.Module,), {"forward": forward})()


def assert_same(model, module, **inputs):
    with torch.no_grad():
        wanted = module.eval()(*map(torch.tensor, inputs.values()))
    for ours, theirs in zip(model.run(inputs), wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4, atol=1e-5, strict=True)


def test_a_module_is_compiled_for_evaluation_and_left_as_it_was(network, capsys):
    network[0].eval()
    model = tenloom.compile(network, example_inputs=torch.ones(1, 3, 9, 9), shapes={"input": ("batch", 3, 9, 9)})
    assert [each.training for each in network][:3] == [False, True, True]
    assert capsys.readouterr() == ("", "")
    for batch in (1, 5):
        assert_same(model, network, input=normal(batch, 3, 9, 9))
    assert not model._variants._built
    tenloom.check(model)


def test_shapes_alone_are_enough(network):
    model = tenloom.compile(network, {"image": (2, 3, "height", "width")})
    assert_same(model, network, image=normal(2, 3, 7, 12))


def test_examples_by_name_in_any_order():
    module = module_of(lambda self, x, rows, scale=2.0: (x[rows] * scale, x.sum(0)))
    inputs = {"x": normal(4, 3), "rows": np.array([3, 0])}
    model = tenloom.compile(module, example_inputs=dict(reversed(inputs.items())))
    assert_same(model, module, **inputs)


def test_one_tensor_as_two_examples_makes_two_inputs():
    module, example = module_of(lambda self, a, b: a - 2 * b), torch.ones(3)
    model = tenloom.compile(module, example_inputs=(example, example))
    assert_same(model, module, a=normal(3), b=normal(3) ** 2)


def test_traced_and_exported_modules(network, tmp_path):
    example, batch = torch.ones(2, 3, 9, 9), torch.export.Dim("batch", max=6)
    network.append(module_of(lambda self, x: x.view(x.size(0) * 5, -1)))
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(network.eval(), example)
        exported = torch.export.export(network, (example,), dynamic_shapes=[{0: batch}])
        torch.export.save(exported, tmp_path / "net.pt2")
    assert_same(reloaded(tenloom.compile(traced, {"x": ("n", 3, 9, 9)}), tmp_path), network, x=normal(3, 3, 9, 9))
    for source in (exported, tmp_path / "net.pt2"):
        model = tenloom.compile(source)
        assert_same(model, network, input=normal(5, 3, 9, 9))
        assert_same(model, network, input=normal(1, 3, 9, 9))
        with pytest.raises(tenloom.ArgumentError, match=r"<= 6|< 7"):
            model.run({"input": normal(7, 3, 9, 9)})
    tenloom.check(model)


class Scripted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList([torch.nn.Linear(4, 4), torch.nn.LayerNorm(4)])

    def forward(self, x, gain: float = 2.0):
        for layer in self.layers:
            x = layer(x) * gain if x.size(0) > 1 else x + 1
        y = self.layers[0](x) if x[0, 0] > 0 else x.abs()
        while y.abs().sum() < 100:
            y = y * 2
        return x.to(torch.float64), y


def test_a_scripted_module_keeps_its_branches_and_loops():
    module = Scripted()
    with warnings.catch_warnings(action="ignore"):
        model = tenloom.compile(torch.jit.script(module), {"x": ("n", 4)})
    for x in (normal(3, 4), -normal(3, 4), normal(1, 4)):
        assert_same(model, module, x=x)


def reloaded(model, folder):
    model.save(folder / "model.tlm")
    return tenloom.load(folder / "model.tlm")


@pytest.mark.parametrize(
    "forward, example, others",
    [
        (lambda self, x: x + 1 if x.shape[0] > 10 else x - 1, 12, [5, 7]),
        (lambda self, x: x + 1 if x.shape[0] % 2 else x - 1, 12, [13, 7]),
        (lambda self, x: x.clamp(max=0) if x.shape[0] > 1 else x, 3, [1]),
        (lambda self, x: x + 1 if len(x) == 1 else x, 3, [1]),
        (lambda self, x: x.sum(0) if x.shape[0] else x.sum(0) + 1, 3, [0]),
        (lambda self, x: x.softmax(0) if x.shape[0] > 1 else x, 1, [2, 5]),
        (lambda self, x: x.squeeze(), 3, [1]),
        (lambda self, x: torch.stack([row * 2 for row in x]), 3, [2]),
    ],
)
def test_a_branch_on_a_size_is_honoured(forward, example, others, tmp_path):
    module = module_of(forward)
    model = tenloom.compile(module, {"x": ("n", 4)}, example_inputs=torch.ones(example, 4))
    for rows in (example, *others, example):
        assert_same(model, module, x=normal(rows, 4))
    assert len(model._variants._built) == 1
    saved = reloaded(model, tmp_path)
    assert_same(saved, module, x=normal(example, 4))
    with pytest.raises(tenloom.ArgumentError, match="trace"):
        saved.run({"x": normal(others[0], 4)})


def test_weights_that_changed_are_not_mixed_into_a_later_build():
    module = module_of(lambda self, x: self.layer(x) if x.shape[0] > 1 else -self.layer(x))
    module.layer = torch.nn.Linear(4, 2)
    model = tenloom.compile(module, {"x": ("n", 4)})
    module.layer.weight.detach().mul_(2)
    with pytest.raises(tenloom.FormatError, match="has changed"):
        model(torch.ones(1, 4))


def test_mistakes_are_named(network):
    with pytest.raises(tenloom.ArgumentError, match="example_inputs= or shapes="):
        tenloom.compile(network)
    with pytest.raises(tenloom.ArgumentError, match=r"(?s)no input 'x'.*'input'"):
        tenloom.compile(network, {"x": (1, 3, 9, 9)}, example_inputs=torch.ones(1, 3, 9, 9))
    with pytest.raises(tenloom.ArgumentError, match="example_inputs="):
        tenloom.compile(network, torch.ones(1, 3, 9, 9))
    with pytest.raises(UnsupportedError, match=r"(?s)PyTorch cannot export.*data-dependent"):
        tenloom.compile(module_of(lambda self, x: x if x.sum() > 0 else -x), {"x": (3,)})


def test_a_clamp_on_one_side_keeps_infinity_on_the_other():
    module = module_of(lambda self, x: (x.clamp(min=0), x.clamp(max=1), x.clamp(-1, 1)))
    assert_same(tenloom.compile(module, {"x": (3,)}), module, x=np.float32([np.inf, -np.inf, 0.5]))


@pytest.mark.parametrize("kind", ["in place", "assigned", "exported", "traced"])
def test_an_updated_buffer_is_state_that_starts_from_its_value(kind, tmp_path):
    def forward(self, x):
        if kind == "assigned":
            self.total = self.total + x
        else:
            self.total.add_(x)
        return self.total * 2

    module, x = module_of(forward), torch.zeros(4)
    module.register_buffer("total", first := torch.arange(4.0))
    with warnings.catch_warnings(action="ignore"):
        source = {"exported": torch.export.export, "traced": torch.jit.trace}.get(kind, lambda m, _: m)(module, (x,))
    model, x = tenloom.compile(source, example_inputs=None if kind == "exported" else x), torch.ones(4)
    session, saved = model.session(), reloaded(model, tmp_path)
    for count in (1, 2):
        for result in (model(x), session(x), torch.tensor(saved.run({"x": x})[0])):
            torch.testing.assert_close(result, (torch.arange(4.0) + count) * 2)
    assert list(session.state) == ["total"]
    tenloom.check(model)
    assert module.total is first and first.tolist() == [0, 1, 2, 3]


def test_state_outside_buffers_is_refused():
    def forward(self, x):
        self.calls += 1
        return x * self.calls

    module = module_of(forward)
    module.calls = 0
    with pytest.raises(UnsupportedError, match="register_buffer"):
        tenloom.compile(module, {"x": (4,)})
    assert module.calls == 0


@dataclasses.dataclass
class History:
    rows: torch.Tensor
    count: int


def test_a_call_changes_its_arguments_as_the_module_does():
    def forward(self, x, history, *, scale=2):
        x[:, 0] += history.count
        history.rows, history.count = torch.cat([history.rows, x]), history.count + x.shape[0]
        return {"mean": history.rows.mean(0) * scale, "both": (x.relu().bfloat16(), None, "text")}

    module, shapes = module_of(forward), {"x": ("n", 3), "history": ("past", 3)}
    model = tenloom.compile(module, shapes, example_inputs=(torch.ones(2, 3), History(torch.ones(5, 3), 7)))
    assert [each.name for each in model.outputs] == ["mean", "both.0"]
    ours, theirs = (History(torch.ones(2, 3), 4) for _ in range(2))
    for rows in (3, 1):
        a, b = (torch.from_numpy(normal(rows, 3)) for _ in range(2))
        result, expected = model(a, history=ours, scale=2), module(b, theirs)
        assert result["both"][1:] == (None, "text") and ours.count == theirs.count
        torch.testing.assert_close(
            [result["mean"], result["both"][0], a, ours.rows], [expected["mean"], expected["both"][0], b, theirs.rows]
        )
    with pytest.raises(tenloom.ArgumentError, match="scale is 3, but the module was traced with 2"):
        model(a, ours, scale=3)


def test_work_in_place_is_seen_through_views():
    def forward(self, x):
        y, z = x * 2, x + 1
        row = y[0]
        y.relu_()
        return row, z.sigmoid_().mul_(3), torch.einsum("ij,kj->ik", y, z).diff()

    module = module_of(forward)
    assert_same(tenloom.compile(module, {"x": ("n", 3)}), module, x=normal(4, 3))


def test_control_flow_and_shapes_from_data():
    def forward(self, x):
        chosen = torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x * 2, (x,))
        _, grown = torch.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x))
        return chosen, grown, x[x > 0], x.masked_select(x < 0).sum(), x.nonzero(), x[: (x > 0).sum().item()]

    module = module_of(forward)
    model = tenloom.compile(module, {"x": ("n",)})
    for x in (np.float32([1, 0, -3, 4, 2]), np.float32([-1, -2, 0])):
        with warnings.catch_warnings(action="ignore"):
            assert_same(model, module, x=x)


def test_a_saved_model_runs_without_pytorch_and_the_cache_follows_the_weights(network, tmp_path):
    x = torch.from_numpy(normal(2, 3, 9, 9))
    models = [tenloom.compile(network, example_inputs=x) for _ in range(2)]
    assert models[1]._blueprint is None
    torch.testing.assert_close(models[1](x), network.eval()(x))
    network[-1].bias.detach().add_(1)
    torch.testing.assert_close(tenloom.compile(network, example_inputs=x)(x), network(x))
    models[1].save(tmp_path / "net.tlm")
    code = "import sys, numpy, tenloom; tenloom.load(sys.argv[1]).run({'input': numpy.ones((2, 3, 9, 9), 'f')})"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules", tmp_path / "net.tlm"], check=True
    )


def test_what_pytorch_assumes_of_sizes_does_not_rule_out_a_batch_of_one():
    module = module_of(lambda self, x: self.lstm(x)[0].transpose(0, 1).reshape(-1))
    module.lstm = torch.nn.LSTM(4, 3, batch_first=True)
    assert_same(tenloom.compile(module, {"x": ("n", 2, 4)}), module, x=normal(1, 2, 4))


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_many_slices_of_a_convolution_follow_its_layout(axis):
    module = module_of(lambda self, x: tuple(each * n for n, each in enumerate(self.conv(x).unbind(axis))))
    module.conv = torch.nn.Conv2d(8, 18, 1)
    assert_same(tenloom.compile(module, {"x": (1, 8, 18, 18)}), module, x=normal(1, 8, 18, 18))


def test_a_slice_whose_start_comes_from_data():
    module = module_of(lambda self, x, n: x[4 - n.item() : 4 + n.item()] * 2)
    model = tenloom.compile(module, example_inputs=(torch.ones(9, 3), torch.tensor(2)))
    assert_same(model, module, x=normal(9, 3), n=np.array(3))


def test_a_mixture_of_experts():
    from transformers import MixtralConfig, MixtralModel

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 24, "num_attention_heads": 2, "num_key_value_heads": 1}
    module = MixtralModel(
        MixtralConfig(vocab_size=50, num_hidden_layers=1, num_local_experts=5, use_cache=False, **sizes)
    )
    model = tenloom.compile(module, {"input_ids": (1, "n")}, example_inputs=torch.arange(6)[None])
    for count in (2, 23):  # Two tokens leave some expert with none.
        ids = torch.randint(50, (1, count))
        torch.testing.assert_close(model(ids).last_hidden_state, module.eval()(ids).last_hidden_state)


@pytest.mark.parametrize("layer", [torch.nn.Dropout(), torch.nn.BatchNorm1d(4)], ids=["dropout", "batch norm"])
def test_layers_after_an_exported_part_are_in_evaluation_mode(layer):
    x, linear = torch.tensor(normal(6, 4)), torch.nn.Linear(4, 4)
    net = torch.nn.Sequential(torch.export.export(linear, (x,)).module(), layer)
    model = tenloom.compile(net, example_inputs=x)
    assert net.training and layer.training
    torch.testing.assert_close(model(x), layer.eval()(linear(x)).detach())
