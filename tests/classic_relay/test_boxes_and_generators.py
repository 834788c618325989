"""The operators of object detectors, random numbers, and sparse and recurrent layers, against NumPy."""

import itertools

import numpy as np
import pytest
import torch

from tenloom.classic import tvm
from tenloom.classic.tvm import relay, te, topi
from tenloom.classic.tvm.contrib import sparse

RANDOM = np.random.default_rng(0)


def uniform(*shape):
    return RANDOM.uniform(0, 1, shape).astype("float32")


def evaluated(operator, *arrays, **attrs):
    inputs = [relay.var(f"x{at}", shape=each.shape, dtype=each.dtype) for at, each in enumerate(arrays)]
    result = relay.create_executor("vm").evaluate(relay.Function(inputs, operator(*inputs, **attrs)))(*arrays)
    return [each.numpy() for each in result] if isinstance(result, list) else result.numpy()


def computed(outputs, inputs, arrays):
    with tvm.target.Target("llvm"):
        kernel = tvm.build(topi.generic.schedule_extern(outputs), [*inputs, *outputs])
    results = [tvm.nd.array(np.full(topi.utils.get_const_tuple(each.shape), np.nan, "float32")) for each in outputs]
    kernel(*map(tvm.nd.array, arrays), *results)
    return [each.numpy() for each in results]


def greedy(boxes, order, threshold):
    def overlap(a, b):
        shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
        return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)

    kept = []
    for at in order:
        kept += [at] * all(overlap(boxes[at], boxes[other]) <= threshold for other in kept)
    return kept


def some_boxes(*shape):
    corners = uniform(*shape, 2) / 2
    return np.concatenate([corners, corners + 0.2 + uniform(*shape, 2) / 3], -1)


def test_anchors_are_moved_by_their_offsets():
    scores, offsets, anchors = uniform(2, 4, 7), uniform(2, 28) - 0.5, some_boxes(1, 7)
    rows, counts = evaluated(relay.vision.multibox_transform_loc, scores, offsets, anchors, threshold=0.75)
    sizes, moves = anchors[0, :, 2:] - anchors[0, :, :2], offsets.reshape(2, 7, 4) * [0.1, 0.1, 0.2, 0.2]
    centers, halves = anchors[0, :, :2] + sizes * (0.5 + moves[..., :2]), sizes * np.exp(moves[..., 2:]) / 2
    best = [scores[:, 1:].argmax(1)[..., None], scores[:, 1:].max(1)[..., None]]
    expected = np.concatenate([*best, (centers - halves).clip(0, 1), (centers + halves).clip(0, 1)], -1)
    for image, count in enumerate(counts):
        np.testing.assert_allclose(rows[image, :count], expected[image][expected[image, :, 1] >= 0.75], atol=1e-6)
        assert 0 < count < 7 and (rows[image, count:] == -1).all()


def test_suppression_for_every_class():
    boxes, scores = some_boxes(2, 9), uniform(2, 3, 9)
    limits = {"max_output_boxes_per_class": 3, "iou_threshold": 0.3, "score_threshold": 0.4}
    rows, (count,) = evaluated(relay.vision.all_class_non_max_suppression, boxes, scores, **limits)
    assert rows[:count].tolist() == [
        [*at, box]
        for at in np.ndindex(2, 3)
        for box in greedy(boxes[at[0]], [box for box in np.argsort(-scores[at]) if scores[at][box] > 0.4], 0.3)[:3]
    ]


def test_proposals():
    scores, offsets, images = uniform(1, 4, 3, 5), uniform(1, 8, 3, 5) - 0.5, np.float32([[48, 80, 1]])
    regions = evaluated(
        relay.vision.proposal, scores, offsets, images, scales=[2], ratios=[0.5, 1], feature_stride=16, threshold=0.3,
        rpn_pre_nms_top_n=12, rpn_post_nms_top_n=11, rpn_min_size=2, iou_loss=False,
    )  # fmt: skip
    boxes, ratings = [], []
    for y, x, (kind, size) in itertools.product(range(3), range(5), enumerate(np.float32([[46, 24], [32, 32]]))):
        move = offsets[0, 4 * kind : 4 * kind + 4, y, x]
        center, half = np.float32([x, y]) * 16 + 7.5 + move[:2] * size, (np.exp(move[2:]) * size - 1) / 2
        boxes.append(np.concatenate([center - half, center + half]).clip(0, [79, 47, 79, 47]))
        ratings.append(scores[0, 2 + kind, y, x])
    kept = greedy(np.add(boxes, [0, 0, 1, 1]), np.argsort(ratings)[::-1][:12], 0.3)
    assert len(kept) < 11
    np.testing.assert_allclose(regions, [[0, *boxes[kept[at % len(kept)]]] for at in range(11)], atol=1e-4)


