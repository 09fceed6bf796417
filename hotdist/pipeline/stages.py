"""The work of a run. Heavy modules load only when a stage has something to do."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fsspec.utils import infer_compression

from hotdist import storage
from hotdist.errors import HotdistError, InputError, StorageError
from hotdist.execution import Runner
from hotdist.pipeline.inputs import ROW_POLICY, SIDE_FILES, Input, Inputs
from hotdist.pipeline.ledger import Ledger
from hotdist.pipeline.promotion import copy_file, current
from hotdist.pipeline.records import (
    CHECKPOINTS,
    DATASET,
    MODEL,
    PREDICTIONS,
    REPORT,
    TEST_DATASET,
    TEST_ROWS,
    Result,
    Stage,
)
from hotdist.settings.base import Settings
from hotdist.settings.ingest import BatchSettings, IngestSettings
from hotdist.settings.pipeline import PipelineSettings, ReportSection
from hotdist.settings.prediction import SearchSettings
from hotdist.settings.training import TrainSettings
from hotdist.upgrade.runs import (
    FORMER_DEFAULTS,
    is_former_run,
    require_todays_features,
    require_todays_split,
)

if TYPE_CHECKING:
    from hotdist.model.model import Model
    from hotdist.solvers.rounds import Round

SECONDS_BETWEEN_ROUND_LOGS = 5.0
# These change how the work is done, not which model is asked for.
NOT_IN_KEYS = {"threads", "blocks", "checkpoint_seconds", "keep_parsed"}
SCORING_ATTEMPTS = 3
_LEAST_OLD_SHARE = 0.9  # with more new rows, a warm start saves about what it costs


@dataclass
class Stages:
    settings: PipelineSettings
    inputs: Inputs
    ledger: Ledger
    cluster: Runner
    _last_logged: float = -math.inf

    def url(self, output: str | None) -> str:
        return self.ledger.store.at(str(output))

    def model(self) -> Stage:
        """Ingest and train. An earlier run's dataset is checked only if training fails on it."""
        dataset = self.ingest()
        try:
            return self.train(dataset)
        except InputError:
            if dataset.run == self.ledger.record.id or _is_whole(self.url(dataset.output)):
                raise
        self.ledger.reject(str(dataset.output))
        return self.train(self.ingest())

    def ingest(self) -> Stage:
        return self._ingest("ingest", DATASET, self.inputs.train, self.inputs.train.options)

    def _ingest(self, name: str, output: str, rows: Input, options: dict[str, Any]) -> Stage:
        def work(out: str) -> Result:
            from hotdist.dataset.ingestion import ingest

            reuse = self._last_dataset(name) if options.get("keep_parsed") else None
            url = reuse and self.url(reuse)
            dataset = ingest(rows.sources, out, cluster=self.cluster, reuse=url, **options)
            if reuse:
                self.ledger.record.uses.remove(reuse)
            return dataset.summary()

        settings = IngestSettings.parse(options)
        inputs, former = ([name, _for_key(settings, former)] for former in (False, True))
        return self.ledger.stage(name, inputs, work, output, rows, former)

    def _last_dataset(self, stage: str) -> str | None:
        for record in self.ledger.earlier():
            output = record.stages[stage].output if record.result(stage) else None
            if output and self.ledger.borrow(record, output):
                if _is_whole(self.url(output), shards=False):
                    return output
                self.ledger.reject(output)
        return None

    def _require_todays_split(self) -> None:
        """Check the dataset's split. An outdated one serves until there is work to do with it."""
        if "test_fraction" in self.inputs.train.options:
            require_todays_split(self.ledger.record.result("ingest"))

    def test_rows(self) -> tuple[list[str], dict[str, Any]]:
        """Return the test sources and their options.

        Rows that need embedding are ingested, or each model on each night would embed them again.
        """
        self._require_todays_split()
        rows, given = self.inputs.test, self.inputs.train.options
        if not given.get("encoder"):
            return rows.sources, rows.options
        shared = ("encoder", "encoder_prompt", "encoder_pooling", "taxonomy", "keep_parsed")
        options: dict[str, Any] = {key: given[key] for key in shared if key in given}
        options |= {k: v for k, v in rows.options.items() if k in BatchSettings.model_fields}
        embed = partial(self._ingest, "embed", TEST_DATASET, rows, options | {"min_documents": 1})
        stage = embed()
        if stage.run != self.ledger.record.id and not _is_whole(self.url(stage.output)):
            self.ledger.reject(str(stage.output))
            stage = embed()
        still_apply = ROW_POLICY | SearchSettings.model_fields.keys()
        return [self.url(stage.output)], {k: v for k, v in rows.options.items() if k in still_apply}

    def train(self, dataset: Stage) -> Stage:
        """Train or tune. The key holds the rows' content, so a file saved again is not news."""
        fit = self.settings.tune or self.settings.train or TrainSettings.parse({})

        reading = IngestSettings.parse(self.inputs.train.options)
        job, content = (
            "tune" if self.settings.tune else "train",
            (dataset.result or {}).get("fingerprint"),
        )
        inputs, former = (
            [job, content, _for_key(reading, former), _for_key(fit, former and job == "train")]
            for former in (False, True)
        )

        def work(out: str) -> Result:
            from hotdist import training, tuning

            self._require_todays_split()
            resume = self._inherit_checkpoints(out, self.ledger.key(former))
            if not resume and reading.text_rules == "folded":
                require_todays_features(dataset.result or {})
            options = fit.model_dump(exclude_unset=True)
            options |= {"resume": resume, "on_round": self._log_round}
            options["checks"] = False  # the gate judges the model
            if not resume and isinstance(fit, TrainSettings):
                options["warm_start"] = self._warm_start(dataset, fit)
            train = tuning.tune if self.settings.tune else training.train
            model = train(self.url(dataset.output), out, cluster=self.cluster, **options)
            return for_record(model.training)

        return self.ledger.stage("train", inputs, work, MODEL, former_inputs=former)

    def _warm_start(self, dataset: Stage, settings: TrainSettings) -> "Model | None":
        """Return the current model, if it has these settings and the rows have only grown."""
        from hotdist.dataset.dataset import Dataset
        from hotdist.model.model import Model
        from hotdist.objective.methods import METHODS
        from hotdist.training.job import share_of_earlier_rows

        if not (METHODS[settings.method].warm_start and (head := current(self.ledger.store))):
            return None
        earlier = self.ledger.store.result_of(head.run, "train")
        wanted = settings.model_dump(mode="json", exclude=NOT_IN_KEYS | {"node_names"})
        is_alike = all(earlier.get("settings", {}).get(name) == x for name, x in wanted.items())
        rows = Dataset.open(self.url(dataset.output))
        if not is_alike or earlier["rows"] < _LEAST_OLD_SHARE * rows.n_rows:
            return None
        with suppress(InputError, StorageError):  # a later run may have pruned it
            model = Model.load(self.url(head.model))
            if model.extras and model.trained_rows and share_of_earlier_rows(model, rows) == 1:
                self.ledger.announce("train", "warm", f"starting from the model of run {head.run}")
                return model
        return None

    def _log_round(self, played: "Round") -> None:
        if time.monotonic() - self._last_logged >= SECONDS_BETWEEN_ROUND_LOGS:
            self._last_logged = time.monotonic()
            figures = {name: x for name, x in played._asdict().items() if math.isfinite(x)}
            bounds = f"{played.lower:.7g} <= optimum <= {played.upper:.7g}"
            text = str(played) if hasattr(played, "tasks") else f"round {played.round:,}: {bounds}"
            self.ledger.announce("train", "round", text, **figures)

    def _inherit_checkpoints(self, out: str, former_key: str) -> bool:
        """Copy the checkpoints of a run that began the same training. It may still be alive."""
        from hotdist.model.parts import NAME, SUFFIX, UNFINISHED

        key = self.ledger.record.stages["train"].key
        for record in self.ledger.earlier():
            stage = record.stages.get("train")
            wanted = former_key if is_former_run(record.versions) else key
            if stage and stage.key == wanted and stage.result is None:
                _copy_files(self.url(stage.output) + CHECKPOINTS, out + CHECKPOINTS, ".+")
                if storage.list_names(out + CHECKPOINTS):
                    _copy_files(
                        self.url(stage.output) + SUFFIX, out + SUFFIX, f"{NAME}|{UNFINISHED}"
                    )
                    self.ledger.announce("train", "resumed", f"resuming from run {record.id}")
                    return True
        return False

    def evaluate(self, model: Stage, needs_rows: bool = False) -> Stage:
        """Score a model on the test rows and keep a copy of those, even while new files arrive."""
        rows, inputs = self.inputs.test, self.evaluation_inputs(model.output)

        def work(out: str) -> Result:
            from hotdist.evaluation.scoring import evaluate
            from hotdist.model.model import for_answering
            from hotdist.pipeline.kept_rows import keep_rows

            loaded = for_answering(self.url(model.output))
            sources, options = self.test_rows()
            metrics = evaluate(loaded, sources, cluster=self.cluster, **options)
            keep_rows(loaded, sources, options, metrics["rows"], out, self.cluster)
            return for_record(metrics)

        for _ in range(SCORING_ATTEMPTS):
            stamp = rows.stamp
            stage = self.ledger.stage("evaluate", inputs, work, TEST_ROWS, rows)
            if needs_rows and stage.output is None:  # the scores were recorded with no rows
                stage = self.ledger.stage("evaluate", [*inputs, TEST_ROWS], work, TEST_ROWS, rows)
            if rows.stamp == stamp:
                return stage
        raise HotdistError(
            f"The files of {rows.key} keep changing while the model is scored. Write them under a "
            "hidden name, and rename them when they are complete."
        )

    def evaluation_inputs(self, model: str | None) -> list[object]:
        return ["evaluate", model, self.inputs.test.options_in_keys]

    def report(self, model: Stage) -> None:
        rows, section = self.inputs.test, self.settings.report
        shown = {"texts": True} if isinstance(section, ReportSection) and section.texts else {}

        def work(out: str) -> Result:
            from hotdist.evaluation.reporting import report

            sources, options = self.test_rows()
            options = options | shown
            report(self.url(model.output), sources, out, cluster=self.cluster, **options)
            return {}

        inputs = ["report", model.output, rows.options_in_keys | shown]
        self.ledger.stage("report", inputs, work, REPORT, rows)

    def samples(self, model: Stage) -> None:
        texts = self.settings.samples

        def work(_: str) -> Result:
            from hotdist.model.model import for_answering

            labels = for_answering(self.url(model.output)).predict(texts)
            return {"texts": texts, "predictions": labels}

        self.ledger.stage("samples", ["samples", model.output, texts], work)

    def predict(self, model: str | None) -> Stage:
        rows, section = self.inputs.unlabelled, self.settings.predict
        assert rows is not None
        assert section is not None
        name = Path(storage.redact(section.out or f"predictions.{section.out_format or 'csv'}"))
        suffix = "".join(name.suffixes[-2:]) if infer_compression(name.name) else name.suffix

        def work(out: str) -> Result:
            from hotdist.inference.prediction import predict

            model_url = self.url(model)
            return predict(model_url, rows.sources, out, cluster=self.cluster, **rows.options)

        inputs = ["predict", model, rows.options, suffix]
        return self.ledger.stage("predict", inputs, work, PREDICTIONS + suffix, rows)


