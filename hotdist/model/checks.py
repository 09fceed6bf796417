"""What a stored model's parts must have in common, beyond what each checks of itself."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hotdist.data.reading import Reading
from hotdist.model.scorer import Scorer
from hotdist.objective.tree import TOP, ColumnTree
from hotdist.taxonomy import ROOT, Taxonomy

_Count = Annotated[int, Field(ge=0, lt=2**53)]


class _Record(BaseModel):
    """The keys that inspect and report rely on. Others may be there too."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


class _Settings(_Record):
    method: str
    solver: str
    kernel: str
    C: float


class _Round(_Record):
    round: _Count
    upper: float
    lower: float


class _Candidate(_Record):
    name: str
    metric: str
    score: float | None
    held_out_rows: _Count
    rounds: _Count
    seconds: float
    status: str


class _Training(_Record):
    settings: _Settings
    alpha: float | None
    upper: float
    lower: float
    rounds: _Count
    converged: bool
    rows: _Count
    history: list[_Round]
    label_counts: list[_Count]
    leaderboard: list[_Candidate] | None = None


def check_training(training: Any, taxonomy: Taxonomy) -> None:
    try:
        counts = _Training.model_validate(training).label_counts
    except ValidationError as error:
        key = ".".join(map(str, ("training", *error.errors()[0]["loc"])))
        raise ValueError(f"{key} is missing or wrong") from None
    if len(counts) != len(taxonomy):
        raise ValueError("its counts of rows do not fit its taxonomy")


def check_scorer(scorer: Scorer, taxonomy: Taxonomy, reading: Reading) -> None:
    _check_columns(scorer.tree, taxonomy)
    kernel, numbers = scorer.input_map.kernel, [scorer.weights]
    if scorer.input_map.features.max(initial=0) >= reading.n_features:
        raise ValueError("it has weights for features that it does not read")
    if kernel:
        if not kernel.width or kernel.landmarks.shape[1] != reading.n_features:
            raise ValueError("its landmarks do not have its features")
        if not (0 < kernel.kernel.gamma < np.inf and 0 < kernel.kernel.degree <= 100):
            raise ValueError("its kernel is out of range")
        numbers += [kernel.whitening, kernel.landmarks.data]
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
