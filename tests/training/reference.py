"""The objective in plain NumPy and SciPy, written from its definition: the kernels' oracle."""

import numpy as np
import scipy.sparse as sp


def path_of(parents, column):
    path = []
    while column >= 0:
        path.append(column)
        column = parents[column]
    return path


def sibling_pass(features, columns, costs, parents, weights):
    """Return the loss of the sibling margin, with one slack a row, and a subgradient of it."""
    scores = features @ weights
    everyone = np.arange(len(columns))
    worst = np.zeros(len(columns))
    winners, rivals = np.zeros(len(columns), int), np.zeros(len(columns), int)
    truth = np.array(columns)
    while (truth >= 0).any():
        above = np.where(truth >= 0, parents[truth], -2)
        for parent in np.unique(above[above > -2]):
            rows, group = everyone[above == parent], np.flatnonzero(parents == parent)
            gains = 1 + scores[rows, group[0] : group[-1] + 1] - scores[rows, truth[rows], None]
            gains[np.arange(len(rows)), truth[rows] - group[0]] = -np.inf
            gain = gains.max(axis=1)
            worse = gain > worst[rows]
            rows = rows[worse]
            worst[rows], winners[rows] = gain[worse], truth[rows]
            rivals[rows] = group[gains.argmax(axis=1)[worse]]
        truth = np.maximum(above, -1)
    violated = everyone[worst > 0]
    signed = np.concatenate([costs[violated], -costs[violated]]).astype(weights.dtype)
    cells = (np.concatenate([rivals[violated], winners[violated]]), np.tile(violated, 2))
    coefficients = sp.csr_array((signed, cells), shape=(len(parents), len(columns)))
    return costs @ worst, (coefficients @ features).toarray().T


def row_loss(method, parents, leaves, scores, column):
    path = path_of(parents, column)
    if method in ("flat", "path-01", "path-loss"):
        gains = []
        for leaf in leaves:
            other = path_of(parents, leaf)
            edges = len(set(path) ^ set(other))
            margin = edges / 2 if method == "path-loss" else float(leaf != column)
            gains.append(margin + scores[other].sum() - scores[path].sum())
        return max(gains)
    slacks = [
        max(
            [
                0,
                *(
                    1 - scores[v] + scores[u]
                    for u in np.flatnonzero(parents == parents[v])
                    if u != v
                ),
            ]
        )
        for v in path
    ]
    return sum(slacks) if method in ("per-node", "orthogonal-by-level") else max(slacks)


def penalty(settings, alpha, parents, weights):
    method, products = settings["method"], weights.T @ weights
    paths = [path_of(parents, column) for column in range(len(parents))]
    diagonal = np.ones(len(parents))
    if settings["diagonal"] == "subtree" and method.startswith(("orthogonal", "path")):
        diagonal = np.bincount(np.concatenate(paths)).astype(float)
    if method.startswith("path"):
        diagonal[np.unique(parents[parents >= 0])] /= settings["sharing"]
    total = diagonal @ np.diag(products) / 2
    total += (alpha or 0) * sum(abs(products[path[0], u]) for path in paths for u in path[1:])
    if method == "multitask":
        below = np.flatnonzero(parents >= 0)
        total += (
            settings["beta"] * ((weights[:, below] - weights[:, parents[below]]) ** 2).sum() / 2
        )
    return total


def weights_of(model):
    """A model's weights, features × columns, from the definition of its file."""
    scorer = model.scorer
    residuals = scorer.weights.toarray().astype(float)
    if scorer.layout.mixing is None:
        return residuals.T
    mixing = scorer.layout.mixing.to_csr(len(residuals)).toarray()
    return np.linalg.solve(np.eye(len(residuals)) - mixing, residuals).T


def objective(model, features, labels, costs):
    """J at a model's stored weights. `labels` are taxonomy nodes, and `costs` include C."""
    scorer, settings = model.scorer, model.training["settings"]
    parents, weights = scorer.tree.parents, weights_of(model)
    scores = scorer.input_map.apply(features).astype(float) @ weights
    leaves = np.setdiff1d(np.arange(len(parents)), parents)
    columns = [np.flatnonzero(scorer.tree.nodes == label).max() for label in labels]
    losses = [
        row_loss(settings["method"], parents, leaves, row, column)
        for row, column in zip(scores, columns, strict=True)
    ]
    return costs @ losses + penalty(settings, model.training["alpha"], parents, weights)
