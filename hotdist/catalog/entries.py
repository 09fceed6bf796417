"""Named corpora: where their files are, and how to read them."""

import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hotdist import storage
from hotdist.catalog.cache import CachedFile, FileState, checksum, digest, state_of
from hotdist.catalog.generators import GENERATORS
from hotdist.errors import InputError, StorageError
from hotdist.settings.base import Settings
from hotdist.settings.catalog import CatalogSettings
from hotdist.settings.documents import Document, documents_in, map_texts, shipped_folder, substitute
from hotdist.settings.pipeline import EntrySettings
from hotdist.wording import did_you_mean

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    """Sources by split, and the settings that read them."""

    train: list[str]
    test: list[str]
    ingest: dict[str, Any]
    split: dict[str, Any]
    stand_ins: list[str]


@dataclass(frozen=True)
class Entry:
    name: str
    settings: EntrySettings
    files: dict[str, CachedFile]
    cache: str
    mirror: str | None

    def with_parameters(self, parameters: Mapping[str, Any]) -> "Entry":
        if not parameters:
            return self
        if not self.settings.generator:
            raise InputError(f"The entry '{self.name}' is not generated, and takes no parameters.")
        merged = {**self.settings.parameters, **parameters}
        return replace(self, settings=self.settings.model_copy(update={"parameters": merged}))

    def parameters(self) -> Settings:
        schema = GENERATORS[str(self.settings.generator)].parameters
        return schema.parse(self.settings.parameters, "parameters.")

    def _generated(self) -> str:
        name = str(self.settings.generator)
        identity = digest(GENERATORS[name].edition, self.parameters().model_dump())
        return storage.join(self.cache, "generated", f"{name}-{identity}")

    def _needs_generating(self) -> bool:
        return bool(self.settings.generator) and not storage.exists(self._generated() + ".json")

    def missing(self) -> list[str]:
        """Say what `fetch` would have to get."""
        absent = [file.name for file in self.files.values() if not storage.exists(file.location())]
        return [*absent, "the generated rows"] if self._needs_generating() else absent

    def fetch(self, stand_ins: Mapping[str, str] | None = None, refresh: bool = False) -> Corpus:
        stand_ins = stand_ins or {}
        for key in stand_ins:
            if key not in self.files:
                known = ", ".join(self.files) or "none"
                raise InputError(
                    f"The entry '{self.name}' has no file '{key}'. Its files: {known}."
                )
        for key, source in stand_ins.items():
            self.files[key].accept_stand_in(source)
        for key, file in self.files.items():
            try:
                file.fetch(self.mirror, refresh and key not in stand_ins)
            except (InputError, StorageError) as error:
                if file.in_place:
                    raise
                raise type(error)(
                    f"{error} Name a folder or URL that holds {file.name} with --mirror, or accept "
                    f"another copy with: hotdist catalog fetch {self.name} --stand-in {key}=PATH"
                ) from None
        if self.settings.generator and (refresh or self._needs_generating()):
            logger.info("Writing the rows of '%s'", self.name)
            folder = self._generated()
            GENERATORS[self.settings.generator].write(folder, self.parameters())
            names = storage.list_names(folder)
            sums = {name: checksum(storage.join(folder, name)) for name in names}
            storage.write_bytes(folder + ".json", json.dumps(sums).encode())
        corpus = self.corpus()
        for key in corpus.stand_ins:
            logger.warning(
                "A copy stands in for %s, so results may differ from the official corpus's. "
                "To replace it: hotdist catalog fetch %s --refresh",
                self.files[key].name,
                self.name,
            )
        return corpus

    def verify(self) -> dict[str, FileState]:
        """Check each file. Generated ones are held against the sums taken when they were made."""
        states = {file.name: file.state() for file in self.files.values()}
        if self._needs_generating():
            states["the generated rows"] = "missing"
        elif self.settings.generator:
            folder = self._generated()
            for name, sha256 in json.loads(storage.read_bytes(folder + ".json")).items():
                intact = state_of(storage.join(folder, name), sha256) == "verified"
                states[name] = "verified" if intact else "damaged"
        return states

    def corpus(self) -> Corpus:
        """Return the corpus as it lies in the cache, or would once fetched."""
        locations = {key: file.location() for key, file in self.files.items()}
        if self.settings.generator:
            locations["generated"] = self._generated()

        def locate(key: str) -> str:
            if key not in locations:
                hint = did_you_mean(key, locations)
                raise InputError(f"The entry '{self.name}' names no file '{key}'.{hint}")
            return locations[key]

        def located(values: Any) -> Any:
            return map_texts(values, lambda text, _: substitute(text, locate))

        return Corpus(
            train=located(self.settings.train),
            test=located(self.settings.test),
            ingest=located(self.settings.ingest.model_dump(exclude_unset=True)),
            split=self.settings.split.model_dump(exclude_unset=True),
            stand_ins=[key for key, file in self.files.items() if file.stand_in()],
        )


class Catalog:
    """The shipped entries and the user's own, which win where names are equal."""

    def __init__(self, **settings: Any) -> None:
        chosen = CatalogSettings.parse(settings)
        own = chosen.catalog or os.environ.get("HOTDIST_CATALOG")
        if own and not storage.exists(own):
            raise InputError(f"The catalog folder {storage.redact(own)} does not exist.")
        self.urls = documents_in(shipped_folder("data_catalog"))
        if own:
            self.urls |= documents_in(own)
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hotdist")
        self.cache = storage.absolute(chosen.cache or os.environ.get("HOTDIST_CACHE") or home)
        self.mirror = chosen.mirror or os.environ.get("HOTDIST_MIRROR")

    def entry(self, name: str) -> Entry:
        settings = self._document(name, ()).parse(EntrySettings)
        files = {key: CachedFile(file, self.cache) for key, file in settings.files.items()}
        return Entry(name, settings, files, self.cache, self.mirror)

    def _document(self, name: str, heirs: tuple[str, ...]) -> Document:
        if name not in self.urls:
            hint = did_you_mean(name, self.urls) or f" It has: {', '.join(sorted(self.urls))}."
            raise InputError(f"The catalog has no entry '{name}'.{hint}")
        if name in heirs:
            raise InputError(f"Entries extend each other in a circle: {', '.join(heirs)}.")
        document = Document.read(self.urls[name])

        def anchor(text: str, key: str) -> str:
            is_location = key in EntrySettings.LOCATIONS or key.endswith(".url")
            return document.beside(text) if is_location and not text.startswith("${") else text

        document.values = map_texts(document.values, anchor)
        if parent := document.values.get("extends"):
            inherited = self._document(str(parent), (*heirs, name)).values
            for key, value in inherited.items():
                own = document.values.setdefault(key, value)
                if isinstance(value, dict) and isinstance(own, dict):
                    document.values[key] = value | own
        return document
