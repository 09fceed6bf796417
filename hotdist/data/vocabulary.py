"""Sublinear TF-IDF over a vocabulary that is fitted across workers and stored."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from hotdist.data.records import sparse_rows
from hotdist.data.terms import count_terms, in_slices, term_kinds
from hotdist.errors import InputError
from hotdist.settings.ingest import TextSettings

FEW_ROWS = 1000  # below this, a word seen once is too precious to drop
MAX_DISTINCT_TERMS = 100_000_000


@dataclass
class TermFrequencies:
    """In how many rows each term occurs, as tables that `add` merges now and then."""

    rows: int = 0
    nonzeros: int = 0
    tables: dict[str, list[pa.Table]] = field(default_factory=dict)

    @classmethod
    def of(cls, texts: pa.Array, settings: TextSettings) -> "TermFrequencies":
        total = cls()
        for part in in_slices(texts):
            total.rows += len(part)
            for kind, (counts, terms) in count_terms(part, settings).items():
                total.nonzeros += counts.nnz
                rows = np.bincount(counts.indices, minlength=len(terms))
                total.tables.setdefault(kind, []).append(pa.table({"term": terms, "rows": rows}))
        return total

    def add(self, other: "TermFrequencies") -> None:
        self.rows += other.rows
        self.nonzeros += other.nonzeros
        for kind, more in other.tables.items():
            tables = self.tables.setdefault(kind, [])
            tables += more
            # Merging only once the rest outweighs the merged table keeps the total work linear.
            if sum(map(len, tables[1:])) > max(len(tables[0]), 1_000_000):
                self.tables[kind] = [self.merged(kind)]

    def merged(self, kind: str) -> pa.Table:
        groups = pa.concat_tables(self.tables[kind]).group_by("term", use_threads=False)
        table = groups.aggregate([("rows", "sum")]).rename_columns({"rows_sum": "rows"})
        if len(table) > MAX_DISTINCT_TERMS:
            raise InputError(
                f"The texts hold over {MAX_DISTINCT_TERMS:,} distinct terms. Use shorter n-grams."
            )
        return table.select(["term", "rows"])


@dataclass(frozen=True, eq=False)
class Vocabulary:
    settings: TextSettings
    terms: dict[str, pa.Array]  # for "words", then "chars": sorted terms
    idf: np.ndarray  # float32, for all the terms in that order

    @classmethod
    def fit(cls, seen: TermFrequencies, settings: TextSettings) -> tuple["Vocabulary", np.ndarray]:
        """Return the vocabulary, and in how many rows each of its terms occurs."""
        least = settings.min_documents or (2 if seen.rows >= FEW_ROWS else 1)
        tables = {
            kind: seen.merged(kind).filter(pc.field("rows") >= least).sort_by("term")
            for kind in term_kinds(settings)
        }
        rows = np.concatenate([table["rows"].to_numpy() for table in tables.values()])
        if not len(rows):
            raise InputError(
                f"No term occurs in {least} or more of the {seen.rows:,} texts. Check "
                "--text-column, lower --min-documents, or try --text-features chars."
            )
        kept = np.zeros(len(rows), bool)
        kept[np.argsort(-rows, kind="stable")[: settings.max_features]] = True
        masks = np.split(kept, np.cumsum([len(table) for table in tables.values()])[:-1])
        terms = {
            kind: table["term"].combine_chunks().filter(mask)
            for (kind, table), mask in zip(tables.items(), masks, strict=True)
        }
        idf = np.log((1 + seen.rows) / (1 + rows[kept])) + 1
        own = TextSettings.parse(settings.model_dump(include=set(TextSettings.model_fields)))
        return cls(own, terms, idf.astype(np.float32)), rows[kept]

    def __len__(self) -> int:
        return len(self.idf)

    def names(self, indices: Iterable[int]) -> list[str]:
        """Character n-grams are put in brackets, which show their spaces."""
        words = self.terms.get("words", ())
        return [
            words[index].as_py()
            if index < len(words)
            else f"[{self.terms['chars'][index - len(words)].as_py()}]"
            for index in indices
        ]

    def transform(self, texts: pa.Array) -> sp.csr_array:
        """Return rows of unit length, in which words and characters weigh the same."""
        parts = [self._transform(part) for part in in_slices(texts)]
        return parts[0] if len(parts) == 1 else sp.vstack(parts, format="csr")

    def _transform(self, texts: pa.Array) -> sp.csr_array:
        blocks, first = [], 0
        for kind, (counts, seen) in count_terms(texts, self.settings).items():
            terms = self.terms[kind]
            # The texts' terms are hashed, not the vocabulary, so that one short text is quick.
            places = pc.index_in(terms, seen).fill_null(-1).to_numpy()
            known = np.flatnonzero(places >= 0).astype(np.int32)
            # Going through columns puts every row in order, in linear time.
            chosen = counts.tocsc()[:, places[known]].tocsr()
            indices = known[chosen.indices]
            values = (np.log(chosen.data) + 1) * self.idf[first:][indices]
            lengths = np.diff(chosen.indptr)
            filled = lengths > 0
            squares = np.add.reduceat(values * values, chosen.indptr[:-1][filled])
            values /= np.repeat(np.sqrt(squares * len(self.terms)), lengths[filled])
            blocks.append(sparse_rows(chosen.indptr, indices, values, len(terms)))
            first += len(terms)
        return blocks[0] if len(blocks) == 1 else sp.hstack(blocks, format="csr")
