import pytest
from support.hand_written import assert_runs_as_interpreted, first_block, function

from tenloom.analysis.accesses import accesses
from tenloom.analysis.labels import is_reduction, over_domain
from tenloom.analysis.verify import verify
from tenloom.base.errors import BoundsError, ProgramError, ScheduleError
from tenloom.tir.schedule.dependence import determined_loops


def block(kinds, *lines, loops="i, j in T.grid(4, 4)"):
    head = f'for {loops}:\n  with T.block("X"):\n    vi, vj = T.axis.remap("{kinds}", [i, j])\n'
    return function(head + "".join(f"    {line}\n" for line in lines), A=(8, 8), B=(8, 8), C=32, D=8)


@pytest.mark.parametrize(
    ("body", "independent"),
    [
        ("B[vi, vj] = A[vj, vi]", True),
        ("B[vj, 3 - vi] += 1", True),
        ("C[vi * 4 + vj] = 1", True),
        ("C[2 * (vi * 4 + vj)] = C[2 * (vi * 4 + vj) + 1]", True),
        ("B[vi, (vi + vj) % 4] = vi", True),
        ("B[vi, vj] = B[vi + 4, vj + 1]", True),
        ("C[vi * 3 + vj] = A[vi, vj]", False),
        ("C[vi] += A[vi, vj]", False),
        ("B[vi + 1, vj] = B[vi, vj]", False),
        ("B[vi, vj] = B[vj, vi]", False),
        ("B[vi, D[vj]] = 1", False),
    ],
)
def test_spatial_axes(body, independent):
    labelled = first_block(block("SS", body))
    found = accesses(labelled.body, over_domain(labelled))
    output = [access for access in found if access.buffer is found[-1].buffer]
    assert (len(determined_loops(output, 0)) == 2) is independent


@pytest.mark.parametrize(
    ("body", "reduces"),
    [
        ("C[vi] += A[vi, vj]", True),
        ("C[vi] = A[vi, vj] * C[vi]", True),
        ("C[vi] = C[vi] + A[vi, vj] - B[vi, vj]", True),
        ("C[vi] = T.max(C[vi], A[vi, vj])", True),
        ("C[vi] = T.if_then_else(C[vi] < A[vi, vj], A[vi, vj], C[vi])", True),
        ("if A[vi, vj] > 0: C[vi] += 1", True),
        ("C[vi] = C[vi] * 2 + A[vi, vj]", False),
        ("C[vi] = A[vi, vj] - C[vi]", False),
        ("C[vi] = T.max(C[vi] + A[vi, vj], 0)", False),
        ("C[vi] = A[vi, vj]", False),
        ("C[vi + vj] += A[vi, vj]", False),
        ("C[vi] += C[vj]", False),
        ("if C[vi] < 5: C[vi] += A[vi, vj]", False),
        ("C[vi] += A[vi, vj]; D[vi] += C[vi]", False),
    ],
)
def test_reductions(body, reduces):
    assert is_reduction(first_block(block("SR", body))) is reduces


def test_argmax_is_a_reduction_only_if_it_decides_before_it_writes():
    index, value = (f"T.Select(C[vi] >= A[vi, vj], {kept})" for kept in ("D[vi], vj", "C[vi], A[vi, vj]"))
    assert is_reduction(
        first_block(block("SR", f"x: T.int32 = {index}", f"y: T.int32 = {value}", "D[vi] = x", "C[vi] = y"))
    )
    assert not is_reduction(first_block(block("SR", f"C[vi] = {value}", f"D[vi] = {index}")))


@pytest.mark.parametrize(
    "body",
    [
        "C[vi] = C[vi] * 2 + A[vi, vj]",
        "C[vi + vj] += A[vi, vj]",
        "C[vi] += C[3 - vi] + vj",
        "C[vi // 2] = C[vi // 2] * 3 + vj",
    ],
)
def test_a_mislabelled_reduction_keeps_its_order(body):
    loops = "j in range(4):\n for i in T.unroll(4)"
    assert_runs_as_interpreted(block("SR", "with T.init(): C[vi] = 1", body, loops=loops))


@pytest.mark.parametrize("value", ["i // 2", "0"])
def test_two_iterations_with_one_cell_do_not_get_a_register_each(value):
    body = f"""
    for k in range(5):
        for i in T.unroll(4):
            with T.block("C"):
                vi = T.axis.spatial(2, {value})
                vk = T.axis.reduce(5, k)
                C[vi] += A[vk]
    """
    assert_runs_as_interpreted(function(body, A=5, C=2))


def test_a_parallel_reduction_loop_is_refused():
    with pytest.raises(ScheduleError, match="reduction loop of X"):
        verify(block("SR", "C[vi] += A[vi, vj]", loops="i in range(4):\n for j in T.parallel(4)"))


@pytest.mark.parametrize(
    ("declared", "complaint"),
    [
        ("T.reads(A[vi, vj])", r"reads of X do not cover(.|\n)*A\[i \+ 1, j\]"),
        ("T.reads(A[vi : vi + 2, vj], C[0:3])", "j = 3"),
        ("T.reads(A[0:8, 0:8])", r"It reads C\[j\]"),
        ("T.writes(B[vj, vi])", "writes of X do not cover"),
    ],
)
def test_declared_regions_must_cover_the_body(declared, complaint):
    with pytest.raises(ProgramError, match=complaint):
        verify(block("SS", declared, "B[vi, vj] = A[vi, vj] + A[vi + 1, vj] + C[vj]"))


def test_declared_regions_may_be_in_pieces_or_leave_out_the_total():
    assert_runs_as_interpreted(
        block("SS", "T.reads(A[vi, vj], A[vi + 1, vj])", "B[vi, vj] = A[vi, vj] + A[vi + 1, vj]")
    )
    declared = ("T.reads(A[vi, vj])", "T.writes(C[vi])")
    assert_runs_as_interpreted(block("SR", *declared, "with T.init(): C[vi] = 0", "C[vi] += A[vi, vj]"))


def test_an_axis_must_stay_in_its_domain():
    body = """
    for i, j in T.grid(3, 4):
        with T.block("B"):
            v = T.axis.spatial(10, i * 4 + j)
            {}
            B[v] = v
    """
    with pytest.raises(BoundsError, match=r"axis v of B leaves its domain(.|\n)*10 at i = 2, j = 2"):
        verify(function(body.format(""), B=12))
    assert_runs_as_interpreted(function(body.format("T.where(i * 4 + j < 10)"), B=12))
