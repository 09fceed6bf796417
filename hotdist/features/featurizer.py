"""What every kind of feature provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from hotdist.lazy_sparse import SparseRows

if TYPE_CHECKING:
    from hotdist.io.records import Records
    from hotdist.settings.ingest import IngestSettings

Entry = dict[str, Any]  # a kind's part of the stored JSON
Files = Mapping[str, bytes]  # by their names in a model or dataset
Cells = Sequence[Any] | np.ndarray  # one column of a caller's rows


def side_by_side(parts: Sequence[SparseRows], widths: Iterable[int]) -> SparseRows:
    """Join the features of the same rows, as SciPy's `hstack` would."""
    if len(parts) == 1:
        return parts[0]
    starts = sum((part.starts for part in parts[1:]), parts[0].starts)
    indices, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    free, first = starts[:-1], 0
    for part, width in zip(parts, widths, strict=True):
        lengths = part.starts[1:] - part.starts[:-1]
        places = (free - part.starts[:-1]).repeat(lengths) + np.arange(len(part.values))
        indices[places], values[places] = part.indices + first, part.values
        free = free + lengths
        first += width
    return SparseRows(starts, indices, values)


class FeatureKind(ABC):
    """A fitted map from one kind of input to `width` features. Each has a line in `union.KINDS`."""

    source: ClassVar[str]  # the column of `Records` that it reads
    columns_option: ClassVar[str] = ""  # the setting that names the table's columns behind that
    dense: ClassVar[bool] = False  # every row has every feature, and none means anything alone

    width: int

    @classmethod
    def tally(cls, records: Records, settings: IngestSettings) -> tuple[Any, int] | None:
        """Return the counts that `fit` needs, and at most how many entries the rows will have.

        The coordinator adds the workers' counts with +. None means that there is nothing to fit.
        """
        return None

    @classmethod
    def fit(cls, counts: Any, settings: IngestSettings) -> Self:
        """Fit the kind on the sum of all tallies' counts."""
        raise NotImplementedError

    @abstractmethod
    def transform(self, records: Records) -> SparseRows:
        """Featurise rows that were read from files."""

    @abstractmethod
    def encode(self, columns: Sequence[Cells]) -> SparseRows:
        """Return what `transform` gives for the same rows, from a caller's columns."""

    def name(self, index: int) -> str:
        """Name a feature. Those of a dense kind share one name."""
        return f"({self.source})"

    @abstractmethod
    def stored(self) -> tuple[Entry, Files]:
        """Return its part of the stored JSON, and its own files."""

    @classmethod
    @abstractmethod
    def load(cls, entry: Entry, files: Files) -> Self:
        """Undo `stored`. Damage raises KeyError, TypeError or ValueError."""
