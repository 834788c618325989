"""Calling kernels: the arrays that work, and the calls that are refused before anything is written."""

import gc

import numpy as np
import pytest
from support import needs_package
from support.programs import matmul, plain, small_integers, vector_add
from support.values import DTYPES, assert_identical, edge_values, fenced, poisoned

import tenloom
from tenloom import ArgumentError, BoundsError, nd, te


@pytest.fixture(scope="module")
def add():
    return tenloom.kernel(vector_add(te.var("n")), name="add")


@pytest.fixture(scope="module")
def product():
    return tenloom.kernel(matmul(19, 19, 19), name="product")


@pytest.fixture
def operands():
    return [small_integers(19, 19, seed=1), small_integers(19, 19, seed=2), poisoned((19, 19))]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def shifted(array, offset):
    raw = np.empty(array.nbytes + 128, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, raw, -raw.ctypes.data % 64 + offset)
    copy[...] = array
    return copy


def repeated_rows(array):
    return np.lib.stride_tricks.as_strided(array, strides=(0, array.itemsize))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda a, b, c: (), "got 0 arguments instead of 3"),
        (lambda a, b, c: (a, b), "got 2 arguments instead of 3"),
        (lambda a, b, c: (a, b, c, c), "got 4 arguments instead of 3"),
        (lambda a, b, c: (a[:18], b, c), "dimension 0 of A is 18, but must be 19"),
        (lambda a, b, c: (a, b, c[:, :5]), "dimension 1 of C is 5, but must be 19"),
        (lambda a, b, c: (a.ravel(), b, c), r"A has the shape \(361,\), but must have 2 dimensions"),
        (lambda a, b, c: (a, b[None], c), "B has the shape"),
        (lambda a, b, c: (a, b.astype("float64"), c), "B is float64, but must be float32"),
        (lambda a, b, c: (a, nd.array(b.astype("int32")), c), "B is int32, but must be float32"),
        (lambda a, b, c: (a.astype(">f4"), b, c), "A is >f4, but must be float32"),
        (lambda a, b, c: (a.astype(object), b, c), "A is object"),
        (lambda a, b, c: (a.tolist(), b, c), "A is a list, not an array"),
        (lambda a, b, c: (a, None, c), "B is a NoneType, not an array"),
        (lambda a, b, c: (a, b, read_only(c)), "the output C is read-only"),
        (lambda a, b, c: (a, b, nd.from_dlpack(read_only(c))), "the output C is read-only"),
        (lambda a, b, c: (c, b, c), "the output C shares memory with A"),
        (lambda a, b, c: (a, c, nd.from_dlpack(c)), "the output C shares memory with B"),
        (lambda a, b, c: (a, b, repeated_rows(c)), "elements of the output C share memory"),
    ],
)
def test_a_bad_call_is_refused_and_writes_nothing(product, operands, spoil, message):
    with pytest.raises(ArgumentError, match=rf"(?s)product: {message}.*test_calls.py:\d+.*It takes product\(A"):
        product(*spoil(*operands))
    assert_identical(operands[2], poisoned((19, 19)))


def test_symbolic_sizes_must_agree(add):
    with pytest.raises(ArgumentError, match="dimension 0 of B is 4, but must be n = 5"):
        add(np.ones(5, "float32"), np.ones(4, "float32"), poisoned(5))


def test_a_size_is_solved_from_a_shape():
    n = te.var("n")
    a = te.placeholder((2 * n + 1,), name="A")
    kernel = plain([a, te.compute((n,), lambda i: a[2 * i + 1])])
    kernel(np.arange(7, dtype="float32"), out := poisoned(3))
    assert out.tolist() == [1, 3, 5]
    with pytest.raises(ArgumentError, match="dimension 0 of A is 8"):
        kernel(np.ones(8, "float32"), out)


@pytest.mark.parametrize("size", [0, 1, 15, 16, 17, 1023, 70_001])
def test_elementwise_work_may_be_in_place(add, size):
    a, b = fenced(small_integers(size)), fenced(small_integers(size, seed=1), at_start=True)
    expected = 2 * (a + b)
    add(a, b, a)
    add(a, a, a)
    assert_identical(a, expected)


@pytest.mark.parametrize("distance", [1, 39])
def test_a_shifted_overlap_is_refused_and_neighbours_are_not(add, distance):
    memory = np.ones(80, "float32")
    low, high = memory[:40], memory[distance : distance + 40]
    for source, out in ((low, high), (high, low)):
        with pytest.raises(ArgumentError, match="C shares memory with A"):
            add(source, np.ones(40, "float32"), out)
    add(low, low, memory[40:])
    assert memory.tolist() == [1] * 40 + [2] * 40


@pytest.mark.parametrize("body", [lambda a, i: a[15 - i], lambda a, i: a[i] + a[0]])
def test_work_across_elements_cannot_be_in_place(body):
    a = te.placeholder((16,), name="A")
    kernel, data = tenloom.kernel([a, te.compute((16,), lambda i: body(a, i), "B")]), small_integers(16)
    with pytest.raises(ArgumentError, match="B shares memory with A"):
        kernel(data, data)


