"""Ways to choose answers from each column's log probability (rows × columns)."""

import numpy as np

from hotdist.objective.tree import TOP, ColumnTree


def best_leaves(logs: np.ndarray, tree: ColumnTree, count: int) -> np.ndarray:
    """Return each row's `count` most probable leaf columns, best first."""
    return tree.leaves[_largest(logs[:, tree.leaves], count)]


def beam_search(logs: np.ndarray, tree: ColumnTree, width: int) -> np.ndarray:
    """Keep the `width` most probable paths at each level; return their leaves, best first."""
    rows = np.arange(len(logs))[:, None]
    kept = np.zeros((len(logs), 0), np.int64)
    kept_logs = np.zeros((len(logs), 0))
    alive = np.zeros((len(logs), len(tree) + 1), bool)
    alive[:, TOP] = True
    for depth in range(1, tree.depths.max() + 1):
        level = np.flatnonzero(tree.depths == depth)
        finished = np.where(tree.is_leaf[kept], kept_logs, -np.inf)
        extended = np.where(alive[:, tree.parents[level]], logs[:, level], -np.inf)
        offered = np.hstack([finished, extended])
        places = _largest(offered, min(width, len(tree.leaves)))
        kept = np.hstack([kept, np.broadcast_to(level, extended.shape)])[rows, places]
        kept_logs = offered[rows, places]
        alive[rows, kept] = kept_logs > -np.inf
    return kept


def likeliest_path(logs: np.ndarray, tree: ColumnTree) -> np.ndarray:
    """Follow the most probable child; return rows × levels of columns, the leaf repeated."""
    current = np.full(len(logs), TOP)
    steps = []
    for depth in range(1, tree.depths.max() + 1):
        level = np.flatnonzero(tree.depths == depth)
        is_child = tree.parents[level] == current[:, None]
        best = level[np.where(is_child, logs[:, level], -np.inf).argmax(axis=1)]
        current = np.where(is_child.any(axis=1), best, current)
        steps.append(current)
    return np.stack(steps, axis=1)


def back_off(
    logs: np.ndarray, path: np.ndarray, leaves: np.ndarray, confidence: float
) -> np.ndarray:
    """Keep each leaf that reaches `confidence`; else take the deepest column of `path` that does.

    TOP stands for abstaining. Above one half, every column that reaches it is on that path.
    """
    rows = np.arange(len(logs))
    reached = (np.exp(logs[rows[:, None], path]) >= confidence).sum(axis=1)
    deepest = np.where(reached > 0, path[rows, reached - 1], TOP)
    return np.where(np.exp(logs[rows, leaves]) >= confidence, leaves, deepest)


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Ties go to the first, as in the compiled descent."""
    if count == 1:
        return values.argmax(axis=1)[:, None]
    return np.argsort(-values, axis=1, kind="stable")[:, :count]
