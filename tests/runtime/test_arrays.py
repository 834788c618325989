"""`nd` arrays and devices."""

import copy

import numpy as np
import pytest
from support.values import DTYPES, assert_identical, edge_values

import tenloom
from tenloom import ArgumentError, ProgramError, TargetError, nd, te


@pytest.mark.parametrize("dtype", DTYPES)
def test_arrays_keep_their_dtype_and_cross_dlpack_without_a_copy(dtype):
    values = edge_values(dtype)
    array = nd.array(values)
    assert (array.shape, array.dtype, array.device) == (values.shape, dtype, tenloom.cpu())
    for view in (nd.from_dlpack(array), nd.from_dlpack(array.__dlpack__())):
        assert np.shares_memory(view, array)
        assert_identical(view.numpy(), values)


def test_copies_are_copies():
    source = np.arange(6.0).reshape(2, 3).T
    array = nd.array(source)
    copies = [array.numpy(), array.copyto(tenloom.cpu()), array.copyto(nd.empty((3, 2), "float64"))]
    for other in (source, nd.array(array), copy.deepcopy(array), *copies):
        assert not np.shares_memory(array, other)
        assert_identical(other, source)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), 5, (np.int64(2), te.const(3))])
def test_empty_arrays_are_aligned(shape):
    array = np.asarray(nd.empty(shape))
    assert (array.shape, array.dtype) == (np.empty(shape).shape, "float32")
    assert array.size == 0 or array.ctypes.data % 64 == 0


def test_copyfrom_converts_the_dtype_but_never_broadcasts():
    array = nd.empty((2,), "int8")
    assert array.copyfrom([1.0, 2.0]).numpy().tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"shape \(1,\) into the shape \(2,\)"):
        array.copyfrom([1])


def test_a_view_keeps_its_source_alive():
    views = [nd.from_dlpack(np.full(1000, value).__dlpack__()) for value in range(5)]
    assert [set(view.numpy()) for view in views] == [{value} for value in range(5)]


def used_capsule():
    capsule = np.ones(1).__dlpack__()
    nd.from_dlpack(capsule)
    return capsule


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nd.empty((-1,)), ArgumentError, "whole numbers"),
        (lambda: nd.empty((te.var("n"),)), ArgumentError, "whole numbers"),
        (lambda: nd.empty((2,), "float24"), ProgramError, "unknown dtype 'float24'"),
        (lambda: nd.empty((2,), None), ProgramError, "unknown dtype 'None'"),
        (lambda: nd.array([1j]), ProgramError, "unknown dtype 'complex128'"),
        (lambda: nd.array([1], tenloom.device("vulkan")), TargetError, r"vulkan\(0\) is not available"),
        (lambda: nd.array([1], "cpu"), TargetError, "a str is not a device"),
        (lambda: nd.array([1, 2]).copyto(np.ones(2)), TargetError, "ndarray is not a device"),
        (lambda: nd.from_dlpack([1]), ArgumentError, "a list is not a DLPack array"),
        (lambda: nd.from_dlpack(used_capsule()), ArgumentError, "used already"),
        (lambda: tenloom.device("abacus"), TargetError, "unknown device 'abacus'"),
        (lambda: tenloom.runtime.Device(99), TargetError, "unknown device 99"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_devices_compare_by_value():
    names = ["cpu", "llvm -mcpu=haswell", "c", 1, tenloom.Target("llvm"), tenloom.cpu()]
    assert {tenloom.device(name) for name in names} == {tenloom.cpu(0)}
    assert tenloom.cpu().exist
    assert not tenloom.device("vulkan", 1).exist
