"""Options of the commands that use a trained model."""

from typing import Literal

from pydantic import Field

from hotdist.settings.base import Settings


class SearchSettings(Settings):
    """How a row's answer is chosen."""

    beam: int | None = Field(
        None, ge=1, description="keep this many paths at each level (default: 1, greedy descent)"
    )
    confidence: float | None = Field(
        None,
        ge=0,
        le=1,
        description="answer with the deepest node that has this probability, or abstain",
    )


class AnswerSettings(SearchSettings):
    """What is said about each row."""

    top_k: int | None = Field(
        None, ge=1, le=1000, description="also give this many paths, the most probable first"
    )
    probability: bool = Field(False, description="also give each answer's probability")


class PredictSettings(AnswerSettings):
    out_format: Literal["csv", "tsv", "jsonl", "parquet"] | None = Field(
        None, description="format of the output (default: from its name)"
    )
    escape_formulas: bool = Field(
        True, description="in CSV and TSV, put ' before a cell that a spreadsheet would run"
    )


class ExplainSettings(Settings):
    features: int = Field(8, ge=1, description="how many words or features to show for each node")
    rows: int = Field(10, ge=1, description="how many of the first rows of SOURCE to explain")
    node: str | None = Field(None, description="with no rows: only this node and those below it")


class InspectSettings(Settings):
    levels: int | None = Field(
        None, ge=1, description="how many to draw (default: as many as fit in 200 lines)"
    )
