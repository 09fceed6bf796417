"""The first few rows of files or datasets, in source order, for `hotdist explain`."""

from contextlib import closing
from typing import Any, NamedTuple

import scipy.sparse as sp

from hotdist.dataset.batches import BatchPiece, plan_batches, read_batches
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.execution.dask import session
from hotdist.features.union import FeatureUnion
from hotdist.inference.sources import Sources, addresses, with_own_split
from hotdist.model.model import Model
from hotdist.taxonomy import Taxonomy


class _Row(NamedTuple):
    position: int
    id: str
    features: sp.csr_array


def first_rows(
    model: Model, sources: Sources, count: int, cluster: Runner | None, overrides: dict[str, Any]
) -> tuple[list[str], sp.csr_array]:
    """Return the ids and the features of up to `count` rows."""
    featurizer, taxonomy = model.featurizer, model.taxonomy
    overrides = with_own_split(model, overrides)
    rows: list[_Row] = []
    with session(cluster) as runner:
        pieces = plan_batches(
            addresses(sources), featurizer, taxonomy, labelled=False, runner=runner, **overrides
        )
        in_order = all(piece.in_order for piece in pieces)
        results: Any = runner.map(_first_of_piece, pieces, featurizer, taxonomy, count)
        with closing(results):
            for more in results:
                rows = _earliest(rows + more, count)
                if in_order and len(rows) == count:
                    break
    if not rows:
        raise InputError("There are no rows to explain.")
    return [row.id for row in rows], sp.vstack([row.features for row in rows], format="csr")


def _first_of_piece(
    piece: BatchPiece, featurizer: FeatureUnion, taxonomy: Taxonomy, count: int
) -> list[_Row]:
    rows: list[_Row] = []
    for batch in read_batches(piece, featurizer, taxonomy):
        first = batch.positions.argsort()[:count].tolist()
        more = [_Row(batch.positions[i], batch.ids[i], batch.features[[i]]) for i in first]
        rows = _earliest(rows + more, count)
        if piece.in_order and len(rows) == count:
            break
    return rows


def _earliest(rows: list[_Row], count: int) -> list[_Row]:
    return sorted(rows, key=lambda row: row.position)[:count]
