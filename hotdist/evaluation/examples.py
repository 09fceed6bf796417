"""A few rows to show for each of the commonest mistakes, in bounded memory."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

from hotdist.dataset.batches import Batch
from hotdist.taxonomy import NodePath

# The true node and the one chosen instead. In a label set, one of the two is the root: the other
# was missed, or was wrongly added.
Mistake = tuple[NodePath, NodePath]

ROWS_PER_MISTAKE = 3
LONGEST_TEXT = 300
_MOST_MISTAKES = 300  # far more than are shown, since pieces may disagree on the commonest


class Example(NamedTuple):
    key: int  # a hash, so that the lowest are a fair sample however the rows were cut into pieces
    id: str
    text: str
    true: Sequence[NodePath]
    chosen: Sequence[NodePath]


class Examples:
    def __init__(self) -> None:
        self.weights: Counter[Mistake] = Counter()
        self.rows: dict[Mistake, list[Example]] = {}

    def offer(self, mistake: Mistake, batch: Batch, row: int, chosen: Sequence[NodePath]) -> None:
        assert batch.label_paths is not None
        text = (batch.texts and batch.texts[row].as_py()) or ""
        if len(text) > LONGEST_TEXT:
            text = text[:LONGEST_TEXT] + "…"
        example = Example(
            int(batch.keys[row]), batch.ids[row], text, batch.label_paths[row], chosen
        )
        self.weights.update({mistake: float(batch.weights[row])})
        self._keep(mistake, [example])

    def absorb(self, other: Self) -> None:
        self.weights.update(other.weights)
        for mistake, rows in other.rows.items():
            self._keep(mistake, rows)

    def _keep(self, mistake: Mistake, rows: list[Example]) -> None:
        self.rows[mistake] = sorted(self.rows.get(mistake, []) + rows)[:ROWS_PER_MISTAKE]
        if len(self.rows) > 10 * _MOST_MISTAKES:
            kept = sorted(self.rows, key=self.weights.__getitem__)[-_MOST_MISTAKES:]
            self.rows = {mistake: self.rows[mistake] for mistake in kept}
