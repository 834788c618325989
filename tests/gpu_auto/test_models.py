"""Models, checking and tuning on a GPU target."""

from pathlib import Path

import numpy as np
import pytest
from support.gpu_rules import HOPPER, LARGE_OPENCL
from support.gpus import device_of
from support.graphs import normal
from support.models import assert_outputs, small_cnn, text_model, text_outputs, tokens
from support.programs import STORED, matmul, runs_here

import tenloom
from tenloom import relay, te
from tenloom.model.compiler import Compilation

OPENCL = "opencl -max_shared_memory_per_block=49152"


@pytest.fixture(scope="module")
def text():
    return text_model(OPENCL)


def test_a_network_agrees_with_onnx_runtime_at_any_batch(tmp_path):
    model = tenloom.compile(small_cnn(), target=LARGE_OPENCL)
    for batch in (1, 5, 2):
        tenloom.check(model, sizes={"batch": batch})
    image = {"image": normal(2, 3, 9, 11)}
    model.save(tmp_path / "model.tlm")
    assert_outputs(tenloom.load(tmp_path / "model.tlm").run(image), model.run(image))
    layers = model.profile(image, runs=1)
    assert len(layers) == len(model._program.layers)
    assert all(layer.seconds > 0 for layer in layers)


def test_a_network_compiles_for_hopper_with_no_gpu(tmp_path):
    tenloom.compile(small_cnn(), target=HOPPER).save(tmp_path / "model.tlm")
    model = tenloom.load(tmp_path / "model.tlm")
    assert all(each.device.binary.startswith(b"\x7fELF") for each in model._program.kernels)
    if not tenloom.device("cuda").exist:
        with pytest.raises(tenloom.TargetError, match=r"cuda\(0\) is not available"):
            model.run({"image": normal(1, 3, 9, 11)})
    with pytest.raises(tenloom.TargetError, match="cannot be a C library"):
        model.export_library(tmp_path / "model.so")


@pytest.mark.gpu
def test_a_network_runs_as_a_cuda_graph():
    device_of("cuda")
    model = tenloom.compile(small_cnn(), target="cuda")
    for batch in (1, 5, 1):
        tenloom.check(model, sizes={"batch": batch})


def test_sizes_change_between_runs_and_inputs_may_be_on_the_device(text):
    for shape in ((2, 3), (5, 31), (0, 4), (2, 3)):
        assert_outputs(text.run({"ids": tokens(*shape)}), text_outputs(tokens(*shape)))
    ids = tenloom.nd.array(tokens(2, 3), tenloom.device("opencl"))
    assert_outputs(text.run({"ids": ids}), text_outputs(tokens(2, 3)))


def test_a_bad_index_names_its_layer_and_the_model_runs_on(text):
    with pytest.raises(tenloom.BoundsError, match=r"(?s)embed ids.*77"):
        text.run({"ids": np.array([[1, 77]])})
    assert_outputs(text.run({"ids": tokens(1, 2)}), text_outputs(tokens(1, 2)))


def test_the_stored_sample_still_runs():
    """It is `text_model` for OpenCL, launched by a baseline x86-64 CPU. Never make it again."""
    path = Path(__file__).with_name("format_2.tlm")
    if not runs_here(STORED):
        with pytest.raises(tenloom.TargetError, match="built for x86_64"):
            tenloom.load(path)
        return
    assert_outputs(tenloom.load(path).run({"ids": tokens(2, 3)}), text_outputs(tokens(2, 3)))


def test_only_the_chosen_branch_runs():
    at, table = relay.var("at", shape=(), dtype="int64"), np.float32([3, 5, 7])
    found = relay.take(relay.const(table), at, mode="raise")
    model = relay.build(relay.If(relay.less(at, relay.const(3, "int64")), found, relay.const(-1.0)), OPENCL)
    assert [float(model.run({"at": np.int64(each)})[0]) for each in (1, 9, 2)] == [5, -1, 7]


def test_weights_are_laid_out_for_vector_loads_while_compiling():
    x, weights = relay.var("x", shape=(20, 24)), normal(32, 24)
    model = tenloom.compile(relay.Function([x], relay.nn.dense(x, relay.const(weights))), target=OPENCL)
    assert weights.T.tobytes() in model._program.constants.tobytes()
    assert [len(each.device.kernels) for each in model._program.kernels] == [1]
    np.testing.assert_allclose(model.run({"x": normal(20, 24)})[0], normal(20, 24) @ weights.T, atol=1e-5)


def test_winograd_is_for_cpus():
    x = relay.var("x", shape=(1, 64, 28, 28))
    function = relay.Function([x], relay.nn.conv2d(x, relay.const(normal(64, 64, 3, 3)), padding=1))
    names = {t: Compilation(function, tenloom.Target(t).machine).kernels for t in ("llvm", HOPPER)}
    assert [any("winograd" in each.name for each in kernels) for kernels in names.values()] == [True, False]


def test_check_runs_a_kernel_on_its_device_and_finds_a_wrong_one():
    args = list(matmul(37, 29, 19))
    module = tenloom.kernel(args, OPENCL)
    assert tenloom.check(module).compared == 37 * 29
    a, b, _ = args
    k = te.reduce_axis((0, 18), "k")
    module._definition = a, b, te.compute((37, 29), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    with pytest.raises(tenloom.MismatchError):
        tenloom.check(module)


@pytest.mark.slow
def test_tuning_files_records_under_the_gpu(tmp_path):
    args, path = list(matmul(24, 40, 32)), tmp_path / "records.jsonl"
    result = tenloom.tune(args, trials=3, target=OPENCL, records=path, timeout=120)
    assert [str(each.outcome) for each in result.trials] == ["ok"] * 3
    assert result.winners[0].target.startswith("opencl/")
    records = tenloom.Records(path)
    tenloom.check(tenloom.kernel(args, OPENCL, records=records))
    tenloom.kernel(args, "llvm", records=records)
    assert [each.record is not None for each in records.used] == [True, False]
