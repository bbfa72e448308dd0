"""The operators of ai.onnx.ml that work on plain tensors, as scikit-learn's pipelines export them."""

from collections.abc import Sequence

import numpy as np

from edgewright.formats.onnx.operators.reductions import total
from edgewright.formats.onnx.operators.shapes import unsqueeze, without
from edgewright.formats.onnx.registry import onnx_op, supported
from edgewright.ir import elementwise as e
from edgewright.ir import movement as m
from edgewright.ir.formula import Term, at, index_map
from edgewright.ir.graph import Array, Value, constant
from edgewright.ir.linear import matmul
from edgewright.ir.reductions import reduce


@onnx_op("ai.onnx.ml.Binarizer")
def binarizer(x: Value, *, threshold: float = 0) -> Value:
    return e.cast(e.less(threshold, e.cast(x, np.float64)), x.dtype)


@onnx_op("ai.onnx.ml.Scaler")
def scaler(x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Value:
    return e.mul(e.sub(e.cast(x, np.float32), np.array(offset)), np.array(scale))


@onnx_op("ai.onnx.ml.Normalizer")
def normalizer(x: Value, *, norm: str = "MAX") -> Value:
    x = e.cast(x, np.float32)
    sizes = {
        "MAX": reduce(x, "max", [-1]),
        "L1": total(e.absolute(x), [-1]),
        "L2": e.sqrt(total(e.mul(x, x), [-1])),
    }
    return e.where(e.equal(sizes[norm], 0), x, e.div(x, sizes[norm]))


@onnx_op("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Value,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Value:
    supported(post_transform == "NONE", f"the transform {post_transform}")
    weights = constant(np.reshape(coefficients, (targets, -1)).T, np.float32)
    rows = m.reshape(e.cast(x, np.float32), (-1, x.shape[-1]))
    return matmul(rows, weights, constant(intercepts, np.float32) if intercepts else None)


@onnx_op("ai.onnx.ml.TreeEnsemble")
def tree_ensemble(
    x: Value,
    *,
    leaf_targetids: list[int],
    leaf_weights: Array,
    n_targets: int,
    nodes_falseleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_featureids: list[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: list[int],
    nodes_truenodeids: list[int],
    tree_roots: list[int],
    aggregate_function: int = 1,
    membership_values: Array | None = None,
    nodes_hitrates: Array | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    post_transform: int = 0,
) -> Value:
    supported(aggregate_function <= 1 and post_transform == 0, "this aggregate function or transform")
    nodes = len(nodes_modes)
    # Leaves are numbered after the nodes, and lead to themselves.
    leaves = np.arange(nodes, nodes + len(leaf_targetids))
    sides = [(nodes_falsenodeids, nodes_falseleafs), (nodes_truenodeids, nodes_trueleafs)]
    children = np.array([np.append(np.add(ids, np.multiply(leaf, nodes)), leaves) for ids, leaf in sides])
    depth, level = 0, np.unique(tree_roots)
    while (level := level[level < nodes]).size:
        depth, level = depth + 1, np.unique(children[:, level])
        supported(depth <= min(nodes, 256), "a tree with a cycle, or of more than 256 levels,")
    features = m.gather(x, constant(nodes_featureids, np.int64), 1)
    value, split = Term(features), constant(nodes_splits, x.dtype)
    tests = [
        value <= split,
        value < split,
        value >= split,
        value > split,
        value.equals(split),
        ~value.equals(split),
    ]
    if membership_values is not None:
        sets = np.split(membership_values, np.flatnonzero(np.isnan(membership_values))[:-1] + 1)
        members = np.full((nodes, max(map(len, sets))), np.nan)
        for node, found in zip(np.flatnonzero(nodes_modes == 6), sets, strict=True):
            members[node, : len(found)] = found
        tests.append(Term(without(reduce(e.equal(unsqueeze(features, [2]), members), "max", [2]), [2])))
    taken = ~value.equals(value) & np.array(nodes_missing_value_tracks_true or [0], bool)
    for mode, test in enumerate(tests):
        taken |= test & (nodes_modes == mode) if mode in nodes_modes else False
    tables = [
        constant(table) for table in (tree_roots, children, leaf_targetids, leaf_weights.astype(x.dtype))
    ]
    roots, links, targets, weights = tables

    def share(row: Term, target: Term, tree: Term) -> Term:
        node = at(roots, tree)
        for _ in range(depth):
            node = at(links, at(taken.value, row, node).to(np.int64), node)
        return at(targets, node - nodes).equals(target).choose(at(weights, node - nodes), 0)

    sums = index_map((x.shape[0], n_targets), share, [len(tree_roots)])
    return sums if aggregate_function else e.div(sums, len(tree_roots))
