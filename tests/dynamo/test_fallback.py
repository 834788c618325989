"""What stays in PyTorch, and the options."""

import subprocess
import sys

import pytest
import torch
from support.dynamo import agrees, compiled, perceptron
from torch._dynamo.exc import BackendCompilerFailed

import tenloom
from tenloom.dynamo import programs
from tenloom.frontend.errors import UnsupportedError


@torch.library.custom_op("tenloom_tests::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return (x * 2).t().contiguous().t()  # Not the strides that it declares.


doubled.register_fake(lambda x: x.new_empty(x.shape))


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def test_a_missing_operator_runs_in_pytorch_and_is_named_once(built):
    first, second = perceptron(), torch.nn.Linear(3, 2)

    def function(x):
        y = first(x)
        return second(doubled(y.flatten(0, 1)) + doubled(y[0]).sum()).unflatten(0, x.shape[:2]), y

    fast = compiled(function, fallback=True)
    with pytest.warns(UserWarning, match="tenloom_tests.doubled") as caught:
        for shape in ((2, 4, 5), (3, 6, 5), (4, 2, 5)):
            agrees(fast, function, torch.randn(shape))
    assert len(caught) == 1
    assert built == [4, 2] * 2


def test_without_fallback_it_is_an_error():
    with pytest.raises(BackendCompilerFailed, match=r"(?s)fallback is off.*tenloom_tests\.doubled"):
        compiled(lambda x: doubled(x + 1))(torch.ones(2, 2))


def test_a_region_that_cannot_be_compiled(monkeypatch):
    def refuse(*args):
        raise UnsupportedError("it is past a limit")

    monkeypatch.setattr(programs, "from_aten", refuse)
    net, x = perceptron(13), torch.randn(2, 5)
    with pytest.warns(UserWarning, match="past a limit"):
        agrees(compiled(net, fallback=True), net, x)
    with pytest.raises(UnsupportedError, match="past a limit"):
        compiled(net)(x)


def test_random_numbers_follow_the_seed():
    def function(x):
        first = torch.rand_like(x.exp())
        return first + torch.randn(3, 4), torch.nn.functional.dropout(x + 1, 0.5), torch.rand(2)

    x, results = torch.randn(3, 4), []
    with pytest.warns(UserWarning, match="aten.rand"):
        for each in (compiled(function, fallback=True), function):
            torch.manual_seed(5)
            results.append([each(x), each(x)])
    torch.testing.assert_close(*results)


def test_sizes_and_numbers_from_data():
    def function(x):
        return x[x > 0] * 2, x + (x > 0).sum().item(), torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    fast = compiled(function)
    for x in (torch.randn(7), -torch.ones(7), torch.ones(7)):
        agrees(fast, function, x)


def test_graph_breaks():
    def function(x):
        y = x.t() * 2
        return y.cos() if y.sum() > 0 else y.sin()

    fast = compiled(function, fullgraph=False)
    for x in (torch.ones(2, 3), -torch.ones(2, 3)):
        agrees(fast, function, x)


def test_complex_numbers_and_other_devices():
    def function(x):
        return (torch.fft.fft(x + 1) * 1j).conj().imag * 2

    with pytest.warns(UserWarning, match="complex64"):
        agrees(compiled(function, fallback=True), function, torch.randn(6))
    with pytest.warns(UserWarning, match="tensors on meta"):
        assert compiled(torch.cos, fallback=True)(torch.ones(3, device="meta")).is_meta


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"options": {"falback": True}}, "no option 'falback'"),
        ({"options": {"fallback": "no"}}, "Give True or False"),
        ({"options": {"target": "cuda"}}, "runs on this CPU"),
        ({"mode": "max-autotune"}, "no mode 'max-autotune'"),
    ],
)
def test_bad_options(given, message):
    with pytest.raises(BackendCompilerFailed, match=message):
        torch.compile(torch.cos, backend="tenloom", **given)(torch.ones(2))


def test_the_target_and_the_records_are_used(monkeypatch):
    asked, build = [], programs.build_graph
    monkeypatch.setattr(programs, "build_graph", lambda *args: asked.append(args[1:]) or build(*args))
    net, records, target = perceptron(), tenloom.Records(), tenloom.Target("llvm -num-cores=5")
    for _ in range(2):  # What is tuned never comes from the cache of whole models.
        torch.compiler.reset()
        agrees(compiled(net, target=target, records=records), net, torch.randn(2, 5))
    assert asked == [(target, records)] * 2


_SCRIPT = """
import os, torch
torch.set_num_threads(3)
net, x = torch.nn.Linear(200, 300).requires_grad_(False), torch.randn(150, 200)
fast = torch.compile(net, backend="tenloom")
torch.testing.assert_close(fast(x), net(x))
import tenloom.runtime.native as native
native.set_thread_count(40)
fast(x)
print(len(os.listdir("/proc/self/task")))
"""


@pytest.mark.slow
def test_it_needs_no_import_and_no_compiler_and_runs_on_the_threads_of_pytorch(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    done = subprocess.run([sys.executable, "-c", _SCRIPT], capture_output=True, text=True, check=True)
    assert int(done.stdout) < 20


@pytest.mark.parametrize("is_plain", [True, False])
def test_the_fused_layers_of_pytorch_are_compiled(is_plain):
    options = {} if is_plain else {"norm_first": True, "activation": "gelu"}
    layer = torch.nn.TransformerEncoderLayer(12, 2, 20, batch_first=True, **options).eval()
    for each in layer.parameters():
        each.normal_(std=0.3)
    padding, causal = torch.arange(5) >= torch.tensor([[5], [3]]), torch.ones(5, 5).triu(1).bool()

    def function(x):
        if is_plain:
            return layer(x), layer(x, None, padding), layer.self_attn(x, x, x, padding)
        return layer(x, causal, padding), layer.self_attn(x, x, x, need_weights=False, attn_mask=causal)

    agrees(compiled(function), function, torch.randn(2, 5, 12))
