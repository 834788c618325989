"""Every graph operator, built as a model and compared with NumPy."""

import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from topi.harness import assert_matches, noise

from tenloom import BoundsError, ProgramError, relay, te
from tenloom.relay import image, nn
from tenloom.relay.visit import post_order
from tenloom.topi import testing as ref

X, Y, V = noise(3, 4, 7), noise(4, 1, seed=1), noise(4)
UNIT = np.tanh(X) * 0.9
WHOLE, POSITIVE = noise(3, 4, 7, dtype="int32"), noise(4, 1, dtype="uint8").astype("int32") + 1
FLAGS, INDICES = noise(3, 4, 7, dtype="bool"), noise(3, 2, 7, dtype="uint8").astype("int64") % 4
LINE, IMAGE, VOLUME = noise(3, 4, 7), noise(3, 4, 7, 6), noise(1, 4, 5, 7, 6)
BOXES, GRID = np.array([[0.1, 0.2, 0.9, 0.7]], "float32"), noise(3, 2, 5, 5)
PUBLIC = {getattr(module, name) for module in (relay.op, nn, image) for name in module.__all__} - {nn, image}
erf = np.vectorize(math.erf)


def graph(operators, arrays, symbolic=()):
    symbols = {size: te.size_var(f"n{size}") for size in symbolic}
    inputs = [
        relay.var(f"x{n}", shape=[symbols.get(size, size) for size in array.shape], dtype=array.dtype.name)
        for n, array in enumerate(arrays)
    ]
    result = operators(*inputs)
    return relay.Function(inputs, relay.Tuple(result) if isinstance(result, list) else result)


def run(operators, *arrays, symbolic=()):
    return relay.build(graph(operators, arrays, symbolic)).run({f"x{n}": array for n, array in enumerate(arrays)})


def named(names, *arrays, module=relay, **references):
    """A case for operators that NumPy has under the same name, and some that it has not."""
    references |= {name: getattr(np, name) for name in names.split()}
    return (
        lambda *xs: [getattr(module, name)(*xs) for name in references],
        lambda *xs: [each(*xs) for each in references.values()],
        *arrays,
    )


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def pooling(data):
    rank = data.ndim - 2

    def ours(x):
        window = {"pool_size": [2] * rank, "strides": [2] * rank, "padding": [1] * rank, "ceil_mode": True}
        forms = [("{}", window), ("adaptive_{}", {"output_size": [2] * rank}), ("global_{}", {})]
        return [
            getattr(nn, form.format(f"{kind}_pool{rank}d"))(x, **options)
            for kind in ("max", "avg")
            for form, options in forms
        ]

    def expected(x):
        for kind in ("max", "avg"):
            yield ref.poolnd_python(x, 2, 2, 1, 1, 1, kind, count_include_pad=False, ceil_mode=True)
            yield from (ref.adaptive_pool(x, size, kind, "NC" + "DHW"[-rank:]) for size in (2, 1))

    return ours, expected, data


def convolutions(data):
    rank = data.ndim - 2
    forward, backward = (getattr(nn, f"conv{rank}d{suffix}") for suffix in ("", "_transpose"))
    return (
        lambda x, w: [forward(x, w, 2, 1, groups=2), backward(x, w, 2, 1, output_padding=1)],
        lambda x, w: [ref.conv2d_nchw_python(x, w, 2, 1, 2), ref.conv2d_transpose_nchw_python(x, w, 2, 1, 1)],
        data,
        noise(4, 2, *[2] * rank),
    )


def resizing(data):
    rank = data.ndim - 2
    scales, layout = [5 / size for size in data.shape[2:]], "NC" + "DHW"[-rank:]
    return (
        lambda x: [getattr(image, f"resize{rank}d")(x, [5] * rank), image.resize(x, 5, range(2, rank + 2))],
        lambda x: [ref.resize2d_python(x, scales, layout, "linear", "half_pixel")] * 2,
        data,
    )


def put(array, where, values):
    array = array.copy()
    array[where] = values
    return array


