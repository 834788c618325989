"""Programs written for microTVM."""

import tenloom.classic  # noqa: F401  # isort: skip

import json
import pathlib
import subprocess
import tarfile

import numpy as np
import pytest
import tvm
from support.boards import emulated, host, processes_in
from support.needs import needs_program
from tvm import autotvm, relay, te
from tvm.contrib import graph_executor
from tvm.micro.testing import get_target
from tvm.relay.backend import Executor, Runtime
from tvm.topi.testing import conv2d_nchw_python

RUNTIME = Runtime("crt", {"system-lib": True})
RNG = np.random.default_rng(0)
IMAGE, FILTERS = RNG.integers(-128, 128, (1, 3, 7, 6), "int8"), RNG.integers(-128, 128, (5, 3, 3, 3), "int8")
EXPECTED = np.maximum(conv2d_nchw_python(IMAGE.astype("int32"), FILTERS.astype("int32"), (2, 1), (1, 1)), 0)


def network():
    data, weight = (
        relay.var("input:0", shape=IMAGE.shape, dtype="int8"),
        relay.var("w", shape=FILTERS.shape, dtype="int8"),
    )
    y = relay.nn.conv2d(data, weight, strides=(2, 1), padding=(1, 1), kernel_size=(3, 3), out_dtype="int32")
    return tvm.IRModule.from_expr(relay.Function([data, weight], relay.nn.relu(y)))


def build(target="c", **options):
    config = {"tir.disable_vectorize": True, "tir.usmp.enable": True}
    with tvm.transform.PassContext(opt_level=3, config=config, disabled_pass=["AlterOpLayout"]):
        return relay.build(network(), target=target, runtime=RUNTIME, params={"w": FILTERS}, **options)


def flashed(platform, module, folder, options=None):
    {"crt": host, "qemu": emulated}[platform]()
    template = pathlib.Path(tvm.micro.get_microtvm_template_projects(platform))
    project = tvm.micro.generate_project(template, module, folder / "project", options or {"verbose": False})
    project.build()
    project.flash()
    return project


def result_of(executor):
    executor.set_input("input:0", tvm.nd.array(IMAGE))
    executor.run()
    return executor.get_output(0).numpy()


@pytest.mark.parametrize("platform", ["crt", "qemu"])
def test_the_graph_executor(platform, tmp_path, capsys):
    module = build(get_target(platform))
    project = flashed(platform, module, tmp_path, {"workspace_size_bytes": 65536, "warning_as_error": True})
    with tvm.micro.Session(transport_context_manager=project.transport()) as session:
        arguments = module.get_graph_json(), session.get_system_lib(), session.device
        executor = tvm.micro.create_local_graph_executor(*arguments)
        executor.set_input(**module.get_params())
        np.testing.assert_array_equal(result_of(executor), EXPECTED)
        timing = executor.module.time_evaluator("run", session.device, number=2, repeat=2)()
        assert platform == "crt" or (timing.std, 3240 < timing.mean * 1e9 < 32400) == (0, True)  # 3240 multiply-adds.
        np.testing.assert_array_equal(result_of(tvm.micro.create_local_debug_executor(*arguments)), EXPECTED)
    assert "int32[1, 5, 4, 6]" in capsys.readouterr().out
    assert processes_in(tmp_path) == []
    with pytest.raises(tvm.micro.SessionTerminatedError, match="not open"):
        executor.run()


