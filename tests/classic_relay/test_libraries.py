"""What libraries, modules, arrays and archives offer besides running."""

import json
import tarfile
import time

import numpy as np
import pytest

from tenloom.classic import tvm
from tenloom.classic.tvm import micro, relay, te
from tenloom.classic.tvm.contrib.graph_executor import GraphModule

RNG = np.random.default_rng(0)
X, W, B = (RNG.standard_normal(shape, "float32") for shape in [(5, 300), (37, 300), (37,)])


def dense():
    x, w, b = (relay.var(name, shape=array.shape) for name, array in zip("xwb", (X, W, B), strict=True))
    return relay.Function([x, w, b], relay.nn.dense(x, w) + b)


def adding(amount, name):
    a = te.placeholder((4,), name="a")
    b = te.compute((4,), lambda i: a[i] + amount)
    return tvm.build(te.create_schedule(b.op), [a, b], "llvm", name=name)


def test_parameters_are_read_back_and_removed(tmp_path):
    library = relay.build(dense(), "llvm", params={"w": W, "b": B})
    library.export_library(tmp_path / "whole.tar")
    whole = tvm.runtime.load_module(tmp_path / "whole.tar")
    for params in (library["get_graph_params"](), whole["get_graph_params"]()):
        np.testing.assert_equal({name: each.numpy() for name, each in params.items()}, {"p0": W, "p1": B})

    library["remove_params"]().export_library(tmp_path / "bare.tar")
    assert (tmp_path / "bare.tar").stat().st_size < (tmp_path / "whole.tar").stat().st_size - W.nbytes // 2
    executor = GraphModule(tvm.runtime.load_module(tmp_path / "bare.tar")["default"](tvm.cpu()))
    with pytest.raises(tvm.TVMError, match="p0 was removed"):
        executor.run(x=X)
    saved = relay.save_param_dict(library.get_params())
    assert isinstance(saved, bytearray)
    executor.load_params(saved)
    executor.run(x=X)
    np.testing.assert_allclose(executor.get_output(0).numpy(), X @ W.T + B, atol=1e-4)
    shapes, _ = executor.get_input_info()
    assert isinstance(shapes, tvm.container.Map) and isinstance(shapes["x"], tvm.runtime.ShapeTuple)


def test_imported_modules_are_searched_and_exported(tmp_path):
    main, other, out = adding(1, "main"), adding(2, "other"), np.empty(4, "float32")
    main.import_module(other)
    assert main.imported_modules == [other] and not main.implements_function("other")
    main.export_library(tmp_path / "both.tar")
    for module in (main, tvm.runtime.load_module(tmp_path / "both.tar")):
        module.get_function("other", query_imports=True)(B[:4], out)
        np.testing.assert_array_equal(out, B[:4] + 2)
    with pytest.raises(tvm.TVMError, match="imports it"):
        other.import_module(main)


def test_timing_prepares_and_rests(monkeypatch):
    events, arrays = [], np.zeros((2, 4), "float32")
    monkeypatch.setattr(time, "sleep", events.append)
    tvm.register_func("test.prepare", lambda *args: events.append(len(args)), override=True)
    options = {"repeat": 3, "cooldown_interval_ms": 250, "repeats_to_cooldown": 2, "f_preproc": "test.prepare"}
    assert len(adding(1, "main").time_evaluator("main", tvm.cpu(), **options)(*arrays).results) == 3
    assert events == [2, 2, 0.25, 2]


def test_views_memory_and_handles():
    array = tvm.nd.array(np.zeros(8, "int32"))
    array._create_view([2, 4], "uint8", relative_byte_offset=4).copyfrom(np.full((2, 4), 255))
    assert array.numpy().tolist() == [0, -1, -1, 0, 0, 0, 0, 0]
    with pytest.raises(ValueError, match="does not lie in"):
        array._create_view([8], relative_byte_offset=4)
    assert 0 < tvm.cpu().available_global_memory <= tvm.cpu().total_global_memory
    assert tvm.DataType("handle").type_code == tvm.DataTypeCode.HANDLE


def test_an_archive_of_object_code_with_named_outputs(tmp_path):
    plain, attrs = dense(), tvm.ir.make_node("DictAttrs", output_tensor_names=["scores"])
    function = relay.Function(plain.params, plain.body, attrs=attrs)
    options = {"runtime": relay.backend.Runtime("crt", {"system-lib": True}), "executor": relay.backend.Executor("aot")}
    library = relay.build(function, "llvm", params={"w": W, "b": B}, mod_name="layer", **options)
    executor = tvm.runtime.executor.AotModule(library["layer"](tvm.cpu()))
    executor.run(x=X)
    np.testing.assert_allclose(executor.get_output(0).numpy(), X @ W.T + B, atol=1e-4)
    with tarfile.open(micro.export_model_library_format(library, tmp_path / "model.tar")) as archive:
        metadata = json.load(archive.extractfile("./metadata.json"))
        assert archive.extractfile("./codegen/host/lib/layer_lib0.o").read(4) == b"\x7fELF"
        assert b"void *scores;" in archive.extractfile("./codegen/host/include/tvmgen_layer.h").read()
    assert metadata["version"] == micro.model_library_format._GENERATED_VERSION
    assert list(metadata["modules"]["layer"]["memory"]["functions"]["main"][0]["outputs"]) == ["scores"]
    assert str(micro.testing.get_conv2d_relay_module()["main"].ret_type) == "int32[1, 8, 64, 64]"
