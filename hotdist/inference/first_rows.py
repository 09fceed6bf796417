"""The first few rows of files or datasets, in source order, for `hotdist explain`."""

from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.batches import BatchPiece, plan_batches, read_batches
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.execution.dask import open_runner
from hotdist.features.union import FeatureUnion
from hotdist.inference.sources import Sources, with_own_split
from hotdist.io.sources import as_sources
from hotdist.model.model import Model
from hotdist.taxonomy import Taxonomy

Row = tuple[int, str, sp.csr_array]  # its position, id and features


def first_rows(
    model: Model, sources: Sources, count: int, cluster: Runner | None, overrides: dict[str, Any]
) -> tuple[list[str], sp.csr_array]:
    """Return the ids and the features of up to `count` rows."""
    known, overrides = (model.featurizer, model.taxonomy), with_own_split(model, overrides)
    with open_runner(cluster) as runner:
        given = as_sources(sources)
        pieces = plan_batches(given, *known, labelled=False, runner=runner, **overrides)
        with closing(runner.map(_first_of_piece, pieces, *known, count)) as results:
            rows = _earliest(results, count, pieces[0].in_order)
    if not rows:
        raise InputError("There are no rows to explain.")
    _, ids, features = zip(*rows, strict=True)
    return list(ids), sp.vstack(features, format="csr")


def _first_of_piece(
    piece: BatchPiece, featurizer: FeatureUnion, taxonomy: Taxonomy, count: int
) -> list[Row]:
    runs = (
        [(x.positions[i], x.ids[i], x.features[[i]]) for i in np.argsort(x.positions)[:count]]
        for x in read_batches(piece, featurizer, taxonomy)
    )
    return _earliest(runs, count, piece.in_order)


def _earliest(runs: Iterable[list[Row]], count: int, in_order: bool) -> list[Row]:
    """Return the first rows among runs of them. Runs that come in order need not all be read."""
    rows: list[Row] = []
    for more in runs:
        rows = sorted(rows + more, key=lambda row: row[0])[:count]
        if in_order and len(rows) == count:
            break
    return rows