def attention(q, k, v, mask, sinks):
    k, v = np.repeat(k, 2, 1), np.repeat(v, 2, 1)
    powers = np.exp(3 * np.tanh(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]) / 3)) * mask
    return [powers / (powers.sum(3, keepdims=True) + np.exp(sinks)[:, None, None]) @ v]


def rotations(x, cos, sin):
    def turned(first, second):
        z, y = (x[..., first] + 1j * x[..., second]) * (cos + 1j * sin), x.copy()
        y[..., first], y[..., second] = z.real, z.imag
        return y

    return [turned([0, 1], [2, 3]), turned([0, 2], [1, 3])]


def updated(cache, new, starts):
    rows = [np.roll([*own, *np.roll(old, -at, 0)[2:]], at, 0) for old, own, at in zip(cache, new, starts, strict=True)]
    return [np.stack(rows)]


def extended(past, new, starts):
    rows = [np.hstack([old[:, :at], own, 0 * old]) for old, own, at in zip(past, new, starts, strict=True)]
    return [np.stack([each[:, 1:6] for each in rows])]


def recurrences(x, w, start):
    """Gates are in PyTorch's order. The simpler layers take the first gates, and the RNN runs backwards."""
    plain, gated, (hidden, memory) = [start], [start], ([start], start)
    for step, last in zip(x, x[::-1], strict=True):
        plain.append(np.tanh(last[:, :2] + plain[-1] @ w[:2].T))
        past = gated[-1] @ w[:6].T
        r, z = np.split(sigmoid(step[:, :4] + past[:, :4]), 2, 1)
        gated.append((1 - z) * np.tanh(step[:, 4:6] + r * past[:, 4:]) + z * gated[-1])
        i, f, g, o = np.split(step + hidden[-1] @ w.T, 4, 1)
        memory = sigmoid(f) * memory + sigmoid(i) * np.tanh(g)
        hidden.append(sigmoid(o) * np.tanh(memory))
    return [np.stack(plain[:0:-1]), plain[-1], np.stack(gated[1:]), gated[-1], np.stack(hidden[1:]), hidden[-1], memory]


def recurrent_layers(x, w, start):
    def gates(count):
        return relay.strided_slice(x, [0], [2 * count], axes=[2]), relay.strided_slice(w, [0], [2 * count], axes=[0])

    return [*nn.rnn(*gates(1), start, backwards=True), *nn.gru(*gates(3), start), *nn.lstm(x, w, start, start)]


