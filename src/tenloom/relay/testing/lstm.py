"""An LSTM that is unrolled for some steps on one input, each with weights of its own."""

from tenloom.relay import op
from tenloom.relay.expr import Expr, Function, var
from tenloom.relay.testing.init import Workload, create_workload
from tenloom.relay.testing.layers import closed, dense_add_bias

__all__ = ["get_net", "get_workload"]


def get_net(iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32") -> Function:
    """Return the network, whose result is the last hidden state."""
    shape = batch_size, num_hidden
    hidden: Expr = op.zeros(shape, dtype)
    data, memory = var("data", shape=shape, dtype=dtype), hidden
    for step in range(iterations):
        from_data = dense_add_bias(data, units=4 * num_hidden, name=f"i2h_{step}")
        gates = op.split(from_data + dense_add_bias(hidden, units=4 * num_hidden, name=f"h2h_{step}"), 4, 1)
        memory = op.sigmoid(gates[1]) * memory + op.sigmoid(gates[0]) * op.tanh(gates[2])
        hidden = op.sigmoid(gates[3]) * op.tanh(memory)
    return closed(hidden)


def get_workload(iterations: int, num_hidden: int, batch_size: int = 1, dtype: str = "float32") -> Workload:
    """Return the network as a module, with random parameters."""
    return create_workload(get_net(iterations, num_hidden, batch_size, dtype))
