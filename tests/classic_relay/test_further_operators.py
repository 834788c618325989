"""The operators that only classic programs have."""

import numpy as np
import pytest
import torch
from topi.harness import agree, assert_matches, noise

from tenloom.classic import tvm
from tenloom.classic.tvm import relay, topi

ref, nn, vision = topi.testing, relay.nn, relay.vision


def run(operator, *arrays):
    inputs = [relay.var(f"x{n}", shape=array.shape, dtype=array.dtype.name) for n, array in enumerate(arrays)]
    function = relay.Function(inputs, relay.Tuple(made) if isinstance(made := operator(*inputs), list) else made)
    result = relay.create_executor("vm").evaluate(function)(*arrays)
    return [each.numpy() for each in result] if isinstance(result, list) else result.numpy()


@pytest.mark.parametrize("is_sorted", [True, False])
def test_unique(is_sorted):
    x = noise(20, dtype="int32")
    values, firsts, inverse, number, counts = run(lambda x: relay.unique(x, is_sorted, True), x)
    expected = np.unique(x, return_index=True, return_counts=True)
    order = slice(None) if is_sorted else expected[1].argsort()
    assert_matches([each[: number[0]] for each in (values, firsts, counts)], [each[order] for each in expected])
    assert_matches(values[inverse], x)


def test_results_that_are_counted():
    x, ids = noise(5, 3).clip(0), np.array([2, 0, 2, 1])
    found, sums = run(lambda x, ids: [relay.argwhere(x), relay.segment_sum(x, ids)], x, ids)
    assert_matches([found, sums], [np.argwhere(x), np.stack([x[1], x[3], x[0] + x[2]])])


def test_fourier_transforms():
    x, window = noise(2, 21), noise(5)
    frames, *parts = run(lambda x, w: [relay.stft(x, 8, 3, 5, w, True), *relay.dft(x, -x, True)], x, window)
    expected = torch.stft(torch.tensor(x), 8, 3, 5, torch.tensor(window), False, normalized=True, return_complex=True)
    inverse = np.fft.ifft(x - 1j * x)
    assert_matches([frames, *parts], [torch.view_as_real(expected).numpy(), inverse.real, inverse.imag])


def compressed(matrix, blocks=None):
    sparse = torch.tensor(matrix).to_sparse(layout=torch.sparse_bsr if blocks else torch.sparse_csr, blocksize=blocks)
    return [each.numpy() for each in (sparse.values(), sparse.col_indices(), sparse.crow_indices())]


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_matrices():
    x, w = noise(6, 6), noise(6, 6, seed=1).clip(0.5) - np.float32(0.5)
    results = run(
        lambda x, *s: [nn.sparse_dense(x, s), nn.sparse_add(x, s), *nn.sparse_transpose(s)], x, *compressed(w)
    )
    assert_matches(results, [x @ w.T, x + w, *compressed(w.T.copy())])
    assert_matches(run(lambda x, *s: nn.sparse_dense(x, s, True), x[:4], *compressed(w, (2, 3))), w @ x[:4].T)
    values, columns, starts = compressed(w)
    with pytest.raises(tvm.TVMError):
        run(lambda x, *s: nn.sparse_dense(x, s), x, values, columns + 6, starts)


def test_sparse_reshape():
    places = np.array([0, 7, 23, 11])
    old, new = (np.stack(np.unravel_index(places, shape), 1) for shape in [(2, 3, 4), (4, 6)])
    assert_matches(run(relay.sparse_reshape, old, np.array([2, 3, 4]), np.array([4, -1])), [new, [4, 6]])


def test_few_bits():
    x, w = noise(1, 16, 4, 5, dtype="uint8"), noise(3, 16, 3, 3, dtype="uint8")
    packed, convolved, product = run(
        lambda x, w: [
            nn.bitpack(x, 2, 1, 4, "uint8"),
            nn.bitserial_conv2d(x, w, padding=1, channels=3, activation_bits=2),
            nn.bitserial_dense(nn.batch_flatten(w), nn.batch_flatten(w), 3, 2, 3, unipolar=False),
        ],
        x,
        w,
    )
    assert_matches(packed, np.packbits(np.stack([x & 1, x & 2], 4), 1))
    assert_matches(convolved, ref.conv2d_nchw_python(x.astype("int16") % 4, w.astype("int16") % 2 * 2 - 1, 1, 1))
    rows = w.reshape(3, -1).astype("int16")
    assert_matches(product, (rows % 4) @ (rows % 8).T)
    signs = lambda a, b: topi.nn.binary_dense(topi.nn.binarize_pack(a), topi.nn.binarize_pack(b))  # noqa: E731
    agree(signs, lambda a, b: np.sign(a) @ np.sign(b).T, noise(2, 64), noise(3, 64))