CASES = {
    "recurrences": (recurrent_layers, recurrences, noise(7, 3, 8), noise(8, 2), noise(3, 2)),
    "determinants": (
        lambda x: [relay.det(x), relay.expm1(x)],
        lambda x: [np.linalg.det(x), np.expm1(x)],
        noise(3, 4, 4),
    ),
    "windows into an image": (
        lambda x: [nn.col2im(x, [8], [2])],
        lambda x: [np.pad(x[:, ::2], [(0, 0), (0, 0), (0, 1)]) + np.pad(x[:, 1::2], [(0, 0), (0, 0), (1, 0)])],
        LINE,
    ),
    "regions": (
        lambda *xs: [image.roi_align(*xs, (2, 1))],
        lambda x, *_: [x[2:, :, 1:5, 3:6].reshape(1, 4, 2, 1, 6).mean(4)],
        IMAGE,
        np.array([[3, 1, 6, 5]], "float32"),
        np.array([2]),
    ),
    "attention": (
        lambda q, k, v, mask, sinks: [nn.attention(q, k, v, mask, softcap=3.0, sinks=sinks)],
        attention,
        IMAGE,
        noise(3, 2, 5, 6),
        noise(3, 2, 5, 9),
        np.tri(7, 5, dtype=bool),
        V,
    ),
    "rotations": (
        lambda *xs: [nn.rotary_embedding(*xs, interleaved) for interleaved in (False, True)],
        rotations,
        IMAGE,
        noise(7, 2),
        noise(7, 2, seed=1),
    ),
    "caches": (
        lambda *xs: [nn.update_cache(*xs, 1, circular=True)],
        updated,
        X,
        noise(3, 2, 7),
        np.array([0, 3, 2]),
    ),
    "extended caches": (
        lambda past, new, starts: [nn.extend_cache(past, new, starts, 5, 6, 1)],
        extended,
        noise(2, 3, 4, 5),
        noise(2, 3, 2, 5),
        np.array([3, 0]),
    ),
    "narrow floats": (
        lambda x: [relay.decode_narrow(relay.encode_narrow(x, "float8_e5m2"), "float8_e5m2")],
        lambda x: [x.astype(ml_dtypes.float8_e5m2).astype("float32")],
        X,
    ),
    "functions": named(
        "abs acos asin asinh atan atanh ceil copy cos cosh exp floor log1p negative round sign sin sinh tan tanh trunc "
        "zeros_like ones_like",
        UNIT, erf=erf, sigmoid=sigmoid,
    ),
    "functions of positives": named("acosh log log2 log10 sqrt", abs(X) + 1, rsqrt=lambda x: x**-0.5),
    "predicates": named("isfinite isinf isnan logical_not", np.array([0, np.inf, -np.inf, np.nan, -2], "float32")),
    "arithmetic": named(
        "add subtract multiply divide atan2 maximum minimum power", abs(X) + 0.5, Y, log_add_exp=np.logaddexp
    ),
    "integers": named(
        "bitwise_and bitwise_or bitwise_xor left_shift right_shift floor_divide equal not_equal less less_equal "
        "greater greater_equal",
        WHOLE, POSITIVE, floor_mod=np.mod, mod=np.fmod, trunc_mod=np.fmod, trunc_divide=lambda a, b: np.trunc(a / b),
    ),
    "logic": named("logical_and logical_or logical_xor", FLAGS, Y > 0),
    "conversions": (
        lambda x, n: [
            relay.cast(x, "int8"), relay.cast_like(n, x), relay.reinterpret(x, "int32"), relay.bitwise_not(n),
            relay.clip(x, -0.5, 1), relay.where(n, x, -x),
        ],
        lambda x, n: [x.astype("int8"), n, x.view("int32"), ~n, x.clip(-0.5, 1), np.where(n, x, -x)],
        X, WHOLE,
    ),
    "activations": named(
        "", X, module=nn,
        relu=lambda x: np.maximum(x, 0),
        leaky_relu=lambda x: np.maximum(x, 0.01 * x),
        elu=lambda x: np.where(x < 0, np.expm1(x), x),
        selu=lambda x: 1.050701 * np.where(x < 0, 1.673263 * np.expm1(x), x),
        gelu=lambda x: x * (1 + erf(x / 2**0.5)) / 2,
        silu=lambda x: x * sigmoid(x),
        mish=lambda x: x * np.tanh(np.logaddexp(x, 0)),
        softplus=lambda x: np.logaddexp(x, 0),
        softsign=lambda x: x / (1 + abs(x)),
        hard_sigmoid=lambda x: (0.2 * x + 0.5).clip(0, 1),
        hard_swish=lambda x: x * (x / 6 + 0.5).clip(0, 1),
        softmax=lambda x: ref.softmax_python(x, -1),
        log_softmax=lambda x: ref.log_softmax_python(x, -1),
        dropout=lambda x: x,
        batch_flatten=lambda x: x.reshape(3, -1),
    ),
    "whole reductions": named(
        "sum max min mean std argmax argmin", X, variance=np.var, logsumexp=lambda x: np.logaddexp.reduce(x.ravel())
    ),
    "reductions": (
        lambda x, flags: [
            relay.prod(x, 1), relay.sum(x, 1, keepdims=True, exclude=True), relay.argmax(x, -1), relay.all(flags, 2),
            relay.any(flags, (0, 1)), relay.variance(x, 2, unbiased=True),
            relay.mean_variance(x, 2), relay.mean_std(x, 1),
        ],
        lambda x, flags: [
            x.prod(1), x.sum((0, 2), keepdims=True), x.argmax(-1), flags.all(2),
            flags.any((0, 1)), x.var(2, ddof=1),
            x.mean(2), x.var(2), x.mean(1), x.std(1),
        ],
        X, FLAGS,
    ),
    "like another": (
        lambda x, y: [
            relay.collapse_sum_like(x, y), relay.collapse_sum_to(x, (4, 1)), relay.broadcast_to_like(y, x),
            relay.broadcast_to(y, relay.shape_of(x)), relay.reshape_like(relay.transpose(x), x),
            relay.slice_like(relay.transpose(x, (1, 0, 2)), y), relay.expand_like(relay.squeeze(y), x, (0, 2)),
            relay.full_like(x, relay.const(2.0)),
        ],
        lambda x, y: [
            *[x.sum((0, 2))[:, None]] * 2, y + 0 * x, y + 0 * x, x.T.reshape(x.shape), x.transpose(1, 0, 2)[:, :1],
            y + 0 * x, 2 + 0 * x,
        ],
        X, Y,
    ),
    "reshapes": (
        lambda x: [
            *(relay.reshape(x, codes) for codes in [(0, -1), (-3, -2), (0, -4, -1, 2, 0)]),
            relay.reverse_reshape(x, (-1, 0)), relay.expand_dims(x, 1, 2), relay.layout_transform(x, "NCW", "NCW2c"),
        ],
        lambda x: [
            x.reshape(3, 28), x.reshape(12, 7), x.reshape(3, 2, 2, 7), x.reshape(12, 7), x[:, None, None],
            x.reshape(3, 2, 2, 7).mT,
        ],
        X,
    ),
    "reorderings": (
        lambda x: [
            relay.reverse(x, 2), relay.roll(x, 2, 0), relay.tile(x, (2, 1)), relay.repeat(x, 2, 2), relay.trilu(x, 1),
            relay.concatenate([x, -x], 2), relay.stack([x, -x], 1), relay.split(x, [1], 1),
            relay.strided_slice(x, [1, 3], [9, 0], [1, -2]), relay.sliding_window(x, 2, [2], [2]),
        ],
        lambda x: [
            x[..., ::-1], np.roll(x, 2, 0), np.tile(x, (2, 1)), x.repeat(2, 2), np.triu(x, 1),
            np.concatenate([x, -x], 2), np.stack([x, -x], 1), *np.split(x, [1], 1),
            x[1:, 3:0:-2], x[..., :6].reshape(3, 4, 3, 2),
        ],
        X,
    ),
    "padding": (
        lambda x: [
            nn.pad(x, [(0, 1), (2, 0), (1, 1)], relay.const(5.0)), nn.pad(x, [(1, 1)] * 3, pad_mode="edge"),
            nn.mirror_pad(x, [(1, 1)] * 3), nn.dilate(x, (1, 2, 2)),
        ],
        lambda x: [
            np.pad(x, [(0, 1), (2, 0), (1, 1)], constant_values=5), np.pad(x, 1, "edge"),
            np.pad(x, 1, "symmetric"), ref.dilate_python(x, (1, 2, 2)),
        ],
        X,
    ),
    "blocks": (
        lambda x: [
            nn.depth_to_space(x, 2), nn.space_to_depth(x, 2), nn.space_to_batch_nd(x, [2], [(1, 1)]),
            nn.batch_to_space_nd(x, [2], [(0, 1)]),
        ],
        lambda x: [
            ref.depth_to_space_python(x, 2), ref.space_to_depth_python(x, 2),
            ref.space_to_batch_nd_python(x, [2], [1], [1]), ref.batch_to_space_nd_python(x, [2], [0], [1]),
        ],
        noise(2, 4, 2, 6),
    ),
    "creation": (
        lambda x, v: [
            relay.arange(1, 9, 3), relay.eye(2, 3), relay.vector([4, 5], "int8"), relay.zeros((2,)),
            relay.ones((2,), "int8"), relay.full(relay.sum(v), (2,)), relay.shape_of(x), relay.ndarray_size(x),
            relay.meshgrid([v, -v]),
        ],
        lambda x, v: [
            [1, 4, 7], np.eye(2, 3), [4, 5], [0, 0], [1, 1],
            [v.sum()] * 2, x.shape, x.size, *np.meshgrid(v, -v, indexing="ij"),
        ],
        X, V,
    ),
    "gathers": (
        lambda x, i: [
            relay.take(x, i, 1), relay.gather(x, 1, i), relay.adv_index([relay.transpose(x, (1, 0, 2)), i]),
            relay.gather_nd(relay.transpose(x, (1, 0, 2)), relay.expand_dims(i, 0)), relay.unravel_index(i, (2, 2)),
            relay.one_hot(i, relay.const(2.0), relay.const(0.0), 4, -1, "float32"),
        ],
        lambda x, i: [
            x[:, i], np.take_along_axis(x, i, 1), *[x.transpose(1, 0, 2)[i]] * 2, np.unravel_index(i, (2, 2)),
            2 * np.eye(4)[i],
        ],
        X, INDICES,
    ),
    "sequences": (
        lambda x, n: [relay.sequence_mask(x, n, 9, 1), relay.reverse_sequence(x, n)],
        lambda x, n: [ref.sequence_mask(x, n, 9, 1), [x[0, [1, 0, 2, 3]], x[1], x[2, ::-1]]],
        X, np.array([2, 0, 4]),
    ),
    "scatters": (
        lambda v, p: [
            relay.scatter_elements(-v, p, v * v), relay.scatter_nd(-v, relay.expand_dims(p, 0), v, "add"),
            relay.segment_sum(v, p, 4), relay.sparse_to_dense(p, [5], v, 9), relay.invert_permutation(p),
            relay.strided_set(relay.tile(v, [2]), -v, [1], [8], [2]), relay.matrix_set_diag(relay.zeros((4, 4)), v),
        ],
        lambda v, p: [
            put(v, p, v * v), put(v, p, v) - v, put(v, p, v), [*put(v, p, v), 9], p.argsort(),
            put(np.tile(v, 2), slice(1, 8, 2), -v), np.diag(v),
        ],
        V, np.array([2, 0, 3, 1]),
    ),
    "ordering": (
        lambda x, v: [
            -relay.sort(-x), relay.argsort(x, 0), relay.topk(x, 2, 1), relay.cumsum(x * x), relay.cumprod(x, 1),
            relay.searchsorted(relay.sort(v), x),
        ],
        lambda x, v: [
            -np.sort(-x), x.argsort(0), -np.sort(-x, 1)[:, :2], (-x).argsort(1)[:, :2], (x * x).cumsum(), x.cumprod(1),
            np.sort(v).searchsorted(x),
        ],
        X, V,
    ),
    "products": (
        lambda x, w: [
            nn.dense(x, w), nn.matmul(x, w, transpose_b=True), relay.matmul(x, relay.transpose(w)),
            nn.batch_matmul(x, x), relay.tensordot(x, w, ([2], [1])), relay.einsum([x, w], "abk,nk->na"),
        ],
        lambda x, w: [*[x @ w.T] * 3, x @ x.mT, x @ w.T, np.einsum("abk,nk->na", x, w)],
        X, noise(5, 7),
    ),
    "by channel": (
        lambda x, v: [
            nn.bias_add(x, v), nn.prelu(x, v), nn.batch_norm(x, v, -v, v, v * v), nn.layer_norm(x, v, -v, 1),
            nn.rms_norm(x, v, 1), nn.instance_norm(x, v, -v), nn.group_norm(x, v, -v, 2), nn.lrn(x, 3, alpha=0.5),
            nn.l2_normalize(x, 1e-3, [1]),
        ],
        lambda x, v: [
            x + v[:, None], np.where(x < 0, x * v[:, None], x),
            *ref.batch_norm(x, v, -v, v, v * v, 1, 1e-5, True, True),
            ref.layer_norm_python(x, v, -v, 1), ref.rms_norm_python(x, v, 1), ref.instance_norm_python(x, v, -v, 2),
            ref.group_norm_python(x, v, -v, 2, 1, [2]), ref.lrn_python(x, 3, 1, 2, 0.5, 0.75),
            ref.l2_normalize_python(x, 1e-3, 1),
        ],
        X, V,
    ),
    "loss": (nn.nll_loss, lambda *xs: [ref.nll_loss(*xs)], X, INDICES[:, 0], abs(V)),
    "other pooling": (
        lambda x: [nn.lp_pool(x, 2, 1, 1, 0, layout="NCW"), nn.max_pool_with_indices(x, 2, 1, 1, 0, layout="NCW")],
        lambda x: [
            np.hypot(x[..., :-1], x[..., 1:]), np.maximum(x[..., :-1], x[..., 1:]),
            np.arange(x.size).reshape(x.shape)[..., :-1] + (x[..., 1:] > x[..., :-1]),
        ],
        LINE,
    ),
    "upsampling": (
        lambda x, y: [nn.upsampling(x, 2, 1), nn.upsampling3d(y, 2, 1, 1, coordinate_transformation_mode="asymmetric")],
        lambda x, y: [x.repeat(2, 2), y.repeat(2, 2)],
        IMAGE, VOLUME,
    ),
    "sampling": (
        lambda x, grid, boxes, which, matrices: [
            image.grid_sample(x, grid), image.crop_and_resize(x, boxes, which, (2, 5)),
            image.affine_grid(matrices, (2, 5)),
        ],
        lambda x, grid, boxes, which, matrices: [
            ref.grid_sample_python(x, grid), ref.crop_and_resize_python(x, boxes, which, (2, 5), "NCHW"),
            ref.affine_grid_python(matrices, (2, 5)),
        ],
        IMAGE, GRID, BOXES, np.array([2]), noise(1, 2, 3),
    ),
    "deformable": (
        lambda *xs: [nn.deformable_conv2d(*xs), nn.deformable_conv(*xs)],
        lambda *xs: [ref.deformable_conv2d_nchw_python(*xs, 1, 0, 1, 1, 1)] * 2,
        IMAGE, noise(3, 4, 7, 5), noise(2, 4, 1, 2),
    ),
    "gradients": (
        lambda head, x: [
            nn.max_pool2d_grad(head, x, 2, 2), nn.avg_pool2d_grad(head, x, 2, 2),
            nn.conv2d_backward_weight(head, x, 2, kernel_size=2),
        ],
        lambda head, x: [
            *(ref.pool_grad_nchw(x, head, 2, 2, 0, kind, False) for kind in ("max", "avg")),
            ref.conv2d_backward_weight_python(head, x, 2, 2, 0),
        ],
        noise(3, 4, 3, 3), IMAGE,
    ),
    **{
        f"{family.__name__} in {data.ndim - 2}": family(data)
        for family in (pooling, convolutions, resizing)
        for data in (LINE, IMAGE, VOLUME)
    },
}  # fmt: skip
# The sizes to make symbolic, in the cases where sizes take part in the arithmetic.
SYMBOLIC = dict.fromkeys(
    [
        "reductions",
        "like another",
        "attention",
        "rotations",
        "reshapes",
        "reorderings",
        "padding",
        "creation",
        "gathers",
        "ordering",
        "products",
        "by channel",
        "pooling in 2",
        "convolutions in 2",
        "resizing in 2",
    ],
    (3, 7),
)


