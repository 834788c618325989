"""The backend follows PyTorch's precision of matmuls."""

import pytest
import torch
from support.dynamo import compiled

from tenloom import TenloomError

# Any CPU with AVX2 runs it, and int16 is faster there than float32.
AVX2 = "llvm -mcpu=znver2"


@pytest.fixture(autouse=True)
def usual_precision():
    yield
    torch.set_float32_matmul_precision("highest")


def error_of(fast, layer):
    x = torch.randn(131, 300)
    with torch.no_grad():
        expected = x.double() @ layer.weight.double().T + layer.bias
        return (fast(x) - expected).norm() / expected.norm()


def is_rounded(fast, layer):
    error = error_of(fast, layer)
    assert error < 3e-4
    return error > 1e-5


def test_the_setting_is_followed_from_call_to_call(built):
    layer = torch.nn.Linear(300, 259)
    fast = compiled(layer, target=AVX2)
    for level in ("high", "medium", "highest", "high", "medium", "highest"):
        torch.set_float32_matmul_precision(level)
        assert is_rounded(fast, layer) == (level != "highest")
    assert built == [2, 2, 2]


def test_the_newer_setting_is_followed():
    layer = torch.nn.Linear(300, 259)
    fast = compiled(layer, target=AVX2)
    assert not is_rounded(fast, layer)
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    assert is_rounded(fast, layer)


def test_the_option_overrides_the_setting():
    layer = torch.nn.Linear(300, 259)
    assert is_rounded(compiled(layer, target=AVX2, precision="high"), layer)
    torch.set_float32_matmul_precision("high")
    assert not is_rounded(compiled(layer, target=AVX2, precision="highest"), layer)
    assert 1e-3 < error_of(compiled(layer, target=AVX2, weights="int8"), layer) < 2e-2
    with pytest.raises((TenloomError, torch._dynamo.exc.BackendCompilerFailed), match="weights is 'int3'"):
        is_rounded(compiled(layer, weights="int3"), layer)
