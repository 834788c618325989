"""Shapes that depend on data, each in one saved build, against ONNX Runtime."""

import numpy as np
import pytest
from support.onnx_models import assert_agrees, assert_saved_agrees, normal, parsed

import tenloom
from tenloom import ArgumentError, TargetError

F = np.float32


def ints(*values):
    return np.array(values, np.int64)


def test_nonzero_and_all_that_is_computed_from_it(tmp_path):
    network = parsed(
        """g (float[n, 7] x) => (y, at, other) { big = Greater(x, zero)  at = NonZero(big)  t = Transpose(at)
            kept = GatherND(x, t)  e = Exp(kept)  y = ScatterND(x, t, e)  other = NonZero(x) }""",
        zero=F(0),
    )
    hard = np.resize(F([0, -0.0, np.nan, 1e-40]), (3, 7))
    assert_saved_agrees(
        network, tmp_path, *({"x": x} for x in (normal(9, 7), normal(3000, 7), -np.ones((2, 7), F), hard))
    )


def test_two_counts_broadcast_when_one_of_them_is_one(tmp_path):
    network = parsed("g (float[n] a, float[m] b) => (y) { p = NonZero(a)  q = NonZero(b)  y = Add(p, q) }")
    cases = ([1, 0, 1], [0, 1, 1, 0]), ([0, 1], [1, 1, 1]), ([1, 1], [0, 0, 1]), ([1], [0])
    model = assert_saved_agrees(network, tmp_path, *({"a": F(a), "b": F(b)} for a, b in cases))
    with pytest.raises(ArgumentError, match=r"Add 'y' needs .* to broadcast .* is 2 and .* is 3"):
        model.run({"a": F([1, 1]), "b": F([1, 1, 1])})


@pytest.mark.parametrize("attributes", ["", "<sorted=0>", "<axis=0>", "<axis=-1, sorted=0>"])
def test_unique(attributes, tmp_path):
    network = parsed(
        f"g (float[n, m] x) => (y, first, inverse, counts) {{ y, first, inverse, counts = Unique {attributes} (x) }}"
    )
    draws = (np.random.default_rng(n).integers(0, 2 + m % 3, (n, m)).astype(F) for n, m in ((1, 1), (40, 3), (2, 50)))
    assert_saved_agrees(network, tmp_path, *({"x": x} for x in draws))


@pytest.mark.parametrize("attributes", ["", "<axis=1>"])
def test_compress(attributes, tmp_path):
    network = parsed(f"g (float[2, n] x, bool[k] c) => (y) {{ y = Compress {attributes} (x, c) }}")
    assert_saved_agrees(network, tmp_path, *({"x": normal(2, 9), "c": normal(k) > 0} for k in (1, 5, 9, 30)))


@pytest.mark.parametrize("centers", [0, 1])
def test_non_max_suppression(centers, tmp_path):
    network = parsed(
        f"""g (float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] overlap, float[1] least) => (y) {{
            y = NonMaxSuppression <center_point_box={centers}> (boxes, scores, most, overlap, least) }}"""
    )
    cases = (
        (1, 1, 1, 5, 0.5, -9),
        (2, 3, 400, 2**62, 0.3, 0.5),
        (1, 2, 90, 4, 0.0, 0),
        (1, 2, 9, 0, 0.5, 0),
        (1, 1, 9, 5, 0.5, 99),
    )
    inputs = [
        {
            "boxes": abs(normal(b, n, 4)),
            "scores": normal(b, c, n).round(1),
            "most": ints(most),
            "overlap": F([overlap]),
            "least": F([least]),
        }
        for b, c, n, most, overlap, least in cases
    ]
    assert_saved_agrees(network, tmp_path, *inputs)


X = normal(4, 6)
COMPUTED = {
    "Reshape(x, a)": ("int64[3] a", [[ints(2, 3, 4)], [ints(0, -1, 2)], [ints(-1, 1, 1)]]),
    "Expand(x, a)": ("int64[3] a", [[ints(2, 1, 1)], [ints(0, 4, 6)], [ints(1, 1, 6)]]),
    "Tile(x, a)": ("int64[2] a", [[ints(2, 3)], [ints(1, 0)]]),
    "ConstantOfShape(a)": ("int64[2] a", [[ints(2, 3)], [ints(0, 5)]]),
    "Pad(x, a)": ("int64[4] a", [[ints(1, 2, 0, 3)], [ints(-1, 0, 2, -4)]]),
    'Pad <mode="reflect"> (x, a)': ("int64[4] a", [[ints(1, 2, 0, 3)], [ints(0, 0, 0, 0)]]),
    "Slice(x, a, b)": ("int64[2] a, int64[2] b", [[ints(1, -4), ints(3, 2**63 - 1)], [ints(9, -99), ints(2, -1)]]),
    "Slice(x, a, b, one, c)": (
        "int64[1] a, int64[1] b, int64[1] c",
        [[ints(a), ints(b), ints(c)] for a, b, c in ((0, 9, 2), (-1, -(2**63), -1), (4, 0, -3), (2, 2, 1))],
    ),
    "Range(a, b, c)": (
        "int64 a, int64 b, int64 c",
        [list(map(np.array, each)) for each in ((0, 5, 1), (9, -3, -4), (3, 3, 1), (2**60, 2**60 + 3, 2))],
    ),
    "Range(a, b, c) ": (
        "float a, float b, float c",
        [list(map(np.array, F(each))) for each in ((0, 7, 0.7), (1, 0, 1), (2, -1, -0.5))],
    ),
    "OneHot(one, a, pair)": ("int64 a", [[np.array(3)], [np.array(1)]]),
    'Resize <mode="linear"> (x, , , a)': ("int64[2] a", [[ints(4, 13)], [ints(2, 3)]]),
    'Resize <mode="linear"> (x, , a)': ("float[2] a", [[F([1, 2.5])], [F([0.6, 1.37])]]),
    'Resize <nearest_mode="floor", coordinate_transformation_mode="asymmetric"> (x, , a)': (
        "float[2] a",
        [[F([3, 1.2])], [F([0.75, 0.6])]],
    ),
}