@pytest.mark.parametrize("options", [(3, 2, 2, 1, (2, 1), True), (1, 3, 1, 2, 3, False)])
def test_correlation(options):
    a, b = noise(2, 3, 7, 8), noise(2, 3, 7, 8, seed=1)
    assert_matches(run(lambda a, b: nn.correlation(a, b, *options), a, b), ref.correlation_nchw_python(a, b, *options))


def test_windows_and_copies():
    x, w, window = noise(2, 8, 6, 4), noise(8, 2, 3), ((2, 1), (1, 2), (2, 1))
    results = run(
        lambda x, w: [
            relay.image.dilation2d(x, w, *window),
            vision.yolo_reorg(x, 2),
            nn.fifo_buffer(relay.strided_slice(-x, [0], [1]), x, 0),
            relay.annotation.checkpoint(x),
        ],
        x,
        w,
    )
    assert_matches(results, [ref.dilation2d_python(x, w, *window), ref.reorg_python(x, 2), np.stack([x[1], -x[0]]), x])
    value = relay.exp(relay.annotation.stop_fusion(-relay.var("x", shape=(4,))))
    assert len(relay.build(value).model._program.layers) == 3


def test_regions():
    x, rois = noise(2, 3, 8, 9), np.float32([[1, 0.7, 2.2, 12.4, 9.3], [0, -4.2, 3.1, 2.4, 30.3]])
    results = run(
        lambda x, r: [
            vision.roi_pool(x, r, (2, 3), 0.5),
            vision.roi_align(x, r, (2, 3), 0.5),
            vision.roi_align(relay.transpose(x, [0, 2, 3, 1]), r, (2, 3), 0.5, 2, "NHWC", "max"),
        ],
        x,
        rois,
    )
    expected = [ref.roi_pool_nchw_python(x, rois, (2, 3), 0.5), ref.roi_align_nchw_python(x, rois, (2, 3), 0.5, -1)]
    assert_matches(
        results, [*expected, ref.roi_align_nhwc_python(x.transpose(0, 2, 3, 1), rois, (2, 3), 0.5, 2, "max")]
    )


def test_anchors():
    anchors = run(lambda x: vision.multibox_prior(x, (0.5,), (1, 4), clip=True), noise(1, 1, 1, 2))
    left = [[0.125, 0.25, 0.375, 0.75], [0, 0.375, 0.5, 0.625]]
    assert_matches(anchors[0], [*left, *(np.array(left) + [0.5, 0, 0.5, 0])])  # noqa: RUF005


def test_suppression():
    # A class, a score and a box. The second hides the first, and the third is of another class.
    rows = [[0, 0.6, 0, 0, 10, 10], [0, 0.9, 1, 1, 10, 10], [1, 0.5, 0, 0, 9, 9], [0, 0.1, 20, 20, 30, 30]]
    boxes, none = np.float32([[rows[3], *rows[:3]]]), [-1] * 6

    def suppressed(x):
        count, kept, places = vision.get_valid_counts(x, relay.const(0.2))
        nms = lambda **options: vision.non_max_suppression(kept, count, places, **options)  # noqa: E731
        moved = nms(return_indices=False, invalid_to_bottom=True)
        return [*nms(), nms(force_suppress=True)[0], nms(max_output_size=1)[0], nms(return_indices=False), moved]

    expected = [[[2, 3, -1, -1]], [[2]], [[2, -1, -1, -1]], [[2, -1, -1, -1]]]
    expected += [[[rows[1], none, rows[2], none]], [[rows[1], rows[2], none, none]]]
    assert_matches(run(suppressed, boxes), expected)