@pytest.mark.parametrize("name, symbolic", [*((name, ()) for name in CASES), *SYMBOLIC.items()])
def test_against_numpy(name, symbolic):
    operators, reference, *arrays = CASES[name]
    found = run(operators, *arrays, symbolic=symbolic)
    assert_matches(found, list(reference(*arrays)))


def test_the_manual_lists_every_operator():
    library = (Path(__file__).parents[2] / "docs/operators.md").read_text("utf-8").partition("| Family |")[2]
    listed = set(re.findall(r"`([\w.]+)`", library.partition("\n\n")[0]))
    listed |= {re.sub("pool2d$", f"pool{rank}d", name) for name in listed for rank in (1, 3)}
    assert listed == {getattr(each, "name", each.__name__) for each in PUBLIC}


def test_every_operator_has_a_case():
    graphs = [graph(operators, arrays) for operators, _, *arrays in CASES.values()]
    used = {node.op for each in graphs for node in post_order(each.body) if isinstance(node, relay.Call)}
    assert not PUBLIC - used - {relay.det, relay.dft, relay.stft}  # Those are functions that make other calls.


@pytest.mark.parametrize(
    "operator, shape",
    [
        (lambda x, w: nn.conv2d(x, w, channels=8, kernel_size=(3, 1), groups=2), (8, 2, 3, 1)),
        (
            lambda x, w: nn.conv2d(x, w, channels=8, kernel_size=1, data_layout="NHWC", kernel_layout="HWIO"),
            (1, 1, 6, 8),
        ),
        (lambda x, w: nn.conv2d_transpose(x, w, channels=8, kernel_size=2), (4, 8, 2, 2)),
        (lambda x, w: nn.dense(x, w, units=5), (5, 6)),
        (lambda x, w: nn.bias_add(x, w, -2), (7,)),
    ],
)
def test_a_weight_takes_its_shape_from_its_operator(operator, shape):
    x, w = relay.var("x", shape=IMAGE.shape), relay.var("w")
    assert relay.Function([x, w], operator(x, w)).checked_type.arg_types[1].concrete_shape == shape


