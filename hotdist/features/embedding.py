"""A text's embedding under a pretrained encoder."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.cells import joined_texts
from hotdist.features.featurizer import Cells, Entry, FeatureKind, FeatureRows, Files
from hotdist.features.recipe import Recipe

if TYPE_CHECKING:
    from hotdist.features.encoder import Encoder
    from hotdist.io.records import Records

logger = logging.getLogger(__name__)

ELSEWHERE = "HOTDIST_ENCODER"  # names the encoder's folder on a machine that keeps it elsewhere


@dataclass
class Embedding(FeatureKind):
    """Records that hold an embedding already must have it from this very encoder."""

    source = "text"
    columns_option = "text_columns"
    dense = True

    encoder: str  # a name on the hub, or an absolute path
    revision: str | None  # the hub's commit
    checksum: str
    width: int
    recipe: Recipe | None  # None only in `upgrade.featurizer`, which finds one

    def __reduce__(self) -> tuple[object, ...]:
        fields = self.encoder, self.revision, self.checksum, self.width, self.recipe
        return type(self), fields  # without the running encoder

    @classmethod
    def named(cls, name: str, pooling: str | None = None, prompt: str | None = None) -> Self:
        """Open the encoder in a folder or on the hub, to embed new rows with."""
        from hotdist.features.encoder import is_hub_name, locate, open_encoder

        folder = locate(name)
        encoder = open_encoder(folder, partial(Recipe.read, pooling=pooling, prompt=prompt))
        place, revision = (name, folder.name) if is_hub_name(name) else (str(folder), None)
        return cls(place, revision, encoder.checksum, encoder.width, encoder.recipe)

    def recipe_for(self, folder: Path, is_pooled: bool) -> Recipe:
        assert self.recipe
        return self.recipe

    @cached_property
    def _running(self) -> Encoder:
        """Find the encoder that the features were made with, or say how to provide it."""
        from hotdist.features.encoder import locate, open_cached, open_encoder

        elsewhere = os.environ.get(ELSEWHERE)
        if self.revision and not elsewhere:
            cached = open_cached(self.encoder, self.revision, self.recipe_for)
            if cached and cached.checksum == self.checksum:  # or else files may be missing
                return cached
        remedy = f"Set {ELSEWHERE} to a folder with the encoder of the training"
        if self.revision:
            remedy += f", or let this machine fetch all of commit {self.revision} from the hub."
        else:
            remedy += ", or train again."
        try:
            folder = locate(elsewhere) if elsewhere else locate(self.encoder, self.revision)
        except InputError as error:
            raise InputError(f"{error} {remedy}") from None
        encoder = open_encoder(folder, self.recipe_for)
        if encoder.checksum != self.checksum:
            raise InputError(
                f"The encoder in {folder} is not the one that the features were made with "
                f"({self.encoder}): its checksum is {encoder.checksum[:12]}, not "
                f"{self.checksum[:12]}. {remedy}"
            )
        return encoder

    def embed(self, texts: list[str]) -> np.ndarray:
        if not texts:
            return np.zeros((0, self.width), np.float32)
        return self._running.embed(texts)

    def name(self, index: int) -> str:
        return "(embedding)"

    def transform(self, records: Records) -> FeatureRows:
        from hotdist.io.records import unpack

        if records["embedding"].null_count:
            return FeatureRows.dense(self.embed(records["text"].fill_null("").to_pylist()))
        stored = unpack(records["embedding"], np.float32)[1]
        if not np.isfinite(stored).all():
            raise ValueError("an embedding is not finite")
        return FeatureRows.dense(stored.reshape(len(records), self.width))

    def encode(self, columns: Sequence[Cells]) -> FeatureRows:
        return FeatureRows.dense(self.embed(joined_texts(columns)))

    def stored(self) -> tuple[Entry, Files]:
        return asdict(self), {}

    @classmethod
    def load(cls, entry: Entry, files: Files) -> Self:
        revision = entry["revision"] and str(entry["revision"])
        stored = entry.get("recipe")
        recipe = Recipe(**stored | {"pooling": tuple(stored["pooling"])}) if stored else None
        return cls(str(entry["encoder"]), revision, str(entry["checksum"]), entry["width"], recipe)
