import numpy as np
import pytest
from topi.harness import agree, noise, run

from tenloom import BoundsError, ProgramError, TenloomError, te, topi
from tenloom.topi import nn, testing

CASES = {
    "reshape": (lambda x: topi.reshape(x, (x.shape[0], -1, 1, 2)), lambda x: x.reshape(3, -1, 1, 2)),
    "reshape across": (lambda x: topi.reshape(x, (2, -1, x.shape[0])), lambda x: x.reshape(2, -1, 3)),
    "flatten": (nn.flatten, lambda x: x.reshape(3, -1)),
    "transpose": (lambda x: topi.transpose(x, (1, -1, 0)), lambda x: x.transpose(1, 2, 0)),
    "reverse axes": (topi.transpose, np.transpose),
    "squeeze": (lambda x: topi.squeeze(topi.expand_dims(x, -2, 2), 2), lambda x: x[:, :, None]),
    "expand_like": (lambda x: topi.expand_like(topi.sum(x, 1), x, [1]), lambda x: x.sum(1, keepdims=True) + 0 * x),
    "broadcast_to": (lambda x: topi.broadcast_to(x, (2, *x.shape)), lambda x: np.stack([x, x])),
    "flip": (lambda x: topi.flip(x, (0, 2)), lambda x: x[::-1, :, ::-1]),
    "roll": (lambda x: topi.roll(x, -9, 2), lambda x: np.roll(x, -9, 2)),
    "tile": (lambda x: topi.tile(x, (2, 2, 1, 3)), lambda x: np.tile(x, (2, 2, 1, 3))),
    "repeat": (lambda x: topi.repeat(x, 3, -1), lambda x: x.repeat(3, -1)),
    "concatenate": (lambda x: topi.concatenate([x, -x, x + 1], 2), lambda x: np.concatenate([x, -x, x + 1], 2)),
    "stack": (lambda x: topi.stack([x, -x, x + 1], -1), lambda x: np.stack([x, -x, x + 1], -1)),
    "split": (lambda x: topi.split(x, 2, 1), lambda x: np.split(x, 2, 1)),
    "split at": (lambda x: topi.split(x, [1, 5, 9], 2), lambda x: np.split(x, [1, 5, 9], 2)),
    "slice": (
        lambda x: topi.strided_slice(x, [1, 0, -2], [2**63 - 1, -1, -99], [1, 2, -2]),
        lambda x: x[1:, :-1:2, -2::-2],
    ),
    "slice of axes": (lambda x: topi.strided_slice(x, [-1], [None], axes=[2]), lambda x: x[..., -1:]),
    "slice to a size": (lambda x: topi.strided_slice(x, [0], [x.shape[0]], axes=[1]), lambda x: x[:, :3]),
    "slice by size": (lambda x: topi.strided_slice(x, [1, 1], [-1, 2], slice_mode="size"), lambda x: x[1:, 1:3]),
    "empty slice": (lambda x: topi.strided_slice(x, [0, 3], [9, 1]), lambda x: x[:, 3:1]),
    "trilu": (lambda x: [topi.trilu(x, 1), topi.trilu(x, -1, False)], lambda x: [np.triu(x, 1), np.tril(x, -1)]),
    "dilate": (lambda x: nn.dilate(x, (1, 3, 2), 5), lambda x: testing.dilate_python(x, (1, 3, 2), 5)),
    "crop": (
        lambda x: nn.pad(x, (0, -1, 2), (0, 0, -3), 4),
        lambda x: np.pad(x, 2, constant_values=4)[2:-2, 3:-2, :-5],
    ),
    "windows": (
        lambda x: topi.sliding_window(x, 1, (2, 3), (1, 2)),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2))[:, :, ::2],
    ),
    "shape": (
        lambda x: [topi.shape(x), topi.ndarray_size(x), topi.full_like(x, 2)],
        lambda x: [x.shape, x.size, 0 * x + 2],
    ),
    "arange": (lambda x: topi.arange(1, x.shape[2], 2, "int64"), lambda x: np.arange(1, 7, 2)),
}


@pytest.mark.parametrize("symbolic", [(), (3, 7)])
@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name, symbolic):
    agree(*CASES[name], noise(3, 4, 7), symbolic=symbolic)


@pytest.mark.parametrize("name", ["transpose", "flip", "roll", "tile", "repeat", "concatenate", "stack", "flatten"])
def test_no_elements(name):
    ours, _ = CASES[name]
    assert run(ours, noise(3, 4, 0)).size == 0


