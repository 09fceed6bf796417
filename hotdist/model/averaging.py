"""One scorer whose scores are a weighted sum of several scorers' on the same features."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from hotdist.errors import InputError
from hotdist.model.scorer import Scorer
from hotdist.model.tiers import Tiers

_MOST_UNMIXED = 1 << 25  # weights; unmixing gives a node every feature of its ancestors


def average_scorers(scorers: Sequence[Scorer], shares: Sequence[float] | None = None) -> Scorer:
    """The scorers have one tree and one input map. By default their shares are equal.

    If all of them descend, so does the result. Otherwise it compares leaves, and a member that
    descends gives a leaf the sum of the scores on its path.
    """
    first = scorers[0]
    for other in scorers:
        if not (_equal(vars(first.tree), vars(other.tree), "parents", "nodes")) or not _equal(
            first.input_map.to_arrays(), other.input_map.to_arrays()
        ):
            raise InputError("Only models with the same nodes and features can be averaged.")
    pairs = list(zip(scorers, shares or [1 / len(scorers)] * len(scorers), strict=True))
    if all(_score_alike(first, other) for other in scorers):
        return replace(first, weights=_sum([share * each.weights for each, share in pairs]))
    if any(each.tiers and each.tiers.count > 1 for each in scorers):
        raise InputError("Models in several tiers can be averaged only if their tiers are equal.")
    if any(each.rule == "leaf" for each in scorers):
        return _side_by_side(pairs)
    if len(first.tree) * first.input_map.width > _MOST_UNMIXED:
        raise InputError("These models are too large to be averaged.")
    weights = _sum([share * each.unmixing @ each.weights for each, share in pairs])
    return replace(first, weights=weights, mixing=None)


def _side_by_side(pairs: list[tuple[Scorer, float]]) -> Scorer:
    """Keep the members' classifiers, and add an empty one for each leaf that sums their scores."""
    tree, input_map = pairs[0][0].tree, pairs[0][0].input_map
    empty = sp.csc_array((len(tree.leaves), input_map.width), dtype=np.float32)
    weights = sp.vstack([*(each.weights for each, _ in pairs), empty], format="csc")
    size, sums = weights.shape[0], []
    for each, share in pairs:
        blend = each.paths @ each.unmixing if each.rule == "descent" else each.column_blend
        sums.append(share * blend[tree.leaves])
    shares = sp.hstack([*sums, sp.csr_array((len(tree.leaves),) * 2)])
    shares = sp.vstack([sp.csr_array((size - len(tree.leaves), size)), shares], format="csr")
    nothing = np.full(size, -1, np.int32)
    columns = np.append(nothing[len(tree.leaves) :], tree.leaves)
    tiers = Tiers(np.array([0, size], np.int32), nothing, columns, shares)
    return Scorer(tree, "leaf", input_map, weights, tiers=tiers)


def _score_alike(one: Scorer, other: Scorer) -> bool:
    """Whether they differ only in their weights."""
    if one.rule != other.rule or bool(one.tiers) != bool(other.tiers):
        return False
    layout = "panel_starts", "child_panels", "columns"
    if one.tiers and other.tiers and not _equal(vars(one.tiers), vars(other.tiers), *layout):
        return False
    return not (one.blend != other.blend).nnz


def _equal(one: dict[str, np.ndarray], other: dict[str, np.ndarray], *names: str) -> bool:
    return all(np.array_equal(one.get(x, []), other.get(x, [])) for x in names or {*one, *other})


def _sum(weights: list[sp.csc_array]) -> sp.csc_array:
    return sum(weights[1:], weights[0]).astype(np.float32)
