import itertools
from dataclasses import replace

import numpy as np
import pytest
from support.hand_written import allocated_sizes, assert_runs_as_interpreted, function, numbers, run

import tenloom
from tenloom.base.errors import ArgumentError, BoundsError, ProgramError
from tenloom.interp import interpret
from tenloom.ir.stmt import HAND_WRITTEN, PROVED_SAFE
from tenloom.passes.intake import admit


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("for i in range(16): B[i] = A[i + 1]", r"reads outside A(.|\n)*runs from 1 to 16"),
        ("for i in range(16): B[i - 1] = 0", "writes outside B"),
        ("for i in range(16):\n  if i > 3: B[i] = A[2 * i]", "30 at i = 15"),
        ("for i in range(16):\n  x = i + 1\n  B[x] = 0", "writes outside B"),
    ],
)
def test_an_access_out_of_bounds_is_refused(body, complaint):
    with pytest.raises(BoundsError, match=complaint):
        tenloom.build(function(body, A=16, B=16))


def test_a_condition_on_sizes_is_checked_on_entry():
    kernel = tenloom.build(function("for i in range(n): B[i] = A[i + 1]", A="m", B="n"))
    a, b = numbers(6), numbers(5)
    kernel(a, b)
    np.testing.assert_array_equal(b, a[1:])
    with pytest.raises(ArgumentError, match="to stay inside A"):
        kernel(numbers(5), b)


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(4): B[i] = A[P[i]]",
        "for i in range(4):\n  x = P[i]\n  B[i] = A[x]",
        "for i in range(4):\n  for j in range(P[i] + 1): B[i] = A[j]",
    ],
)
def test_an_index_from_data_is_checked_as_it_runs(body):
    kernel, a, b = tenloom.build(function(body, A=8, P=4, B=4)), numbers(8), numbers(4)
    kernel(a, np.array([7, 0, 2, 2], "int32"), b)
    np.testing.assert_array_equal(b, a[[7, 0, 2, 2]])
    with pytest.raises(BoundsError, match="reads outside A"):
        kernel(a, np.array([7, 8, 2, 2], "int32"), b)


@pytest.mark.parametrize(
    ("view", "index", "error", "complaint"),
    [
        ('A[v * 4 + 1 : v * 4 + 5], (4,), "int32"', 0, BoundsError, "view V outside A"),
        ('A[v * 4 : v * 4 + 4], (4,), "int32"', 4, BoundsError, "writes outside V"),
        ('A[0 : v + 1], (4,), "int32"', 0, ProgramError, "extent 4"),
    ],
)
def test_a_view_must_fit(view, index, error, complaint):
    body = f"""
    for i in range(4):
        with T.block("X"):
            v = T.axis.spatial(4, i)
            V = T.match_buffer({view})
            V[{index}] = 1
    """
    with pytest.raises(error, match=complaint):
        admit(function(body, A=16))


def test_only_the_hand_written_blocks_of_a_proved_function_are_checked():
    proved = function('with T.block("X"): B[16] = 0', B=16).with_attr(PROVED_SAFE, True)
    assert admit(proved).body is proved.body
    with pytest.raises(BoundsError):
        admit(replace(proved, body=replace(proved.body, attrs={HAND_WRITTEN: True})))


@pytest.mark.parametrize("order", [", ".join(each) for each in itertools.permutations(["i", "k0", "k1"])])
def test_init_in_any_loop_order(order):
    body = f"""
    for {order} in T.grid(3, 3, 3):
        with T.block("B"):
            vi = T.axis.spatial(3, i)
            vk = T.axis.reduce(7, k0 * 3 + k1)
            T.where(k0 * 3 + k1 < 7)
            with T.init():
                B[vi] = vi
            B[vi] += A[vi, vk]
    """
    func = function(body, A=(3, 7), B=3)
    a, b = run(func)
    np.testing.assert_array_equal(b, a.sum(1) + np.arange(3))
    assert "== 0" not in str(tenloom.lower(func))


@pytest.mark.parametrize(("row", "step"), [("f // 7", "f % 7"), ("f % 3", "f // 3")])
def test_init_under_a_loop_that_is_both_spatial_and_reducing(row, step):
    body = f"""
    for f in range(21):
        with T.block("B"):
            vi = T.axis.spatial(3, {row})
            vk = T.axis.reduce(7, {step})
            with T.init():
                B[vi] = 0
            B[vi] += A[vi, vk]
    """
    a, b = run(function(body, A=(3, 7), B=3))
    np.testing.assert_array_equal(b, a.sum(1))


def test_an_empty_reduction_is_initialised():
    body = """
    for i, k in T.grid(2, n):
        with T.block("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = 0
            B[vi] += A[vi, vk]
    """
    assert run(function(body, A=(2, "n"), B=2), numbers(2, 0), np.full(2, 9, "int32"))[1].tolist() == [0, 0]