@pytest.mark.parametrize("symbolic", [(), (3, 5)])
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_padding_modes(mode, symbolic):
    agree(
        lambda x: nn.pad(x, (2, 0, 11), (1, 2, 4), mode=mode),
        lambda x: np.pad(x, [(2, 1), (0, 2), (11, 4)], mode),
        noise(3, 1, 5),
        symbolic=symbolic,
    )


def test_reshape_works_out_a_symbolic_size_exactly():
    batch, length = te.var("batch"), te.var("length")
    shape = topi.reshape(te.placeholder((batch, length + 1, 384)), (batch, -1, 12, 32)).shape
    assert shape[1] is te.placeholder([length + 1]).shape[0]


def test_a_reshape_that_depends_on_a_symbol_is_checked_when_it_runs():
    agree(lambda x: topi.reshape(x, (-1, 2)), lambda x: x.reshape(-1, 2), noise(6), symbolic=(6,))
    with pytest.raises(TenloomError, match="does not have as many elements"):
        run(lambda x: topi.reshape(x, (-1, 2)), noise(7), symbolic=(7,))


def test_a_symbolic_slice_beyond_its_axis_is_refused():
    with pytest.raises(TenloomError, match="inside x0"):
        run(lambda table, x: topi.strided_slice(table, [0], [x.shape[0]]), noise(4), noise(5), symbolic=(5,))


def test_concatenating_many():
    parts = [noise(2, n % 3, seed=n) for n in range(40)]
    agree(lambda *xs: topi.concatenate(xs, 1), lambda *xs: np.concatenate(xs, 1), *parts)


def test_layout_transform():
    x = np.arange(160, dtype="int32").reshape(2, 5, 2, 2, 4)
    expected = x.reshape(2, 5, 2, 2, 2, 2).transpose(0, 1, 4, 2, 3, 5).reshape(2, 10, 2, 2, 2)
    np.testing.assert_array_equal(run(lambda x: topi.layout_transform(x, "NCHW4c", "NCHW2c"), x), expected)
    agree(
        lambda x: topi.layout_transform(x, "NHC", "CNH4c"),
        lambda x: np.pad(x, [(0, 0), (0, 0), (0, 2)]).reshape(2, 3, 2, 4).transpose(2, 0, 1, 3),
        noise(2, 3, 6),
    )


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_depth_and_space(mode):
    x = noise(2, 12, 3, 5)
    agree(lambda x: nn.depth_to_space(x, 2, mode=mode), lambda x: testing.depth_to_space_python(x, 2, mode), x)
    agree(lambda x: nn.space_to_depth(nn.depth_to_space(x, 2, "NCHW", mode), 2, "NCHW", mode), lambda x: x, x)


def test_batch_and_space():
    options = ([2, 3], [1, 0], [0, 2])
    agree(
        lambda x: nn.space_to_batch_nd(x, *options),
        lambda x: testing.space_to_batch_nd_python(x, *options),
        noise(2, 5, 4, 3),
    )
    agree(
        lambda x: nn.batch_to_space_nd(x, *options),
        lambda x: testing.batch_to_space_nd_python(x, *options),
        noise(12, 3, 2, 3),
    )


def test_made_from_numbers():
    agree(
        lambda: [topi.arange(2, -1.1, -0.5), topi.arange(5, 2), topi.eye(3, 4, 1), topi.full((2,), "int8", -3)],
        lambda: [np.arange(2, -1.1, -0.5), [], np.eye(3, 4, 1), [-3, -3]],
    )
    agree(lambda *xs: topi.meshgrid(xs, "xy"), np.meshgrid, noise(2), noise(3), noise(4))
    options = (5, -1, 4, 1, "float32")
    agree(lambda i: topi.one_hot(i, *options), lambda i: testing.one_hot(i, *options), noise(3, 5, dtype="int64"))


def test_strided_set():
    options = ([1, 5], [3, 0], [1, -2])
    agree(
        lambda x, v: topi.strided_set(x, v, *options),
        lambda x, v: testing.strided_set_python(x, v, *options),
        noise(4, 7),
        noise(2, 3),
    )


@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize("mode", ["clip", "wrap", "raise"])
def test_take(mode, axis):
    indices = noise(2, 5, dtype="int64") * (1 if mode == "raise" else 9)
    agree(
        lambda x, i: topi.take(x, i, axis, mode=mode),
        lambda x, i: x.take(i, axis, mode=mode),
        noise(3, 11, 4),
        indices,
        symbolic=(11,),
    )


