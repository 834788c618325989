"""Small programs for the classic tuners, and checks of what they build."""

import numpy as np

from tenloom.classic import tvm
from tenloom.classic.tvm import autotvm, relay
from tenloom.classic.tvm.contrib import graph_executor

RANDOM = np.random.default_rng(0)


def quickly(**options):
    return autotvm.measure_option("local", autotvm.LocalRunner(number=1, repeat=2, cooldown_interval=0, **options))


def assert_computes(function, shapes, expected):
    """The last shape is the output's, which starts poisoned."""
    inputs = [RANDOM.integers(-4, 5, tuple(map(int, shape))).astype("float32") for shape in shapes[:-1]]
    output = np.full(tuple(map(int, shapes[-1])), np.nan, "float32")
    function(*inputs, output)
    np.testing.assert_array_equal(output, expected(*inputs))


def assert_schedules(schedule, args, expected=np.matmul):
    assert_computes(tvm.build(schedule, args, "llvm"), [arg.shape for arg in args], expected)


WEIGHTS = {
    name: RANDOM.integers(-2, 3, shape).astype("float32") for name, shape in {"u": (48, 40), "v": (19, 48)}.items()
}


def two_layers():
    x, (u, v) = relay.var("x", shape=(23, 40)), (relay.var(name, shape=each.shape) for name, each in WEIGHTS.items())
    hidden = relay.nn.relu(relay.nn.dense(x, u))
    return tvm.IRModule.from_expr(relay.Function([x, u, v], relay.Tuple([hidden, relay.nn.dense(hidden, v)])))


def assert_runs_two_layers(library):
    x = RANDOM.integers(-2, 3, (23, 40)).astype("float32")
    module = graph_executor.GraphModule(library["default"](tvm.cpu()))
    module.run(x=x)
    np.testing.assert_array_equal(module.get_output(1).numpy(), np.maximum(x @ WEIGHTS["u"].T, 0) @ WEIGHTS["v"].T)


def records_used(library):
    return [kernel.tuned for kernel in library._description.compilation.kernels]