def test_random_numbers_follow_from_their_key():
    def drawn(key):
        left, right = relay.random.threefry_split(key)
        following, first = relay.random.uniform(left, (4000,), low=relay.const(2.0), high=5.0)
        others = relay.random.uniform(following, (4000,)), relay.random.normal(right, (4000,), mean=1.0, scale=3.0)
        choices = relay.random.multinomial(key, relay.const([0.0, 1.0, -1.0, 3.0]), 4000)
        return relay.Tuple([first, *(each[1] for each in (*others, choices))])

    keys = [relay.random.threefry_key(seed).data.numpy() for seed in (1, 1, 2)]
    (first, second, normal, choices), again, other = (evaluated(drawn, key) for key in keys)
    assert (first == again[0]).all() and first.min() >= 2 and first.max() < 5 and abs(first.mean() - 3.5) < 0.1
    assert np.abs(np.corrcoef([first, second, normal, other[0]]) - np.eye(4)).max() < 0.06
    np.testing.assert_allclose([normal.mean(), normal.std()], [1, 3], atol=0.2)
    assert set(choices) == {1, 3} and abs((choices == 3).mean() - 0.75) < 0.03


def test_empty_rows_are_filled():
    given = np.int64([[3, 1], [0, 2], [3, 0]]), np.float32([1, 2, 3]), np.int64([5, 4]), np.float32([9])
    indices, values, were_empty = evaluated(relay.sparse_fill_empty_rows, *given)
    assert indices.tolist() == [[0, 2], [1, 0], [2, 0], [3, 1], [3, 0], [4, 0]]
    assert values.tolist() == [2, 9, 9, 1, 3, 9] and were_empty.tolist() == [False, True, True, False, True]


def test_products_with_a_sparse_placeholder():
    matrix, dense, bias = np.maximum(uniform(5, 7) - 0.6, 0) * [[1], [0], [1], [1], [1]], uniform(7, 3), uniform(5)
    A, a = sparse.placeholder((5, 7)), sparse.array(matrix.astype("float32"))
    B, C = te.placeholder((7, 3)), te.placeholder((5,))
    outputs = [topi.sparse.csrmm(A, B, C), topi.sparse.dense(topi.transpose(B), A, C)]
    rows, columns = computed(outputs, [A.data, A.indices, A.indptr, B, C], [a.data, a.indices, a.indptr, dense, bias])
    np.testing.assert_allclose([rows, columns.T], [a.numpy() @ dense + bias[:, None]] * 2, rtol=1e-5)
    np.testing.assert_allclose(a.numpy(), matrix)


def test_the_gradients_of_a_depthwise_convolution():
    arrays = uniform(1, 5, 5, 3), uniform(3, 3, 3, 2), uniform(1, 3, 3, 6)
    data, kernel, head = tensors = [te.placeholder(each.shape) for each in arrays]
    outputs = [
        topi.nn.depthwise_conv2d_backward_input_nhwc(kernel, head, head.shape, data.shape, 2, 1),
        topi.nn.depthwise_conv2d_backward_weight_nhwc(data, head, head.shape, kernel.shape, 2, 1),
    ]
    x, w = (torch.tensor(each, requires_grad=True) for each in arrays[:2])
    y = torch.conv2d(x.permute(0, 3, 1, 2), w.permute(2, 3, 0, 1).reshape(6, 1, 3, 3), None, 2, 1, groups=3)
    y.permute(0, 2, 3, 1).backward(torch.tensor(arrays[2]))
    for actual, expected in zip(computed(outputs, tensors, arrays), (x.grad, w.grad), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"reverse": True, "weight_layout": "OGFI"}])
