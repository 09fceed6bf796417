"""Options of the commands that use a trained model."""

from typing import Literal

from pydantic import Field

from hotdist.settings.base import Settings
from hotdist.settings.training import SetMetric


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
    precision: float | None = Field(
        None, gt=0, lt=1, description="answer as much as can be with this share right, or abstain"
    )
    min_depth: int | None = Field(
        None,
        ge=1,
        description="the shallowest answer (default: a full path under --precision, and 1 under "
        "--confidence)",
    )
    at_least_one: bool = Field(False, description="label sets: never answer with an empty set")

    @property
    def may_abstain(self) -> bool:
        return self.confidence is not None or self.precision is not None


class ReportSettings(SearchSettings):
    texts: bool = Field(False, description="show the texts of example rows, beside their ids")


class CalibrateSettings(Settings):
    set_metric: SetMetric | None = Field(
        None, description="label sets: the metric to choose labels for (default: as trained)"
    )


class AnswerSettings(SearchSettings):
    """What is said about each row."""

    top_k: int | None = Field(
        None, ge=1, le=1000, description="also give this many paths, the most probable first"
    )
    probability: bool = Field(False, description="also give each answer's probability")
    annotate: bool = Field(
        True,
        description="also give the nodes' names and codes, and mark rows with no known feature",
    )


class OutputSettings(Settings):
    """How a table of rows is written."""

    out_format: Literal["csv", "tsv", "jsonl", "parquet"] | None = Field(
        None, description="format of the output (default: from its name)"
    )
    escape_formulas: bool = Field(
        True, description="in CSV and TSV, put ' before a cell that a spreadsheet would run"
    )


class PredictSettings(OutputSettings, AnswerSettings):
    carry_columns: list[str] = Field(
        [], description="copy this input column to the output; may be repeated"
    )


class AuditSettings(OutputSettings):
    rows: int = Field(100_000, ge=1, description="how many of the most suspect rows to write")
    folds: int = Field(
        5, ge=2, le=100, description="models, each trained without a part of the rows"
    )
    C: float = Field(1.0, gt=0, description="the weight of each row's loss")
    seed: int = Field(0, ge=0, description="seeds the parts")
    threads: int | None = Field(None, ge=1, description="threads a worker (default: all it has)")


class ExplainSettings(Settings):
    features: int = Field(8, ge=1, description="how many words or features to show for each node")
    rows: int = Field(10, ge=1, description="how many of the first rows of SOURCE to explain")
    node: str | None = Field(None, description="with no rows: only this node and those below it")


class InspectSettings(Settings):
    levels: int | None = Field(
        None, ge=1, description="how many to draw (default: as many as fit in 200 lines)"
    )