def test_an_archive_is_plain_c_and_makes_a_project(tmp_path):
    executor = Executor("aot", {"interface-api": "c", "unpacked-api": True, "workspace-byte-alignment": 8})
    module = build("c -keys=arm_cpu,cpu -march=armv7e-m", executor=executor)
    assert module.sources.cpu == "cortex-m4"
    assert tvm.target.Target("c -mcpu=cortex-m4+nodsp").machine.features == {"fpu"}
    path = tvm.micro.export_model_library_format(module, tmp_path / "model.tar")
    with tarfile.open(path) as archive:
        described = json.load(archive.extractfile("./metadata.json"))["modules"]["default"]
        for name in [name for name in archive.getnames() if name.startswith("./codegen/host/")]:
            (tmp_path / pathlib.Path(name).name).write_bytes(archive.extractfile(name).read())
    [main] = described["memory"]["functions"]["main"]
    assert main["inputs"] == {"input_0": {"dtype": "int8", "size": IMAGE.nbytes}}
    assert (main["io_size_bytes"], described["executors"]) == (IMAGE.nbytes + EXPECTED.nbytes, ["aot"])
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "tvmgen_default.h"
        int main(void) {
          static int8_t x[TVMGEN_DEFAULT_INPUT_0_SIZE];
          static int32_t y[TVMGEN_DEFAULT_OUTPUT_SIZE / 4];
          struct tvmgen_default_inputs inputs = {.input_0 = x};
          struct tvmgen_default_outputs outputs = {.output = y};
          if (!fread(x, sizeof x, 1, stdin) || tvmgen_default_run(&inputs, &outputs)) return 1;
          return !fwrite(y, sizeof y, 1, stdout);
        }""")
    subprocess.run(
        [needs_program("cc"), "-Wall", "-Wextra", "-Werror", *tmp_path.glob("*.c")], cwd=tmp_path, check=True
    )
    done = subprocess.run([tmp_path / "a.out"], input=IMAGE.tobytes(), capture_output=True, check=True)
    assert done.stdout == EXPECTED.tobytes()

    tvm.micro.generate_project_from_mlf(tvm.micro.get_microtvm_template_projects("crt"), tmp_path / "project", path)
    project = tvm.micro.GeneratedProject.from_directory(tmp_path / "project", {})
    project.flash()
    with tvm.micro.Session(project.transport()) as session:
        aot = tvm.runtime.executor.aot_executor.AotModule(session.create_aot_executor())
        aot.get_input("input:0").copyfrom(IMAGE)
        aot.run()
        np.testing.assert_array_equal(aot.get_output(0).numpy(), EXPECTED)


def test_a_model_in_c_is_a_library_too(tmp_path):
    host()
    graph, library, _ = build(tvm.target.target.micro("host"))
    [code] = library.imported_modules
    assert (code.type_key, "default_run" in code.get_source()) == ("c", True)
    library.export_library(tmp_path / "model.so")
    loaded = tvm.runtime.load_module(tmp_path / "model.so")
    np.testing.assert_array_equal(result_of(graph_executor.create(graph, loaded, tvm.cpu())), EXPECTED)


def test_an_archive_of_the_first_format_still_loads():
    host()
    loaded = tvm.runtime.load_module(pathlib.Path(__file__).with_name("c_library_format_1.tar"))
    np.testing.assert_array_equal(result_of(graph_executor.GraphModule(loaded["default"](tvm.cpu()))), EXPECTED)


def test_kernels_are_called_and_counted(tmp_path):
    A = te.placeholder((5,), "int8", "A")
    results = {"add": te.compute((5,), lambda i: A[i] + A[0]), "negate": te.compute((5,), lambda i: -A[i])}
    lowered = [tvm.lower(te.create_schedule(B.op), [A, B], name=name) for name, B in results.items()]
    module = tvm.build(lowered, target=tvm.target.target.micro("stm32l4r5zi"), runtime=RUNTIME)
    with tvm.micro.Session(flashed("qemu", module, tmp_path).transport()) as session:
        a, b = (tvm.nd.array(np.arange(3, 8, dtype="int8"), device=session.device) for _ in range(2))
        library = session.get_system_lib()
        library.get_function("negate")(a, b)
        assert b.numpy().tolist() == [-3, -4, -5, -6, -7]
        library["add"](a, b)
        assert b.numpy().tolist() == [6, 7, 8, 9, 10]
        timing = library.time_evaluator("add", session.device, number=2000, repeat=2)(a, b)
        assert (timing.std, 10 < timing.mean * 1e9 < 100) == (0, True)
        with pytest.raises(tvm.TVMError, match="got 1 arguments, not 2"):
            library["add"](a)


def test_autotvm_measures_on_the_board(tmp_path):
    board, target, log = emulated(), get_target("qemu"), str(tmp_path / "tuning.log")
    with tvm.transform.PassContext(opt_level=3):
        [task, *_] = autotvm.task.extract_from_program(network()["main"], {"w": FILTERS}, target)
    loader = tvm.micro.AutoTvmModuleLoader(tvm.micro.get_microtvm_template_projects("qemu"), {"verbose": False})
    builder = autotvm.LocalBuilder(
        n_parallel=1,
        build_kwargs={"build_option": {"tir.disable_vectorize": True}},
        do_fork=True,
        build_func=tvm.micro.autotvm_build_func,
        runtime=RUNTIME,
    )
    option = autotvm.measure_option(builder, autotvm.LocalRunner(number=1, repeat=1, timeout=100, module_loader=loader))
    autotvm.tuner.GridSearchTuner(task).tune(2, option, callbacks=[autotvm.callback.log_to_file(log)])
    results = [result for _, result in autotvm.record.load_from_file(log)]
    assert [result.error_no for result in results] == [0, 0]
    with autotvm.apply_history_best(log), tvm.transform.PassContext(opt_level=3):
        run = board.run(relay.build(network(), target, params={"w": FILTERS}), [IMAGE])
    np.testing.assert_array_equal(run.outputs[0], EXPECTED)
    best = min(result.costs[0] for result in results) * 1e9
    assert max(layer.count for layer in run.layers) == pytest.approx(best, rel=0.15)


def test_what_cannot_be_done_is_refused(tmp_path):
    module, crt = build(), tvm.micro.get_microtvm_template_projects("crt")
    (tmp_path / "mine.c").touch()
    refusals = [
        (lambda: tvm.micro.get_microtvm_template_projects("zephyr"), "CustomBoard"),
        (lambda: tvm.target.target.micro("z80"), "no microcontroller 'z80'"),
        (lambda: tvm.micro.generate_project(crt, module, tmp_path), "exists already"),
        (lambda: tvm.micro.generate_project(crt, module, tmp_path / "a", {"west_cmd": "west"}), "no option 'west_cmd'"),
        (lambda: tvm.micro.generate_project(crt, module, tmp_path / "a", {"memory_size_bytes": 8}), "RAM"),
        (lambda: tvm.micro.generate_project(crt, relay.build(network()), tmp_path / "a"), "has no C"),
        (lambda: tvm.micro.generate_project_from_mlf(crt, tmp_path / "a", tmp_path / "mine.c"), "holds no module"),
        (lambda: tvm.micro.export_model_library_format([module, module], tmp_path / "a"), "its own mod_name"),
    ]
    for attempt, words in refusals:
        with pytest.raises(tvm.TVMError, match=words):
            attempt()
    assert [path.name for path in tmp_path.iterdir()] == ["mine.c"]
    with pytest.raises(tvm.TVMError, match="not on its board"):
        tvm.micro.Session(tvm.micro.generate_project(crt, module, tmp_path / "a").transport()).__enter__()
