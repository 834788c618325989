"""`relay.build`, its library and the graph and ahead-of-time executors."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import needs_program
from support.processes import run_python

import tenloom
from tenloom.classic import tvm
from tenloom.classic.tvm import relay
from tenloom.classic.tvm.contrib import graph_executor, graph_runtime
from tenloom.classic.tvm.contrib.debugger import debug_executor
from tenloom.classic.tvm.relay.backend import Executor, Runtime

RANDOM = np.random.default_rng(0)
X, W, B = (RANDOM.standard_normal(shape, "float32") for shape in [(3, 7), (5, 7), (5,)])
HIDDEN = np.maximum(X @ W.T + B, 0)
CPU = tvm.cpu()


def network(rows=3):
    x = relay.var("x", shape=(rows, 7))
    hidden = relay.nn.relu(relay.nn.bias_add(relay.nn.dense(x, relay.var("w"), units=5), relay.var("b")))
    return tvm.IRModule.from_expr(relay.Tuple([hidden, relay.sum(hidden, axis=1)]))


@pytest.fixture(scope="module")
def factory():
    return relay.build(network(), "llvm", params={"w": tvm.nd.array(W), "b": B.astype("float64")})


@pytest.fixture
def module(factory):
    return graph_executor.GraphModule(factory["default"](CPU))


def assert_runs(module, **inputs):
    module.run(x=X, **inputs)
    np.testing.assert_allclose(module.get_output(0).numpy(), HIDDEN, atol=1e-5)
    np.testing.assert_allclose(module.get_output(1, tvm.nd.empty([3])).numpy(), HIDDEN.sum(1), atol=1e-5)


def test_inputs_are_copied_and_outputs_are_live(module):
    given = X.astype("float64")
    module.set_input(0, given)
    given[...] = 0
    module.run()
    live = module.get_output(0)
    np.testing.assert_allclose(live.numpy(), HIDDEN, atol=1e-5)
    module.get_input("x").copyfrom(given)
    module["run"]()
    np.testing.assert_allclose(live.numpy(), np.maximum(np.tile(B, (3, 1)), 0))
    assert (module.get_num_inputs(), module.get_num_outputs(), module.get_input_index("w")) == (1, 2, -1)
    assert module.get_input_info() == ({"x": (3, 7)}, {"x": "float32"})


def test_executors_of_one_library_share_no_array(factory, module):
    module.run(x=X)
    graph_executor.GraphModule(factory["default"](CPU)).run(x=-X)
    np.testing.assert_allclose(module.get_output(0).numpy(), HIDDEN, atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.set_input("w", W), "no input 'w'"),
        (lambda m: m.set_input(1, X), "no input 1"),
        (lambda m: m.set_input("x", X[0]), r"shape \(7,\)"),
        (lambda m: m.set_input("x"), r"shape \(\)"),
        (lambda m: m.run(x=X.T), r"shape \(7, 3\)"),
        (lambda m: m.run(x=X * 1j), "complex64 data"),
        (lambda m: m.get_output(2), "no output 2"),
        (lambda m: m.set_input(p0=-W), "p0 is compiled into the model"),
        (lambda m: m.set_input_zero_copy("x", np.asfortranarray(X)), "row-major"),
        (lambda m: graph_executor.GraphModule(m), r'Pass lib\["default"\]'),
    ],
)
def test_misuse_is_refused_and_loses_nothing(module, call, message):
    module.set_input("x", X)
    with pytest.raises(tvm.TVMError, match=message):
        call(module)
    np.testing.assert_array_equal(module.get_input(0).numpy(), X)


def test_arrays_without_copies(module):
    given, result = tvm.nd.array(-X), tvm.nd.array(np.full((3, 5), np.nan, "float32"))
    module.set_input_zero_copy(x=given)
    module.set_output_zero_copy(0, result)
    given.copyfrom(X)
    module.run()
    np.testing.assert_allclose(result.numpy(), HIDDEN, atol=1e-5)
    module.set_input("x", -X)
    np.testing.assert_array_equal(given.numpy(), X)
    module.set_output_zero_copy(1, np.asarray(result).reshape(-1)[:3])
    with pytest.raises(tvm.TVMError, match="overlaps"):
        module.run()


def test_a_read_only_array_is_not_written(module):
    fixed = np.zeros(3, "float32")
    fixed.flags.writeable = False
    with pytest.raises(tvm.TVMError, match="read-only"):
        module.set_output_zero_copy(1, fixed)


def test_the_oldest_style():
    with relay.build_config(opt_level=3):
        graph, lib, params = relay.build_module.build(network()["main"], "llvm", "llvm", {"w": W, "b": B})
    assert list(params) == ["p0", "p1"]
    module = graph_runtime.create(graph, lib, ctx=CPU)
    module.load_params(relay.save_param_dict({**params, "unknown": X}))
    assert_runs(module, w=W, **params)
    nodes = json.loads(graph)["nodes"]
    assert [node["op"] for node in nodes] == ["null"] * 3 + ["tvm_op"] * 2
    assert [entry[0] for entry in nodes[3]["inputs"]] == [0, 1, 2]
    assert json.loads(graph)["heads"] == [[3, 0, 0], [4, 0, 0]]
    with pytest.raises(tvm.TVMError, match="not the one that was compiled"):
        graph_executor.create(graph.replace("float32", "int8"), lib, CPU)


def test_weights_that_stay_inputs_can_be_loaded(tmp_path):
    tvm.runtime.save_param_dict_to_file({"w": W, "b": B}, tmp_path / "net.params")
    module = graph_executor.GraphModule(relay.build(network(), {"cpu": "llvm"})["default"](CPU))
    assert_runs(module, **tvm.runtime.load_param_dict_from_file(tmp_path / "net.params"))


@pytest.mark.parametrize("suffix", [".so", ".tar"])
def test_an_exported_library_loads_back(suffix, tmp_path):
    needs_program("cc")
    built = relay.build(network(), "llvm", executor=Executor("aot"), params={"w": W, "b": B}, mod_name="net")
    path = tmp_path / f"lib-1{suffix}"
    built.export_library(str(path))
    assert [each.name for each in tmp_path.iterdir()] == [path.name]
    assert tarfile.is_tarfile(path) == (suffix == ".tar")
    loaded = tvm.runtime.load_module(str(path))
    assert_runs(tvm.runtime.executor.AotModule(loaded["net"](CPU)), **built.get_params())
    assert_runs(graph_executor.create(built.get_graph_json(), loaded, [CPU]))
    with pytest.raises(tvm.TVMError, match="p1 is compiled into the model"):
        graph_executor.GraphModule(loaded["net"](CPU)).set_input("p1", B + 1)
    np.testing.assert_allclose(tenloom.load(path).run({"x": X})[0], HIDDEN, atol=1e-5)


def test_a_stored_library_of_the_first_format_still_describes_itself():
    """It may be for another machine, so it is only read."""
    program = tenloom.runtime.program.read_program(Path(__file__).with_name("library_format_1.tar"))
    library = tvm.runtime.module.Library(tenloom.Model(program))
    assert library.libmod_name == "net"
    assert json.loads(library.get_graph_json())["arg_nodes"] == [0, 1, 2]
    assert tvm.runtime.vm.Executable(library).get_function_params("main") == ["x"]
    graph_executor.GraphModule(library["net"](CPU)).set_input("p0", W)


def test_a_symbolic_size_follows_the_input():
    module = graph_executor.GraphModule(relay.build(network(relay.Any()), params={"w": W, "b": B})["default"](CPU))
    with pytest.raises(tvm.TVMError, match="'x' is missing"):
        module.run()
    module.run(x=X[:2])
    assert module.get_output(0).shape == (2, 5)
    assert_runs(module)


def test_timing(module):
    assert len(module.module.time_evaluator("run", CPU, number=2, repeat=3)().results) == 3
    assert module.benchmark(CPU, repeat=2, end_to_end=True, x=X).min > 0
    np.testing.assert_allclose(module.get_output(0).numpy(), HIDDEN, atol=1e-5)


def test_the_debug_executor_reports_each_kernel(factory, tmp_path, capsys):
    module = debug_executor.create(factory.get_graph_json(), factory.get_lib(), CPU, dump_root=tmp_path / "dump")
    assert_runs(module)
    assert "fused_nn_dense_add_nn_relu" in capsys.readouterr().out
    assert len((tmp_path / "dump" / "profile.csv").read_text().splitlines()) == 3
    assert np.shape(module.run_individual(2, repeat=3)) == (2, 3)


def test_function_metadata_has_schedules_even_from_a_warm_cache():
    source = """
        import tenloom.classic
        import tvm.relay.testing.mlp
        from tvm import relay

        mod, params = relay.testing.mlp.get_workload(1)
        with tvm.transform.PassContext(opt_level=3, config={"te.keep_schedule_record": True}):
            factory = relay.build(mod, tvm.target.Target("llvm"), params=params)
        for name, info in factory.function_metadata.items():
            function = info.relay_primfuncs[tvm.target.Target("llvm")]
            if "main" not in name:
                schedule, attrs = function.attrs["schedule"], function.attrs
                assert len(schedule.schedule_record) == len(schedule.primitive_record) > 1
                assert isinstance(attrs["prim_funcs"][attrs["prim_fn_var"]], tvm.tir.PrimFunc)
                assert attrs["prim_fn_var"].name_hint == name
            print(name, function.ret_type)
    """
    cold, warm = run_python(source), run_python(source)
    assert cold == warm
    assert "tvmgen_default_fused_nn_dense_add_nn_relu_1 float32[1, 64]" in cold
    assert "__tvm_main__ float32[1, 10]" in cold


def test_the_graph_code_generator_gives_loops():
    generator = relay.backend.graph_executor_codegen.GraphExecutorCodegen(None, "llvm")
    graph, lowered, params = generator.codegen(network(), network()["main"])
    called = [node["name"] for node in json.loads(graph)["nodes"] if node["op"] == "tvm_op"]
    assert ([list(module) for module in lowered.values()], params) == ([called], {})


def test_executors_and_runtimes_check_their_options():
    executor = Executor("aot", {"interface-api": "c"})
    assert (executor.name, executor["interface-api"], executor["link-params"]) == ("aot", "c", False)
    assert "unpacked-api" not in executor
    assert Runtime.list_registered() == ["cpp", "crt"]
    for make, message in [
        (lambda: Executor("fast"), "no Executor named 'fast'"),
        (lambda: Runtime("cpp", {"speed": 1}), "no option 'speed'"),
        (lambda: Executor("aot", {"interface-api": True}), "not a str"),
        (lambda: relay.build(network(), executor=executor), "with interface-api"),
        (lambda: relay.build(network(), executor="aot"), "Write executor="),
        (lambda: relay.build(network(), ["llvm", "cuda"]), "one target, not 2"),
    ]:
        with pytest.raises(tvm.TVMError, match=message):
            make()
