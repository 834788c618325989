import numpy as np
import pytest
from support.hand_written import allocated_sizes, assert_runs_as_interpreted, function, numbers, run, simulate

import tenloom
from tenloom.analysis.accesses import Place, places
from tenloom.analysis.races import RaceWarning, race_at
from tenloom.analysis.verify import size_variables
from tenloom.base.errors import ScheduleError
from tenloom.ir.stmt import For
from tenloom.passes.allocations import sink_allocations
from tenloom.passes.intake import admit

THREADS = 'T.thread_binding(8, thread="threadIdx.x")'


def nest(loop, *lines, before="", **shapes):
    body = f"{before}\nfor i in {loop}:\n" + "".join(f"  {line}\n" for line in lines)
    return function(body, **(shapes or {"A": 64, "B": 64, "M": (8, 8)}))


def verdict(func):
    entry = Place.at_entry(func)
    body = sink_allocations(func.body, entry, size_variables(func))
    race = race_at(*next(pair for pair in places(body, entry) if isinstance(pair[0], For)))
    return "none" if race is None else "certain" if race.certain else "possible"


@pytest.mark.parametrize(
    "body",
    [
        "B[i] += A[i + 1]",
        "B[7 - i] = A[i]",
        "B[2 * i] = B[2 * i + 1]",
        "B[i] = B[i + 8]",
        "B[(i + 3) % 8] += 1",
        "M[i // 4, i % 4] += 1",
        "B[0] = 1",
        "if i == 3: B[0] += A[i]",
        "for j in range(8): B[j * 8 + i] += 1",
        "for j in range(10): B[i * 6 + j] = A[i * 6 + j] * 2",
        "for j in range(i): M[i, j] = M[j, i]",
        "for j in range(5): M[(i * 5 + j) // 6, (i * 5 + j) % 6] += 1",
        "for j, k in T.grid(2, 4):\n    if j * 4 + k < 7: B[i * 7 + j * 4 + k] += 1",
    ],
)
@pytest.mark.parametrize("kind", ["parallel", "vectorized"])
def test_independent_iterations(kind, body):
    assert_runs_as_interpreted(nest(f"T.{kind}(8)", body))


@pytest.mark.parametrize(
    "body",
    [
        "B[0] += A[i]",
        "B[0] = A[i]",
        "B[i + 1] = B[i]",
        "B[i] = B[i + 7]",
        "B[i // 2] = i",
        "B[i + 1] = 0; A[i] = B[i]",
        "for j in range(8): M[i, j] = M[j, i]",
        "for j in range(7): B[i * 6 + j] += 1",
    ],
)
@pytest.mark.parametrize("loop", ["T.parallel(8)", "T.vectorized(8)", THREADS])
def test_conflicts_are_refused(loop, body):
    with pytest.raises(ScheduleError, match=r"has a race(.|\n)*i = \d and i = \d both touch"):
        admit(nest(loop, body))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("for j in range(m): B[i * m + j] = A[i, j]", "none"),
        ("B[0] += A[i, 0]", "certain"),
        ("B[i + m] = B[i]", "possible"),
    ],
)
def test_symbolic_sizes(body, expected):
    assert verdict(nest("range(n)", body, A=("n", "m"), B="n * m")) == expected


def test_a_parallel_scatter_builds_with_a_warning():
    order, out = np.random.default_rng(0).permutation(64).astype("int32"), numbers(64)
    with pytest.warns(RaceWarning, match="may have a race on B"):
        run(nest("T.parallel(64)", "B[A[i]] = i", A=64, B=64), order, out)
    np.testing.assert_array_equal(out, np.argsort(order))


@pytest.mark.parametrize("kind", ["vectorized", "parallel"])
def test_a_histogram_runs_serially(kind):
    bins, counts = np.arange(2**20, dtype="int32") // 3 % 4, np.zeros(4, "int32")
    with pytest.warns(RaceWarning, match="serial loop"):
        run(nest(f"T.{kind}(2**20)", "B[A[i]] += 1", A=2**20, B=4), bins, counts)
    np.testing.assert_array_equal(counts, np.bincount(bins))


@pytest.mark.filterwarnings("error")
def test_an_annotation_settles_only_a_doubt():
    loop = 'T.parallel(64, annotations={"independent": 1})'
    assert "T.parallel" in str(tenloom.lower(nest(loop, "B[A[i]] = i", A=64, B=64)))
    with pytest.raises(ScheduleError, match="has a race on B"):
        admit(nest(loop, "B[0] += A[i]", A=64, B=64))


def test_an_index_that_was_read_earlier_may_be_stale():
    lines = ("x = A[0]", "A[0] = 1", "for j in T.parallel(8): B[x + j] = B[A[0] + j]")
    with pytest.warns(RaceWarning):
        admit(nest("range(1)", *lines))


def test_a_temporary_races_only_if_it_carries_values():
    scratch = 'S = T.alloc_buffer((1,), "int32")'
    assert verdict(nest("range(8)", "S[0] = A[i]", "B[i] = S[0]", before=scratch)) == "none"
    assert verdict(nest("range(8)", "B[i] = S[0]", "S[0] = A[i]", before=f"{scratch}\nS[0] = 0")) == "certain"


def test_threads_wait_for_each_other_around_shared_memory():
    lines = ("S[i] = A[i]", "B[i] = S[7 - i]")
    shared = 'S = T.alloc_buffer((8,), "int32", scope="shared")'
    assert verdict(nest(THREADS, *lines, before=shared)) == "none"
    assert verdict(nest("T.parallel(8)", *lines, before=shared)) == "certain"
    assert verdict(nest(THREADS, "S[0] = A[i]", "B[i] = S[0]", before=shared)) == "certain"


