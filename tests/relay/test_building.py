"""From a graph to a model: the arena, kernels that are compiled once, and graphs that are large or deep."""

import numpy as np
import pytest
from fuzzing.graph_steps import convolve
from fuzzing.graphs import fuzz
from support.graphs import normal, run_graph
from support.models import assert_outputs
from support.programs import runnable_targets

from tenloom import relay, te
from tenloom.runtime import llvm


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.slow
def test_random_graphs(seed):
    fuzz(seed)


@pytest.mark.parametrize("target", runnable_targets().values())
def test_symbolic_extents_that_tiles_always_divide(target):
    x, weight = relay.var("x", shape=(te.size_var("n"), 28, 6, 5)), normal(5, 17)
    model = relay.build(relay.matmul(x, relay.const(weight)), target)
    assert_outputs(model.run({"x": normal(3, 28, 6, 5)}), [normal(3, 28, 6, 5) @ weight], 1e-6)


def test_a_symbolic_batch_with_a_height_that_shrinks():
    """The second layer's rows are n * (h - 6) * 11, whose digits must be recognised, or each tile does all the work."""
    x, data = relay.var("x", shape=(te.size_var("n"), 8, te.size_var("h"), 17)), normal(3, 8, 11, 17)
    first, second = normal(16, 8, 5, 5), normal(40, 16, 3, 3)
    graph = relay.nn.conv2d(
        relay.nn.conv2d(x - relay.const(1.0), relay.const(first)), relay.var("w", shape=second.shape)
    )
    assert_outputs(run_graph(graph, data, second), [convolve(convolve(data - 1, first), second)], 1e-5)


def layers(count, rows=64, seed=0):
    """A chain of equal layers with different weights, and a function that computes it."""
    weights = [normal(24, 24, seed=seed + at) / 4 for at in range(count)]
    y = relay.var("x", shape=(rows, 24))
    for weight in weights:
        y = relay.tanh(relay.nn.dense(y, relay.const(weight)))

    def expected(x):
        for weight in weights:
            x = np.tanh(x @ weight.T)
        return [x]

    return y, expected


def test_a_chain_needs_room_for_only_a_few_of_its_results():
    graph, expected = layers(30, te.size_var("n"))
    model, data = relay.build(graph), normal(1000, 24)
    assert_outputs(model.run({"x": data}), expected(data), 1e-4)
    assert model._executor.spare[0].arena.size < 3 * data.nbytes


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """The modules that LLVM compiles, from an empty cache."""
    run_graph(-relay.var("x", shape=()), np.float32(0))  # The runtime is compiled on first use.
    seen, compile_ir = [], llvm.compile_ir
    monkeypatch.setenv("TENLOOM_CACHE", str(tmp_path))
    monkeypatch.setattr(llvm, "compile_ir", lambda text, *a, **k: seen.append(text) or compile_ir(text, *a, **k))
    return seen


def test_identical_kernels_compile_once_and_never_again(compilations):
    graph, expected = layers(12)
    assert_outputs(run_graph(graph, normal(64, 24)), expected(normal(64, 24)), 1e-5)
    assert len(compilations) == 2  # The kernel, and the function that calls it.
    other, expected = layers(12, seed=100)
    assert_outputs(run_graph(other, normal(64, 24)), expected(normal(64, 24)), 1e-5)
    assert len(compilations) == 2


def test_the_cache_tells_apart_kernels_that_are_nearly_alike(compilations):
    x, data = relay.var("x", shape=(4, 4)), normal(4, 4)
    for graph, expected in [
        (x * relay.const(2.0), data * 2),
        (x * relay.const(3.0), data * 3),
        (x - relay.const(data.T), data - data.T),
        (relay.const(data.T) - x, data.T - data),
        (relay.max(x, 0), data.max(0)),
        (relay.max(x, 1), data.max(1)),
        (relay.min(x, 1), data.min(1)),
        (relay.nn.leaky_relu(x, 0.5), np.maximum(data, data / 2)),
        (relay.nn.leaky_relu(x, 0.25), np.maximum(data, data / 4)),
    ]:
        assert_outputs(run_graph(graph, data), [expected])


def test_weights_that_layers_share_are_stored_once():
    weight, y = relay.const(normal(128, 128)), relay.var("x", shape=(3, 128))
    for _ in range(8):
        y = relay.tanh(relay.nn.dense(y, weight))
    assert relay.build(y)._program.constants.size < 2 * weight.numpy().nbytes


def test_a_graph_may_be_deeper_than_pythons_stack():
    x = y = relay.var("x", shape=(3,), dtype="int32")
    for _ in range(1500):
        y = x - y
    assert len(str(y).splitlines()) > 1500
    assert run_graph(y, np.int32([1, 2, 3]))[0].tolist() == [1, 2, 3]


def test_a_value_that_every_layer_reads_twice_is_not_computed_twice():
    y = relay.var("x", shape=(3,), dtype="int64")
    for _ in range(60):
        y = y + y
    assert run_graph(y, np.int64([1, 2, -3]))[0].tolist() == [2**60, 2**61, -3 * 2**60]


def test_branches_nest_deeply():
    flag, y = relay.var("flag", shape=(), dtype="bool"), relay.var("x", shape=(), dtype="int32")
    for _ in range(100):
        y = relay.If(flag, y + relay.const(1), relay.const(-1))
    model = relay.build(y)
    assert [model.run({"flag": np.bool_(each), "x": np.int32(5)})[0] for each in (1, 0)] == [105, -1]


def test_a_hundred_inputs_meet_in_one_operator():
    arrays = [np.full(1 + at % 3, at, "float32") for at in range(100)]
    parts = [relay.var(f"x{at}", shape=array.shape) for at, array in enumerate(arrays)]
    assert_outputs(run_graph(relay.concatenate(parts, 0), *arrays), [np.concatenate(arrays)])
