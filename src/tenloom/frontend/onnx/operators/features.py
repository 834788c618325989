"""Operators of classical machine learning, on numbers: n-gram counts, and some of the domain `ai.onnx.ml`."""

import graphlib
from typing import Any

import numpy as np

from tenloom import relay, te
from tenloom.base.errors import ProgramError
from tenloom.frontend.errors import UnsupportedError
from tenloom.frontend.folding import Array
from tenloom.frontend.onnx.node import Node, converter
from tenloom.frontend.sizes import dtype_of, rank_of, shape_of
from tenloom.frontend.tensors import cast, filled, part, reshaped, scalar_like
from tenloom.ir import ops
from tenloom.ir.expr import Expr

DOMAIN = "ai.onnx.ml"


@converter("Binarizer", domain=DOMAIN)
def binarizer(node: Node, x: relay.Expr, *, threshold: float = 0.0) -> relay.Expr:
    return cast(cast(x, "float64") > relay.const(threshold, "float64"), dtype_of(x))


@converter("ArrayFeatureExtractor", domain=DOMAIN)
def extract_features(node: Node, x: relay.Expr, indices: relay.Expr) -> relay.Expr:
    rows = reshaped(x, [1, *shape_of(x)]) if rank_of(x) == 1 else x
    return relay.take(rows, reshaped(indices, [node.sizes.product(shape_of(indices))]), -1, mode="fast")


def _looked_up(x: relay.Expr, keys: Array, values: Array, default: Any) -> relay.Expr:
    """Map each element to the value of the last key that equals it, by binary search."""
    keys, last = np.unique(keys[::-1], return_index=True)
    values, missing = values[::-1][last], relay.Constant(np.array(default, values.dtype))
    if not len(keys):
        return relay.broadcast_to(missing, shape_of(x))
    place = relay.searchsorted(relay.Constant(keys), x)
    found = relay.equal(relay.take(relay.Constant(keys), place), x)
    found = relay.logical_or(found, relay.isnan(x)) if np.isnan(keys[-1]) else found
    return relay.where(found, relay.take(relay.Constant(values), place), missing)


@converter("LabelEncoder", domain=DOMAIN)
def label_encoder(
    node: Node,
    x: relay.Expr,
    *,
    keys_tensor: Array | None = None,
    keys_int64s: Any = None,
    keys_floats: Any = None,
    values_tensor: Array | None = None,
    values_int64s: Any = None,
    values_floats: Any = None,
    default_tensor: Array | None = None,
    default_int64: int = -1,
    default_float: float = -0.0,
) -> relay.Expr:
    def given(tensor: Array | None, integers: Any, floats: Any) -> Array:
        if tensor is not None:
            return tensor
        return np.array(floats, np.float32) if integers is None else np.array(integers, np.int64)

    keys, values = given(keys_tensor, keys_int64s, keys_floats), given(values_tensor, values_int64s, values_floats)
    if values.dtype.kind not in "if":
        raise UnsupportedError("its values are text, which is not supported")
    if keys.ndim != 1 or keys.shape != values.shape or keys.dtype.name != dtype_of(x):
        raise ProgramError(f"it needs a list of {dtype_of(x)} keys, and a value for each")
    usual = default_float if values.dtype.kind == "f" else default_int64
    return _looked_up(x, keys, values, usual if default_tensor is None else default_tensor.item())


def _gram_numbers(items: list[relay.Expr], grams: Array) -> relay.Expr:
    """Return which row of `grams` some tensors hold at each position, or -1. Prefixes are numbered as in a trie."""
    vocabulary, words = np.unique(grams, return_inverse=True)
    prefixes, number = np.zeros(len(grams), np.int64), scalar_like(items[0], 0)
    for item, column in zip(items, words.reshape(grams.shape).T, strict=True):
        word = _looked_up(item, vocabulary, np.arange(1, len(vocabulary) + 1), 0)
        edges, prefixes = np.unique(prefixes * (len(vocabulary) + 1) + column + 1, return_inverse=True)
        number = _looked_up(number * scalar_like(item, len(vocabulary) + 1) + word, edges, np.arange(len(edges)), -1)
    return _looked_up(number, prefixes, np.arange(len(grams)), -1)


@converter("TfIdfVectorizer")
def count_grams(
    node: Node,
    x: relay.Expr,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: tuple[int, ...],
    ngram_indexes: tuple[int, ...],
    pool_int64s: tuple[int, ...],
    weights: tuple[float, ...] = (),
) -> relay.Expr:
    node.choice("mode", mode, "TF", "IDF", "TFIDF")
    *batch, length = shape_of(x)
    rows, width = node.sizes.product(batch), max(ngram_indexes) + 1
    x, first = reshaped(cast(x, "int64"), [rows, length]), 0
    counts: relay.Expr = filled([rows, width + 1], "float32", 0)  # The last column takes what is in no pool.
    for size, pool in enumerate(np.split(np.array(pool_int64s, np.int64), ngram_counts[1:]), 1):
        grams = pool.reshape(-1, size)
        columns = relay.Constant(np.array([*ngram_indexes[first : first + len(grams)], width], np.int64))
        first += len(grams)
        is_counted = len(grams) and min_gram_length <= size <= max_gram_length
        for step in range(1, 2 + (max_skip_count if size > 1 else 0)) if is_counted else ():
            places = node.sizes.greatest(length - (size - 1) * step, 0)
            if places != 0:
                numbers = _gram_numbers([part(x, 1, n * step, places) for n in range(size)], grams)
                ones = filled([rows, places], "float32", 1)
                counts = relay.scatter_elements(counts, relay.take(columns, numbers, 0, mode="raise"), ones, 1, "add")
    counts = reshaped(part(counts, 1, 0, width), [*batch, width])
    counts = relay.minimum(counts, scalar_like(counts, 1)) if mode == "IDF" else counts
    if mode == "TF" or not weights:
        return counts
    by_column = np.zeros(width, np.float32)
    by_column[list(ngram_indexes)] = weights
    if not np.array_equal(by_column[list(ngram_indexes)], np.array(weights, np.float32)):
        raise UnsupportedError("n-grams that share a column have different weights, which is not supported")
    return counts * relay.Constant(by_column)


