"""Rows that are vectors already, as in a LIBSVM file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.featurizer import Cells, Entry, FeatureKind, FeatureRows, Files

if TYPE_CHECKING:
    from hotdist.io.records import Records


@dataclass
class SparseVectors(FeatureKind):
    """Entries outside the width are ignored. Parsing finds the width, so nothing is fitted."""

    source = "indices"

    width: int
    index_base: int = 0  # the id that the training files gave feature 0

    def name(self, index: int) -> str:
        return str(index + self.index_base)

    def transform(self, records: Records, index_base: int | np.ndarray = 0) -> FeatureRows:
        """Number the features from 0. `index_base` is the files' own: one, or one a row."""
        from hotdist.io.records import unpack

        starts, indices = unpack(records["indices"], np.int32)
        values = unpack(records["values"], np.float32)[1]
        bases = np.asarray(index_base, np.int32)
        if bases.size and bases.min() == bases.max():
            indices = indices - bases.min()
        else:
            indices = indices - np.repeat(bases, np.diff(starts))
        inside = indices.view(np.uint32) < self.width
        return FeatureRows(starts, indices, values).where(inside & (values != 0))

    def encode(self, columns: Sequence[Cells]) -> FeatureRows:
        raise InputError("This model was trained on sparse vectors. Give it a matrix.")

    def stored(self) -> tuple[Entry, Files]:
        return {"width": self.width, "index_base": self.index_base}, {}

    @classmethod
    def load(cls, entry: Entry, files: Files) -> Self:
        return cls(entry["width"], int(entry["index_base"]))
