"""What a stored model's parts must have in common, beyond what each checks of itself."""

import sys

import numpy as np

from hotdist.model.parts import ModelParts
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.taxonomy import ROOT, Taxonomy

# The keys of `training` that inspect and report rely on; others may be there too. A list stands for
# a list of such items, and a tuple for any one of its items. Pydantic would double the start-up.
_CANDIDATE = {
    **{"name": str, "metric": str, "score": (float, None), "status": str},
    **{"held_out_rows": int, "rounds": int, "seconds": float},
}
_TRAINING = {
    "settings": {"method": str, "solver": str, "kernel": str, "C": float},
    **{"alpha": (float, None), "upper": float, "lower": float},
    **{"rounds": int, "converged": bool, "rows": int, "label_counts": [int]},
    "history": [{"round": int, "upper": float, "lower": float}],
    "members": ([{"name": str, "share": float, "upper": float, "lower": float}], None),
    "leaderboard": ([_CANDIDATE], None),
    "split": ({}, None),
}


def check_parts(model: ModelParts) -> None:
    for key, form in _TRAINING.items():
        if not _fits(model.training.get(key), form):
            raise ValueError(f"training.{key} is missing or wrong")
    if len(model.training["label_counts"]) != len(model.taxonomy):
        raise ValueError("its counts of rows do not fit its taxonomy")
    if model.inner_labels not in ("leaf", "partial", "drop"):
        raise ValueError("its policy for inner labels is unknown")
    if model.set_rule and model.scorer.rule != "leaf":
        raise ValueError("its rule for label sets does not go with descent")
    _check_columns(model.scorer.tree, model.taxonomy)
    _check_weights(model)


def _fits(value: object, form: object) -> bool:
    if form is int:
        return type(value) is int and 0 <= value < 2**53
    if form is float:
        return isinstance(value, int | float) and abs(value) <= sys.float_info.max
    if isinstance(form, dict):
        return isinstance(value, dict) and all(_fits(value.get(k), form[k]) for k in form)
    if isinstance(form, list):
        return isinstance(value, list) and all(_fits(item, form[0]) for item in value)
    if isinstance(form, tuple):
        return any(_fits(value, each) for each in form)
    return value is None if form is None else type(value) is form


def _check_weights(model: ModelParts) -> None:
    scorer, n_features = model.scorer, model.featurizer.n_features
    weights, mixing = scorer.matrices
    kernel, numbers = scorer.input_map.kernel, [weights.data]
    if scorer.input_map.features.max(initial=0) >= n_features:
        raise ValueError("it has weights for features that it does not read")
    if kernel:
        if not kernel.width or kernel.landmarks.shape[1] != n_features:
            raise ValueError("its landmarks do not have its features")
        if not (0 < kernel.kernel.gamma < np.inf and 0 < kernel.kernel.degree <= 100):
            raise ValueError("its kernel is out of range")
        numbers += [kernel.whitening, kernel.landmarks.data]
    if (links := scorer.tiers.shares if scorer.tiers else mixing) is not None:
        numbers.append(links.data)
    if not all(np.isfinite([part.min(initial=0), part.max(initial=0)]).all() for part in numbers):
        raise ValueError("it holds NaN or infinity")


def _check_columns(tree: ColumnTree, taxonomy: Taxonomy) -> None:
    """Each column stands for a child of its parent's node, or for that node itself."""
    if tree.nodes.min() <= ROOT or tree.nodes.max() >= len(taxonomy):
        raise ValueError("a column stands for no node")
    above = np.where(tree.parents == TOP, ROOT, tree.nodes[tree.parents])
    itself = (tree.nodes == above) & tree.is_leaf
    if not np.all(itself | (taxonomy.parents[tree.nodes] == above)):
        raise ValueError("its columns do not follow its taxonomy")
