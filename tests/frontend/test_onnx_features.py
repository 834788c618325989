"""The operators of classical machine learning, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from support.onnx_models import assert_agrees, normal, parsed

import tenloom


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams_of_any_length(mode):
    text = f"""g (int64[b, n] x) => (y) {{ y = TfIdfVectorizer <mode="{mode}", min_gram_length=1, max_gram_length=3,
        max_skip_count=1, ngram_counts=[0, 2, 8], pool_int64s=[2, 0, 1, 2, 2, 1, 0, 0, 1, 2, 0, 1, 2, 2],
        ngram_indexes=[6, 1, 2, 0, 4, 5, 3], weights=[0.5, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0]> (x) }}"""
    assert_agrees(parsed(text), *({"x": np.random.default_rng(n).integers(0, 4, (3, n))} for n in (1, 4, 90)))


def test_labels_are_looked_up():
    text = """g (float[n] x) => (y) {
        y = ai.onnx.ml.LabelEncoder <keys_floats=[3.0, -1.0, nan], values_int64s=[7, 8, 9], default_int64=5> (x) }"""
    assert_agrees(parsed(text), {"x": np.array([3, 4, -1, np.nan, -7, np.inf], "float32")})


@pytest.mark.parametrize("aggregate", range(4))
def test_a_forest(aggregate):
    rng, trees = np.random.default_rng(aggregate), 5
    # Each tree has five branches: the root has two, and one of those has a leaf and a branch, and so on.
    first, second = (
        (np.arange(trees)[:, None] * np.where(leaf, 6, 5) + ids).ravel().tolist()
        for ids, leaf in (([1, 0, 1, 2, 4], [0, 1, 1, 1, 1]), ([2, 3, 4, 3, 5], [0, 0, 0, 1, 1]))
    )
    attributes = {
        "tree_roots": list(range(0, 5 * trees, 5)),
        "nodes_truenodeids": first,
        "nodes_trueleafs": [0, 1, 1, 1, 1] * trees,
        "nodes_falsenodeids": second,
        "nodes_falseleafs": [0, 0, 0, 1, 1] * trees,
        "nodes_featureids": rng.integers(0, 4, 5 * trees).tolist(),
        "nodes_modes": onnx.numpy_helper.from_array(rng.integers(0, 5, 5 * trees, "uint8")),
        "nodes_splits": onnx.numpy_helper.from_array(normal(5 * trees).round()),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, 5 * trees).tolist(),
        "leaf_targetids": rng.integers(0, 3, 6 * trees).tolist(),
        "leaf_weights": onnx.numpy_helper.from_array(normal(6 * trees)),
    }
    call = f"ai.onnx.ml.TreeEnsemble <n_targets=3, aggregate_function={aggregate}>"
    model = parsed(f"g (float[n, 4] x) => (y) {{ y = {call} (x) }}")
    model.graph.node[0].attribute.extend(onnx.helper.make_attribute(*each) for each in attributes.items())
    x = normal(50, 4).round()
    inputs = {"x": np.where(x == 2, np.nan, x)}
    powers = np.exp(assert_agrees(model, inputs).run(inputs)[0])
    # The standard's 1 is softmax, which ONNX Runtime takes for the logistic function.
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("post_transform", 1))
    np.testing.assert_allclose(tenloom.compile(model).run(inputs)[0], powers / powers.sum(1, keepdims=True), 1e-5)
