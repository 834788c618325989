"""Small models that several tests build, each with what NumPy says that it computes."""

import numpy as np

from support.programs import small_integers
from tenloom import relay, te

TABLE, WEIGHTS = small_integers(50, 24), small_integers(19, 24)


def text_model(target="llvm", scale=1, input_name="ids"):
    """Looks tokens up and applies a dense layer, for any batch and length. Whole numbers keep it exact."""
    ids = relay.var(input_name, shape=(te.size_var("batch"), te.size_var("length")), dtype="int64")
    with relay.layer(f"embed {input_name}"):
        embedded = relay.take(relay.const(TABLE), ids, axis=0, mode="raise")
        hidden = relay.nn.relu(relay.matmul(embedded, relay.const(WEIGHTS.T * scale)))
    function = relay.Function([ids], relay.Tuple([hidden, relay.sum(hidden, axis=1)]))
    return relay.build(function.with_attr("output_names", ["hidden", "total"]), target)


def tokens(batch, length):
    """An input of `text_model`."""
    return np.random.default_rng([batch, length]).integers(0, len(TABLE), (batch, length))


def text_outputs(ids, scale=1):
    """The outputs of `text_model`."""
    hidden = np.maximum(TABLE[ids] @ (WEIGHTS.T * scale), 0)
    return [hidden, hidden.sum(1)]


def assert_outputs(actual, expected, tolerance=0):
    """The same dtypes and shapes, and values within a share of the largest."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        largest = np.abs(theirs[np.isfinite(theirs)].astype("float64")).max(initial=0)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * largest)
