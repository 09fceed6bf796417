"""The keys of pipeline files and catalog entries. Most sections are a command's own options."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from hotdist.settings.base import Settings
from hotdist.settings.cluster import ClusterSettings
from hotdist.settings.files import FileSettings
from hotdist.settings.ingest import IngestSettings, SplitSettings
from hotdist.settings.prediction import PredictSettings, SearchSettings
from hotdist.settings.training import TrainSettings, TuneSettings

MetricName = Literal["error", "tree_distance", "macro_f1", "hierarchical_f1"]
SetMetricName = Literal["micro_f1", "mean_f1", "precision_at_1", "precision_at_3", "precision_at_5"]
ROUNDING = 1e-12  # which the gate allows, since sums over rows may be taken in another order
EMPTY_SECTION: Any = Field({}, validate_default=True)


class IngestSection(IngestSettings):
    @model_validator(mode="before")
    @classmethod
    def _split_is_apart(cls, values: dict[str, object]) -> dict[str, object]:
        if misplaced := SplitSettings.model_fields.keys() & values:
            raise ValueError(f"'{min(misplaced)}' belongs under 'split'")
        return values


class SplitSection(SplitSettings):
    @model_validator(mode="before")
    @classmethod
    def _both_sides(cls, values: dict[str, object]) -> dict[str, object]:
        if "side" in values:
            raise ValueError("remove 'side': a pipeline reads both")
        return values


class EvaluateSection(SearchSettings, FileSettings):
    """File options given here apply to the test rows alone."""

    label_map: str | None = Field(None, description="null, if the test rows have the new labels")


class PredictSection(PredictSettings, FileSettings):
    sources: list[str] = Field(min_length=1, description="rows for the current model to label")
    out: str | None = Field(None, description="where to put a copy of the predictions")
    overwrite: bool = Field(False, description="replace an `out` that this pipeline did not write")


class GateSettings(Settings):
    """What a model must meet to become current."""

    converged: bool = Field(True, description="training reached its tolerance")
    max_error: float | None = Field(None, ge=0, le=1)
    max_tree_distance: float | None = Field(None, ge=0)
    min_macro_f1: float | None = Field(None, ge=0, le=1)
    min_hierarchical_f1: float | None = Field(None, ge=0, le=1)
    min_micro_f1: float | None = Field(None, ge=0, le=1)
    min_precision_at_1: float | None = Field(None, ge=0, le=1)
    min_rows: int | None = Field(None, ge=0, description="test rows")
    beats_baseline: bool = Field(True, description="of always giving the commonest answer")
    no_worse: bool = Field(True, description="than earlier models, on the same test rows")
    compare_by: Literal[MetricName, SetMetricName] = Field(
        "error", description="for label sets, micro_f1 unless it is given"
    )
    tolerance: float = Field(0.0, ge=0, description="how much worse it may be, beyond chance")
    allowed_row_fall: float = Field(0.3, ge=0, le=1, description="a share of the current model's")
    allowed_class_fall: float = Field(
        0.05, ge=0, le=1, description="share of its classes that may be gone, and of its rows"
    )

    def missed_limits(self, converged: bool, metrics: Mapping[str, Any]) -> list[str]:
        """Return a reason to refuse for each of these limits that a model misses."""
        reasons = ["training did not converge"] if self.converged and not converged else []
        for key, limit in self.model_dump(exclude_none=True).items():
            bound, _, metric = key.partition("_")
            if bound == "max" and not metrics[metric] <= limit + ROUNDING:
                reasons.append(f"{metric} {metrics[metric]:.4g} is above gate.{key} {limit:g}")
            if bound == "min" and not metrics[metric] >= limit - ROUNDING:
                reasons.append(f"{metric} {metrics[metric]:.4g} is below gate.{key} {limit:g}")
        return reasons


class ReportSection(Settings):
    texts: bool = Field(False, description="show the texts of example rows, beside their ids")


class DataSection(Settings):
    sources: list[str] = Field([], description="labelled files, folders, globs or URLs")
    test: list[str] = Field([], description="labelled test rows, in place of a split")
    catalog: str | None = Field(None, description="a catalog entry, in place of sources")
    parameters: dict[str, str] = Field({}, description="of a generated catalog entry")

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.sources) == bool(self.catalog):
            raise ValueError("give either 'sources' or 'catalog'")
        if self.parameters and not self.catalog:
            raise ValueError("'parameters' goes with 'catalog'")
        return self


class Preparation(Settings):
    """What a catalog entry says of its corpus, and a pipeline may say otherwise."""

    ingest: IngestSection = EMPTY_SECTION
    split: SplitSection = EMPTY_SECTION


FILE_OPTIONS = (
    *("ingest.taxonomy", "ingest.label_file", "ingest.label_map"),
    *("evaluate.label_file", "evaluate.label_map"),
)


class PipelineSettings(Preparation):
    LOCATIONS: ClassVar = (
        *FILE_OPTIONS,
        *("output", "data.sources", "data.test", "predict.sources", "predict.out"),
    )

    name: str | None = Field(None, pattern=r"^\w[\w .-]*$", description="default: the file's name")
    output: str | None = Field(None, description="folder of runs (default: hotdist-runs/NAME)")
    data: DataSection
    train: TrainSettings | None = None
    tune: TuneSettings | None = None
    evaluate: EvaluateSection = EMPTY_SECTION
    gate: GateSettings = EMPTY_SECTION
    report: bool | ReportSection = Field(False, description="write an HTML report on each model")
    samples: list[str] = Field([], description="texts whose predictions are shown with the result")
    predict: PredictSection | None = None
    cluster: ClusterSettings = EMPTY_SECTION
    keep_runs: int | None = Field(None, ge=1, description="prune to this many after each run")

    @model_validator(mode="after")
    def _one_way_to_fit(self) -> Self:
        if self.train and self.tune:
            raise ValueError("Give either 'train' or 'tune'.")
        return self


_READING: dict[str, type[Settings]] = {"split": SplitSettings, "ingest": IngestSettings}
_SECTIONS_OF_STAGE: dict[str, dict[str, type[Settings]]] = {
    "train": {"train": TrainSettings, "tune": TuneSettings, **_READING},
    "evaluate": {"evaluate": EvaluateSection, **_READING},
    "predict": {"predict": PredictSection},
}


def key_of(flag: str, stage: str) -> str | None:
    """Return the key by which a pipeline gives a stage what a command takes as `flag`."""
    sections = _SECTIONS_OF_STAGE.get(stage, _READING) | {"cluster": ClusterSettings}
    for section, settings in sections.items():
        for name in settings.model_fields:
            if settings.flag(name) in (flag, flag.replace("--no-", "--")):
                return f"{section}.{name}"
    return None


class EntryFile(Settings):
    url: str = Field(description="a URL, or a path beside the entry")
    sha256: str | None = Field(None, pattern="^[0-9a-fA-F]{64}$")
    name: str | None = Field(
        None, pattern=r"^[^./\\][^/\\]*$", description="in the cache and on a mirror"
    )


class Published(Settings):
    """Results from the literature on an entry's own split, which a run shows beside its own."""

    by: str
    metrics: dict[str, float]


class EntrySettings(Preparation):
    """One corpus. In any text, `${KEY}` is the location of the file with that key."""

    LOCATIONS: ClassVar = (*FILE_OPTIONS, "train", "test")

    extends: str | None = Field(None, description="an entry whose keys this one inherits")
    title: str
    description: str = ""
    terms: str = ""
    citation: str = ""
    published: Published | None = None
    files: dict[str, EntryFile] = Field({}, description="what to download, by key")
    generator: Literal["unicode-names", "topics"] | None = None
    parameters: dict[str, str] = Field({}, description="of the generator")
    train: list[str] = Field(min_length=1)
    test: list[str] = Field([], description="none, if the test rows come from a split")