def _copy_files(source: str, target: str, pattern: str) -> None:
    for name in storage.list_names(source):
        if re.fullmatch(pattern, name):
            with suppress(StorageError):  # its run may have removed it meanwhile
                copy_file(storage.join(source, name), storage.join(target, name))


def for_record(result: Mapping[str, object]) -> Result:
    """Leave out the figures for each round and each node, which would make up most of a record."""
    bulky = ("history", "label_counts", "nodes", "classes")
    return {name: value for name, value in result.items() if name not in bulky}


def _for_key(settings: Settings, former: bool) -> dict[str, Any]:
    """Return the settings that are not at their defaults, so that a new option retrains nothing.

    Where a default has changed, a value that is written down counts, whatever it is. With `former`,
    the result is that of the releases before the change.
    """
    values = settings.model_dump(exclude=NOT_IN_KEYS | set(SIDE_FILES), exclude_defaults=True)
    values |= settings.model_dump(
        include=set(FORMER_DEFAULTS), exclude_unset=True, exclude_none=True
    )
    return {
        name: x
        for name, x in values.items()
        if not (former and (name, x) in FORMER_DEFAULTS.items())
    }


def _is_whole(url: str, shards: bool = True) -> bool:
    from hotdist.dataset.dataset import Dataset

    try:
        dataset = Dataset.open(url)
        dataset.manifest.features.read(dataset.folder)
        for shard in range(len(dataset.shards) if shards else 0):
            dataset.read_shard(shard)
    except InputError:
        return False
    return True
