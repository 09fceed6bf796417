"""Fit a model's probabilities again, on a user's own validation rows."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hotdist import storage
from hotdist.cluster import session
from hotdist.data.batches import BatchPiece, plan_batches, read_batches
from hotdist.data.dataset import Dataset
from hotdist.errors import InputError
from hotdist.evaluation import sources as inputs
from hotdist.execution import Runner
from hotdist.model.calibration import fit_calibration
from hotdist.model.model import Model, for_answering
from hotdist.settings.base import Settings

# A few numbers are fitted, so a sample is as good as all rows.
MOST_ROWS = 50_000
MOST_SCORES = 20_000_000


class _Sample(NamedTuple):
    keys: np.ndarray
    scores: np.ndarray
    columns: np.ndarray
    weights: np.ndarray


def calibrate(
    model: Model | storage.Location,
    sources: inputs.Sources,
    out: storage.Location | None = None,
    *,
    cluster: Runner | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Model:
    """Return a copy of the model, calibrated on labelled rows that it was not trained on."""
    _, overrides = inputs.split_options(options, Settings)
    urls = inputs.addresses(sources)
    if out is not None:
        inputs.require_free(out, overwrite, urls)
    model = model if isinstance(model, Model) else Model.load(model)
    _refuse_training_rows(model, urls)
    samples: list[_Sample] = []
    dropped: Counter[str] = Counter()
    with session(cluster) as runner:
        pieces = plan_batches(
            urls, model.reading, model.taxonomy, labelled=True, runner=runner, **overrides
        )
        for more, left_out in runner.map(_sample_piece, pieces, for_answering(model)):
            samples = _thinned(samples + more, model)
            dropped.update(left_out)
    inputs.log_dropped(dropped)
    fitted = samples and fit_calibration(*samples[0][1:], model.scorer.tree, model.scorer.rule)
    if not fitted or not fitted.rows:
        raise InputError(
            f"{storage.redact(', '.join(urls))} has no rows with a label that the model predicts."
        )
    model = replace(model, calibration=fitted)
    if out is not None:
        model.save(out, overwrite)
    return model


def _refuse_training_rows(model: Model, urls: list[str]) -> None:
    for url in filter(Dataset.is_at, urls):
        if Dataset.open(url).fingerprint == model.training.get("dataset_fingerprint"):
            raise InputError(
                f"The model was trained on {storage.redact(url)}, so calibrating on it would make "
                "the model too sure. Give rows that it has not seen."
            )


def _sample_piece(piece: BatchPiece, model: Model) -> tuple[list[_Sample], Counter[str]]:
    label_columns = model.scorer.tree.label_columns(len(model.taxonomy)).tolist()
    column_of = dict(zip(model.taxonomy.paths, label_columns, strict=True))
    samples: list[_Sample] = []
    dropped: Counter[str] = Counter()
    for batch in read_batches(piece, model.reading, model.taxonomy):
        assert batch.label_paths is not None
        dropped.update(batch.dropped)
        # A row on several branches shares its weight among them, as in training.
        branches = np.array([len(paths) for paths in batch.label_paths], int)
        rows = np.repeat(np.arange(len(branches)), branches)
        columns = np.array([column_of.get(p, -1) for each in batch.label_paths for p in each], int)
        dropped["a label that the model cannot predict"] += int((columns < 0).sum())
        kept = np.flatnonzero(columns >= 0)
        kept = kept[_lowest(batch.keys[rows[kept]], model)]
        rows = rows[kept]
        scores = model.scorer.scores(batch.features[rows])
        sample = _Sample(batch.keys[rows], scores, columns[kept], (batch.weights / branches)[rows])
        samples = _thinned([*samples, sample], model)
    return samples, +dropped


def _lowest(keys: np.ndarray, model: Model) -> np.ndarray:
    """Keys are hashes, so the lowest are a fair sample, however the rows were cut into pieces."""
    most = min(MOST_ROWS, max(1, MOST_SCORES // len(model.scorer.tree)))
    return np.argsort(keys, kind="stable")[:most]


def _thinned(samples: list[_Sample], model: Model) -> list[_Sample]:
    if not samples:
        return []
    joined = _Sample(*map(np.concatenate, zip(*samples, strict=True)))
    kept = _lowest(joined.keys, model)
    return [_Sample(*(part[kept] for part in joined))]
