"""Parts of layers that several importers share."""

from tenloom import relay
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.sizes import Sizes, rank_of, replaced, shape_of
from tenloom.topi.nn import norms

safe_softmax = relay.operator("nn.safe_softmax")(norms.safe_softmax)


def layout_of(rank: int) -> str:
    """Return the layout of data with some spatial dimensions."""
    if not 1 <= rank <= 3:
        raise UnsupportedError(f"it has {rank} spatial dimensions, and 1 to 3 are supported")
    return "NC" + "DHW"[-rank:]


def with_bias(sizes: Sizes, x: relay.Expr, bias: relay.Expr | None) -> relay.Expr:
    """Add a number to each channel."""
    return x if bias is None else relay.nn.bias_add(x, sizes.conform(bias, shape_of(x)[1:2], "the bias"))


def with_depth(sizes: Sizes, a: relay.Expr, a_axis: int, b: relay.Expr, b_axis: int) -> list[relay.Expr]:
    """Return two matrices that agree on the size of the axis that their product sums over."""
    purpose = f"to multiply the matrices {list(shape_of(a))} and {list(shape_of(b))}"
    depth = sizes.common(shape_of(a)[a_axis], shape_of(b)[b_axis], purpose)
    return [sizes.conform(x, replaced(shape_of(x), n, depth), "a matrix") for x, n in ((a, a_axis), (b, b_axis))]


def multiplicable(sizes: Sizes, a: relay.Expr, b: relay.Expr) -> list[relay.Expr]:
    """Return two stacks of matrices with sizes that agree."""
    a, b = with_depth(sizes, a, rank_of(a) - 1, b, max(rank_of(b) - 2, 0))
    batch = sizes.broadcast_shape(shape_of(a)[:-2], shape_of(b)[:-2])
    return [sizes.fitted(x, batch + shape_of(x)[-2:]) for x in (a, b)]
