"""The work of a run. Heavy modules load only when a stage has something to do."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsspec.utils import infer_compression

from hotdist import storage
from hotdist.errors import HotdistError, InputError, StorageError
from hotdist.execution import Runner
from hotdist.pipeline.inputs import SIDE_FILES, Inputs
from hotdist.pipeline.ledger import Ledger
from hotdist.pipeline.promotion import copy_file
from hotdist.pipeline.records import Stage
from hotdist.settings.base import Settings
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.pipeline import PipelineSettings
from hotdist.settings.training import TrainSettings

if TYPE_CHECKING:
    from hotdist.solvers.rounds import Round

SCORING_ATTEMPTS = 3
SECONDS_BETWEEN_ROUND_LOGS = 5.0
CHECKPOINTS = ".checkpoints"
# These change how the work is done, not which model is asked for.
NOT_IN_KEYS = {"threads", "blocks", "checkpoint_seconds", "keep_parsed"}
BULKY_TRAINING_FACTS = ("history", "label_counts")


@dataclass
class Stages:
    settings: PipelineSettings
    inputs: Inputs
    ledger: Ledger
    cluster: Runner

    def _url(self, output: str | None) -> str:
        return self.ledger.store.at(str(output))

    def _ingest_settings(self) -> dict[str, Any]:
        return _for_key(IngestSettings.parse(self.inputs.train.options))

    def ingest(self) -> Stage:
        rows = self.inputs.train

        def work(out: str) -> dict[str, Any]:
            from hotdist.ingestion import ingest

            reuse = self._last_dataset() if rows.options.get("keep_parsed") else None
            url = reuse and self._url(reuse)
            dataset = ingest(rows.sources, out, cluster=self.cluster, reuse=url, **rows.options)
            if reuse:
                self.ledger.give_back(reuse)
            return dataset.summary()

        return self.ledger.stage(
            "ingest", ["ingest", self._ingest_settings()], work, "dataset", rows
        )

    def _last_dataset(self) -> str | None:
        for record in self.ledger.earlier():
            output = record.stages["ingest"].output if record.result("ingest") else None
            if output and self.ledger.borrow(record, output):
                return output
        return None

    def train(self, dataset: Stage) -> Stage:
        """Train or tune. The key holds the rows' content, so a file saved again is not news."""
        fit = self.settings.tune or self.settings.train or TrainSettings.parse({})

        def work(out: str) -> dict[str, Any]:
            from hotdist import training, tuning

            source, options = self._url(dataset.output), fit.model_dump(exclude_unset=True)
            if self.settings.tune:
                model = tuning.tune(source, out, cluster=self.cluster, **options)
            else:
                options |= {
                    "resume": self._inherit_checkpoints(out),
                    "on_round": self._log_rounds(),
                }
                model = training.train(source, out, cluster=self.cluster, **options)
            return {k: v for k, v in model.training.items() if k not in BULKY_TRAINING_FACTS}

        content = (dataset.result or {}).get("fingerprint")
        job = "tune" if self.settings.tune else "train"
        inputs = [job, content, self._ingest_settings(), _for_key(fit)]
        return self.ledger.stage("train", inputs, work, "model.hotdist")

    def _log_rounds(self) -> Callable[["Round"], None]:
        logged = -math.inf

        def log(played: "Round") -> None:
            nonlocal logged
            if time.monotonic() - logged >= SECONDS_BETWEEN_ROUND_LOGS:
                logged = time.monotonic()
                figures = {name: x for name, x in played._asdict().items() if math.isfinite(x)}
                text = (
                    f"round {played.round:,}: {played.lower:.7g} <= optimum <= {played.upper:.7g}"
                )
                self.ledger.announce("train", "round", text, **figures)

        return log

    def _inherit_checkpoints(self, out: str) -> bool:
        """Copy the checkpoints of a run that began the same training. It may still be alive."""
        key = self.ledger.record.stages["train"].key
        for record in self.ledger.earlier():
            stage = record.stages.get("train")
            if stage and stage.key == key and stage.result is None:
                folder = self._url(stage.output) + CHECKPOINTS
                names = storage.list_names(folder)
                copied = [_copy_if_there(folder, out + CHECKPOINTS, name) for name in names]
                if any(copied):
                    self.ledger.announce("train", "resumed", f"resuming from run {record.id}")
                    return True
        return False

    def evaluate(self, name: str, model: str | None) -> Stage:
        rows = self.inputs.test

        def work(_: str) -> dict[str, Any]:
            from hotdist.evaluation import evaluate

            return evaluate(self._url(model), rows.sources, cluster=self.cluster, **rows.options)

        return self.ledger.stage(name, ["evaluate", model, rows.options], work, rows=rows)

    def score(self, model: Stage, rival: str | None) -> tuple[Stage, Stage | None]:
        """Evaluate a model and its rival on the same rows, even while new files arrive."""
        for _ in range(SCORING_ATTEMPTS):
            stamp = self.inputs.test.stamp
            own = self.evaluate("evaluate", model.output)
            other = self._baseline(rival) if rival else None
            if self.inputs.test.stamp == stamp:
                return own, other
        raise HotdistError(
            f"The files of {self.inputs.test.key} keep changing while the model is scored. Write "
            "them under a hidden name, and rename them when they are complete."
        )

    def _baseline(self, model: str) -> Stage:
        try:
            return self.evaluate("baseline", model)
        except InputError as error:
            raise InputError(
                f"The current model cannot be scored on these test rows. {error} To replace it "
                "without a comparison, run once with --set gate.no_worse=false."
            ) from None

    def report(self, model: Stage) -> None:
        rows = self.inputs.test

        def work(out: str) -> dict[str, Any]:
            from hotdist.evaluation import report

            report(self._url(model.output), rows.sources, out, cluster=self.cluster, **rows.options)
            return {}

        inputs = ["report", model.output, rows.options]
        self.ledger.stage("report", inputs, work, "report.html", rows)

    def samples(self, model: Stage) -> None:
        texts = self.settings.samples

        def work(_: str) -> dict[str, Any]:
            from hotdist.model.model import Model

            labels = Model.load(self._url(model.output)).predict(texts)
            return {"texts": texts, "predictions": labels}

        self.ledger.stage("samples", ["samples", model.output, texts], work)

    def predict(self, model: str | None) -> Stage:
        rows, section = self.inputs.unlabelled, self.settings.predict
        assert rows is not None
        assert section is not None
        name = Path(storage.redact(section.out or f"predictions.{section.out_format or 'csv'}"))
        suffix = "".join(name.suffixes[-2:]) if infer_compression(name.name) else name.suffix

        def work(out: str) -> dict[str, Any]:
            from hotdist.evaluation import predict

            model_url = self._url(model)
            return predict(model_url, rows.sources, out, cluster=self.cluster, **rows.options)

        inputs = ["predict", model, rows.options, suffix]
        return self.ledger.stage("predict", inputs, work, f"predictions{suffix}", rows)


def _for_key(settings: Settings) -> dict[str, Any]:
    """Leave defaults out, so that a release with a new option does not retrain every model."""
    return settings.model_dump(exclude=NOT_IN_KEYS | set(SIDE_FILES), exclude_defaults=True)


def _copy_if_there(source: str, target: str, name: str) -> bool:
    try:
        copy_file(storage.join(source, name), storage.join(target, name))
    except StorageError:
        if storage.exists(storage.join(source, name)):
            raise
        return False
    return True
