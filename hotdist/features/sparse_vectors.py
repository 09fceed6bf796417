"""Rows that are vectors already, as in a LIBSVM file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.featurizer import About, Cells, FeatureRows

if TYPE_CHECKING:
    from hotdist.io.records import Records
    from hotdist.settings.ingest import IngestSettings


@dataclass(frozen=True)
class SparseVectors:
    """Entries outside the width are ignored."""

    source: ClassVar[str] = "indices"
    columns_option: ClassVar[str] = ""
    dense: ClassVar[bool] = False

    width: int
    index_base: int = 0  # the id that the training files gave feature 0

    @classmethod
    def tally(cls, records: Records, settings: IngestSettings) -> None:
        """Parsing has found the width, which spares the largest inputs a pass."""

    @classmethod
    def fit(cls, tally: int, settings: IngestSettings) -> Self:
        return cls(tally, settings.index_base or 0)

    def name(self, index: int) -> str:
        return str(index + self.index_base)

    def transform(self, records: Records, index_base: int | np.ndarray = 0) -> FeatureRows:
        """`index_base` is that of these records' files: one for all, or one a row."""
        from hotdist.io.records import unpack

        starts, indices = unpack(records["indices"], np.int32)
        values = unpack(records["values"], np.float32)[1]
        bases = np.asarray(index_base, np.int32)
        same = bases.min(initial=1) >= bases.max(initial=-1)
        indices = indices - (bases.max(initial=-1) if same else np.repeat(bases, np.diff(starts)))
        inside = indices.view(np.uint32) < self.width
        return FeatureRows(starts, indices, values).where(inside & (values != 0))

    def encode(self, columns: Sequence[Cells]) -> FeatureRows:
        raise InputError("This model was trained on sparse vectors. Give it a matrix.")

    def stored(self) -> tuple[About, dict[str, bytes]]:
        return {"width": self.width, "index_base": self.index_base}, {}

    @classmethod
    def load(cls, about: About, members: Mapping[str, bytes]) -> Self:
        return cls(about["width"], int(about["index_base"]))
