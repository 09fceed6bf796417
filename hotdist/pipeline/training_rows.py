"""Find test rows among a model's training rows, by their content or by their ids."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hotdist.dataset.dataset import Dataset
from hotdist.errors import InputError
from hotdist.evaluation.outcomes import with_ancestors
from hotdist.execution import Runner
from hotdist.pipeline.kept_rows import KeptRows
from hotdist.taxonomy import NodePath

Labels = frozenset[NodePath]  # of one row, with their ancestors
Name = int | str  # a key, or an id


@dataclass
class TrainingRows:
    """Those training rows that have the key or the id of a test row."""

    copies: Counter[Name] = field(default_factory=Counter)
    labels: defaultdict[Name, set[Labels]] = field(default_factory=lambda: defaultdict(set))

    def labels_of(self, names: Iterable[Name | None]) -> set[Labels]:
        known = (self.labels.get(name, ()) for name in names if name is not None)
        return {labels for some in known for labels in some}


def find_training_rows(url: str, tests: Sequence[KeptRows], runner: Runner) -> TrainingRows:
    """Look through a dataset. One that is lost tells nothing, so all rows then count as new."""
    keys = np.concatenate([rows.keys for rows in tests])
    ids = pa.concat_arrays([rows.records["id"] for rows in tests]).drop_null()
    found = TrainingRows()
    with suppress(InputError):
        dataset = Dataset.open(url)
        paths = dataset.taxonomy.paths
        for matches in runner.map(_matches, range(len(dataset.shards)), dataset, keys, ids):
            for (name, nodes), copies in matches.items():
                found.copies[name] += copies
                found.labels[name].add(frozenset(with_ancestors(paths[node] for node in nodes)))
    return found


def _matches(
    shard: int, dataset: Dataset, keys: np.ndarray, ids: pa.Array
) -> Counter[tuple[Name, tuple[int, ...]]]:
    records, sets = dataset.read_records(shard, [])
    by_key = np.isin(records["key"].to_numpy(), keys)
    by_id = pc.is_in(records["id"], ids).to_numpy(zero_copy_only=False)
    matches: Counter[tuple[Name, tuple[int, ...]]] = Counter()
    for column, chosen in (("key", by_key), ("id", by_id)):
        names, labels = records[column].filter(chosen).to_pylist(), sets[chosen].tolil().rows
        matches.update(zip(names, map(tuple, labels), strict=True))
    return matches