@pytest.mark.parametrize(("update", "expected"), [("B[0] += A[k]", "none"), ("B[0] = B[0] * 2 + A[k]", "certain")])
def test_a_true_reduction_may_cross_threads(update, expected):
    assert verdict(nest(THREADS, 'with T.block("B"):', "  k = T.axis.reduce(8, i)", f"  {update}")) == expected


@pytest.mark.parametrize(("written", "expected"), [("M[v, 0:8]", "none"), ("M[0:8, 0:8]", "possible")])
def test_a_call_is_held_to_its_declared_regions(written, expected):
    call = '  T.evaluate(T.call_extern("int32", "fill", M.access_ptr("w", offset=v * 8)))'
    lines = ('with T.block("B"):', "  v = T.axis.spatial(8, i)", "  T.reads()", f"  T.writes({written})", call)
    assert verdict(nest("T.parallel(8)", *lines)) == expected


def kernel(*lines, scope="shared"):
    before = f'S = T.alloc_buffer((64,), "int32", scope="{scope}")'
    lines = [line.replace("THREADS", THREADS) for line in lines]
    return nest('T.thread_binding(8, thread="blockIdx.x")', *lines, before=before)


def test_a_statement_outside_the_threads_loops_is_run_by_them_all():
    a, b, _ = simulate(kernel("for t in THREADS: S[t] = A[i * 8 + t]", "B[i] = S[0] + S[7]"))
    np.testing.assert_array_equal(b[:8], a[::8] + a[7::8])


def test_blocks_cannot_pass_values_through_shared_memory():
    fill, use = 'for b in T.thread_binding(8, thread="blockIdx.x"): S[b] = A[b]', "B[0] = S[3]"
    before = 'S = T.alloc_buffer((8,), "int32", scope="shared")'
    with pytest.raises(ScheduleError, match=r"each blockIdx\.x has its own S"):
        admit(nest('T.thread_binding(1, thread="threadIdx.x")', fill, use, before=before))


def test_threads_pass_values_through_shared_memory_only():
    lines = ("for t in THREADS: S[i * 8 + t] = A[i * 8 + t]", "for t in THREADS: M[i, t] = S[i * 8 + 7 - t]")
    for scope in ("shared", "global"):
        a, _, m = simulate(kernel(*lines, scope=scope))
        np.testing.assert_array_equal(m, a.reshape(8, 8)[:, ::-1])
    with pytest.raises(ScheduleError, match="has its own S"):
        admit(kernel(*lines, scope="local"))
    with pytest.raises(ScheduleError, match="has a race on B"):
        admit(kernel(*(line.replace("S[", "B[") for line in lines)))


def test_a_cooperative_fetch_gets_one_tile_of_shared_memory():
    body = """
    S = T.alloc_buffer((16, 32), "int32", scope="shared")
    L = T.alloc_buffer((16,), "int32", scope="local")
    for b in T.thread_binding(2, thread="blockIdx.x"):
        for t in T.thread_binding(8, thread="threadIdx.x"):
            for k0 in range(8):
                for x in range(4):
                    for u in T.thread_binding(8, thread="threadIdx.x"):
                        S[b * 8 + (x * 8 + u) // 4, k0 * 4 + u % 4] = A[b * 8 + (x * 8 + u) // 4, k0 * 4 + u % 4]
                for k1 in range(4):
                    with T.block("L"):
                        vi = T.axis.spatial(16, b * 8 + t)
                        vk = T.axis.reduce(32, k0 * 4 + k1)
                        with T.init():
                            L[vi] = 0
                        L[vi] += S[vi, vk]
            B[b * 8 + t] = L[b * 8 + t]
    """
    func = function(body, A=(16, 32), B=16)
    a, b = simulate(func)
    np.testing.assert_array_equal(b, a.sum(1))
    sizes = allocated_sizes(func)
    assert (sizes["S"], sizes["L"]) == (32, 1)


@pytest.mark.parametrize("scope", ["local", "shared", None])
def test_a_sum_across_threads(scope):
    body = f"""
    S = T.alloc_buffer((16,), "int32", scope="{scope or "local"}")
    for i in T.thread_binding(16, thread="threadIdx.y"):
        for k0 in range(4):
            for k1 in {THREADS}:
                with T.block("S"):
                    vi = T.axis.spatial(16, i)
                    vk = T.axis.reduce(26, k0 * 8 + k1)
                    T.where(k0 * 8 + k1 < 26)
                    with T.init():
                        S[vi] = 0
                    S[vi] += A[vi, vk]
        B[i] = S[i]
    """
    a, b = simulate(
        function(body if scope else body.replace("S[vi]", "B[vi]").replace("B[i] = S[i]", ""), A=(16, 26), B=16)
    )
    np.testing.assert_array_equal(b, a.sum(1))


def test_one_tag_for_two_sides_of_a_grid_is_refused():
    with pytest.raises(ScheduleError, match="both bound to threadIdx"):
        admit(nest(THREADS, f"for j in {THREADS}: M[i, j] = 1"))


@pytest.mark.parametrize("inner", [THREADS, 'T.thread_binding(8, thread="vthread")'])
def test_a_histogram_over_threads_runs_on_one(inner):
    func = kernel(f"for t in {inner}: B[A[i * 8 + t] % 4] += 1")
    with pytest.warns(RaceWarning, match="serial loop"):
        a, b, _ = simulate(func)
    np.testing.assert_array_equal(b, numbers(64, seed=1) + np.bincount(a % 4, minlength=64))


def test_a_doubtful_kernel_whose_threads_cooperate_is_refused():
    with pytest.raises(ScheduleError, match=r"may have a race on B(.|\n)*independent"):
        admit(kernel("for t in THREADS: S[t] = A[i * 8 + t]", "for t in THREADS: B[S[7 - t] % 4] += 1"))
