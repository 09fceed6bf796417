"""Compile every kernel ahead of time, by running tiny jobs that reach each of its signatures.

A kernel that no job reaches needs a line in `_FITS` or in `_in_each_form`.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from hotdist.dataset.ingestion import ingest
from hotdist.errors import StorageError
from hotdist.execution.inline import InlineRunner
from hotdist.kernels import compiling
from hotdist.model.model import Model
from hotdist.model.parts import PartWeights, write_part
from hotdist.model.weights import PanelWeights
from hotdist.training import train

# Features are numbered in 16 bits, or in 32. The wider also has enough weights for sparse panels.
_WIDTHS = 2**8, 2**16
_LABELS = [f"{top}/{leaf}" for top in range(6) for leaf in range(6)]
_FITS: list[dict[str, Any]] = [
    {"method": "orthogonal"},
    {"method": "orthogonal", "solver": "rda"},
    {"method": "one-vs-rest"},
    {"method": "one-vs-rest", "prune": 1e-6, "group_size": 12},
]


def compile_kernels() -> list[Path]:
    """Fill the cache. Return the folder of each kernel that this process has had to compile."""
    with tempfile.TemporaryDirectory(prefix="hotdist-") as scratch:
        for model, rows in _tiny_models(Path(scratch)):
            if None in compiling.kept_in:
                raise StorageError(
                    "Compiled kernels cannot be kept, since no folder for them is both writable "
                    "and closed to other users. Set NUMBA_CACHE_DIR to a folder of your own."
                )
            for each in _in_each_form(model, scratch):
                each.predict(rows, beam=1)
                each.top_k(rows, 2)
                each.scorer.scores(rows)
    return [folder for folder in compiling.kept_in if folder]


def _tiny_models(scratch: Path) -> Iterator[tuple[Model, sp.csr_array]]:
    """Yield each fit at each width, with rows for it to answer."""
    runner = InlineRunner(threads=1)
    for width in _WIDTHS:
        source = scratch / f"{width}.libsvm"
        with source.open("w") as file:
            for row, label in enumerate(_LABELS):
                print(label, *(f"{j + 1}:0.1" for j in range(row, width, len(_LABELS))), file=file)
        dataset = ingest(source, scratch / f"{width}.data", cluster=runner, checks=False)
        for options in _FITS:
            model = train(dataset, cluster=runner, tol=0.5, calibrate=False, **options)
            yield model, dataset.read_shard(0).features


def _in_each_form(model: Model, scratch: str) -> Iterator[Model]:
    """Yield a model, and copies that hold their weights as far larger ones do."""
    weights = model.scorer.by_panel
    assert isinstance(weights, PanelWeights)
    # Classifiers are numbered in 32 bits where one panel has 65,536 of them.
    wide = replace(weights, rows=weights.rows._replace(indices=weights.rows.indices.astype("i4")))
    forms: list[PanelWeights | PartWeights] = [weights, wide]
    if model.scorer.layout.n_tiers > 1:
        matrix, n_dense = weights.to_matrix(np.arange(weights.width)), weights.dense.shape[1]
        panels = [
            PanelWeights.from_matrix(np.array([0, stop - first]), n_dense, matrix[first:stop])
            for first, stop in pairwise(weights.panel_starts)
        ]
        forms.append(PartWeights(scratch, write_part(scratch, panels), weights.width, n_dense))
    for each in forms:
        yield replace(model, scorer=replace(model.scorer, by_panel=each))
