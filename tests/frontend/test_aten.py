"""ATen graphs, against eager PyTorch. Each case has many results, so that one build checks them all."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._functorch.aot_autograd import aot_export_module

import tenloom
from tenloom.frontend.pytorch.aten import decompositions, from_aten, unsupported
from tenloom.frontend.pytorch.aten.tensors import to_numpy, to_torch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
HARD = torch.tensor([0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 7.0, 0.7, 1e30, math.inf, -math.inf, math.nan])


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def graph_of(function, *examples):
    module = type("Custom", (torch.nn.Module,), {"forward": lambda self, *args: tuple(function(*args))})()
    with torch.no_grad():
        return aot_export_module(module, examples, trace_joint=False, decompositions=decompositions())[0]


def run(model, *inputs):
    return [
        to_torch(each) for each in model.run({x.name: to_numpy(y) for x, y in zip(model.inputs, inputs, strict=True)})
    ]


def assert_agrees(function, *inputs, **tolerance):
    graph = graph_of(function, *inputs)
    assert not any(map(unsupported, graph.graph.nodes))
    torch.testing.assert_close(
        run(tenloom.compile(from_aten(graph)), *inputs), list(function(*inputs)), equal_nan=True, **tolerance
    )


def test_arithmetic_on_hard_values():
    def function(a, b):
        yield from (a % b, a // b, torch.fmod(a, b), torch.div(a, b, rounding_mode="trunc"), a % -0.3, a**b, a**0.5)
        yield from (a.sign(), a.maximum(b), a.clamp(min=0), a.clamp(b, b + 1), 1 - a, a.max(0)[1], a.sort(0)[0])

    assert_agrees(function, HARD[:, None], HARD)


def test_type_promotion():
    def function(i, u, h, flag, s):
        yield from (
            i / 2,
            i * 0.5,
            u + i,
            u - 7,
            u == 200,
            h * 0.1,
            h + 0.1,
            h * s,
            i + h,
            h == 0.1,
            flag + flag,
            i // -2,
        )
        yield from (
            i % -3,
            flag.sum(),
            u.cumsum(0),
            flag * 2,
            torch.where(flag, u, 0.5),
            i.sqrt(),
            ~flag,
            i << 2,
            i & u,
        )

    halves = torch.tensor([0.1, 1000.3, -3.7]).bfloat16()
    inputs = torch.tensor([-7, 0, 9]), torch.tensor([3, 200, 255], dtype=torch.uint8), halves, halves > 0, normal()
    assert_agrees(function, *inputs)


def test_ranges_slices_and_empty_tensors():
    def function(x):
        y = x.clone()
        y[1::2, -2] = 5
        yield from (torch.arange(0, 7, 0.7) + x[0, 0], torch.arange(5, -4, -2) * x[0, 0], x[-9:3, 1::2], x[7:], y)
        yield from (x[:0].sum(0), torch.cat([x[:0], x]), x[:, :0] @ x[:0], x.flip(1), x.roll(2, 1), x.unfold(1, 3, 2))
        yield from (
            *x.chunk(3, 1),
            x.diagonal(1),
            x.triu(1),
            F.pad(x, (2, -1), value=3),
            F.pad(x[None], (2, 1), "reflect"),
        )
        yield from (x.t().as_strided((2, 3), (3, 2), 1), x.repeat(2, 1, 2), x.var(1), x.topk(2)[1], x.norm(dim=0))

    assert_agrees(function, normal(5, 7))


def test_indexing():
    def function(x, i):
        places, y, z = i.abs(), x.clone(), x.clone()
        y[:, i] = x[:, :3] * 2
        z[x > 0] = 0
        yield from (
            x[i],
            x[i, :, i],
            x[:, i[:, None], i],
            y,
            z,
            x.index_add(1, places, x[:, :3]),
            F.embedding(places, x[0]),
        )
        yield from (
            x.gather(2, places.expand(2, 2, 3)),
            x.scatter(1, places.expand(1, 1, 3), 9.0),
            F.one_hot(places, 5),
        )

    assert_agrees(function, normal(4, 5, 6), torch.tensor([-1, 0, 2]))


@pytest.mark.parametrize(
    "function, index",
    [(lambda x, i: x[i], -4), (lambda x, i: x.gather(0, i), -1), (lambda x, i: x.index_select(0, i), -1)],
)
def test_an_index_out_of_range_is_an_error(function, index):
    model = tenloom.compile(from_aten(graph_of(lambda *args: [function(*args)], normal(3), torch.tensor([0]))))
    with pytest.raises(tenloom.BoundsError):
        run(model, normal(3), torch.tensor([index]))


def test_convolutions_pools_and_resizing():
    def function(x, w, b):
        yield from (
            F.conv2d(x, w, b, 2, 1, groups=2),
            F.conv_transpose2d(x, w, None, 2, 1, 1),
            F.conv1d(x[:, :2, 0], w[:, :, 0]),
        )
        yield from (*F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), F.avg_pool2d(x, 3, 2, 1))
        yield from (F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (4, 3)), F.pixel_shuffle(x, 2))
        yield from (
            F.interpolate(x, scale_factor=2),
            F.interpolate(x, (13, 5)),
            F.interpolate(x, None, 1.7, "bilinear"),
        )
        yield from (F.interpolate(x, (5, 8), mode="bicubic", align_corners=True), F.batch_norm(x, b, b.abs(), b, b))
        yield from (F.group_norm(x, 2, b), F.instance_norm(x, weight=b, bias=b), F.layer_norm(x, (9, 11)))

    assert_agrees(function, normal(2, 4, 9, 11), normal(4, 2, 3, 3), normal(4), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention(dtype):
    def function(q, k, keep, w):
        attend = F.scaled_dot_product_attention
        yield from (attend(q, k, k, keep, enable_gqa=True), attend(q, q, q, is_causal=True), attend(q[0], q[1], q[1]))
        yield from (F.gelu(F.linear(q, w, w[0])), (q @ q.mT).softmax(-1))

    keep = normal(2, 1, 5, 7) > 0
    keep[1, :, 3:] = False
    q, k, w = (normal(*shape).to(dtype) for shape in ((2, 4, 5, 8), (2, 2, 7, 8), (8, 8)))
    assert_agrees(function, q, k, keep, w, **({"atol": 0.02, "rtol": 0.02} if dtype == torch.bfloat16 else {}))


def test_symbolic_sizes_and_numbers():
    def function(x, w, count):
        rows = x.shape[0]
        y = (x @ w)[1:].reshape(-1) / math.sqrt(4) + torch.arange(4 * rows - 4) / rows**0.5
        return y, x[-2:] * count, torch.ones(count, rows), rows + 1

    trace = torch.fx.experimental.proxy_tensor.make_fx(function, decompositions(), "symbolic")
    w = normal(4, 4)
    torch._dynamo.mark_static(x := normal(5, 4), 1)
    graph = trace(x, w, 7)
    model = tenloom.compile(from_aten(graph))
    for rows, count in ((5, 7), (9, 2)):
        inputs = normal(rows, 4), w, torch.tensor(count)
        torch.testing.assert_close(run(model, *inputs), list(map(torch.as_tensor, function(*inputs[:2], count))))


def test_what_is_not_supported_is_named():
    graph = graph_of(lambda x: [torch.lgamma(x), torch.rand_like(x), torch.fft.fft(x)], normal(4))
    reasons = {str(node.target): why for node in graph.graph.nodes if (why := unsupported(node))}
    assert reasons["aten.lgamma.default"] == "this operator is not supported"
    assert any("generator" in why for why in reasons.values())
    assert any("complex64" in why for why in reasons.values())
    with pytest.raises(tenloom.frontend.UnsupportedError, match=r"aten\.lgamma"):
        from_aten(graph)


def test_a_histogram_leaves_out_what_is_beyond_its_range():
    assert_agrees(lambda x: [torch.histc(x, 7, -1, 1), torch.histc(x, 3, 0, 7)], torch.cat([HARD, normal(99)]))


def test_distances_decimals_and_divisors():
    def function(a, b):
        yield from (torch.cdist(a, b, p) for p in (0, 0.5, 1, 2, math.inf))
        yield from (a.round(decimals=2), (a * 1000).round(decimals=-2), F.avg_pool2d(a, 3, 2, 1, divisor_override=2))

    assert_agrees(function, normal(2, 7, 5), normal(3, 5))
