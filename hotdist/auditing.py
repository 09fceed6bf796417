"""`audit`: find wrong labels, by what models that did not see a row say of it."""

import hashlib
import logging
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.node_names import name_texts, with_node_names
from hotdist.dataset.rows import TrainingData, stacked
from hotdist.errors import InputError
from hotdist.execution import Runner
from hotdist.execution.dask import ClusterLike, open_runner
from hotdist.inference.sources import Sources
from hotdist.inference.writers import format_of, write_tables
from hotdist.io.outputs import require_free
from hotdist.io.sources import as_sources
from hotdist.kernels.sparse_rows import hash_rows
from hotdist.model.head import Answers, Head
from hotdist.model.path_head import PathHead
from hotdist.model.scorer import Scorer
from hotdist.model.set_head import SetHead
from hotdist.objective.methods import FASTEST_METHOD
from hotdist.settings.files import wants_checks
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.prediction import AnswerSettings, AuditSettings
from hotdist.settings.training import TrainSettings
from hotdist.solvers.loss import HeldOut
from hotdist.taxonomy import ROOT, Taxonomy
from hotdist.training.calibrating import fit_head
from hotdist.training.fit import fit
from hotdist.training.folds import LONE_LABELS, are_known, can_judge, fold_weights
from hotdist.training.loaded_rows import load_rows
from hotdist.training.plan import FitPlan
from hotdist.training.sources import open_data

logger = logging.getLogger(__name__)

# A ranking settles long before the gap closes. A high share for the ancestors tells a label in the
# wrong branch from a near miss.
_FIT = {"method": FASTEST_METHOD, "tol": 0.05, "ancestor_share": 0.5}
_FEWEST_ROWS, _CALIBRATION_ROWS = 20, 5_000
# A coin would mix up half the rows of two nodes. Fewer rows than this would do so by chance.
_MIXED_UP, _FEWEST_ROWS_OF_A_NODE = 0.4, 5


class Opinions(NamedTuple):
    """An entry for each row. The matrices are rows × nodes, without the ancestors of a label."""

    shards: np.ndarray
    places: np.ndarray  # within the shard
    source_rows: np.ndarray
    given: sp.csr_array
    suggested: sp.csr_array
    given_probability: np.ndarray
    suggested_probability: np.ndarray


def audit(
    source: Sources,
    out: storage.Location,
    *,
    cluster: ClusterLike = None,
    overwrite: bool = False,
    **options: object,
) -> dict[str, Any]:
    """Write the rows to `out`, those with the least probable label first, and return the findings.

    `options` are the flags of `hotdist audit`. docs/evaluation.md describes the result.
    """
    settings, reading = AuditSettings.parse_apart(options, IngestSettings)
    format_of(out, settings)
    given = as_sources(source)
    require_free(out, overwrite, given, reading)
    with open_runner(cluster) as runner, open_data(given, out, runner, reading) as dataset:
        assert isinstance(dataset, Dataset)
        opinions = _cross_validate(dataset, settings, runner, wants_checks(reading))
        groups = _number_contradictions(opinions, dataset, runner)
        order = np.lexsort(
            (opinions.source_rows, -opinions.suggested_probability, opinions.given_probability)
        )
        listed = order[(np.arange(len(order)) < settings.rows) | (groups[order] > 0)]
        table = _table(opinions, listed, groups, dataset, runner)
    escaped_cells = write_tables(out, table.schema, [table], settings)
    marked = table.filter(table["contradiction"].is_valid()).sort_by("contradiction").to_pylist()
    contradictions = [list(rows) for _, rows in groupby(marked, itemgetter("contradiction"))]
    return {
        "rows": len(order),
        "written": len(table),
        "escaped_cells": escaped_cells,
        "disputed": int(np.count_nonzero(np.diff((opinions.given != opinions.suggested).indptr))),
        "most_suspect": table.slice(0, 10).to_pylist(),
        "contradictions": [
            {
                "text": rows[0].get("text"),
                "rows": [{"id": row["id"], "label": row["label"]} for row in rows],
            }
            for rows in contradictions
        ],
        "alike_nodes": _alike_nodes(opinions, dataset.taxonomy),
        "out": storage.redact(out),
    }


