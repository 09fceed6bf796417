"""Keep finished solutions on disk, so that memory need not hold them beside the model."""

import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO

import numpy as np

from hotdist.errors import StorageError
from hotdist.training.subproblems import Solution

MOST_BYTES_IN_MEMORY = 50_000_000


@dataclass(frozen=True)
class _SpilledArrays(Mapping[str, np.ndarray]):
    file: IO[bytes]
    places: dict[str, int]

    def __getitem__(self, name: str) -> np.ndarray:
        self.file.seek(self.places[name])
        return np.lib.format.read_array(self.file)

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


class Spill:
    """Its file has no name, and goes when the last solution in it does."""

    def __init__(self) -> None:
        self._bytes = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        return tempfile.TemporaryFile()

    def keep(self, solution: Solution) -> Solution:
        self._bytes += sum(array.nbytes for array in solution.arrays.values())
        if self._bytes <= MOST_BYTES_IN_MEMORY:
            return solution
        places = {}
        try:
            for name, array in solution.arrays.items():
                places[name] = self._file.seek(0, 2)
                np.lib.format.write_array(self._file, array, allow_pickle=False)
        except OSError as error:
            raise StorageError(
                f"Cannot keep the finished tasks in {tempfile.gettempdir()}: {error}. Set TMPDIR "
                "to a folder with room for the model."
            ) from None
        return replace(solution, arrays=_SpilledArrays(self._file, places))
