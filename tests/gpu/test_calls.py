"""Arrays on a device, and calling, timing, saving and refusing GPU functions."""

import concurrent.futures
import sys
from pathlib import Path

import numpy as np
import pytest
from support.gpus import all_spread, assert_runs, bind, device_of, on_gpu, source_of
from support.programs import matmul, plain, small_integers, vector_add
from support.schedules import refused, start

import tenloom
from tenloom import ArgumentError, TargetError, nd, te
from tenloom.runtime.device import driver_of
from tenloom.runtime.gpu.function import Replay


def adder(kind, size=None, lanes=1):
    args = vector_add(te.var("n") if size is None else size)
    return tenloom.build(all_spread(*args, lanes=lanes), args, kind)


@pytest.mark.parametrize(("shape", "dtype"), [((3, 5), "bfloat16"), ((), "int64"), ((0, 2), "bool")])
def test_an_array_goes_there_and_back(dev, shape, dtype):
    data = np.asarray(small_integers(*shape, dtype=dtype))
    there = nd.array(data, dev)
    assert (there.shape, there.dtype, there.device) == (shape, dtype, dev)
    for copy in (there, there.copyto(dev), there.copyto(tenloom.cpu()), nd.array(there)):
        np.testing.assert_array_equal(copy.numpy(), data)


def test_copies_convert_and_never_broadcast(dev):
    there = nd.empty((2, 3), "float32", dev).copyfrom(np.arange(6).reshape(3, 2).T)
    assert there.copyto(nd.empty((2, 3), "int8", dev)).numpy().tolist() == [[0, 2, 4], [1, 3, 5]]
    assert str(dev) in repr(there)
    with pytest.raises(ArgumentError, match="cannot copy the shape"):
        there.copyfrom(nd.empty((3,), "float32", dev))


def test_a_device_says_how_much_memory_it_has(dev):
    assert 0 < (dev.available_global_memory or 1) <= dev.total_global_memory


def test_running_out_of_memory_loses_nothing(dev):
    kept = nd.array([1, 2], dev)
    with pytest.raises(MemoryError, match=rf"is out of memory for {1 << 50} bytes"):
        nd.empty((1 << 50,), "int8", dev)
    assert kept.numpy().tolist() == [1, 2]


def test_sizes_scalars_and_empty_arrays(kind):
    A, scale, flag = te.placeholder((te.var("n"),), "float16"), te.var("scale", "float16"), te.var("flag", "bool")
    B = te.compute(A.shape, lambda i: te.if_then_else(flag, A[i] * scale, A[i]))
    run = on_gpu(all_spread(B), [A, scale, flag, B], kind)
    for size, on in ((19, True), (3, False), (0, True)):
        run(data := small_integers(size, dtype="float16"), 1.5, on, result := np.ones_like(data))
        np.testing.assert_array_equal(result, data * (1.5 if on else 1))


def test_arguments_that_do_not_fit_are_refused(kind, dev):
    add, there = adder(kind), nd.array(np.ones(8, "float32"), dev)
    for args, why in [
        ((there, there), "got 2 arguments instead of 3"),
        ((np.ones(8, "float32"), there, there), f"A is on the CPU, but the function runs on {kind}"),
        ((there, nd.empty((8,)), there), r"B is on cpu\(0\)"),
        ((there, [1], there), "B is a list"),
        ((there, there, nd.empty((8,), "int32", dev)), "C is int32, but must be float32"),
        ((there, there, nd.empty((2, 4), "float32", dev)), "must have 1 dimensions"),
        ((there, there, nd.empty((9,), "float32", dev)), "dimension 0 of C is 9, but must be n = 8"),
        ([there.view_at(offset, (4,), "float32") for offset in (0, 0, 8)], "the output C shares memory with"),
    ]:
        with pytest.raises(ArgumentError, match=why):
            add(*args)
    with pytest.raises(ArgumentError, match=rf"A is on {kind}\(0\), but must be on the CPU"):
        plain(vector_add(8))(there, there, there)
    add(there, there, there)
    assert there.numpy().tolist() == [2] * 8


def test_an_array_may_start_at_any_element(kind, dev):
    data = small_integers(100)
    whole = nd.array(data, dev)
    adder(kind, 32, lanes=4)(*(whole.view_at(4 * first, (32,), "float32") for first in (1, 33, 66)))
    data[66:98] = data[1:33] + data[33:65]
    np.testing.assert_array_equal(whole.numpy(), data)