def test_two_outputs_cannot_share_memory():
    a = te.placeholder((4,), name="A")
    kernel = tenloom.kernel([a, te.compute((4,), lambda i: a[i] + 1, "B"), te.compute((4,), lambda i: a[i] * 2, "C")])
    data, memory = small_integers(4), poisoned(8)
    for outputs in ((memory[:4], memory[:4]), (memory[::2], memory[:4])):
        with pytest.raises(ArgumentError, match="C shares memory with B"):
            kernel(data, *outputs)
    kernel(data, memory[::2], memory[1::2])
    assert_identical(memory, np.stack([data + 1, data * 2], axis=1).ravel())


@pytest.mark.parametrize(
    "layout",
    [
        *(lambda array, offset=offset: shifted(array, offset) for offset in (1, 4, 16, 32)),
        np.asfortranarray,
        lambda array: array[::-1].copy()[::-1],
        lambda array: np.repeat(array, 3, axis=1)[:, ::3],
        lambda array: array.view(type("Subclass", (np.ndarray,), {})),
        lambda array: array.view(np.dtype("float32", metadata={"unit": "m"})),
        fenced,
        nd.array,
        lambda array: nd.from_dlpack(np.asfortranarray(array)),
    ],
)
def test_any_layout_and_alignment(product, operands, layout):
    a, b, c = map(layout, operands)
    product(a, b, c)
    assert_identical(np.ascontiguousarray(c), operands[0] @ operands[1])


def test_inputs_may_be_read_only_broadcast_or_the_same(product, operands):
    a, b, c = operands
    rows = np.broadcast_to(b[0], b.shape)
    product(read_only(a), rows, c)
    assert_identical(c, a @ rows)
    product(a, a, c)
    assert_identical(c, a @ a)


def test_a_strided_view_of_the_output_is_read_before_it_is_overwritten(product, operands):
    a, b, _ = operands
    expected = a.T @ b
    product(a.T, b, a)
    assert_identical(a, expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_scalar_arguments(dtype):
    x = te.var("x", dtype)
    kernel, out = plain([x, te.compute((), lambda: x)]), poisoned((), dtype)
    for value in edge_values(dtype):
        for given in (value, value.item()):
            kernel(given, out)
            assert_identical(out, value)


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, 1.5, "1", None, np.ones(2, "int32")])
def test_a_scalar_must_fit(value):
    x = te.var("x")
    with pytest.raises(ArgumentError, match="x must be a number that fits int32"):
        plain([x, te.compute((), lambda: x)])(value, poisoned((), "int32"))


@pytest.mark.parametrize("bad", [-1, 10, 2**40])
def test_an_index_from_data_is_checked_on_every_thread(bad):
    table, ids = te.placeholder((10,), name="table"), te.placeholder((100_003,), "int64", "ids")
    lookup = tenloom.kernel([table, ids, te.compute(ids.shape, lambda i: table[ids[i]])])
    values, picks, out = fenced(small_integers(10)), np.arange(100_003) % 10, poisoned(100_003)
    picks[-2] = bad
    with pytest.raises(BoundsError, match=f"table.*the index is {bad} and the extent is 10"):
        lookup(values, picks, out)
    picks[-2] = 0
    lookup(values, picks, out)
    assert_identical(out, values[picks])


def test_a_temporary_that_cannot_be_had_is_a_memory_error():
    n = te.size_var("n", "int64")
    ramp, k = te.compute((n,), lambda i: i.astype("float32"), "ramp"), te.reduce_axis((0, n))
    kernel, out = plain([n, te.compute((), lambda: te.sum(ramp[k], axis=k))]), poisoned(())
    with pytest.raises(MemoryError, match=f"no memory for ramp, which needs {2**50} bytes"):
        kernel(2**48, out)
    kernel(5, out)
    assert out == 10


def test_a_function_outlives_its_module():
    function = plain(vector_add(3), name="add")["add"]
    for _ in range(2):
        gc.collect()
        function(*(ones := np.ones((3, 3), "float32")))
        assert ones[2].tolist() == [2, 2, 2]


def test_torch_tensors_are_used_in_place(product, operands):
    torch = needs_package("torch")
    a, b, c = map(torch.from_numpy, operands)
    for left in (a, a.T):
        product(left, b, c)
        assert torch.equal(c, left @ b)
    with pytest.raises(ArgumentError, match="C shares memory with A"):
        product(a, b, a)
    with pytest.raises(ArgumentError, match=r"A cannot be used on the CPU.*detach"):
        product(a.clone().requires_grad_(), b, c)


def test_torch_bfloat16_goes_both_ways():
    torch = needs_package("torch")
    a, out = torch.linspace(-3, 3, 21, dtype=torch.bfloat16), nd.empty((21,), "bfloat16")
    tenloom.kernel(vector_add(21, "bfloat16"))(a, nd.array(a), out)
    assert torch.equal(torch.from_dlpack(out), a + a)


def test_a_bare_capsule_can_be_an_output(product, operands):
    product(*(nd.from_dlpack(array.__dlpack__()) for array in operands))
    assert_identical(operands[2], operands[0] @ operands[1])