@pytest.mark.parametrize("mode, index", [("fast", 30522), ("fast", -1), ("raise", 30522), ("raise", -12)])
def test_an_index_out_of_range_names_the_operator_and_the_value(mode, index):
    with pytest.raises(BoundsError, match=rf"(?s)T_take.*{index}\b"):
        run(lambda x, i: topi.take(x, i, 0, mode=mode), noise(11, 4), np.array([3, index]))


def test_gathers():
    x, indices = noise(10, 10, 3), noise(2, 4, 3, dtype="int32")
    agree(lambda x, i: topi.gather(x, 1, i), lambda x, i: testing.gather_python(x, 1, i), x, indices)
    agree(topi.gather_nd, testing.gather_nd_python, x, indices)
    agree(lambda x, i, j: topi.adv_index(x, [i, j]), lambda x, i, j: x[i, j], x, indices, indices[0, :, :1])
    rows = noise(10, 2, dtype="int32")
    agree(lambda x, i: topi.take(x, i, 1, 1, "raise"), lambda x, i: x[np.arange(10)[:, None], i], x, rows)
    agree(lambda x, i: topi.gather_nd(x, i, 1), lambda x, i: x[np.arange(10)[:, None], i[0]], x, rows[None])
    agree(topi.unravel_index, np.unravel_index, np.array([22, 41, 37]), np.array([7, 6]))


def test_sequences():
    x, lengths = noise(3, 5, 2), np.array([2, 5, 0], "int32")
    agree(lambda x, n: topi.sequence_mask(x, n, 9, 1), lambda x, n: testing.sequence_mask(x, n, 9, 1), x, lengths)
    agree(
        topi.reverse_sequence,
        lambda x, ns: [np.concatenate([row[:n][::-1], row[n:]]) for row, n in zip(x, ns, strict=True)],
        x,
        lengths,
    )


@pytest.mark.parametrize(
    "operator, message",
    [
        (
            lambda x: topi.reshape(x, (5, -1)),
            r"reshape: x \[3, 4\] does not have as many elements as the shape \[5, -1\]",
        ),
        (lambda x: topi.reshape(x, (-1, -1)), "One size may be -1"),
        (lambda x: topi.squeeze(x, 0), "does not have size 1"),
        (lambda x: topi.transpose(x, [0]), "are not all those"),
        (lambda x: topi.split(x, 2), "does not divide into 2"),
        (lambda x: topi.concatenate([x, topi.transpose(x)]), "disagree on axis 1"),
        (lambda x: topi.strided_slice(x, [0], [1], [0]), "is zero"),
        (lambda x: topi.broadcast_to(x, (3, 1)), "does not stretch"),
        (lambda x: topi.layout_transform(x, "NC", "NH"), "different axes"),
        (lambda x: topi.layout_transform(x, "NC", "N4c"), "capital letter"),
        (lambda x: nn.pad(x, [1]), "not one for each axis"),
    ],
)
def test_refusals(operator, message):
    with pytest.raises(ProgramError, match=message):
        operator(te.placeholder((3, 4), name="x"))


@pytest.mark.parametrize(
    "begin, end, strides", [([1, 0], [9, 3], [1, 2]), ([-1, 0, -2], [-9, -1, 1], [-1, 1, -2]), ([0, 1], [2], [1, -1])]
)
def test_strided_set_with_bounds_in_tensors(begin, end, strides):
    data = noise(3, 4, 7)
    part = noise(*testing.strided_slice_python(data, begin, end, strides).shape, seed=1)
    agree(topi.strided_set, testing.strided_set_python, data, part, *map(np.array, (begin, end, strides)))


@pytest.mark.parametrize(
    "shape, band, k, align",
    [((2, 4, 3), (2, 3), 0, "RIGHT_LEFT"), ((3, 5), (2,), -1, "LEFT_RIGHT")]
    + [((2, 3, 4), (2, 5, 3), (-2, 2), align) for align in ("LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")],
)
def test_matrix_set_diag(shape, band, k, align):
    agree(
        lambda *xs: topi.matrix_set_diag(*xs, k, align),
        lambda *xs: testing.matrix_set_diag(*xs, k, align),
        noise(*shape),
        noise(*band),
    )