def test_an_lstm(options):
    shapes = {"Xs": (3, 2, 5), "Wi": (16, 5), "Wh": (16, 3), "Bh": (16,), "proj": (3, 4)}
    shapes |= dict.fromkeys(("c_init", "p_i", "p_f", "p_o"), (2, 4)) if options else {}
    arrays = {name: uniform(*shape) - 0.5 for name, shape in shapes.items()}
    tensors = {name: te.placeholder(shape) for name, shape in shapes.items()}
    actual = computed(topi.nn.lstm(**tensors, **options), tensors.values(), arrays.values())
    for each, expected in zip(actual, topi.testing.lstm_python(**arrays, **options), strict=True):
        np.testing.assert_allclose(each, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("word", "expected"),
    [  # The known answers that Threefry-4x64-20's authors publish, for a key and a counter of one repeated word.
        (0, [0x09218EBDE6C85537, 0x55941F5266D86105, 0x4BD25E16282434DC, 0xEE29EC846BD2E40B]),
        (2**64 - 1, [0x29C24097942BBA1B, 0x0371BBFB0F6F4E11, 0x3C231FFA33F83A1C, 0xCD29113FDE32D168]),
    ],
)
def test_the_generator_is_threefry(word, expected):
    def drawn(key):
        following, first = relay.random.threefry_generate(key, (2, 3))
        others = relay.random.threefry_generate(following, (4,)), relay.random.threefry_generate(key, (12,))
        return relay.Tuple([first, *(each[1] for each in others)])

    first, second, whole = evaluated(drawn, np.full(10, word, "uint64"))
    assert whole[:4].tolist() == expected and len(set(whole)) == 12
    assert (first.ravel() == whole[:6]).all() and (second == whole[8:]).all()


@pytest.mark.parametrize(("per_class", "most"), [(2, 4), (9, 30)])
def test_regular_suppression(per_class, most):
    corners, scores = uniform(2, 7, 2), uniform(2, 7, 4)
    limits = {"max_detections_per_class": per_class, "max_detections": most, "num_classes": 3}
    boxes = np.concatenate([corners, corners + 1], 2)
    operator = relay.vision.regular_non_max_suppression
    *results, counts = evaluated(operator, boxes, scores, **limits, iou_threshold=0.5, score_threshold=0.3)
    for image in range(2):
        rows = []
        for kind in range(3):
            kept, own = [], scores[image, :, kind + 1]
            for box in np.argsort(-own):
                shared = [np.prod(1 - abs(corners[image, box] - corners[image, other])) for other in kept]
                kept += [box] * bool(own[box] > 0.3 and all(each / (2 - each) < 0.5 for each in shared))
            rows += [(*boxes[image, box], kind, own[box]) for box in kept[:per_class]]
        rows = sorted(rows, key=lambda row: -row[-1])[:most]
        assert counts[image] == len(rows)
        np.testing.assert_array_equal(
            np.column_stack([each[image] for each in results]), rows + [(0,) * 6] * (most - len(rows))
        )


@pytest.mark.parametrize(("tile", "taps", "layout"), [(2, 3, "NCHW"), (4, 3, "NHWC"), (2, 5, "NCHW")])
def test_winograd_with_weights_that_the_program_transforms(tile, taps, layout):
    def convolved(data, weight):
        weight = relay.nn.contrib_conv2d_winograd_weight_transform(weight, tile)
        return relay.nn.contrib_conv2d_winograd_without_weight_transform(
            relay.layout_transform(data, "NCHW", layout),
            relay.transpose(weight, [0, 1, 3, 2]) if layout == "NCHW" else weight,
            tile,
            padding=(1, 2),
            channels=2,
            kernel_size=(taps, taps),
            data_layout=layout,
            kernel_layout="OIHW" if layout == "NCHW" else "HWIO",
            out_layout="NCHW",
        )

    data, weight = uniform(1, 3, 7, 5), uniform(2, 3, taps, taps)
    expected = torch.nn.functional.conv2d(torch.tensor(data), torch.tensor(weight), padding=(1, 2))
    np.testing.assert_allclose(evaluated(convolved, data, weight), expected, rtol=1e-4, atol=1e-4)
