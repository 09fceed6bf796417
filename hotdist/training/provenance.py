"""Which rows a model is trained on."""

from hotdist.dataset.dataset import Dataset
from hotdist.errors import InputError
from hotdist.model.model import Model
from hotdist.model.trained_rows import TrainedRows
from hotdist.training.shards import TrainingData

_LEAST_SHARE_KEPT = 0.5  # of an earlier model's rows, in a warm start


def _dataset_of(data: TrainingData) -> Dataset | None:
    """Return the stored rows behind `data`, or None if they were given in memory."""
    stored = getattr(data, "dataset", data)
    return stored if isinstance(stored, Dataset) else None


def trained_rows(data: TrainingData) -> TrainedRows | None:
    """Return the keys by which a model will know its training rows."""
    dataset = _dataset_of(data)
    if dataset is None:
        return None
    return TrainedRows.of(map(dataset.read_keys, range(len(dataset.shards))))


def split_of(data: TrainingData) -> dict[str, float]:
    """Return the settings by which ingest set test rows aside, if it did."""
    dataset = _dataset_of(data)
    if not (dataset and dataset.has_content_keys and dataset.manifest.settings["test_fraction"]):
        return {}
    return {name: dataset.manifest.settings[name] for name in ("test_fraction", "split_seed")}


def require_earlier_rows(earlier: Model, data: TrainingData) -> None:
    """Refuse a warm start that seems meant to add rows to a model."""
    dataset = _dataset_of(data)
    if dataset is None:
        return
    if earlier.trained_rows and (now := trained_rows(data)):
        found, told = now.count(earlier.trained_rows.keys)
        share = found / told if told else 1.0
    else:  # an older model knows only how many rows it had
        share = dataset.n_rows / earlier.training["rows"]
    if share < _LEAST_SHARE_KEPT:
        raise InputError(
            f"These rows hold about {share:.0%} of those that the --warm-start model was trained "
            "on. A model does not remember its rows, so the new one would lose what the others "
            "taught. Give all the rows, old and new, or leave out --warm-start."
        )