@relay.operator("onnx.descend_trees")
def _descend(x: te.Tensor, places: te.Tensor, nodes: te.Tensor, splits: te.Tensor) -> Any:
    """Move each row one level down each tree. A node is its feature, its outcomes and its two children.

    Its outcomes have a bit for each case in which the first child is taken: below the split, at it, above it, NaN.
    """

    def element(row: Expr, tree: Expr) -> Expr:
        at = places(row, tree)
        value, split = x(row, nodes(at, 0)), splits(at, 0)
        hit = te.any(*(value.equal(splits(at, member)) for member in range(int(splits.shape[1]))))  # type: ignore[call-overload]
        case = ops.conditional("select", te.isnan(value), 8, ops.conditional("select", value < split, 1, 4))
        case = ops.conditional("select", hit, 2, case).astype("int32")
        return ops.conditional("select", (nodes(at, 1) & case).equal(0), nodes(at, 3), nodes(at, 2))

    return te.compute(places.shape, element, "descend")


# For <=, <, >=, >, ==, != and membership.
_OUTCOMES = np.array([3, 1, 6, 4, 2, 5, 2])
_MEMBER = 6


def _depth(children: Array) -> int:
    """Return the most branches on the way to a leaf. Leaves are numbered after the branches."""
    depths: dict[int, int] = {}
    try:
        for at in graphlib.TopologicalSorter(dict(enumerate(children.tolist()))).static_order():
            depths[at] = 1 + max(depths[child] for child in children[at]) if at < len(children) else 0
    except graphlib.CycleError:
        raise ProgramError("one of its trees has a cycle") from None
    return max(depths.values())


@converter("TreeEnsemble", domain=DOMAIN, widened=True)
def tree_ensemble(
    node: Node,
    x: relay.Expr,
    *,
    leaf_targetids: Any,
    leaf_weights: Array,
    n_targets: int,
    nodes_falseleafs: Any,
    nodes_falsenodeids: Any,
    nodes_featureids: Any,
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Any,
    nodes_truenodeids: Any,
    tree_roots: Any,
    aggregate_function: int = 1,
    membership_values: Any = (),
    nodes_hitrates: Any = None,  # Only a hint for laying out the nodes.
    nodes_missing_value_tracks_true: Any = 0,
    post_transform: int = 0,
) -> relay.Expr:
    node.choice("aggregate_function", aggregate_function, 0, 1, 2, 3)
    node.choice("post_transform", post_transform, 0, 1, 2)
    (rows, _), dtype, branches, leaves = shape_of(x), dtype_of(x), len(nodes_modes), len(leaf_weights)
    sides = (nodes_truenodeids, nodes_trueleafs), (nodes_falsenodeids, nodes_falseleafs)
    children = np.stack([np.array(ids) + branches * np.array(is_leaf) for ids, is_leaf in sides], 1)
    outcomes = _OUTCOMES[nodes_modes] + 8 * np.array(nodes_missing_value_tracks_true)
    staying = np.outer(np.arange(branches, branches + leaves), [0, 0, 1, 1])
    table = np.vstack([np.column_stack([nodes_featureids, outcomes, children]), staying]).astype("int32")

    sets = np.split(np.array(membership_values, dtype), np.flatnonzero(np.isnan(membership_values)) + 1)
    splits = np.full((branches + leaves, max(2, *map(len, sets))), np.nan, dtype)
    splits[:branches, 0] = np.where(nodes_modes == _MEMBER, np.nan, nodes_splits)
    for number, at in enumerate(np.flatnonzero(nodes_modes == _MEMBER)):
        splits[at, : len(sets[number])] = sets[number]

    places = relay.broadcast_to(relay.Constant(np.array(tree_roots, np.int32)), [rows, len(tree_roots)])
    nodes, thresholds = relay.Constant(table), relay.Constant(splits)
    for _ in range(_depth(children)):
        places = _descend(x, places, nodes, thresholds)
    reached = reshaped(places - scalar_like(places, branches), [rows, 1, len(tree_roots)])
    weights, targets = (
        relay.take(relay.Constant(each), reached, 0, mode="fast")
        for each in (leaf_weights.astype(dtype), np.array(leaf_targetids, np.int32))
    )
    own = relay.equal(targets, relay.Constant(np.arange(n_targets, dtype=np.int32)[:, None]))
    reduce, neutral = [(relay.sum, 0), (relay.sum, 0), (relay.min, np.inf), (relay.max, -np.inf)][aggregate_function]
    scores: relay.Expr = reduce(relay.where(own, weights, scalar_like(x, neutral)), 2)
    scores = relay.where(relay.any(own, 2), scores, scalar_like(x, 0)) if neutral else scores
    scores = scores if aggregate_function else scores / scalar_like(x, len(tree_roots))
    return [scores, relay.nn.softmax(scores), relay.sigmoid(scores)][post_transform]