def test_partial_sums_survive_an_outer_reduction_loop():
    body = """
    L = T.alloc_buffer((8, 8), "int32", scope="local")
    for i0, k0, j0 in T.grid(2, 2, 2):
        for i1, k1, j1 in T.grid(4, 4, 4):
            with T.block("L"):
                vi = T.axis.spatial(8, i0 * 4 + i1)
                vj = T.axis.spatial(8, j0 * 4 + j1)
                vk = T.axis.reduce(8, k0 * 4 + k1)
                with T.init():
                    L[vi, vj] = 0
                L[vi, vj] += A[vi, vk, vj]
        for x, y in T.grid(4, 4):
            B[i0 * 4 + x, j0 * 4 + y] = L[i0 * 4 + x, j0 * 4 + y]
    """
    func = function(body, A=(8, 8, 8), B=(8, 8))
    a, b = run(func)
    np.testing.assert_array_equal(b, a.sum(1))
    assert allocated_sizes(func)["L"] == 32


@pytest.mark.parametrize(
    ("loop", "fill", "use", "size"),
    [
        ("T.parallel(5)", "4): S[16 - i * 4 + j] = A[16 - i * 4 + j] * 2", "4): B[i * 4 + j] = S[19 - i * 4 - j]", 4),
        ("T.parallel(4)", "6): S[i * 4 + j] = A[i * 4 + j]", "4): B[i * 4 + j] = S[i * 4 + j] + S[i * 4 + j + 2]", 6),
        ("T.parallel(5)", "4): S[j] = A[i * 4 + j]", "4): B[i * 4 + j] = S[3 - j]", 4),
        ("range(5)", "4): S[i * 4 + j] = A[i * 4 + j]", "4): B[i * 4 + j] = S[T.max(i * 4 + j - 1, 0)]", 20),
    ],
)
def test_a_temporary_shrinks_to_what_must_be_kept(loop, fill, use, size):
    body = f'S = T.alloc_buffer((20,), "int32")\nfor i in {{}}:\n  for j in range({fill}\n  for j in range({use}'
    func = function(body.format(loop), A=20, B=20)
    assert allocated_sizes(func) == {"S": size}
    expected = [numbers(20, seed=0), numbers(20, seed=1)]
    interpret(function(body.format(loop.replace("parallel", "serial")), A=20, B=20), *expected)
    np.testing.assert_array_equal(run(func)[1], expected[1])


def test_a_scratch_cell_of_two_parallel_loops_is_private_to_each_iteration():
    body = """
    S = T.alloc_buffer((1,), "int32")
    for i in T.parallel(4096):
        if A[i] > 0:
            S[0] = A[i]
        else:
            S[0] = 0
        B[i] = S[0]
    for i in T.vectorized(4096):
        S[0] = B[i] + 1
        B[i] = S[0] * S[0]
    """
    a, b = run(function(body, A=4096, B=4096))
    np.testing.assert_array_equal(b, (np.maximum(a, 0) + 1) ** 2)


def test_a_value_carried_between_iterations_is_kept():
    body = """
    S = T.alloc_buffer((1,), "int32")
    for i in range(9):
        if i % 3 == 0:
            S[0] = 0
        S[0] += A[i]
        B[i] = S[0]
    """
    assert_runs_as_interpreted(function(body, A=9, B=9))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(4): B[i] = S[i]",
        "for i in range(4): S[0] += A[i]\nB[0] = S[0]",
        "for i in range(4): S[i] = A[i]\nB[0] = S[5]",
        "for i in range(4): S[i] = A[i]\nfor i in range(4): B[i] = S[5 - i]",
        "for i in range(4): S[2 * i] = A[i]\nfor i in range(4): B[i] = S[i]",
        "for i in range(8):\n  if i != 2: S[i] = 1\nfor i in range(4): B[i] = S[i] + A[i]",
        "S[0] = 1\nfor i in range(4):\n  B[i] = S[i]\n  S[i] = A[i]",
        "for i in range(4):\n  for j in range(i): S[j] = A[j]\n  B[i] = S[i // 2]",
        "for i in T.parallel(3): S[i] = A[i]\nfor i in T.vectorized(4): B[i] = S[i]",
        "for i in range(3):\n  if A[i] > 0: S[i] = A[i]\nfor i in range(4): B[i] = S[i]",
    ],
)
def test_reading_what_nothing_wrote_is_refused(body):
    with pytest.raises(ProgramError, match="nothing has written it"):
        tenloom.build(function(f'S = T.alloc_buffer((8,), "int32")\n{body}', A=4, B=4))


