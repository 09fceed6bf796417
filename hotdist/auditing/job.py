"""`audit`."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from hotdist import storage
from hotdist.auditing.findings import alike_nodes, contradictions
from hotdist.auditing.opinions import Opinions, cross_validate
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.node_names import WithNodeNames, name_rows
from hotdist.dataset.views import with_text_features
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.execution.dask import ClusterLike, session
from hotdist.inference.sources import Sources, addresses
from hotdist.inference.writers import format_of, write_tables
from hotdist.io.outputs import require_free
from hotdist.objective.methods import ONE_VS_REST
from hotdist.settings.files import wants_checks
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.prediction import AuditSettings
from hotdist.settings.text import TextSettings
from hotdist.settings.training import TrainSettings
from hotdist.training.plan import FitPlan
from hotdist.training.session import load
from hotdist.training.shards import TrainingData, fit_input_map
from hotdist.training.sources import open_data

# A ranking settles long before the gap closes. A high share for the ancestors tells a label in the
# wrong branch from a near miss.
_FIT = {"method": ONE_VS_REST, "tol": 0.05, "ancestor_share": 0.5}
# Characters and node names find more wrong labels among short texts, at four times the cost.
_SHORT_TEXT_TERMS, _MOST_ROWS_FOR_CHARACTERS = 40, 200_000
_FEWEST_ROWS = 20


def audit(
    source: Sources,
    out: storage.Location,
    *,
    cluster: ClusterLike = None,
    overwrite: bool = False,
    **options: object,
) -> dict[str, Any]:
    """Write the rows to `out`, those with the least probable label first, and return the findings.

    `options` are the flags of `hotdist audit`. docs/audit.md describes the result.
    """
    settings, reading = AuditSettings.parse_apart(options, IngestSettings)
    format_of(out, settings)
    urls = addresses(source)
    require_free(out, overwrite, urls, reading)
    with session(cluster) as runner, open_data(urls, out, runner, reading) as dataset:
        assert isinstance(dataset, Dataset)
        checks = wants_checks(reading)
        opinions = _opinions(dataset, settings, runner, checks)
        groups = contradictions(opinions, dataset, runner)
        order = np.lexsort(
            (opinions.source_rows, -opinions.suggested_probability, opinions.given_probability)
        )
        listed = order[(np.arange(len(order)) < settings.rows) | (groups[order] > 0)]
        table = _table(opinions, listed, groups, dataset, runner)
    escaped_cells = write_tables(out, table.schema, [table], settings)
    names, titles = dataset.taxonomy.names, dataset.taxonomy.titles
    return {
        "rows": len(order),
        "written": len(table),
        "escaped_cells": escaped_cells,
        "disputed": int(np.count_nonzero(np.diff((opinions.given != opinions.suggested).indptr))),
        "most_suspect": table.slice(0, 10).to_pylist(),
        "contradictions": _contradictions(table),
        "alike_nodes": [
            {
                "nodes": [names[pair.first], names[pair.second]],
                "names": [titles[pair.first] or None, titles[pair.second] or None],
                "rows": pair.rows,
                "mixed_up": pair.mixed_up,
            }
            for pair in alike_nodes(opinions)
        ],
        "out": storage.redact(out),
    }


def _opinions(dataset: Dataset, settings: AuditSettings, runner: Runner, checks: bool) -> Opinions:
    if dataset.n_rows < _FEWEST_ROWS:
        raise InputError(
            f"An audit needs {_FEWEST_ROWS} rows or more to learn from, and there are "
            f"{dataset.n_rows}."
        )
    data = _with_richer_text(dataset, runner)
    fitting = TrainSettings.parse(_FIT | settings.model_dump(include={"C", "seed", "threads"}))
    plan = FitPlan.of(data, fitting)
    with load(data, fit_input_map(data, fitting, runner), plan, runner) as loaded:
        shards = len(dataset.shards)
        parts = cross_validate(loaded, plan, settings.folds, shards, settings.seed, checks)
        return Opinions.stack(list(parts))


def _with_richer_text(dataset: Dataset, runner: Runner) -> TrainingData:
    """Features that the user chose stay as they are."""
    given, defaults = dataset.manifest.settings, TextSettings.parse({}).model_dump()
    terms = sum(x.nonzeros for x in dataset.shards) / dataset.n_rows - dataset.featurizer.n_dense
    if (
        "text" not in dataset.featurizer.blocks
        or any(given.get(name, value) != value for name, value in defaults.items())
        or terms > _SHORT_TEXT_TERMS
        or dataset.n_rows > _MOST_ROWS_FOR_CHARACTERS
    ):
        return dataset
    names = name_rows(dataset)[1]
    richer = TextSettings.parse({"text_features": "both", "min_documents": 1})
    view = with_text_features(dataset, richer, runner, names)
    return WithNodeNames(view) if names else view


def _table(
    opinions: Opinions, listed: np.ndarray, groups: np.ndarray, dataset: Dataset, runner: Runner
) -> pa.Table:
    shards, places = opinions.shards[listed], opinions.places[listed]
    wanted = [(shard, places[shards == shard]) for shard in np.unique(shards).tolist()]
    origins = pa.concat_tables(runner.map(_origins, wanted, dataset))
    origins = origins.take(np.argsort(np.argsort(shards, kind="stable")))
    columns, tree = {"id": origins["id"]}, dataset.taxonomy
    if dataset.is_text:
        columns["text"] = origins["text"]
    sides = {
        "label": (opinions.given, opinions.given_probability),
        "suggested": (opinions.suggested, opinions.suggested_probability),
    }
    names = [title or part for title, part in zip(tree.titles, tree.parts, strict=True)]
    for key, (nodes, probabilities) in sides.items():
        columns[key] = _spelled(nodes[listed], tree.names, dataset.multi_label)
        if any(tree.titles):
            columns[f"{key}_name"] = _spelled(nodes[listed], names, dataset.multi_label)
        columns[f"{key}_probability"] = pa.array(probabilities[listed], pa.float64())
    columns["contradiction"] = pa.array(groups[listed], mask=groups[listed] == 0)
    return pa.table(columns).combine_chunks()


def _origins(wanted: tuple[int, np.ndarray], dataset: Dataset) -> pa.Table:
    """A row with no id goes by its number from 1, as in predictions."""
    rows, ids, texts = dataset.read_origins(wanted[0])
    places = wanted[1].tolist()
    own_ids = [str(rows[x] + 1) if ids[x] is None else ids[x] for x in places]
    own_texts = pa.array([texts[x] for x in places], pa.string())
    return pa.table({"id": pa.array(own_ids, pa.string()), "text": own_texts})


def _spelled(nodes: sp.csr_array, texts: list[str], as_lists: bool) -> pa.Array:
    flat = pa.array(texts, pa.string()).take(nodes.indices)
    return pa.ListArray.from_arrays(nodes.indptr.astype(np.int32), flat) if as_lists else flat


def _contradictions(table: pa.Table) -> list[dict[str, Any]]:
    rows = table.filter(table["contradiction"].is_valid()).sort_by("contradiction").to_pylist()
    edges = np.flatnonzero(np.diff([0, *(row["contradiction"] for row in rows), 0]))
    return [
        {
            "text": rows[first].get("text"),
            "rows": [{"id": row["id"], "label": row["label"]} for row in rows[first:stop]],
        }
        for first, stop in pairwise(edges.tolist())
    ]
