"""Options that say how rows are labelled, split and stored."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from hotdist.settings.base import OptionalPath, Settings
from hotdist.settings.files import FileSettings
from hotdist.settings.text import FeatureSettings

InnerLabels = Literal["leaf", "partial", "drop"]
ListMeaning = Literal["path", "set"]

MAX_SHARDS = 100_000


class ReadSettings(FileSettings):
    """How files become labelled rows. A model remembers these."""

    label_separator: str | None = Field(
        None,
        min_length=1,
        description="between the levels of a label, or 'none' (default: an arrow or '/')",
    )
    label_lists: ListMeaning | None = Field(
        None, description="what a list of labels is (default: a path, if the lists form a tree)"
    )
    multi_path: Literal["error", "drop", "split", "keep"] = Field(
        "error",
        description="rows on several branches: split shares a row's weight among them; keep "
        "trains a model that answers with sets of labels",
    )
    repeated_ids: Literal["error", "last", "keep"] = Field(
        "error",
        description="one id with different labels: last lets a later row win; keep uses every row",
    )
    keep_unlabelled: bool = Field(
        False, description="with --multi-path keep, rows with no label are negatives for all"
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

    @field_validator("where")
    @classmethod
    def _column_and_value(cls, conditions: list[str]) -> list[str]:
        if not all(re.match(r"\s*[^\s=][^=]*=", condition) for condition in conditions):
            raise ValueError("it should be COLUMN=VALUE, such as answer=accept")
        return conditions

    @model_validator(mode="after")
    def _one_root(self) -> Self:
        if self.reroot and len(self.subtrees) != 1:
            raise ValueError("--reroot needs exactly one --subtree.")
        if self.multi_path == "keep" and self.inner_labels == "partial":
            raise ValueError(
                "--multi-path keep takes sets as complete: drop --inner-labels partial."
            )
        return self


class SplitSettings(Settings):
    test_fraction: float = Field(
        0.0, ge=0, lt=1, description="share of rows on the test side, by a hash of their content"
    )
    split_seed: int = Field(0, ge=0, lt=2**64, description="seeds the split")
    side: Literal["train", "test"] = Field("train", description="which side of the split to read")


class BatchSettings(SplitSettings, ReadSettings):
    """What `evaluate` and `predict` may set in place of what the model remembers."""

    label_map: OptionalPath = Field(
        None, description="file of two columns, an old label and its new one"
    )


# The options that play no part where no label is read.
LABEL_OPTIONS = {
    *("label_columns", "indicator_columns", "label_delimiter", "label_file", "label_map"),
    *("fill_levels", "weight_column"),
    *(ReadSettings.model_fields.keys() - FileSettings.model_fields.keys()),
}


class IngestSettings(FeatureSettings, BatchSettings):
    taxonomy: OptionalPath = Field(
        None, description="file of edges, paths, a table, JSON or YAML (default: from the labels)"
    )
    taxonomy_columns: str | None = Field(
        None,
        description="the taxonomy's columns as ID,NAME,PARENT, of which some may be empty; or "
        "'TOP>MIDDLE>BOTTOM' if each level has a column",
    )
    taxonomy_sheet: str | None = Field(None, description="of the taxonomy's workbook")
    code_prefixes: str | None = Field(
        None,
        description="make a tree of flat codes from their prefixes: of lengths such as 2,3,4, "
        "those before a mark such as '.', or those that are 'listed' as codes themselves",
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

    @field_validator("taxonomy_columns", "taxonomy_sheet", "code_prefixes", mode="before")
    @classmethod
    def _list_is_text(cls, value: object) -> object:
        if isinstance(value, list | tuple):
            return ",".join("" if item is None else str(item) for item in value)
        return str(value) if isinstance(value, int) else value

    @model_validator(mode="after")
    def _labels_make_sense(self) -> Self:
        if (self.taxonomy_columns or self.taxonomy_sheet) and not self.taxonomy:
            raise ValueError("--taxonomy-columns and --taxonomy-sheet need --taxonomy.")
        if not re.fullmatch(r"(?=,?[^,>])[^,]*(,[^,]*){0,2}", self.taxonomy_columns or "id"):
            raise ValueError(
                "--taxonomy-columns takes ID,NAME,PARENT, or 'TOP>MIDDLE>BOTTOM' for levels."
            )
        if not re.fullmatch(r"listed|[1-9]\d?(, ?[1-9]\d?)*|[\W_]", self.code_prefixes or "."):
            raise ValueError("--code-prefixes takes lengths such as 2,3,4, a mark, or 'listed'.")
        if self.side == "test" and self.test_fraction == 0:
            raise ValueError("--side test needs a --test-fraction above 0.")
        if self.keep_unlabelled and self.multi_path != "keep":
            raise ValueError("--keep-unlabelled needs --multi-path keep.")
        return self
