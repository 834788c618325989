"""Weights are compiled in, and no change to one goes unnoticed."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from support.dynamo import agrees, compiled, perceptron

from tenloom.dynamo import builds, programs, regions

X = torch.linspace(-1, 1, 10).reshape(2, 5)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def step(net, **options):
    for each in net.parameters():
        each.grad = torch.ones_like(each)
    torch.optim.SGD(net.parameters(), 0.1, **options).step()


def write_through_numpy(net):
    net[0].weight.detach().numpy()[0, 0] += 1


CHANGES = {
    "in place": lambda net: net[0].weight.mul_(1.5),
    "one element of data": lambda net: net[0].weight.data[0, 0].add_(1),
    "data in place": lambda net: net[0].weight.data.mul_(1.5),
    "data assigned": lambda net: setattr(net[0].weight, "data", torch.randn(7, 5)),
    "replaced": lambda net: setattr(net[2], "bias", torch.nn.Parameter(torch.randn(3))),
    "loaded": lambda net: net.load_state_dict(perceptron().state_dict()),
    "loaded by assignment": lambda net: net.load_state_dict(perceptron().state_dict(), assign=True),
    "optimizer": step,
    "fused optimizer": lambda net: step(net, fused=True),
    "storage": lambda net: net[0].bias.untyped_storage().copy_(torch.randn(7).untyped_storage()),
    "numpy": write_through_numpy,
}


def test_every_kind_of_change_is_noticed_while_the_weights_stay_compiled_in(built, monkeypatch):
    monkeypatch.setattr(builds, "_PAYBACK", 0)
    net = perceptron()
    fast = compiled(net)
    agrees(fast, net, X)
    for change in CHANGES.values():
        before = net(X)
        change(net)
        assert not torch.allclose(before, net(X))
        agrees(fast, net, X)
        agrees(fast, net, X)
    assert built == [4] * (1 + len(CHANGES))


def test_a_weight_that_keeps_changing_becomes_an_input(built):
    net = perceptron()
    fast = compiled(net)
    for _ in range(8):
        agrees(fast, net, X)
        net[0].weight.data.mul_(1.1)
    assert built == [4, 4, 3]


def test_weights_that_change_in_turn_or_are_always_new_stop_recompiling(built):
    net = perceptron()
    fast = compiled(net)
    for each in [*net.parameters()] * 3:
        each.add_(0.1)
        agrees(fast, net, X)
    assert len(built) <= 5
    assert built[-1] == 0
    apply = compiled(lambda other, x: other(x))
    for _ in range(8):
        agrees(apply, lambda other, x: other(x), perceptron(), X)
    assert len(built) <= 8


def test_reading_or_moving_a_weight_does_not_recompile(built, tmp_path):
    net = perceptron()
    fast = compiled(net)
    for touch in (
        lambda: None,
        lambda: torch.save(net.state_dict(), tmp_path / "saved"),
        lambda: net[0].weight.data_ptr(),
        lambda: net[0].weight.mul_(1),
        lambda: setattr(net[0].weight, "data", net[0].weight.clone()),
        lambda: copy.deepcopy(net),
    ):
        touch()
        agrees(fast, net, X)
    assert built == [4]


def test_each_instance_has_its_own_weights(built):
    nets, apply = [perceptron() for _ in range(4)], compiled(lambda net, x: net(x))
    for net in nets * 3:
        torch.testing.assert_close(apply(net, X), net(X))
    nets[1][2].weight.data.neg_()
    for net in nets * 2:
        torch.testing.assert_close(apply(net, X), net(X))
    assert built == [4] * 5


def test_a_change_that_one_graph_noticed_is_noticed_by_another():
    net = perceptron()
    first, second = compiled(lambda x: net(x)), compiled(lambda x: -net(x))
    for _ in range(2):
        for _ in range(2):
            torch.testing.assert_close([first(X), second(X)], [net(X), -net(X)])
        net[0].weight.data[0, 0] += 1


def test_inference_tensors_and_running_statistics(built):
    with torch.inference_mode():
        net = torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.BatchNorm1d(4)).eval()
        fast = compiled(net)
        agrees(fast, net, X)
        net[0].weight[0, 0] += 1
        agrees(fast, net, X)
        net.train()(X)
        agrees(fast, net.eval(), X)
    assert built[:2] == [6, 6]


@pytest.mark.parametrize("sharing", ["from numpy", "to numpy", "to numpy later", "to dlpack later", "processes"])
def test_memory_that_others_can_write_is_read_at_every_call(sharing, built):
    net = perceptron()
    fast, array = compiled(net), np.ones((7, 5), "float32")
    if sharing.endswith("later"):
        fast(X)
    if sharing == "from numpy":
        net[0].weight = torch.nn.Parameter(torch.from_numpy(array))
    elif sharing == "processes":
        net[0].weight.share_memory_()
    else:
        array = (np.from_dlpack if "dlpack" in sharing else torch.Tensor.numpy)(net[0].weight.detach())
    for _ in range(3):
        agrees(fast, net, X)
        array[0, 0] -= 1
    assert built[-1] == 3
    assert len(built) <= 2


def test_a_whole_weight_rewritten_through_an_old_pointer_is_noticed():
    net = perceptron()
    fast, array = compiled(net), np.from_dlpack(net[0].weight.detach())
    for _ in range(2):
        agrees(fast, net, X)
        array *= 2


def test_a_mapped_checkpoint_is_compiled_in(built, tmp_path):
    net = perceptron()
    torch.save(perceptron().state_dict(), tmp_path / "saved")
    net.load_state_dict(torch.load(tmp_path / "saved", mmap=True), assign=True)
    fast = compiled(net)
    for _ in range(2):
        agrees(fast, net, X)
        net[0].weight.data[0, 0] += 1
    assert built == [4, 4]


def test_without_a_barrier_weights_are_inputs(built, monkeypatch):
    monkeypatch.setattr(builds, "barrier", lambda: None)
    net = perceptron()
    fast = compiled(net)
    with pytest.warns(UserWarning, match="cannot watch weights"):
        agrees(fast, net, X)
    net[0].weight.data.mul_(2)
    agrees(fast, net, X)
    assert built == [0]


@pytest.fixture
def made(monkeypatch):
    """A weak reference to each compiled region."""
    found, start = [], regions.CompiledRegion.__init__

    def recorded(self, *args):
        start(self, *args)
        found.append(weakref.ref(self))

    monkeypatch.setattr(regions.CompiledRegion, "__init__", recorded)
    return found


def test_recompiles_share_packed_weights_which_go_with_the_module(made):
    net, apply = torch.nn.Linear(192, 256), compiled(lambda net, x: net(x))
    for rows in (64, 75, 64):
        x = torch.randn(rows, 192)
        torch.testing.assert_close(apply(net, x), net(x))
    static, dynamic = ([each.ctypes.data for each in region()._shared] for region in made)
    assert static == dynamic != []
    del net
    gc.collect()
    assert [region() for region in made] == [None, None]


def test_the_cache_is_keyed_by_the_graph_and_the_weights(monkeypatch):
    imports, imported = [], programs._imported
    monkeypatch.setattr(programs, "_imported", lambda request: imports.append(1) or imported(request))
    net = perceptron(11)
    for other, scale, count in ((net, 2, 1), (copy.deepcopy(net), 2, 1), (perceptron(11), 2, 2), (net, 3, 3)):
        torch.compiler.reset()
        torch.testing.assert_close(compiled(lambda net, scale: net(X) * scale)(other, scale), other(X) * scale)
        assert len(imports) == count