@pytest.mark.parametrize("call", COMPUTED)
def test_arguments_that_decide_a_shape_may_be_computed(call, tmp_path):
    declared, cases = COMPUTED[call]
    network = parsed(f"g (float[4, n] x, {declared}) => (y) {{ y = {call} }}", one=ints(1), pair=F([2, 5]))
    assert_saved_agrees(network, tmp_path, *({"x": X, **dict(zip("abc", case, strict=False))} for case in cases))


def test_top_k_and_split_by_computed_counts(tmp_path):
    network = parsed(
        "g (float[4, n] x, int64[1] k, int64[2] s) => (v, i, a, b) { v, i = TopK(x, k)  a, b = Split <axis=1> (x, s) }"
    )
    assert_saved_agrees(network, tmp_path, *({"x": X, "k": ints(k), "s": ints(k, 6 - k)} for k in (0, 1, 6)))


def test_what_is_known_of_a_computed_shape_stays_known():
    network = parsed(
        """g (float[n] x) => (y) { total = ReduceSum(x)  rows = Cast <to=7> (total)  s = Concat <axis=0> (rows, three)
            y = Expand(w, s) }""",
        three=ints(3), w=normal(3),
    )  # fmt: skip
    assert assert_agrees(network, {"x": F([2, 3])}).outputs[0].shape[1] == 3


def test_a_symbolic_size_is_scaled_as_floats_round(tmp_path):
    network = parsed('g (float[1, n] x) => (y) { y = Resize <mode="linear"> (x, , s) }', s=F([1, 1 / 300]))
    assert_saved_agrees(network, tmp_path, *({"x": normal(1, n)} for n in (300, 899, 900, 3000)))


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        ((2**62, 1), ArgumentError, f"ConstantOfShape 'y' is given the size {2**62}"),
        ((-3, 1), ArgumentError, "is given the size -3"),
        ((2**35, 2**35), ArgumentError, "too large"),
        ((2**25, 2**25), MemoryError, r"no memory for float32\[.*\], the result of y"),
    ],
)
def test_an_absurd_size_is_refused_and_the_model_goes_on(shape, error, message):
    model = tenloom.compile(parsed("g (int64[2] s) => (y) { y = ConstantOfShape(s) }"))
    with pytest.raises(error, match=message):
        model.run({"s": ints(*shape)})
    assert model.run({"s": ints(1, 2)})[0].tolist() == [[0, 0]]


def test_plain_c_refuses_by_name():
    with pytest.raises(TargetError, match="NonZero 'y': a shape that depends on data is not supported"):
        tenloom.compile(parsed("g (float[4, 6] x) => (y) { y = NonZero(x) }"), target="c")


RANDOM = """g (float[n] x) => (u, v, w, coin, pick) { u = RandomUniformLike <low=-1.0, high=3.0> (x)
    v = RandomNormalLike <mean=2.0, scale=0.5> (x)  w = RandomNormalLike <dtype=11> (x)  coin = Bernoulli(x)
    pick = Multinomial <sample_size=40000> (logits) }"""


def test_random_operators_have_their_distributions():
    model = tenloom.compile(parsed(RANDOM, logits=np.log(F([[0.1, 0.6, 0.3]]))), seed=1)
    u, v, w, coin, pick = model.run({"x": np.full(40_000, 0.2, F)})
    assert -1 <= u.min() < -0.99 < 2.99 < u.max() <= 3
    moments = [u.mean(), u.std(), v.mean(), v.std(), w.mean(), w.std(), (abs(w) > 2).mean(), coin.mean()]
    np.testing.assert_allclose(moments, [1, 4 / 12**0.5, 2, 0.5, 0, 1, 0.0455, 0.2], atol=0.02)
    np.testing.assert_allclose(np.bincount(pick[0]) / pick.size, [0.1, 0.6, 0.3], atol=0.01)
    assert abs(np.corrcoef([u, v, w, np.roll(w, 1)]) - np.eye(4)).max() < 0.02


def test_a_seed_repeats_a_session_and_each_run_and_trip_differs(tmp_path):
    network = parsed(
        """g () => (y) { y = Loop(three, "") <body = b (int64 i, bool c) => (bool d, float[] r) {
            d = Identity(c)  r = RandomUniform <shape=[50]> () }> }""",
        three=np.int64(3),
    )

    def two_runs(runner):
        return np.concatenate([*runner.run({}), *runner.run({})])

    model = tenloom.compile(network, seed=7)
    model.save(tmp_path / "net.tlm")
    first = two_runs(model)
    assert len(np.unique(first, axis=0)) == 6
    for same in (model.session(), tenloom.load(tmp_path / "net.tlm"), tenloom.compile(network, seed=7, target="c")):
        np.testing.assert_array_equal(two_runs(same), first)
    unseeded = tenloom.compile(network)
    others = [two_runs(each) for each in (tenloom.compile(network, seed=8), unseeded, unseeded.session())]
    assert len(np.unique(np.concatenate([first, *others]), axis=0)) == 24


def test_an_empty_tensor_is_split_by_lengths_from_data():
    model = parsed("net (float[0] x, int64[2] lengths) => (float[m] a, float[n] b) { a, b = Split(x, lengths) }")
    assert_agrees(model, {"x": np.float32([]), "lengths": np.int64([0, 0])})
