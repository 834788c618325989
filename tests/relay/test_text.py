"""Graphs as text, written and read back."""

import numpy as np
import pytest
from relay.test_operators import CASES, graph

from tenloom import relay, te
from tenloom.base.errors import ProgramError
from tenloom.classic import tvm
from tenloom.ir.stmt import Requirement
from tenloom.relay import testing

X = np.random.default_rng(0).standard_normal((3, 4), "float32")


def round_trip(function):
    assert function.checked_type
    again = relay.from_text(text := relay.to_text(function))
    assert again.checked_type and relay.to_text(again) == text
    tvm.ir.assert_structural_equal(again, function, map_free_vars=True)
    return again


@pytest.mark.parametrize("name", CASES)
def test_every_operator_is_read_back(name):
    operators, _, *arrays = CASES[name]
    round_trip(graph(operators, arrays))


def test_a_network_is_read_back_from_what_print_shows():
    module, _ = testing.resnet.get_workload(num_layers=20, image_shape=(3, 28, 28))
    tvm.ir.assert_structural_equal(relay.from_text(str(module)), module)


def test_sizes_constants_names_and_requirements_are_kept():
    n, first, second = te.size_var("n"), relay.Any(), relay.Any()
    x, twin = relay.var("0/x", shape=(n, 4)), relay.var("0/x", shape=(first, second))
    numbers = [relay.const(X), relay.const(-0.0), relay.const(-np.inf), relay.const(2**40, "int64"), relay.const(True)]
    halves = relay.zeros((te.min(n // 2, 3) + n % 2,))
    chosen = relay.If(relay.var("flag", "bool"), x, -x)
    body = relay.Tuple([*numbers, halves, relay.split(x, 2, 1)[-1], relay.Tuple([twin]), chosen])
    needs = [Requirement(te.all(n // 2 > 1, ~n.equal(7)), "too few rows")]
    again = round_trip(relay.Function([x, twin], body, attrs={"output_names": ("a", "b")}, requirements=needs))
    assert again.requirements[0].message == "too few rows"
    assert again.params[1].checked_type.shape[0] is not again.params[1].checked_type.shape[1]


def test_text_written_by_hand():
    module = tvm.relay.parse(
        """
        #[version = "0.0.5"]
        def @main(%x: Tensor[(?, 4), float32], %flag: bool) -> (Tensor[(4), float32], int64) {
          let %twice: Tensor[(3, 4), float32] = @add(meta[relay.Constant][0], meta[relay.Constant][0]);
          %0 = nn.pad(%x, -1f /* ty=float32 */, pad_width=[[1, 0], [0, 0]]);  // A comment.
          %f = fn (%a, Primitive=1) { 1f - %a * 2f / -4f };
          %1 = if (%flag) { %2 = sum(%twice, axis=[0]); %f(%2) } else { min(%0, axis=0) };
          ((%1, %0).0, 2i64 + 3i64)
        }
        def @add(%a: float32[3, 4], %b: float32[3, 4]) { %a + %b }
        """,
        init_meta_table={"relay.Constant": [relay.const(X)]},
    )
    run = tvm.relay.create_executor("vm", module).evaluate()
    np.testing.assert_allclose(run(X, True)[0].numpy(), 1 + X.sum(0), rtol=1e-5)
    np.testing.assert_array_equal(run(X, False)[0].numpy(), X.min(0, initial=-1))
    assert run(X, True)[1].numpy() == 5


def test_classic_operators_are_read_and_written():
    module = tvm.parser.fromtext(
        'def @main(%x: Tensor[(4), int32]) { qnn.requantize(%x, 0.5f, 0, 1f, 3, out_dtype="int8") }'
    )
    for each in (module, tvm.relay.fromtext(module.astext())):
        result = tvm.relay.create_executor("graph", each).evaluate()(np.int32([0, 1, 4, 999]))
        assert result.numpy().tolist() == [3, 4, 5, 127]
    text = relay.transpose(relay.nn.max_pool2d(relay.var("x", shape=(1, 1, 2, 2)))).astext()
    assert all(part in text for part in ("axes=None", "pool_size=[1, 1]", 'layout="NCHW"'))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("%y", "%y is not defined"),
        ("nn.rellu(%x)", "nn.relu"),
        ("exp(%x, base=2)", "no attribute 'base'"),
        ("exp(%x", "expected ,"),
        ("%x $ %x", "no part of a graph"),
        ("@main(%x)", "calls itself"),
        ("const(float32[2])", "no elements"),
        ('const(float32[2], "AAAA")', "buffer size"),
        ("300i8", "out of bounds"),
        ("let %y: int8 = %x; %y", "declared as int8"),
        ("meta[relay.Constant][0]", "no value is given"),
    ],
)
def test_an_error_names_the_line(line, message):
    with pytest.raises(ProgramError, match=message) as raised:
        relay.from_text(f"def @main(%x: float32[2]) {{\n{line} }}", "model.txt")
    assert "model.txt:2" in str(raised.value)