def _cross_validate(
    dataset: Dataset, settings: AuditSettings, runner: Runner, checks: bool
) -> Opinions:
    """Fit a model without each fold, and gather its opinions on that fold's rows."""
    if dataset.n_rows < _FEWEST_ROWS:
        raise InputError(
            f"An audit needs {_FEWEST_ROWS} rows or more to learn from, and there are "
            f"{dataset.n_rows}."
        )
    data = with_node_names(dataset, bool(name_texts(dataset)), runner)
    shards = range(len(dataset.shards))
    options = _FIT | settings.model_dump(include={"C", "seed", "threads"})
    plan, count = FitPlan.of(data, TrainSettings.parse(options)), settings.folds
    folds = [HeldOut(x / count, (x + 1) / count, settings.seed) for x in range(count)]
    held = sum(runner.map(_fold_weights, shards, dataset, folds), np.zeros(1))
    if checks and not can_judge(held, dataset.label_weights):
        raise InputError(
            f"No model can judge these rows: {LONE_LABELS}. Add rows, or pass --no-checks to "
            "judge such labels by their parents."
        )
    parts: list[Opinions] = []
    with load_rows(data, plan, runner) as loaded:
        for number, fold in enumerate(folds):
            logger.info("Fitting model %d of %d.", number + 1, count)
            stop = min(fold.stop, fold.start + _CALIBRATION_ROWS / loaded.data.n_rows)
            sample = loaded.held_out_rows(replace(fold, stop=stop))
            if len(sample) == loaded.data.n_rows:
                raise InputError("No row can be held out, since all are copies of one row.")
            scorer = fit(loaded, plan, fold).scorer
            head = fit_head(scorer, sample, data, plan)
            known = are_known(held[number], data.label_weights) @ data.taxonomy.lineage
            parts += runner.map(_opinions_on, shards, data, scorer, head, fold, known)
    return Opinions._make(map(stacked, zip(*parts, strict=True)))


def _fold_weights(shard: int, data: TrainingData, folds: list[HeldOut]) -> np.ndarray:
    return fold_weights(data.read_shard(shard), folds, data.taxonomy)


def _opinions_on(
    shard: int, data: TrainingData, scorer: Scorer, head: Head, fold: HeldOut, known: np.ndarray
) -> Opinions:
    """Judge a shard's rows of one fold. `known` marks the nodes that the model had rows for."""
    rows, taxonomy = data.read_shard(shard), data.taxonomy
    places = np.flatnonzero(fold.mask(rows.keys))
    rows = rows.take(places)
    assert rows.source_rows is not None
    origins = np.full(len(places), shard), places, rows.source_rows
    if isinstance(head, SetHead):
        # A set is as probable as its least probable part: a label that it has, or lacks.
        probabilities = head.probabilities(scorer, rows.features)
        sets = rows.label_sets, head.choose(probabilities) > 0
        judged = np.flatnonzero(known | (taxonomy.parents == ROOT))
        doubts = [abs(probabilities - x)[:, judged].max(axis=1).toarray().ravel() for x in sets]
        given, suggested = map(taxonomy.deepest, sets)
        return Opinions(*origins, given, suggested, 1 - doubts[0], 1 - doubts[1])
    assert isinstance(head, PathHead)
    best = head.answer(scorer, rows.features, AnswerSettings.parse({"probability": True}))
    assert best.probabilities is not None
    logs = head.column_logs(scorer, rows.features, _judged(rows.labels, scorer, taxonomy, known))
    given, suggested = (each.to_matrix(len(taxonomy)) for each in (Answers(rows.labels), best))
    return Opinions(*origins, given, suggested, np.exp(logs), best.probabilities)


