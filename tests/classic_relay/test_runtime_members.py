"""The system library, the virtual machine's further methods, and the global functions of `contrib`."""

import numpy as np
import pytest
import torch

from tenloom.classic import tvm
from tenloom.classic.tvm import relay, te
from tenloom.classic.tvm.contrib import dlpack, graph_executor, random, tar
from tenloom.classic.tvm.runtime import profiler_vm

DATA = np.float32([3, 1, 3, 2])
A = te.placeholder((4,))
B = te.compute((4,), lambda i: A[i] + 1)
X, Y = relay.var("x", shape=(4,)), relay.var("y", shape=(4,))


def built(output, inputs, target="llvm", **options):
    return tvm.build(te.create_schedule(output.op), [*inputs, output], target, **options)


def test_the_system_library_has_what_was_built_for_it():
    built(B, [A], "llvm -system-lib", name="in_system")
    built(B, [A], name="not_in_system")
    tvm.runtime.system_lib("in_")["system"](DATA, out := np.empty(4, "float32"))
    assert (out == DATA + 1).all()
    with pytest.raises(tvm.TVMError, match="has no function 'not_in_system'"):
        tvm.runtime.system_lib()["not_in_system"]
    graph = relay.build(-X, runtime=relay.backend.Runtime("cpp", {"system-lib": True})).get_graph_json()
    executor = graph_executor.create(graph, tvm.runtime.system_lib(), tvm.cpu())
    executor.run(x=DATA)
    assert (executor.get_output(0).numpy() == -DATA).all()


def test_a_virtual_machine_takes_inputs_one_by_one_and_profiles():
    machine = profiler_vm.VirtualMachineProfiler(relay.vm.compile(relay.Function([X, Y], X - Y)), tvm.cpu())
    machine.set_one_input("main", y=DATA)
    with pytest.raises(tvm.TVMError, match="is given 0 of them"):
        machine.run()
    machine.set_one_input("main", 0, DATA * 3)
    assert (machine.run().numpy() == DATA * 2).all()
    machine.invoke_with_outputs("main", {"x": DATA, "y": DATA * 2}, [out := tvm.nd.empty((4,))])
    assert (out.numpy() == -DATA).all() and "fused_subtract" in str(machine.profile())


def test_executors_share_parameters():
    library = relay.build(relay.Function([X, Y], X * Y))
    first, second = (graph_executor.GraphModule(library["default"](tvm.cpu())) for _ in range(2))
    first.load_params(stored := relay.save_param_dict({"y": DATA}))
    second.share_params(first, stored)
    first.get_input("y")[:] = DATA + 1
    second.run(x=DATA)
    assert (second.get_output(0).numpy() == DATA * (DATA + 1)).all()


def test_kernels_sort_and_draw_through_global_functions():
    def sort(ins, outs):
        return tvm.tir.call_packed("tvm.contrib.sort.argsort", ins[0], outs[0], 0, False)

    built(te.extern((4,), [A], sort, dtype="int32"), [A])(DATA, order := np.empty(4, "int32"))
    assert order.tolist() == [0, 2, 3, 1]
    built(random.randint(-2, 3, size=(999,)), [])(drawn := np.empty(999, "int32"))
    assert set(drawn) == {-2, -1, 0, 1, 2}


def test_a_kernel_in_an_archive_takes_pytorch_s_tensors(tmp_path):
    built(B, [A]).export_library(tmp_path / "kernel.tar", fcompile=tar.tar)
    dlpack.to_pytorch_func(tvm.runtime.load_module(tmp_path / "kernel.tar"))(torch.ones(4), out := torch.zeros(4))
    assert out.tolist() == [2] * 4
