"""What every kind of feature provides."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np

if TYPE_CHECKING:
    import scipy.sparse as sp

    from hotdist.io.records import Records
    from hotdist.settings.ingest import IngestSettings

MAX_FEATURES = 100_000_000

Input = TypeVar("Input", contravariant=True)
About = dict[str, Any]  # JSON
Cells = Sequence[Any] | np.ndarray  # one column of a caller's rows


class FeatureRows(NamedTuple):
    """Rows in CSR form: row i is `indices` and `values` from `starts[i]` to `starts[i + 1]`."""

    starts: np.ndarray  # int64
    indices: np.ndarray  # int32
    values: np.ndarray  # float32

    @classmethod
    def dense(cls, matrix: np.ndarray) -> FeatureRows:
        """Keep every entry, zeros too, so that a kernel can read each row as a plain vector."""
        rows, width = matrix.shape
        indices = np.tile(np.arange(width, dtype=np.int32), rows)
        return cls(np.arange(rows + 1) * width, indices, np.ravel(matrix).astype(np.float32))

    def where(self, kept: np.ndarray) -> FeatureRows:
        if kept.all():
            return self
        starts = np.append(0, np.cumsum(kept))[self.starts]
        return FeatureRows(starts, self.indices[kept], self.values[kept])

    def to_csr(self, width: int) -> sp.csr_array:
        import scipy.sparse as sp

        starts = self.starts.astype(np.int32) if len(self.values) < 2**31 else self.starts
        return sp.csr_array((self.values, self.indices, starts), shape=(len(starts) - 1, width))


def side_by_side(parts: Sequence[FeatureRows], widths: Iterable[int]) -> FeatureRows:
    if len(parts) == 1:
        return parts[0]
    starts = sum((part.starts for part in parts[1:]), parts[0].starts)
    indices, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    free, first = starts[:-1], 0
    for part, width in zip(parts, widths, strict=True):
        lengths = part.starts[1:] - part.starts[:-1]
        places = (free - part.starts[:-1]).repeat(lengths) + np.arange(len(part.values))
        indices[places], values[places] = part.indices + first, part.values
        free, first = free + lengths, first + width
    return FeatureRows(starts, indices, values)


class Featurizer(Protocol[Input]):
    """A fitted map from rows to `width` features."""

    dense: ClassVar[bool]  # every row has every feature, and none means anything alone

    @property
    def width(self) -> int: ...

    def transform(self, rows: Input, /) -> FeatureRows: ...


class Tally(Protocol):
    """What a fit must know of some rows. Workers make tallies, and the coordinator adds them."""

    @property
    def nonzeros(self) -> int:
        """At most how many entries the rows' features have."""

    def __add__(self, other: Self, /) -> Self: ...


class FeatureBlock(Featurizer["Records"], Protocol):
    """A featurizer of what files hold. Each kind has a line in `union.KINDS`."""

    source: ClassVar[str]  # the column of `Records` that it reads
    columns_option: ClassVar[str]  # the setting that names the table's columns behind that

    @classmethod
    def tally(cls, records: Records, settings: IngestSettings) -> Tally | None:
        """Return None if the records hold nothing for this kind."""

    @classmethod
    def fit(cls, tally: Any, settings: IngestSettings) -> Self: ...

    def encode(self, columns: Sequence[Cells]) -> FeatureRows:
        """Return what `transform` gives for the same rows, from a caller's columns."""

    def name(self, index: int) -> str: ...

    def stored(self) -> tuple[About, dict[str, bytes]]:
        """Return its part of the stored JSON, and its own files."""

    @classmethod
    def load(cls, about: About, members: Mapping[str, bytes]) -> Self:
        """Undo `stored`. Damage raises KeyError, TypeError or ValueError."""
