"""Options that say how files are read, labelled, split and turned into features."""

import os
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from hotdist.settings.base import Settings

FormatName = Literal["libsvm", "lyrl", "parquet", "csv", "jsonl", "arff", "documents", "lines"]
InnerLabels = Literal["leaf", "partial", "drop"]

MAX_SHARDS = 100_000


class FileSettings(Settings):
    """How files become rows. What is left out is inferred where it is unambiguous."""

    format: FormatName | None = Field(None, description="of the files (default: by name or start)")
    include: list[str] = Field(
        [], description="read only the files of a folder or archive that match this glob"
    )
    encoding: str = Field("utf-8", description="of text files, such as latin-1 or utf-16")
    delimiter: str | None = Field(None, description="between the cells of a table, or 'tab'")
    decimal: Literal[".", ","] | None = Field(None, description="the decimal mark in a table")
    quotes: bool = Field(True, description="a table's cells may be in double quotes")
    text_columns: list[str] = Field([], description="a column of text; may be repeated")
    number_columns: list[str] = Field(
        [], description="a column of numbers, or a glob such as 'x*'; may be repeated"
    )
    label_columns: list[str] = Field(
        [], description="the label's column; repeat it for one column a level, top first"
    )
    id_column: str | None = Field(None, description="a column that passes through to predictions")
    weight_column: str | None = Field(None, description="a column of row weights")
    label_delimiter: str | None = Field(
        None, min_length=1, description="between several labels in one cell, such as '|'"
    )
    label_file: str | None = Field(None, description="LYRL2004 topics, joined on the story's id")
    index_base: int | None = Field(
        None, ge=0, le=1, description="LIBSVM's first feature id (default: 0 if it occurs, else 1)"
    )

    @field_validator(
        "include", "text_columns", "number_columns", "label_columns", "subtrees", "exclude_nodes",
        mode="before", check_fields=False,
    )  # fmt: skip
    @classmethod
    def _one_is_a_list(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("label_file", "taxonomy", mode="before", check_fields=False)
    @classmethod
    def _path_is_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            "a".encode(value)
        except LookupError:
            raise ValueError("it should be an encoding such as utf-8, latin-1 or cp1252") from None
        return value

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = "\t" if value in ("tab", "\\t") else value
        if value is not None and (len(value) != 1 or value in '"\r\n'):
            raise ValueError("it should be one character, or 'tab'")
        return value


class ReadSettings(FileSettings):
    """How files become labelled rows. A model remembers these."""

    label_separator: str | None = Field(
        None, min_length=1, description="between the levels of a label (default: '>' or '/')"
    )
    multi_path: Literal["error", "drop", "split"] = Field(
        "error", description="rows on several branches; split shares a row's weight among them"
    )
    inner_labels: InnerLabels = Field(
        "leaf",
        description="rows that stop above a leaf: let that node be predicted, train only the "
        "levels named, or drop them",
    )
    subtrees: list[str] = Field([], description="keep only rows under this node; may be repeated")
    exclude_nodes: list[str] = Field(
        [], description="drop this node, all under it and their rows; may be repeated"
    )
    reroot: bool = Field(False, description="make the one --subtree the root of the tree")

    @model_validator(mode="after")
    def _one_root(self) -> Self:
        if self.reroot and len(self.subtrees) != 1:
            raise ValueError("--reroot needs exactly one --subtree.")
        return self


class TextSettings(Settings):
    text_features: Literal["words", "chars", "both"] = Field(
        "words", description="TF-IDF of word n-grams, of character n-grams, or of both"
    )
    word_ngrams: int = Field(1, ge=1, le=5, description="the longest run of words")
    char_ngrams: int = Field(5, ge=2, le=8, description="the longest run of characters, from 2")
    min_documents: int | None = Field(
        None,
        ge=1,
        description="keep terms that are in this many rows (default: 2, or 1 below 1,000 rows)",
    )
    max_features: int = Field(
        1_000_000, ge=1, le=50_000_000, description="keep this many terms, those in most rows"
    )


class SplitSettings(Settings):
    test_fraction: float = Field(
        0.0, ge=0, lt=1, description="share of rows on the test side, by a hash of id or content"
    )
    split_seed: int = Field(0, ge=0, lt=2**64, description="seeds the split")
    side: Literal["train", "test"] = Field("train", description="which side of the split to read")

    @model_validator(mode="after")
    def _test_side_has_rows(self) -> Self:
        if self.side == "test" and self.test_fraction == 0:
            raise ValueError("--side test needs a --test-fraction above 0.")
        return self


class BatchSettings(SplitSettings, ReadSettings):
    """What `evaluate` and `predict` may set in place of what the model remembers."""


class IngestSettings(TextSettings, BatchSettings):
    taxonomy: str | None = Field(
        None, description="file of edges, paths, or nested JSON or YAML (default: from the labels)"
    )
    scale_numbers: bool = Field(
        True, description="standardise number columns, and scale rows to about unit length"
    )
    shards: int | None = Field(
        None, ge=1, le=MAX_SHARDS, description="how many to write (default: by size, at least 4)"
    )
    keep_parsed: bool = Field(
        False, description="also store the parsed files, so that a later ingest can --reuse them"
    )