def test_a_read_in_a_loop_that_never_runs_is_no_fault():
    body = """
    for i in range(4): B[i] = A[i]
    for i in range(0):
        S = T.alloc_buffer((8,), "int32")
        B[0] = S[0]
    """
    assert_runs_as_interpreted(function(body, A=4, B=4))


@pytest.mark.parametrize("size", [2**26, "n"])
def test_a_long_temporary_that_is_half_written_is_refused(size):
    body = f"""
    S = T.alloc_buffer(({size},), "int32")
    for i in range({size} // 2): S[i] = A[i]
    for i in range({size}): B[i] = S[{size} - 1 - i]
    """
    with pytest.raises(ProgramError, match=r"reads S\[\d+\].*nothing has written it"):
        tenloom.build(function(body, A=size, B=size))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(4): S[2 * i] = A[i]\nfor i in range(4): S[2 * i + 1] = 7\nfor i in range(8): B[i] = S[i]",
        "S[0] = 1\nfor i in range(7): S[i + 1] = S[i] + A[i]\nfor i in range(8): B[i] = S[7 - i]",
    ],
)
def test_a_temporary_that_is_written_in_parts_is_neither_refused_nor_cleared(body):
    func = function(f'S = T.alloc_buffer((8,), "int32")\n{body}', A=8, B=8)
    assert_runs_as_interpreted(func)
    assert "= 0" not in str(tenloom.lower(func))


@pytest.mark.parametrize(
    ("writing", "is_written"),
    [
        ("for i in range(n):\n  if A[i] % 2 == 0: S[i] = A[i]", lambda a: a % 2 == 0),
        ("for i in range(n // 64 * 64): S[i] = A[i]", lambda a: np.arange(len(a)) < len(a) // 64 * 64),
        ("if n == 100:\n  for i in range(n): S[i] = A[i]", lambda a: False),
    ],
)
def test_a_temporary_that_may_be_unset_never_shows_older_data(writing, is_written):
    def kernel(first):
        body = f'S = T.alloc_buffer((n,), "int32")\n{first}\nfor i in range(n): B[i] = S[n - 1 - i]'
        return tenloom.build(function(body, A="n", B="n"))

    whole, partial = kernel("for i in range(n): S[i] = A[i]"), kernel(writing)
    a, b = np.arange(1, 70_001, dtype="int32"), np.empty(70_000, "int32")
    whole(a, b)
    partial(a, b)
    np.testing.assert_array_equal(b[::-1], np.where(is_written(a), a, 0))


@pytest.mark.parametrize(("rows", "depth"), [(48, 32), (45, 29)])
def test_a_tiled_matmul_keeps_its_tile_in_registers(rows, depth):
    body = f"""
    P = T.alloc_buffer(({depth}, 32), "int32")
    L = T.alloc_buffer(({rows}, 32), "int32", scope="local")
    for j0 in T.parallel(4):
        for f in range({depth} * 8):
            P[f // 8, j0 * 8 + f % 8] = B[f // 8, j0 * 8 + f % 8]
        for i0 in range(12):
            for k0, k1 in T.grid(8, 4):
                for i1 in T.unroll(4):
                    for j1 in T.vectorized(8):
                        with T.block("C"):
                            vi = T.axis.spatial({rows}, i0 * 4 + i1)
                            vj = T.axis.spatial(32, j0 * 8 + j1)
                            vk = T.axis.reduce({depth}, k0 * 4 + k1)
                            T.where(i0 * 4 + i1 < {rows} and k0 * 4 + k1 < {depth})
                            with T.init():
                                L[vi, vj] = 0
                            L[vi, vj] += A[vi, vk] * P[vk, vj]
            for x, y in T.grid(4, 8):
                if i0 * 4 + x < {rows}:
                    C[i0 * 4 + x, j0 * 8 + y] = L[i0 * 4 + x, j0 * 8 + y]
    """
    func = function(body, A=(rows, depth), B=(depth, 32), C=(rows, 32))
    a, b, c = run(func)
    np.testing.assert_array_equal(c, a @ b)
    sizes = allocated_sizes(func)
    assert (sizes["P"], sizes["L"]) == (depth * 8, 32) and "L.acc" in sizes


@pytest.mark.parametrize(
    ("body", "allowed"),
    [
        ("for i in range(8): B[i] = A[i] + 1", True),
        ("for i in range(8): B[i] = A[7 - i]", False),
        ('for r, i in T.grid(2, 8):\n  with T.block("B"):\n    v = T.axis.spatial(8, i)\n    B[v] = A[v] + 1', False),
    ],
)
def test_in_place_calls(body, allowed):
    kernel, array = tenloom.build(function(body, A=8, B=8)), numbers(8)
    if allowed:
        kernel(array, array)
        np.testing.assert_array_equal(array, numbers(8) + 1)
    else:
        with pytest.raises(ArgumentError):
            kernel(array, array)
