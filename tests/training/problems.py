"""Small seeded problems on random trees."""

from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse as sp

from hotdist import Taxonomy, train
from hotdist.dataset.rows import Rows
from hotdist.execution import InlineRunner, WorkerResources
from hotdist.objective.methods import METHODS
from hotdist.settings.training import TrainSettings
from hotdist.solvers import survey, sweeps
from hotdist.training.in_memory import RowsInMemory
from hotdist.training.loaded_rows import load_rows
from hotdist.training.plan import FitPlan

METHOD_NAMES = [name for name in METHODS if name != "one-vs-rest"]  # it has tests of its own


@dataclass
class Sample:
    taxonomy: Taxonomy
    features: sp.csr_array
    labels: np.ndarray
    weights: np.ndarray

    def data(self, shards=3, inner_labels="leaf"):
        keys = np.arange(len(self.labels), dtype=np.uint64)
        parts = [
            Rows(self.features[at], self.labels[at], self.weights[at], keys[at])
            for at in np.array_split(np.arange(len(keys)), shards)
        ]
        return RowsInMemory(parts, self.taxonomy, inner_labels, fingerprint="sample")

    def first(self, rows):
        return Sample(self.taxonomy, self.features[:rows], self.labels[:rows], self.weights[:rows])

    def train(self, out=None, **options):
        options = {"calibrate": False} | options
        return train(self.data(), out, cluster=InlineRunner(), **options)


def random_taxonomy(random, nodes):
    paths = [("a",), ("b",)]
    for number in range(nodes - 2):
        parent = [(), *paths][random.integers(len(paths) + 1)]
        paths.append((*parent, f"n{number}"))
    return Taxonomy(paths)


def random_sample(seed, rows=40, features=8, nodes=9, noise=1.0, inner=True):
    """Each node adds a direction of its own to the rows below it."""
    random = np.random.default_rng(seed)
    taxonomy = random_taxonomy(random, nodes)
    classes = np.arange(1, len(taxonomy)) if inner else np.flatnonzero(taxonomy.is_leaf)
    labels = np.append(classes, random.choice(classes, rows))[:rows].astype(np.int32)
    centres = random.normal(size=(len(taxonomy), features))
    for node in range(1, len(taxonomy)):
        centres[node] += centres[taxonomy.parents[node]]
    dense = centres[labels] + noise * random.normal(size=(rows, features))
    dense *= (random.random(dense.shape) < 0.7) / np.sqrt(3 * features)
    weights = random.choice([0.5, 1, 2], rows).astype(np.float32)
    return Sample(taxonomy, sp.csr_array(dense.astype(np.float32)), labels, weights)


def wordy_sample(seed, nodes=16, rows=50):
    """Rows with a few of many features, so that deep groups see only some of them."""
    sample = random_sample(seed, rows=rows, features=60, nodes=nodes)
    kept = np.random.default_rng(seed).random(sample.features.shape) < 0.08
    sample.features = sp.csr_array(4 * sample.features.toarray() * kept)
    return sample


@contextmanager
def sparse_panels():
    """Treat a tiny problem as a large one, with many tiles."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(survey, "_ALWAYS_DENSE", 0)
        patch.setattr(sweeps, "_TILE_ENTRIES", 50)
        patch.setattr(sweeps, "_TILE_ENTRIES_PER_COLUMN", 2)
        yield


@contextmanager
def tasks_in_rounds(blocks):
    """Solve every subproblem as if its rows outgrew a worker, on this many blocks."""
    place = InlineRunner.place
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InlineRunner, "workers", [WorkerResources(1, 0, 1)])
        patch.setattr(InlineRunner, "place", lambda self, source, _: place(self, source, 0, blocks))
        yield


def loaded_with(sample, **settings):
    data, task = sample.data(), FitPlan.of(sample.data(), TrainSettings.parse(settings))
    return task, load_rows(data, task, InlineRunner())
