"""`torch.compile` on CUDA tensors, against eager PyTorch.

On the fake driver, whose memory is the CPU's, tensors on the CPU stand in for them.
"""

import sys
import types

import pytest
from support.gpus import device_of

torch = pytest.importorskip("torch")

from support.dynamo import agrees, perceptron  # noqa: E402

from tenloom.dynamo import gpus  # noqa: E402
from tenloom.dynamo.backend import backend  # noqa: E402

pytestmark = pytest.mark.gpu


def compiled(function, dynamic=None, fallback=False):
    """It passes the backend itself, whose name PyTorch knows only once Tenloom is installed."""
    return torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True, options={"fallback": fallback})


@pytest.fixture
def place(monkeypatch):
    """The device for tensors."""
    device_of("cuda")
    torch.compiler.reset()
    if (fake := sys.modules.get("fake_cuda")) is None:
        if not torch.cuda.is_available():
            pytest.skip("needs PyTorch built for CUDA")
        yield "cuda"
        return
    monkeypatch.setattr(gpus, "is_gpu", lambda place: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda place: types.SimpleNamespace(cuda_stream=77))
    fake.driver.fake_trust_addresses(True)
    fake.take_calls()
    yield "cpu"
    fake.driver.fake_trust_addresses(False)
    launches = {call for call in fake.take_calls() if call.startswith(("cuLaunchKernel", "cuGraphLaunch"))}
    assert launches and all(call.endswith("(77)") for call in launches)


@torch.no_grad()
def test_a_module_at_any_batch_sees_its_weights_change(place):
    net = perceptron().to(place)
    fast = compiled(net, dynamic=True)
    for batch in (4, 4, 4, 9):
        agrees(fast, net, torch.randn(batch, 5, device=place))
        net[0].weight.mul_(2)


def test_strided_and_unaligned_inputs_and_an_operator_left_to_pytorch(place):
    def function(x, y):
        return torch.linalg.inv(x[:, :4] * 0.1 + torch.eye(4, device=place)) @ (y + 1), x.sum(0)

    fast, whole = compiled(function, fallback=True), torch.randn(100, device=place)
    with pytest.warns(UserWarning, match="leaves to PyTorch"):
        agrees(fast, function, whole[1:25].view(4, 6), whole[::3][:4])


def test_an_output_whose_size_depends_on_data(place):
    def function(x):
        return (x > 0).nonzero() + 1

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        fast = compiled(function)
        for x in torch.randn(2, 3, 7, device=place):
            torch.testing.assert_close(fast(x), function(x))


def test_a_scalar_on_the_cpu_and_a_backward_pass(place):
    def function(x, scale):
        return (x * (scale + 1)).tanh().sum()

    x, scale = torch.randn(9, device=place, requires_grad=True), torch.tensor(0.5)
    ours, theirs = (torch.autograd.grad(each(x, scale), x) for each in (compiled(function), function))
    torch.testing.assert_close(ours, theirs)


def on_real_gpus(count=1):
    device_of("cuda")
    if torch.cuda.device_count() < count:
        pytest.skip(f"needs PyTorch built for CUDA, and {count} GPUs")


def test_a_real_side_stream_keeps_its_order():
    on_real_gpus()
    fast = compiled(lambda x: x * 2 + 1)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            x = torch.zeros(1 << 26, device="cuda")
            for _ in range(50):
                x += 1
            assert (fast(x) == 101).all()


def test_a_real_tensor_on_another_gpu_than_the_current_one():
    on_real_gpus(2)
    from tenloom import nd

    x = torch.arange(5.0, device="cuda:1")
    assert nd.from_dlpack(x).numpy().tolist() == [0, 1, 2, 3, 4]
    agrees(compiled(torch.cos), torch.cos, x)
