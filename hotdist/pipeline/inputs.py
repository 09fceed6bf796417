"""The rows that a run works on, and how each kind is read."""

import logging
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from hotdist import storage
from hotdist.catalog.cache import checksum, digest
from hotdist.catalog.entries import Catalog, Corpus
from hotdist.errors import InputError
from hotdist.io.files import SourceFile
from hotdist.io.outputs import is_read
from hotdist.io.sources import find_files, source_stamps
from hotdist.settings.ingest import BatchSettings, IngestSettings, SplitSettings
from hotdist.settings.pipeline import PipelineSettings, PredictSection, Published

logger = logging.getLogger(__name__)

DEFAULT_TEST_FRACTION = 0.2
ROW_POLICY = {"multi_path", "inner_labels", "subtrees", "exclude_nodes", "reroot"}
SIDE_FILES = ("taxonomy", "label_file", "label_map")


@dataclass
class Input:
    """Sources, the options for the job that reads them, and their state when last looked at."""

    key: str
    sources: list[str]
    options: dict[str, Any]
    stamp: str | None = None

    @property
    def options_in_keys(self) -> dict[str, Any]:
        """The options without `checks`, which can stop a stage but change no score."""
        return {name: value for name, value in self.options.items() if name != "checks"}

    def look(self) -> bool:
        """List the files without reading them, and tell whether they changed since last time."""
        named = {self.key: self.sources}
        named |= {key: [self.options[key]] for key in SIDE_FILES if self.options.get(key)}
        stamps = []
        for key, sources in named.items():
            try:
                stamps.append(source_stamps(sources))
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
        before, self.stamp = self.stamp, digest(stamps)
        return before != self.stamp


@dataclass(frozen=True)
class Inputs:
    train: Input
    test: Input
    unlabelled: Input | None
    stand_ins: list[str]
    label_map: str | None  # its checksum
    published: Published | None

    def has_other_map(self, applied: str | None) -> bool:
        """Tell whether a model that was trained through the map `applied` has old labels."""
        return self.label_map not in (None, applied)


def gather_inputs(settings: PipelineSettings, catalog: Catalog, dry_run: bool) -> Inputs:
    """Look at every file now, so that a missing one is reported before any work starts."""
    data = settings.data
    unlabelled = _unlabelled(settings.predict) if settings.predict else None
    corpus = Corpus(data.sources, [], {"keep_parsed": True}, {}, [])
    to_fetch: list[str] = []
    published = None
    if data.catalog:
        entry = catalog.entry(data.catalog).with_parameters(data.parameters)
        _labelled(settings, entry.corpus())  # no download for a pipeline that cannot run
        corpus, to_fetch = (entry.corpus(), entry.missing()) if dry_run else (entry.fetch(), [])
        if not (data.test or settings.split.model_fields_set):
            published = entry.settings.published
    train, test = _labelled(settings, corpus)
    label_map = None
    if to_fetch:
        logger.info("Would first fetch %s.", ", ".join(to_fetch))
    else:
        train.look()
        test.look()
        if data.test:
            _refuse_shared_files(train, test)
        if map_url := train.options.get("label_map"):
            label_map = checksum(map_url)
    if settings.predict and settings.predict.out and unlabelled:
        for rows in (train, test, unlabelled):
            _refuse_feedback(settings.predict.out, rows)
    return Inputs(train, test, unlabelled, corpus.stand_ins, label_map, published)


def _refuse_shared_files(train: Input, test: Input) -> None:
    def files(rows: Input) -> dict[tuple[str, object], SourceFile]:
        include = rows.options.get("include", [])
        found = (
            file
            for source in rows.sources
            for file in find_files(storage.absolute(source), include)
        )
        return {(storage.real(file.url), file.member): file for file in found}

    trained = files(train)
    if shared := [file for place, file in files(test).items() if place in trained]:
        raise InputError(
            f"data.test holds {shared[0]}, which data.sources would train on too. Move it, narrow "
            "data.sources, or choose the training files with ingest.include (--include)."
        )


def _refuse_feedback(out: str, rows: Input) -> None:
    """Refuse predictions that would replace an input, or that the next run would read."""
    target = Path(storage.absolute(out))
    sources = [Path(storage.absolute(source)) for source in rows.sources]
    places = product([target, *target.parents], sources)
    is_within = any(place == source or place.match(str(source)) for place, source in places)
    if is_within or (rows.stamp and is_read(out, rows.sources, rows.options)):
        raise InputError(
            f"predict.out, {storage.redact(out)}, is among the files of {rows.key}, so the next "
            "run would read it. Choose another place."
        )


def _labelled(settings: PipelineSettings, corpus: Corpus) -> tuple[Input, Input]:
    """Return the training and the test rows. The pipeline's own keys win over the corpus's."""
    own_split = settings.split.model_dump(exclude_unset=True)
    if settings.data.test and own_split.get("test_fraction"):
        raise InputError("Give either 'data.test' or 'split.test_fraction'.")
    test_sources = settings.data.test or ([] if own_split.get("test_fraction") else corpus.test)
    split = {} if test_sources else _split(corpus.split | own_split)

    ingest = corpus.ingest | settings.ingest.model_dump(exclude_unset=True) | split
    policy = IngestSettings.parse(ingest, "ingest.").model_dump(include=ROW_POLICY)
    # The current model may remember other read settings, and must still see the same rows.
    reading = BatchSettings.model_fields.keys() - SplitSettings.model_fields.keys()
    evaluate = {key: value for key, value in ingest.items() if key in reading}
    evaluate |= policy | settings.evaluate.model_dump(exclude_unset=True)
    train = Input("data.sources", corpus.train, ingest)
    if test_sources:
        return train, Input("data.test", test_sources, evaluate)
    return train, Input("data.sources", corpus.train, evaluate | split | {"side": "test"})


def _split(given: dict[str, Any]) -> dict[str, Any]:
    split = SplitSettings.parse({"test_fraction": DEFAULT_TEST_FRACTION} | given, "split.")
    if split.test_fraction == 0:
        raise InputError("The gate needs test rows: give 'data.test', or a 'split.test_fraction'.")
    return split.model_dump(exclude={"side"})


def _unlabelled(predict: PredictSection) -> Input:
    if predict.out:
        from hotdist.inference.writers import format_of

        format_of(predict.out, predict)
    options = predict.model_dump(exclude_unset=True, exclude={"sources", "out", "overwrite"})
    rows = Input("predict.sources", predict.sources, options)
    rows.look()
    return rows