@pytest.mark.parametrize(
    "operator, message",
    [
        (lambda x: relay.add(x, relay.cast(x, "int32")), "lhs is float32 and rhs is int32"),
        (lambda x: relay.reshape(x, (5, -1, -1)), "One size may be -1"),
        (lambda x: relay.reshape(x, relay.cast(x, "int32")), "`newshape` decides the result's shape"),
        (lambda x: nn.conv1d(x, x, channels=9), "channels is 9"),
        (lambda x: nn.conv1d(x, x, kernel_size=2), "kernel_size is 2"),
        (lambda x: relay.sum(x, 3), "axis 3 is out of range"),
    ],
)
def test_refusals(operator, message):
    with pytest.raises(ProgramError, match=message):
        run(operator, X)


def test_nested_blocks_of_channels():
    data = np.arange(160, dtype="float32").reshape(2, 5, 2, 2, 4)
    expected = data.reshape(2, 5, 2, 2, 2, 2).transpose(0, 1, 4, 2, 3, 5).reshape(2, 10, 2, 2, 2)
    assert_matches(run(lambda x: relay.layout_transform(x, "NCHW4c", "NCHW2c"), data), [expected])


def test_nan_passes_through_relu_and_either_side_of_maximum():
    data = np.array([np.nan, 1, -2], "float32")
    found = run(
        lambda x, zero: [nn.relu(x), relay.maximum(x, zero), relay.maximum(zero, x)], data, np.zeros(3, "float32")
    )
    assert_matches(found, [[np.nan, 1, 0]] * 3)