def test_an_index_from_data_is_checked_and_the_next_call_is_fine(kind):
    table, ids = te.placeholder((5,), name="table"), te.placeholder((20,), "int32")
    out = te.compute((20,), lambda i: table[ids[i]])
    run, values, picks = (
        on_gpu(all_spread(out), [table, ids, out], kind),
        small_integers(5),
        np.arange(20, dtype="int32") % 5,
    )
    for bad in (5, -(2**31)):
        with pytest.raises(tenloom.BoundsError, match=f"table.*the index is {bad} and the extent is 5"):
            run(values, np.where(np.arange(20) == 13, bad, picks).astype("int32"), np.zeros(20, "float32"))
    run(values, picks, result := np.zeros(20, "float32"))
    np.testing.assert_array_equal(result, values[picks])


def test_an_index_into_an_empty_table_is_refused(kind):
    table, ids = te.placeholder((te.var("n"), 4096)), te.placeholder((1,), "int32")
    out = te.compute((4096,), lambda i: table[ids[0], i])
    with pytest.raises(tenloom.BoundsError, match="the index is 0 and the extent is 0"):
        on_gpu(all_spread(out), [table, ids, out], kind)(np.zeros((0, 4096), "f"), np.int32([0]), np.zeros(4096, "f"))


@pytest.mark.gpu
def test_torch_tensors_are_shared_in_stream_order():
    device_of("cuda")
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch built for CUDA")
    add = adder("cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1 << 26, device="cuda")
        for _ in range(50):
            x += 1
        ours = nd.from_dlpack(x)
        add(ours, ours, ours)
        doubled = torch.from_dlpack(ours) + 1
        add(doubled, doubled, doubled)
        assert (x == 100).all() and (doubled == 202).all()


def test_threads_share_a_function_and_its_temporaries(kind, dev):
    A = te.placeholder((64,))
    f = tenloom.build(all_spread(B := A * 2 + 1), [A, B], kind)

    def work(value):
        a, b = nd.array(np.full(64, value, "float32"), dev), nd.empty((64,), "float32", dev)
        return all(f(a, b) or (b.numpy() == 2 * value + 1).all() for _ in range(10))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_timing_and_replay_run_the_kernels(kind, dev):
    add, ones, total = adder(kind), nd.array(np.ones(8, "float32"), dev), nd.array(np.zeros(8, "float32"), dev)
    result = add.time_evaluator(add.entry_name, dev, number=3, repeat=2)(ones, total, total)
    assert len(result.results) == 2 and result.min > 0
    assert total.numpy().tolist() == [1 + 3 * 2] * 8
    Replay([add.entry_func.prepare(*args) for args in ((ones, total, total), (total, total, total))])()
    assert total.numpy().tolist() == [16] * 8


@pytest.mark.parametrize("name", ["add.tar", "add.so"])
def test_export_and_load(kind, dev, tmp_path, name):
    (built := adder(kind)).export_library(tmp_path / name)
    loaded, data = tenloom.load_module(tmp_path / name), nd.array(np.ones(9, "float32"), dev)
    assert loaded.imported_modules[0].get_source() == built.imported_modules[0].get_source()
    loaded(data, data, data)
    assert data.numpy().tolist() == [2] * 9


def test_format_2_stays_readable(kind, dev):
    """The file has, for x86-64 Linux and each kind of GPU, `out[i] = table[ids[i]] * 2 + 1` in two kernels."""
    pick = tenloom.load_module(Path(__file__).parent / "format_2.tar")[kind]
    table, out = nd.array(np.float32([1, 2, 3]), dev), nd.empty((2,), "float32", dev)
    pick(table, nd.array(np.int32([2, 0]), dev), out)
    assert out.numpy().tolist() == [7, 3]
    with pytest.raises(tenloom.BoundsError, match="the index is 3"):
        pick(table, nd.array(np.int32([3, 0]), dev), out)


def test_sources_are_saved_by_suffix(tmp_path):
    source_of(all_spread(*(args := vector_add(8))), args)
    (kernels,) = adder("cuda -arch=sm_80").imported_modules
    for suffix, mark in (("cu", b"__global__"), ("ptx", b".target sm_80"), ("cubin", b"\x7fELF")):
        kernels.save(tmp_path / f"add.{suffix}")
        assert mark in (tmp_path / f"add.{suffix}").read_bytes()
    with pytest.raises(ArgumentError, match="The formats are: cu, ptx"):
        kernels.get_source("cl")


@pytest.mark.gpu
def test_cupy_arrays_are_shared_in_stream_order():
    device_of("cuda")
    cupy, add = pytest.importorskip("cupy"), adder("cuda")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.zeros(1 << 26, "float32")
        for _ in range(50):
            x += 1
        ours = nd.from_dlpack(x)
        add(ours, ours, ours)
        doubled = cupy.from_dlpack(ours) + 1
        add(doubled, doubled, doubled)
        assert (x == 100).all() and (doubled == 202).all()


@pytest.mark.parametrize("target", ["cuda", "opencl -max_shared_memory_per_block=49152"])
def test_schedules_that_no_gpu_can_run_are_refused(target):
    A, _, C = args = matmul(2048, 2048, 65536)
    with refused("C is computed outside every loop that is bound to a thread", "blockIdx.x"):
        tenloom.build(start(C), args, target)
    bind((s := start(C))[C], bx=C.op.axis[0], tx=C.op.axis[1])
    with refused("needs 2048 threads in a block, and the limit is 1024"):
        tenloom.build(s, args, target)
    s = start(C)
    row = s.cache_read(A, "shared", [C])
    bind(s[C], bx=C.op.axis[0], tx=(inner := s[C].split(C.op.axis[1], 32)[1]))
    s[row].compute_at(s[C], inner)
    with refused("needs 262144 bytes of shared memory"):
        tenloom.build(s, args, target)
    bind(s[row], tx=s[row].split(row.op.axis[1], 64)[1])
    with refused("has 64 iterations, and there are 32 such threads"):
        tenloom.build(s, args, target)


def test_a_limit_on_a_symbolic_size_is_checked_at_the_call(kind):
    *_, C = args = vector_add(te.var("n"))
    bind((s := start(C))[C], tx=C.op.axis[0])
    assert_runs(kind, s, args, list(data := small_integers(2, 7)), data[0] + data[1])
    with pytest.raises(ArgumentError, match="needs n threads in a block"):
        on_gpu(s, args, kind)(*np.zeros((3, 1025), "float32"))


def test_a_device_function_is_called_by_name_and_a_wrong_one_is_reported(kind):
    A = te.placeholder((4,))

    def calling(name):
        B = te.compute((4,), lambda i: tenloom.tir.call_pure_extern("float32", name, A[i], 2.0))
        on_gpu(all_spread(B), [A, B], kind)(np.float32([1, 2, 3, 4]), result := np.zeros(4, "float32"))
        return result.tolist()

    assert calling("fmax") == [2, 2, 3, 4]
    with pytest.raises(TargetError, match=r"(?s)cannot compile.*no_such_function"):
        calling("no_such_function")


def test_a_target_describes_its_gpu():
    gpu = tenloom.Target("cuda -arch=sm_86 -multiprocessors=10").machine.gpu
    assert (gpu.generation, gpu.shared_bytes, gpu.warp_size, gpu.multiprocessors) == (86, 99 * 1024, 32, 10)
    assert tenloom.Target("opencl").machine.gpu.multiprocessors == device_of("opencl").multi_processor_count
    for text in ("cuda -arch=sm_9", "opencl -arch=sm_90", "cuda -thread_warp_size=64", "cuda -max_num_threads=0"):
        with pytest.raises(TargetError):
            _ = tenloom.Target(text).machine


def test_an_absent_device_says_why(kind, monkeypatch):
    assert not tenloom.device(kind, 99).exist
    with pytest.raises(TargetError, match=rf"(?s){kind}\(99\) is not available.* has \d+ here"):
        nd.empty((1,), "int8", tenloom.device(kind, 99))
    monkeypatch.setitem(sys.modules, "pyopencl" if kind == "opencl" else "cuda.bindings.driver", None)
    with pytest.raises(TargetError, match=rf"pip install \"tenloom\[{kind}\]\""):
        tenloom.device(kind, 99).sync()


def test_an_opencl_kernel_never_gets_a_buffer_beside_a_sub_buffer_of_it(monkeypatch):
    dev, given = device_of("opencl"), []
    driver = driver_of(dev)
    whole, buffer_of = nd.array(np.ones(512, "float32"), dev), driver._buffer
    monkeypatch.setattr(driver, "_buffer", lambda region: given.append(buffer_of(region)) or given[-1])
    adder("opencl")(*(whole.view_at(offset, (8,), "float32") for offset in (0, 1024, 1024)))
    assert [each.size for each in given] == [32] * 3
    assert given[1] is given[2]  # Two sub-buffers must not overlap either.