def _judged(
    labels: np.ndarray, scorer: Scorer, taxonomy: Taxonomy, known: np.ndarray
) -> np.ndarray:
    """Return each label's column, or an ancestor's if the model saw none of the label's rows."""
    judged = labels.copy()
    while (alone := ~known[judged] & (taxonomy.parents[judged] > ROOT)).any():
        judged[alone] = taxonomy.parents[judged[alone]]
    nodes, topmost = np.unique(scorer.tree.nodes, return_index=True)
    own = scorer.tree.label_columns(len(taxonomy))[judged]
    return np.where(judged == labels, own, topmost[np.searchsorted(nodes, judged)])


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


def _alike_nodes(opinions: Opinions, taxonomy: Taxonomy) -> list[dict[str, Any]]:
    """Return the pairs between which the models did little better than a coin, the worst first."""
    given, suggested = opinions.given, opinions.suggested
    hits = given.multiply(suggested).sum(axis=0)
    taken_for = (given > suggested).astype(np.int64).T.tocsr() @ (suggested > given)
    either_way = (taken_for + taken_for.T).tocoo()
    first, second = (each[either_way.row < either_way.col] for each in either_way.coords)
    if not len(first):
        return []
    wrong = np.array([taken_for[first, second], taken_for[second, first]])
    rows = wrong + hits[np.array([first, second])]
    shares = np.mean(wrong / np.maximum(rows, 1), axis=0)
    is_alike = (shares >= _MIXED_UP) & (rows.min(axis=0) >= _FEWEST_ROWS_OF_A_NODE)
    found = np.column_stack([wrong.sum(axis=0), rows.sum(axis=0), first, second])[is_alike]
    return [
        {
            "nodes": [taxonomy.names[node] for node in pair],
            "names": [taxonomy.titles[node] or None for node in pair],
            "rows": n_rows,
            "mixed_up": mixed_up,
        }
        for mixed_up, n_rows, *pair in sorted(found.tolist(), key=itemgetter(0), reverse=True)
    ]


def _number_contradictions(opinions: Opinions, dataset: Dataset, runner: Runner) -> np.ndarray:
    """Number the groups of equal rows with different labels from 1, the largest first; else 0."""
    hashes = list(runner.map(_content_hashes, range(len(dataset.shards)), dataset))
    firsts = np.cumsum([0, *map(len, hashes)])
    contents = np.concatenate(hashes)[firsts[opinions.shards] + opinions.places]
    # The copies of a row that was split among its paths have one set of labels together.
    marks = np.random.default_rng(0).integers(2**40, size=len(dataset.taxonomy))
    _, owners = np.unique(opinions.source_rows, return_inverse=True)
    labellings = np.bincount(owners, opinions.given @ marks)[owners]
    _, groups, sizes = np.unique(contents, return_inverse=True, return_counts=True)
    one_of_each = np.empty(len(sizes))
    one_of_each[groups] = labellings
    conflicting = np.unique(groups[(labellings != one_of_each[groups]) & (contents != 0)])
    numbers = np.zeros(len(sizes), np.int64)
    largest_first = conflicting[np.argsort(-sizes[conflicting], kind="stable")]
    numbers[largest_first] = np.arange(1, len(conflicting) + 1)
    return numbers[groups]


def _content_hashes(shard: int, dataset: Dataset) -> np.ndarray:
    """Hash each row's text without case and spacing, or else its features. An empty text is 0."""
    if not dataset.is_text:
        x = dataset.read_shard(shard).features
        parts = x.indptr.astype(np.int64), x.indices.astype(np.int32), x.data.view(np.uint32)
        return hash_rows(*parts)
    texts = (" ".join((text or "").casefold().split()) for text in dataset.read_origins(shard)[2])
    digests = (
        hashlib.blake2b(x.encode(), digest_size=8).digest() if x else bytes(8) for x in texts
    )
    return np.frombuffer(b"".join(digests), np.uint64)
