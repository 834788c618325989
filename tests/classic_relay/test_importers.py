"""`relay.frontend` for ONNX and PyTorch."""

import warnings

import numpy as np
import onnx
import pytest
from support.needs import needs_package

from tenloom.classic import tvm
from tenloom.classic.tvm import relay

X, W = np.random.default_rng(0).standard_normal((2, 3, 3), "float32")


def run(module, params, *args):
    return relay.create_executor("graph", module, params=params).evaluate()(*args).numpy()


@pytest.fixture
def model():
    made = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> net (float[1, 3] x) => (float[1, 3] y) { y = MatMul(x, w) }'
    )
    made.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    return made


@pytest.mark.parametrize("freeze", [True, False])
def test_a_given_shape_replaces_the_declared_one(model, freeze):
    before = model.SerializeToString()
    module, params = relay.frontend.from_onnx(model, {"x": (3, 3), "w": (3, 3)}, opset=13, freeze_params=freeze)
    assert len(params) == (not freeze)
    np.testing.assert_allclose(run(module, params, X), X @ W, atol=1e-5)
    assert model.SerializeToString() == before


def test_what_contradicts_a_model_is_refused(model):
    with pytest.raises(tvm.TVMError, match="given the dtype int8"):
        relay.frontend.from_onnx(model, dtype={"x": "int8"})
    with pytest.raises(tvm.TVMError, match="no input 'data'"):
        relay.frontend.from_onnx(model, {"data": (1, 3)})
    model.graph.node[0].op_type = "Unheard"
    with pytest.raises(tvm.error.OpNotImplemented, match="Unheard"):
        relay.frontend.from_onnx(model)


def test_a_traced_module():
    torch = needs_package("torch")
    layers = torch.nn.Sequential(torch.nn.Embedding(7, 3), torch.nn.Linear(3, 2)).eval()
    ids = torch.tensor([[1, 6, 0]])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        traced = torch.jit.trace(layers, ids)
    module, params = relay.frontend.from_pytorch(traced, [("ids", ((1, 3), "int64"))])
    assert module["main"].params[0].name_hint == "ids"
    np.testing.assert_allclose(run(module, params, ids.numpy()), layers(ids).detach().numpy(), atol=1e-6)
    tvm.ir.assert_structural_equal(relay.parse(module.astext()), module)
