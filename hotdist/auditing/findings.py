"""What follows from the opinions and the rows: contradictions, and nodes that are alike."""

import hashlib
from typing import NamedTuple

import numpy as np

from hotdist.auditing.opinions import Opinions
from hotdist.dataset.dataset import Dataset
from hotdist.execution import Runner
from hotdist.kernels.sparse_rows import hash_rows

# A coin would mix up half the rows of two nodes. Fewer rows than this would do so by chance.
_MIXED_UP, _FEWEST_ROWS = 0.4, 5


class AlikeNodes(NamedTuple):
    first: int
    second: int
    rows: int  # of either, that were given one of the two
    mixed_up: int


def alike_nodes(opinions: Opinions) -> list[AlikeNodes]:
    """Return the pairs between which the models did little better than a coin, the worst first."""
    given, suggested = opinions.given, opinions.suggested
    hits = given.multiply(suggested).sum(axis=0)
    taken_for = (given > suggested).astype(np.int64).T.tocsr() @ (suggested > given)
    either_way = (taken_for + taken_for.T).tocoo()
    first, second = (each[either_way.row < either_way.col] for each in either_way.coords)
    if not len(first):
        return []
    wrong = np.array([taken_for[first, second], taken_for[second, first]])
    rows = wrong + hits[np.array([first, second])]
    shares = np.mean(wrong / np.maximum(rows, 1), axis=0)
    alike = np.flatnonzero((shares >= _MIXED_UP) & (rows.min(axis=0) >= _FEWEST_ROWS))
    found = np.column_stack([first, second, rows.sum(axis=0), wrong.sum(axis=0)])[alike]
    return sorted(map(AlikeNodes._make, found.tolist()), key=lambda pair: -pair.mixed_up)


def contradictions(opinions: Opinions, dataset: Dataset, runner: Runner) -> np.ndarray:
    """Number the groups of equal rows with different labels from 1, the largest first; else 0."""
    hashes = list(runner.map(_content_hashes, range(len(dataset.shards)), dataset))
    firsts = np.cumsum([0, *map(len, hashes)])
    contents = np.concatenate(hashes)[firsts[opinions.shards] + opinions.places]
    # The copies of a row that was split among its paths have one set of labels together.
    marks = np.random.default_rng(0).integers(2**40, size=len(dataset.taxonomy))
    _, owners = np.unique(opinions.source_rows, return_inverse=True)
    labellings = np.bincount(owners, opinions.given @ marks)[owners]
    _, groups, sizes = np.unique(contents, return_inverse=True, return_counts=True)
    one_of_each = np.empty(len(sizes))
    one_of_each[groups] = labellings
    conflicting = np.unique(groups[(labellings != one_of_each[groups]) & (contents != 0)])
    numbers = np.zeros(len(sizes), np.int64)
    numbers[conflicting[np.argsort(-sizes[conflicting], kind="stable")]] = np.arange(
        1, len(conflicting) + 1
    )
    return numbers[groups]


def _content_hashes(shard: int, dataset: Dataset) -> np.ndarray:
    """Hash each row's text without case and spacing, or else its features. An empty text is 0."""
    if not dataset.is_text:
        x = dataset.read_shard(shard).features
        parts = x.indptr.astype(np.int64), x.indices.astype(np.int32), x.data.view(np.uint32)
        return np.asarray(hash_rows(*parts))
    texts = (" ".join((text or "").casefold().split()) for text in dataset.read_origins(shard)[2])
    digests = (
        hashlib.blake2b(x.encode(), digest_size=8).digest() if x else bytes(8) for x in texts
    )
    return np.frombuffer(b"".join(digests), np.uint64)
