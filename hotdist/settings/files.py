"""Options that say how files become rows."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from hotdist.settings.base import OptionalPath, Settings

# Each names a module of hotdist.io.readers. A file with no known suffix is tried in this order.
FormatName = Literal[
    "parquet", "arff", "jsonl", "fasttext", "lyrl", "libsvm", "csv", "workbook",
    "documents", "lines",
]  # fmt: skip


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
    backslash_escapes: bool = Field(
        False, description="a backslash escapes a quote in a cell, as Spark writes CSV"
    )
    header: bool = Field(
        True, description="a table's first row names its columns; if not, they are 1, 2, 3 …"
    )
    sheet: list[str] = Field(
        [], description="of a workbook, by name or number from 1, or '*' for all; may be repeated"
    )
    missing: list[str] = Field(
        [], description="a word that stands for an empty cell, such as NA; may be repeated"
    )
    text_columns: list[str] = Field([], description="a column of text; may be repeated")
    number_columns: list[str] = Field(
        [], description="a column of numbers, or a glob such as 'x*'; may be repeated"
    )
    category_columns: list[str] = Field(
        [], description="a column whose values are features, such as a brand; may be repeated"
    )
    vector_columns: list[str] = Field(
        [], description="a column of lists of numbers, all of one length; may be repeated"
    )
    label_columns: list[str] = Field(
        [], description="the label's column; repeat it for one column a level, top first"
    )
    indicator_columns: list[str] = Field(
        [], description="a 0/1 column named for one label, or a glob of such; may be repeated"
    )
    id_column: str | None = Field(None, description="a column that passes through to predictions")
    weight_column: str | None = Field(None, description="a column of row weights")
    label_delimiter: str | None = Field(
        None, min_length=1, description="between several labels in one cell, such as '|'"
    )
    label_file: OptionalPath = Field(None, description="LYRL2004's topics, or Mulan's XML")
    index_base: int | None = Field(
        None, ge=0, le=1, description="LIBSVM's first feature id (default: 0 if it occurs, else 1)"
    )
    where: list[str] = Field(
        [], description="COLUMN=VALUE: read only the rows that match; may be repeated"
    )
    fill_levels: bool = Field(False, description="an empty level repeats the one in the row above")
    checks: bool = Field(True, description="stop at signs that the files were misread")

    @property
    def feature_columns(self) -> list[str]:
        return self.text_columns + self.number_columns + self.category_columns + self.vector_columns

    @model_validator(mode="after")
    def _one_kind_of_label(self) -> Self:
        if self.label_columns and self.indicator_columns:
            raise ValueError("Give either --label-column or --indicator-column.")
        return self

    @field_validator(
        "include", "missing", "text_columns", "number_columns", "category_columns",
        "vector_columns", "label_columns", "indicator_columns", "subtrees", "exclude_nodes",
        "where", "sheet", mode="before", check_fields=False,
    )  # fmt: skip
    @classmethod
    def _one_is_a_list(cls, value: object) -> object:
        """A column may also be named by its number."""
        listed = [value] if isinstance(value, str | int) else value
        if not isinstance(listed, list | tuple):
            return listed
        return [str(one) if type(one) is int else one for one in listed]

    @field_validator("sheet", mode="before")
    @classmethod
    def _none_is_no_sheet(cls, value: object) -> object:
        return [] if value in (None, "") else value

    @field_validator("id_column", "weight_column", mode="before")
    @classmethod
    def _number_is_text(cls, value: object) -> object:
        return str(value) if type(value) is int else value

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


def wants_checks(options: Mapping[str, object]) -> bool:
    """Return the option `checks`, which also governs the stops that come after reading."""
    return FileSettings.parse({"checks": options.get("checks", True)}).checks
