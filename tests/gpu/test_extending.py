"""A target brings its passes, its code and its device with no edit to the core, and classic spellings work."""

import numpy as np
import pytest
from support.gpus import all_spread, device_of
from support.programs import plain, vector_add

import tenloom
from tenloom import nd
from tenloom.classic import tvm
from tenloom.classic.tvm.contrib import cc, nvcc
from tenloom.driver import backends, cpu
from tenloom.passes.pipeline import PASSES, Pass
from tenloom.runtime.device import _drivers, _openers, register_driver
from tenloom.runtime.device_driver import Driver, Memory
from tenloom.target import target


class Board(Driver):
    def allocate(self, size):
        return Memory(0, np.zeros(size, "uint8"))

    def write(self, to, data):
        to.memory.handle[to.offset :][: data.size] = data

    def read(self, origin, data):
        data[:] = origin.memory.handle[origin.offset :][: data.size]

    def copy(self, to, origin, size):
        self.write(to, origin.memory.handle[origin.offset :][:size])

    def sync(self):
        pass


@pytest.fixture
def own_registries():
    saved = [(table, dict(table)) for table in (backends._backends, target._KINDS, _openers, _drivers)]
    yield
    for table, before in saved:
        table.clear()
        table.update(before)


def test_a_back_end_is_added_from_outside(own_registries):
    seen = []

    def generate(functions, given):
        seen.append((given.attrs["lanes"], [each.function.attrs["marked"] for each in functions.values()]))
        return cpu.native_code(functions, given.host_machine)

    mark = Pass("mark", 0, lambda function, machine: function.with_attr("marked", True))
    target.register_kind("board", ["board"], {"lanes": int})
    backends.register_backend("board", backends.Backend([*PASSES, mark], generate))
    register_driver("metal", lambda number: Board())
    plain(vector_add(3), "board -lanes=16")(ones := np.ones(3, "float32"), ones, ones)
    assert (seen, ones.tolist()) == ([(16, [True])], [2, 2, 2])
    assert nd.array(ones, tenloom.device("metal")).numpy().tolist() == [2, 2, 2]


def test_a_classic_program_saves_and_loads_its_kernels_apart(tmp_path):
    dev, args = device_of("opencl"), vector_add(8)
    built = tvm.build(all_spread(*args), args, "opencl", target_host="llvm")
    built.save(tmp_path / "add.o")
    built.imported_modules[0].save(tmp_path / "add.cl")
    cc.create_shared(tmp_path / "add.so", [tmp_path / "add.o"])
    loaded = tvm.runtime.load_module(tmp_path / "add.so")
    loaded.import_module(tvm.runtime.load_module(tmp_path / "add.cl"))
    a, c = nd.array(np.zeros(8, "float32"), dev), nd.empty((8,), "float32", dev)
    tvm.get_global_func("tvm.contrib.random.random_fill")(a)
    loaded(a, a, c)
    assert a.numpy().min() >= 1 and (c.numpy() == 2 * a.numpy()).all()
    (tmp_path / "add.cl").write_text("// edited")
    with pytest.raises(tvm.TVMError, match="no others can be imported"):
        loaded.import_module(tvm.runtime.load_module(tmp_path / "add.cl"))
    assert nvcc.have_tensorcore(nvcc.get_target_compute_version("cuda -arch=sm_86")) and not nvcc.have_bf16("7.5")
