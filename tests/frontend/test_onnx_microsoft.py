"""ONNX Runtime's own operators, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.needs import needs_package
from support.onnx_models import assert_agrees, expected, is_one_build, parsed

import tenloom
from tenloom.frontend import UnsupportedError

rng = None


@pytest.fixture(autouse=True)
def seeded():
    global rng
    rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, "float32")


def integers(high, *shape, dtype="int32"):
    return rng.integers(0, high, shape).astype(dtype)


def agrees(inputs, body, *feeds, outputs="y", **weights):
    model = parsed(f"g ({inputs}) => ({outputs}) {{ {body.replace('ms.', 'com.microsoft.')} }}", **weights)
    compiled = assert_agrees(model, *feeds)
    assert is_one_build(compiled)
    return compiled


def test_gelus():
    body = """a = ms.Gelu(x) b = ms.BiasGelu(x, bias) c = ms.FastGelu(x) d = ms.FastGelu(x, bias)
              e = ms.QuickGelu(x) f = ms.QuickGelu <alpha=1.0> (x)"""
    agrees("float[n, 7] x", body, {"x": normal(5, 7) * 3}, outputs="a, b, c, d, e, f", bias=normal(7))


def test_norms():
    body = """a, "", "", s = ms.SkipLayerNormalization <epsilon=0.01> (x, skip, gamma, beta, bias)
              b = ms.SkipLayerNormalization(x, x, gamma)
              c, "", "", t = ms.SkipSimplifiedLayerNormalization(x, skip, gamma, bias)
              d, r = SimplifiedLayerNormalization <epsilon=0.1> (x, gamma)"""
    feed, weights = (
        {"x": normal(2, 5, 7), "skip": normal(1, 5, 7)},
        {name: normal(7) for name in ("gamma", "beta", "bias")},
    )
    agrees("float[b, n, 7] x, float[1, n, 7] skip", body, feed, outputs="a, s, b, c, t, d, r", **weights)


def test_embeddings():
    body = """y, count, total = ms.EmbedLayerNormalization(ids, kinds, words, places, segments, gamma, beta, mask)
              z, none = ms.EmbedLayerNormalization(ids, "", words, places, "", gamma, beta, "", ids)"""
    feed = {"ids": integers(9, 3, 5), "kinds": integers(2, 3, 5), "mask": np.tri(3, 5, 1, "int32")}
    tables = {"words": normal(9, 6), "places": normal(9, 6), "segments": normal(2, 6)}
    declared, outputs = ", ".join(f"int32[b, n] {name}" for name in feed), "y, count, total, z, none"
    agrees(declared, body, feed, outputs=outputs, gamma=normal(6), beta=normal(6), **tables)


def test_quantized_embeddings():
    body = """y, count = ms.QEmbedLayerNormalization(ids, ids, words, places, places, gamma, gamma, mask,
              a, b, a, b, a, zero, middle, zero, middle, middle)"""
    feed = {"ids": integers(9, 3, 5), "mask": np.tri(3, 5, 1, "int32")}
    weights = {name: integers(256, 9, 6, dtype="uint8") for name in ("words", "places")}
    weights |= {"a": np.float32(0.02), "b": np.float32(0.01), "zero": np.uint8(0), "middle": np.uint8(120)}
    gamma = integers(256, 6, dtype="uint8")
    agrees("int32[m, n] ids, int32[m, n] mask", body, feed, outputs="y, count", gamma=gamma, **weights)


def test_fused_products_and_convolutions():
    body = """a = ms.FusedMatMul <alpha=0.5, transA=1> (x, x)
              b = ms.FusedMatMul <transBatchA=1, transBatchB=1, transB=1> (x, x)
              m = Flatten(x)
              c = ms.FusedGemm <activation="LeakyRelu", activation_alpha=0.3, transB=1, alpha=0.25> (m, m)
              d = ms.FusedConv <activation="Clip", activation_params=[-1.0, 2.0], pads=[1, 1, 1, 1]> (x, w, bias, x)
              e = ms.FusedConv <activation="HardSigmoid", activation_params=[0.2, 0.4]> (x, w)"""
    feed = {"x": normal(2, 3, 4, 5)}
    agrees("float[n, 3, 4, 5] x", body, feed, outputs="a, b, c, d, e", w=normal(3, 3, 3, 3), bias=normal(3))


@pytest.mark.parametrize(
    "bits, depth, units, block, zeros",
    [
        (4, 96, 70, 32, None),
        (4, 75, 9, 16, "packed"),
        (4, 64, 130, 64, "float"),
        (8, 40, 65, 16, "packed"),
        (2, 80, 8, 16, "packed"),
    ],
)
def test_packed_matmul(bits, depth, units, block, zeros):
    blocks = -(-depth // block)
    points = integers(256, units, -(-blocks * bits // 8), dtype="uint8") if zeros == "packed" else normal(units, blocks)
    weights = {"w": integers(256, units, blocks, block * bits // 8, dtype="uint8"), "bias": normal(units)}
    weights |= {"s": normal(units, blocks) / 2**bits} | ({"z": points} if zeros else {})
    given = "z" if zeros else '""'
    body = f'y = ms.MatMulNBits <K={depth}, N={units}, bits={bits}, block_size={block}> (x, w, s, {given}, "", bias)'
    agrees(f"float[b, n, {depth}] x", body, {"x": normal(1, 1, depth)}, {"x": normal(2, 19, depth)}, **weights)


def test_packed_weights_stay_packed(tmp_path):
    body = """x = ms.GatherBlockQuantized <block_size=32> (table, ids, s)
              y = ms.MatMulNBits <K=512, N=1024, bits=4, block_size=32> (x, w, s)"""
    weights = {"w": integers(256, 1024, 16, 16, dtype="uint8"), "table": integers(8, 1024, 512, dtype=ml_dtypes.int4)}
    agrees("int32[n] ids", body, {"ids": integers(1024, 3)}, s=normal(1024, 16) / 50, **weights).save(
        tmp_path / "q.tlm"
    )
    assert (tmp_path / "q.tlm").stat().st_size < 2 * 1024 * 512 * 0.8


@pytest.mark.parametrize("dtype, gather, quantize", [("int4", 0, 2), ("uint4", 1, 1), ("int4", 2, 0), ("uint4", 0, 1)])
def test_gathered_nibbles(dtype, gather, quantize):
    shape, narrow = [17, 35, 19], getattr(ml_dtypes, dtype)
    blocks = [-(-size // 16) if axis == quantize else size for axis, size in enumerate(shape)]
    call = f"ms.GatherBlockQuantized <block_size=16, gather_axis={gather}, quantize_axis={quantize}>"
    weights = {
        "w": integers(16, *shape).astype(narrow),
        "s": normal(*blocks),
        "z": integers(16, *blocks).astype(narrow),
    }
    feed = {"ids": np.array([[0, 16, -1], [-17, 99, -99]])}
    agrees("int64[b, n] ids", f"y = {call} (w, ids, s, z) u = {call} (w, ids, s)", feed, outputs="y, u", **weights)


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gathered_bytes(bits):
    call = f"ms.GatherBlockQuantized <block_size=16, bits={bits}>"
    weights = {"w": integers(256, 9, 6 * bits, dtype="uint8"), "z": integers(256, 9, -(-3 * bits // 8), dtype="uint8")}
    body, feed = f"y = {call} (w, ids, s, z) u = {call} (w, ids, s)", {"ids": integers(9, 4)}
    agrees("int32[n] ids", body, feed, outputs="y, u", s=normal(9, 3), **weights)


def test_rotary_embeddings():
    body = """a = ms.RotaryEmbedding(x, at, cos, sin)
              b = ms.RotaryEmbedding <interleaved=1, rotary_embedding_dim=8, num_heads=2> (x, first, cos, sin)
              c = ms.RotaryEmbedding <rotary_embedding_dim=8, num_heads=3> (heads, at, cos, sin)"""
    feed = {
        "x": normal(2, 5, 24),
        "heads": normal(2, 3, 5, 10),
        "at": integers(9, 2, 5, dtype="int64"),
        "first": np.array([3]),
    }
    declared = "float[b, n, 24] x, float[b, 3, n, 10] heads, int64[b, n] at, int64[1] first"
    agrees(declared, body, feed, outputs="a, b, c", cos=normal(9, 4), sin=normal(9, 4))


@pytest.mark.parametrize(
    "shape, mask",
    [
        ("3", [7, 2, 0]),
        ("6", [7, 5, 4, 0, 2, 3]),
        ("b, t", np.tri(3, 7, 2)),
        ("b, n, t", np.indices((3, 4, 7)).sum(0) % 3 > 0),
    ],
)
def test_attention_with_each_kind_of_mask(shape, mask):
    body = "y, present = ms.Attention <num_heads=2, unidirectional=1, mask_filter_value=-5.0> (x, w, c, mask, past)"
    batch = 3 if shape.isdigit() else "b"
    declared = f"float[{batch}, n, 5] x, int32[{shape}] mask, float[2, {batch}, 2, p, 4] past"
    feed = {"x": normal(3, 4, 5), "mask": np.array(mask, "int32"), "past": normal(2, 3, 2, 3, 4)}
    agrees(declared, body, feed, outputs="y, present", w=normal(5, 24), c=normal(24))


def test_attention_with_wider_values_and_a_bias():
    body = 'y = ms.Attention <num_heads=2, qkv_hidden_sizes=[4, 4, 10], scale=0.3> (x, w, bias, "", "", extra)'
    feeds = [{"x": normal(2, n, 5), "extra": normal(1, 2, n, n)} for n in (1, 70)]
    agrees("float[b, n, 5] x, float[1, 2, n, n] extra", body, *feeds, w=normal(5, 18), bias=normal(18))


def test_quantized_attention():
    body = "y = ms.QAttention <num_heads=2> (x, w, bias, x_scale, scale, mask, x_zero)"
    feed = {"x": integers(256, 2, 5, 8, dtype="uint8"), "mask": np.array([5, 3], "int32")}
    weights = {"w": integers(100, 8, 24, dtype="int8") - 50, "x_scale": np.float32(0.01), "x_zero": np.uint8(120)}
    agrees("uint8[b, n, 8] x, int32[b] mask", body, feed, bias=normal(24), scale=abs(normal(24)) / 90, **weights)


def test_multi_head_attention():
    body = """y, keys, values = ms.MultiHeadAttention <num_heads=2, unidirectional=1> (q, q, v, bias, m, "", old, old)
              cross = ms.MultiHeadAttention <num_heads=2> (q, keys, values, bias, "", extra)
              flat = Concat <axis=1> (q, v)
              lone = ms.MultiHeadAttention <num_heads=2, unidirectional=1> (q, flat, flat)"""
    declared = "float[b, n, 8] q, float[b, n, 8] v, int32[b, t] m, float[b, 2, p, 4] old, float[b, 1, n, t] extra"
    feeds = [
        {"q": normal(b, n, 8), "v": normal(b, n, 8), "old": normal(b, 2, p, 4), "extra": normal(b, 1, n, n + p)}
        | {"m": np.tri(b, n + p, p + 1, "int32")}
        for b, n, p in [(2, 5, 0), (1, 1, 6), (3, 4, 3)]
    ]
    agrees(declared, body, *feeds, outputs="y, keys, values, cross, lone", bias=normal(24))


def test_packed_inputs_of_multi_head_attention():
    """ONNX Runtime has these only on GPUs."""
    x, call = normal(2, 5, 3, 3, 4), "y = com.microsoft.MultiHeadAttention <num_heads=3>"
    q, k, v = (x[:, :, :, n].reshape(2, 5, 12) for n in range(3))
    (plain,) = expected(parsed(f"g () => (y) {{ {call} (q, k, v) }}", q=q, k=k, v=v), {})
    for arguments, given in [("x", x), ("q, x", x[:, :, :, 1:])]:
        model = parsed(f"g (float[b, n, 3, {given.shape[3]}, 4] x) => (y) {{ {call} ({arguments}) }}", q=q)
        np.testing.assert_allclose(tenloom.compile(model).run({"x": given})[0], plain, 1e-4, 1e-5)


def decoder_step(options, rest, packed=False):
    """Lengths come from a mask, as in published decoders."""
    qkv = 'qkv, "", ""' if packed else "q, k, v"
    return f"""counts = ReduceSum <keepdims=0> (mask, one) last = Sub(counts, one) lasts = Cast <to=6> (last)
        length = Shape <start=1> (mask) total = Cast <to=6> (length) q, k, v = Split <axis=2> (qkv, widths)
        y, keys, values = ms.GroupQueryAttention <num_heads=4, kv_num_heads=2{options}> (
            {qkv}, old_keys, old_values, lasts, total{rest})"""


@pytest.mark.parametrize(
    "options, rest, packed",
    [
        ("", "", False),
        (", do_rotary=1, local_window_size=3, softcap=2.0, smooth_softmax=1", ", cos, sin", True),
        (", do_rotary=1, rotary_interleaved=1, scale=0.4", ", cos, sin, at, extra, sinks", False),
        (", causal=0", "", False),
    ],
)
def test_group_query_attention(options, rest, packed):
    def feed(count, past, *lengths):
        batch, total = len(lengths), max(lengths)
        caches = {name: normal(batch, 2, past, 16) for name in ("old_keys", "old_values")}
        at = np.maximum(np.array(lengths) - count, 0)[:, None] + np.arange(count) + 2
        mask = (np.arange(total) < np.array(lengths)[:, None]).astype("int64")
        return {"qkv": normal(batch, count, 128), "mask": mask, "at": at, "extra": normal(1, 4, count, total), **caches}

    declared = """float[b, n, 128] qkv, int64[b, t] mask, int64[b, n] at, float[1, 4, n, t] extra,
        float[b, 2, p, 16] old_keys, float[b, 2, p, 16] old_values"""
    # A prompt, a token, more prompt, rows of different lengths, and a cache with spare room.
    feeds = [feed(5, 0, 5, 5), feed(1, 6, 7), feed(3, 4, 7), feed(1, 6, 7, 3), feed(1, 12, 5, 2), feed(60, 0, 60)]
    weights = {"one": np.array([1]), "widths": np.array([64, 32, 32]), "sinks": normal(4)}
    body, tables = decoder_step(options, rest, packed), {"cos": np.cos(angles := normal(70, 8)), "sin": np.sin(angles)}
    model = agrees(declared, body, *feeds, outputs="y, keys, values", **weights, **tables)
    with pytest.raises(tenloom.BoundsError, match="does not fit the cache"):
        model.run(feed(1, 2, 7))
    with pytest.raises(tenloom.BoundsError):
        model.run(feed(1, 6, 7, 0))


@pytest.mark.parametrize("room", [0, 90])
def test_group_query_attention_keeps_its_cache_in_place(room):
    text = f"""g (float[b, n, 128] qkv, int64[b, t] mask, float[b, 2, p, 16] old_keys, float[b, 2, p, 16] old_values)
        => (y, keys, values) {{ {decoder_step("", "", True)} }}"""
    network = parsed(text.replace("ms.", "com.microsoft."), one=np.array([1]), widths=np.array([64, 32, 32]))
    model = tenloom.compile(network, state={"old_keys": "keys", "old_values": "values"})
    state = {name: np.zeros((2, 2, room, 16), "f") for name in ("old_keys", "old_values")}
    session = model.session(state)
    for count, *lengths in ((5, 5, 2), (1, 6, 3), (1, 7, 4), *((1, 8 + more, 5 + more) for more in range(75))):
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype("int64")
        inputs = {"qkv": normal(2, count, 128) * np.float32(np.cos(lengths[0])), "mask": mask}
        y, state["old_keys"], state["old_values"] = expected(network, inputs | state)
        np.testing.assert_allclose(session.run(inputs)[0][:, :2], y[:, :2], atol=1e-5)
        for name, array in session.state.items():
            np.testing.assert_allclose(array, state[name], atol=1e-6, strict=True)
    assert all("first" in layer.result for layer in model._layers if "nn.extend_cache" in layer.operators)


def encoder():
    """BERT's embeddings and feed-forward layer."""
    nodes = """words = Gather(word_table, ids) count = Shape <start=1> (ids)
        places = Slice(place_table, zero, count) summed = Add(words, places)
        x = LayerNormalization <axis=-1> (summed, gamma, beta)
        a = MatMul(x, w1) b = Add(a, b1) c = Div(b, root) d = Erf(c) e = Add(d, one) f = Mul(b, e) g = Mul(f, half)
        h = MatMul(g, w2) i = Add(h, b2) j = Add(i, x) y = LayerNormalization <axis=-1> (j, gamma, beta)"""
    weights = {"word_table": normal(50, 64), "place_table": normal(20, 64), "w1": normal(64, 96) / 8}
    weights |= {"w2": normal(96, 64) / 8, "b1": normal(96), **{name: normal(64) for name in ("b2", "gamma", "beta")}}
    numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5), "zero": np.array([0])}
    return parsed(f"g (int64[m, n] ids) => (float[m, n, 64] y) {{ {nodes} }}", 17, **weights, **numbers)


