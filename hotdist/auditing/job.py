"""`audit`: rank the rows by how suspect their labels are, and write them."""

from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from hotdist import storage
from hotdist.auditing.findings import alike_nodes, contradictions
from hotdist.auditing.opinions import Opinions, cross_validate
from hotdist.dataset.dataset import Dataset
from hotdist.execution import Runner
from hotdist.execution.dask import ClusterLike, open_runner
from hotdist.inference.sources import Sources, addresses
from hotdist.inference.writers import format_of, write_tables
from hotdist.io.outputs import require_free
from hotdist.settings.files import wants_checks
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.prediction import AuditSettings
from hotdist.training.sources import open_data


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
    with open_runner(cluster) as runner, open_data(urls, out, runner, reading) as dataset:
        assert isinstance(dataset, Dataset)
        opinions = cross_validate(dataset, settings, runner, wants_checks(reading))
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


def _table(
    opinions: Opinions, listed: np.ndarray, groups: np.ndarray, dataset: Dataset, runner: Runner
) -> pa.Table:
    """Make the rows of the file. `listed` numbers the opinions, in the order of writing."""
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
    """Read the ids and texts of some rows of a shard. A row with no id goes by its number."""
    shard, places = wanted
    rows, ids, texts = dataset.read_origins(shard)
    own_ids = [str(rows[x] + 1) if ids[x] is None else ids[x] for x in places]
    own_texts = pa.array([texts[x] for x in places], pa.string())
    return pa.table({"id": pa.array(own_ids, pa.string()), "text": own_texts})


def _spelled(nodes: sp.csr_array, texts: list[str], as_lists: bool) -> pa.Array:
    flat = pa.array(texts, pa.string()).take(nodes.indices)
    return pa.ListArray.from_arrays(nodes.indptr.astype(np.int32), flat) if as_lists else flat


def _contradictions(table: pa.Table) -> list[dict[str, Any]]:
    rows = table.filter(table["contradiction"].is_valid()).sort_by("contradiction").to_pylist()
    groups = [list(group) for _, group in groupby(rows, itemgetter("contradiction"))]
    return [
        {
            "text": group[0].get("text"),
            "rows": [{"id": row["id"], "label": row["label"]} for row in group],
        }
        for group in groups
    ]
