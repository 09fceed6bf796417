"""What the report shows of each node: its rows, its errors and its angle to its ancestors."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from hotdist.evaluation.metrics import Confusion, shared_depth
from hotdist.model.model import Model
from hotdist.objective.tree import TOP
from hotdist.taxonomy import ROOT, NodePath, Taxonomy

MOST_NODES = 5000
_FEATURES_AT_ONCE = 1024


@dataclass
class NodeView:
    name: str
    path: str
    description: str
    training_rows: float
    rows: float  # labelled with this node or one below it
    errors: float  # of those, the rows whose full answer is wrong
    missed: float  # of those, the rows whose answer is not even below this node
    cosines: list[tuple[str, float]]  # with each ancestor, from the top down
    children: list["NodeView"] = field(default_factory=list)

    def family(self) -> list["NodeView"]:
        """Return this node and all below it, each parent before its children."""
        return [self, *(member for child in self.children for member in child.family())]


@dataclass
class Mistake:
    true: str  # a path
    chosen: str  # the name of its sibling
    rows: float
    share: float  # of the true node's rows


def view_tree(model: Model, confusion: Confusion) -> NodeView:
    """Return the root. Of a larger tree it keeps the MOST_NODES nodes with most training rows."""
    taxonomy = model.taxonomy
    trained = taxonomy.subtree_sums(np.array(model.training["label_counts"]))
    rows, errors, missed = _errors_by_node(taxonomy, confusion).T
    shown = np.sort(np.argsort(-trained, kind="stable")[: MOST_NODES + 1]).tolist()
    cosines = ancestor_cosines(model, shown)
    views: dict[int, NodeView] = {}
    for node in shown:
        path = taxonomy.paths[node]
        views[node] = NodeView(
            name=path[-1] if path else "",
            path=taxonomy.names[node],
            description=taxonomy.descriptions.get(path, ""),
            training_rows=trained[node],
            rows=rows[node],
            errors=errors[node],
            missed=missed[node],
            cosines=cosines.get(node, []),
        )
        if node != ROOT:
            views[taxonomy.parents[node]].children.append(views[node])
    return views[ROOT]


def confused_siblings(taxonomy: Taxonomy, confusion: Confusion, count: int) -> list[Mistake]:
    """Count each wrong answer at the fork where it left the true path."""
    forks: Counter[tuple[NodePath, NodePath]] = Counter()
    for (true, predicted), weight in confusion.items():
        depth = shared_depth(true, predicted) + 1
        if true != predicted and true in taxonomy.index and weight > 0:
            forks.update({(true[:depth], predicted[:depth]): weight})
    rows = _errors_by_node(taxonomy, confusion)[:, 0]
    return [
        Mistake(
            true=taxonomy.names[taxonomy.index[true]] + " (itself)" * (len(true) < len(chosen)),
            chosen=chosen[-1] + " (itself)" * (len(chosen) < len(true)),
            rows=weight,
            share=weight / rows[taxonomy.index[true]],
        )
        for (true, chosen), weight in forks.most_common(count)
    ]


def ancestor_cosines(model: Model, nodes: list[int]) -> dict[int, list[tuple[str, float]]]:
    """Return the cosine of each node's weights with each ancestor's; NaN where one is zero."""
    tree, weights = model.scorer.tree, model.scorer.weights
    with_column, first_columns = np.unique(tree.nodes, return_index=True)
    pairs = []
    for column in first_columns[np.isin(with_column, nodes)].tolist():
        ancestor = tree.parents[column]
        while ancestor != TOP:
            pairs.append((ancestor, column))
            ancestor = tree.parents[ancestor]
    ancestors, columns = np.array(sorted(pairs), int).reshape(-1, 2).T
    products, squares = np.zeros(len(pairs)), np.zeros(len(tree))
    for start in range(0, len(weights), _FEATURES_AT_ONCE):
        part = weights[start : start + _FEATURES_AT_ONCE].T.astype(np.float64, order="C")
        squares += np.einsum("ij,ij->i", part, part)
        products += np.einsum("ij,ij->i", part[ancestors], part[columns])
    with np.errstate(invalid="ignore", divide="ignore"):
        cosines = products / np.sqrt(squares[ancestors] * squares[columns])
    found: dict[int, list[tuple[str, float]]] = {}
    for above, node, cosine in zip(
        tree.nodes[ancestors].tolist(), tree.nodes[columns].tolist(), cosines.tolist(), strict=True
    ):
        found.setdefault(node, []).append((model.taxonomy.names[above], cosine))
    return found


def _errors_by_node(taxonomy: Taxonomy, confusion: Confusion) -> np.ndarray:
    sums = np.zeros((len(taxonomy), 3))
    for (true, predicted), weight in confusion.items():
        shared = shared_depth(true, predicted)
        for depth in range(len(true) + 1):
            if (node := taxonomy.index.get(true[:depth])) is not None:
                sums[node] += (weight, weight * (true != predicted), weight * (depth > shared))
    return sums