def test_a_model_saved_by_the_optimizer(tmp_path):
    runtime = needs_package("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    runtime.InferenceSession(encoder().SerializeToString(), options)
    model = onnx.load(tmp_path / "optimized.onnx")
    assert "BiasGelu" in {node.op_type for node in model.graph.node}
    assert_agrees(model, {"ids": integers(50, 2, 7, dtype="int64")})


@pytest.mark.parametrize(
    "call, message",
    [
        ("Attention <num_heads=1, do_rotary=1> (x, w)", "do_rotary"),
        ("Attention <num_heads=1, speed=1> (x, w)", "speed"),
        ('MatMulNBits <K=4, N=4, block_size=16> (x, w, w, "", w)', "g_idx"),
        ("MatMulNBits <K=4, N=4, block_size=16, bits=3> (x, w, w)", "bits is 3"),
        (
            'GroupQueryAttention <num_heads=1, kv_num_heads=1, kv_cache_bit_width=4> (x, x, x, "", "", w, w)',
            "bit_width",
        ),
        ('FusedGemm <activation="ScaledTanh"> (w, w)', "ScaledTanh"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(call, message):
    with pytest.raises(UnsupportedError, match=message):
        tenloom.compile(parsed(f"g (float[1, 2, 4] x) => (y) {{ y = com.microsoft.{call} }}", w=normal(4, 12)))
