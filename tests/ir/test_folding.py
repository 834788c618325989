"""Constants fold to what compiled code computes: both are held to the same table."""

import numpy as np
import pytest
from support import operators
from support.programs import plain, run_elementwise
from support.values import DTYPES, assert_identical, edge_values, every_pair

from tenloom import ProgramError, te, tir

DIVISIONS = ("floordiv", "floormod", "truncdiv", "truncmod")


def stored(constants):
    """What storing constants gives. An index is exact until then, so it may exceed its dtype."""
    (dtype,) = {constant.dtype for constant in constants}
    if "int" in dtype:
        return np.array([constant.value % 2**64 for constant in constants], "uint64").astype(dtype)
    return np.array([constant.value for constant in constants]).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators(dtype):
    a, b = every_pair(edge_values(dtype))
    chosen = np.random.default_rng(0).permutation(len(a))[:150]
    for name, (ours, right) in operators.operators(dtype).items():
        kept = chosen[b[chosen] != 0] if name in DIVISIONS and "int" in dtype else chosen
        folded = [ours(te.const(x, dtype), te.const(y, dtype)) for x, y in zip(a[kept], b[kept], strict=True)]
        with np.errstate(all="ignore"):
            assert_identical(stored(folded), right(a[kept], b[kept]), name, (a[kept], b[kept]))


@pytest.mark.parametrize("source", DTYPES)
def test_casts(source):
    values = edge_values(source)
    for dtype in DTYPES:
        folded = [te.const(value, source).astype(dtype) for value in values]
        assert_identical(stored(folded), operators.cast(values, dtype), dtype, [values])


def test_ties_round_to_even_as_constants_and_as_inputs():
    ties = np.array([0.5, 1.5, 2.5, -2.5], "float32")
    assert [te.round(te.const(tie)).value for tie in ties] == [0, 2, 2, -2]
    assert run_elementwise({"round": te.round}, ties)["round"].tolist() == [0, 2, 2, -2]


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sigmoid", "sin"])
def test_a_function_of_a_constant_equals_that_of_an_input(name):
    function = getattr(te, name)
    results = run_elementwise({"input": function, "constant": lambda x: function(0.7)}, np.array([0.7], "float32"))
    assert_identical(results["constant"], results["input"])


@pytest.mark.parametrize("name", DIVISIONS)
def test_dividing_by_a_constant_zero_is_refused(name):
    with pytest.raises(ProgramError, match=r"divided by zero \(test_folding.py:\d+\)"):
        getattr(te, name)(te.var("n"), 0)


def test_the_payload_of_a_constant_nan_survives():
    bits = te.compute(
        (1,), lambda i: tir.reinterpret("uint32", tir.reinterpret("float32", te.const(0x7FC01234, "uint32")))
    )
    out = np.zeros(1, "uint32")
    plain([bits])(out)
    assert out[0] == 0x7FC01234