@pytest.mark.parametrize("symbolic", [(), (0,)])
def test_sums_of_nothing_are_zero(symbolic):
    found = run(lambda a, b: [relay.matmul(a, b), relay.sum(a, 1)], noise(2, 0), noise(0, 3), symbolic=symbolic)
    assert_matches(found, [np.zeros((2, 3)), np.zeros(2)])


def test_folded_and_compiled_rounding_both_go_to_even():
    ties = np.array([0.5, 1.5, 2.5, -2.5], "float32")
    assert_matches(run(lambda x: [relay.round(x), relay.round(relay.const(ties))], ties), [[0, 2, 2, -2]] * 2)


def test_ceil_mode():
    row = np.arange(1, 6, dtype="float32").reshape(1, 1, 1, 5)
    square, averages = run(
        lambda x, y: [
            nn.avg_pool2d(x, 2, 2, padding=1, ceil_mode=True),
            nn.avg_pool2d(y, (1, 2), (1, 2), ceil_mode=True, count_include_pad=True),
        ],
        noise(1, 1, 5, 5),
        row,
    )
    assert square.shape == (1, 1, 3, 3)
    assert averages.ravel().tolist() == [1.5, 3.5, 5]


def test_an_index_beyond_a_table_names_the_operator_and_the_value():
    with pytest.raises(BoundsError, match=r"(?s)take.*99|99.*take"):
        run(lambda table, ids: nn.relu(relay.take(table, ids, 0, mode="raise")), X, np.array([1, 99]))
