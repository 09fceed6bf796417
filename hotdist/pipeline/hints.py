"""Messages advise flags, such as --text-column. A pipeline has keys in their place."""

import re

from hotdist.settings.base import Settings
from hotdist.settings.cluster import ClusterSettings
from hotdist.settings.ingest import IngestSettings, SplitSettings
from hotdist.settings.pipeline import EvaluateSection, PredictSection
from hotdist.settings.training import TrainSettings, TuneSettings

READING: dict[str, type[Settings]] = {"split": SplitSettings, "ingest": IngestSettings}
SECTIONS_OF_STAGE: dict[str, dict[str, type[Settings]]] = {
    "ingest": READING,
    "train": {"train": TrainSettings, "tune": TuneSettings, **READING},
    "evaluate": {"evaluate": EvaluateSection, **READING},
    "predict": {"predict": PredictSection},
}


def for_pipeline(message: str, stage: str) -> str:
    """Add the key for each flag that a stage's error names."""
    message = message.replace(" with --resume ", " ")  # a pipeline resumes by itself
    sections = SECTIONS_OF_STAGE.get(stage, {}) | {"cluster": ClusterSettings}
    keys: dict[str, str] = {}
    for flag in re.findall(r"(?<!\S)--[a-z][a-z-]*", message):
        name = flag.removeprefix("--").removeprefix("no-").replace("-", "_")
        for section, settings in sections.items():
            for field in {name, f"{name}s"} & settings.model_fields.keys():
                keys.setdefault(flag, f"{section}.{field}")
    pairs = ", ".join(f"{flag} is {key}" for flag, key in keys.items())
    return f"{message} In a pipeline, {pairs}." if keys else message
