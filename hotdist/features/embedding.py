"""A text's embedding under a pretrained encoder."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.cells import joined_texts
from hotdist.features.featurizer import About, Cells, FeatureRows
from hotdist.features.recipe import Recipe

if TYPE_CHECKING:
    from hotdist.features.encoder import Encoder
    from hotdist.io.records import Records
    from hotdist.settings.text import FeatureSettings

logger = logging.getLogger(__name__)

ELSEWHERE = "HOTDIST_ENCODER"  # names the encoder's folder on a machine that keeps it elsewhere


@dataclass(frozen=True)
class EmbeddedRows:
    nonzeros: int

    def __add__(self, other: EmbeddedRows) -> EmbeddedRows:
        return EmbeddedRows(self.nonzeros + other.nonzeros)


@dataclass(frozen=True)
class Embedding:
    """Records that hold an embedding already must have it from this very encoder."""

    source: ClassVar[str] = "text"
    columns_option: ClassVar[str] = "text_columns"
    dense: ClassVar[bool] = True

    encoder: str  # a name on the hub, or an absolute path
    revision: str | None  # the hub's commit
    checksum: str
    width: int
    recipe: Recipe | None  # older files store none

    def __reduce__(self) -> tuple[object, ...]:
        fields = self.encoder, self.revision, self.checksum, self.width, self.recipe
        return Embedding, fields  # without the running encoder

    @classmethod
    def of(cls, settings: FeatureSettings) -> Self:
        return cls.named(str(settings.encoder), settings.encoder_pooling, settings.encoder_prompt)

    @classmethod
    def named(cls, name: str, pooling: str | None = None, prompt: str | None = None) -> Self:
        from hotdist.features.encoder import is_hub_name, locate, open_encoder

        folder = locate(name)
        encoder = open_encoder(folder, partial(Recipe.read, pooling=pooling, prompt=prompt))
        place, revision = (name, folder.name) if is_hub_name(name) else (str(folder), None)
        return cls(place, revision, encoder.checksum, encoder.width, encoder.recipe)

    @classmethod
    def tally(cls, records: Records, settings: FeatureSettings) -> EmbeddedRows | None:
        from hotdist.io.records import unpack

        if not settings.encoder:
            return None
        return EmbeddedRows(len(unpack(records["embedding"], np.float32)[1]))

    @classmethod
    def fit(cls, tally: EmbeddedRows, settings: FeatureSettings) -> Self:
        embedding = cls.of(settings)
        assert embedding.recipe
        logger.info("%s", embedding.recipe.describe())
        return embedding

    def _recipe_for(self, folder: Path, is_pooled: bool) -> Recipe:
        return self.recipe or Recipe.of_older_files(folder, is_pooled)

    @cached_property
    def _running(self) -> Encoder:
        from hotdist.features.encoder import locate, open_cached, open_encoder

        elsewhere = os.environ.get(ELSEWHERE)
        if self.revision and not elsewhere:
            cached = open_cached(self.encoder, self.revision, self._recipe_for)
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
        encoder = open_encoder(folder, self._recipe_for)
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

    def stored(self) -> tuple[About, dict[str, bytes]]:
        return asdict(self), {}

    @classmethod
    def load(cls, about: About, members: Mapping[str, bytes]) -> Self:
        revision = about["revision"] and str(about["revision"])
        recipe = Recipe.load(about["recipe"]) if about.get("recipe") else None
        return cls(str(about["encoder"]), revision, str(about["checksum"]), about["width"], recipe)
