"""A text's embedding under a pretrained encoder.

How the encoder is applied is read from its folder, as Sentence Transformers reads it.
"""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hotdist.errors import InputError
from hotdist.features.cells import joined_texts
from hotdist.features.featurizer import Cells, Entry, FeatureKind, Files
from hotdist.lazy_sparse import SparseRows

if TYPE_CHECKING:
    from hotdist.features.encoder import Encoder
    from hotdist.io.records import Records

logger = logging.getLogger(__name__)

# Each pooling's name, and the name that it had as a key `pooling_mode_NAME` of older folders.
_POOLING_KEYS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
ELSEWHERE = "HOTDIST_ENCODER"  # names the encoder's folder on a machine that keeps it elsewhere


@dataclass(frozen=True)
class Recipe:
    """How texts are embedded. Models and datasets store it, so that it never changes for them."""

    max_tokens: int
    pooling: tuple[str, ...]  # none if the graph pools by itself
    pooling_is_assumed: bool = False
    prompt: str = ""
    pools_prompt: bool = True
    lower_case: bool = False

    def __post_init__(self) -> None:
        for name in set(self.pooling) - _POOLING_KEYS.keys():
            raise ValueError(f"hotdist does not know the pooling '{name}'")

    @classmethod
    def read(cls, folder: Path, is_pooled: bool, pooling: str | None, prompt: str | None) -> Self:
        """Return a folder's recipe, with the user's `pooling` and `prompt` in place of its own."""
        transformer = read_json(folder / "sentence_bert_config.json")
        if prompt is None:
            model = read_json(folder / "config_sentence_transformers.json")
            prompt = model.get("prompts", {}).get(model.get("default_prompt_name")) or ""
        graph_pools = is_pooled and not pooling
        settings = {} if graph_pools else _pooling_settings(folder)
        stated = (pooling,) if pooling else _poolings_in(settings)
        return cls(
            transformer.get("max_seq_length") or model_limit(folder) or truncation(folder) or 512,
            () if graph_pools else stated or ("mean",),
            pooling_is_assumed=not (graph_pools or stated),
            prompt=prompt,
            pools_prompt=not prompt or bool(settings.get("include_prompt", True)),
            lower_case=bool(transformer.get("do_lower_case")),
        )

    def facts(self) -> list[object]:
        """Return what a checksum covers. It is the same as for older files that embed alike."""
        facts: list[object] = [self.max_tokens, [_POOLING_KEYS[name] for name in self.pooling]]
        if self.prompt or self.lower_case:
            facts += [self.prompt, self.pools_prompt, self.lower_case]
        return facts

    def describe(self) -> str:
        prompt = f", after the prompt {self.prompt!r}" if self.prompt else ""
        pooling = " and ".join(self.pooling) or "the graph's own"
        text = f"The encoder reads up to {self.max_tokens:,} tokens{prompt}, with {pooling} pooling"
        if self.pooling_is_assumed:
            return f"{text}. That is assumed, as its files name none: see --encoder-pooling."
        return f"{text}."


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def model_limit(folder: Path) -> int:
    tokenizer, model = (
        read_json(folder / "tokenizer_config.json"),
        read_json(folder / "config.json"),
    )
    limits = tokenizer.get("model_max_length"), model.get("max_position_embeddings")
    # With no limit, a tokenizer states a huge one, and a model -1.
    return int(min((limit for limit in limits if limit and 0 < limit < 1e6), default=0))


def truncation(folder: Path) -> int:
    """Return the length in tokenizer.json, which is whatever its last user happened to ask for."""
    return (read_json(folder / "tokenizer.json").get("truncation") or {}).get("max_length", 0)


def _pooling_settings(folder: Path) -> dict[str, Any]:
    path = "1_Pooling"
    for module in read_json(folder / "modules.json"):
        kind = module["type"].rpartition(".")[2]
        if kind not in ("Transformer", "Pooling", "Normalize"):
            raise ValueError(f"its ONNX graph leaves out its {kind} layer")
        path = module["path"] if kind == "Pooling" else path
    return read_json(folder / path / "config.json")


def _poolings_in(settings: Mapping[str, Any]) -> tuple[str, ...]:
    if named := settings.get("pooling_mode"):
        return (named,) if isinstance(named, str) else tuple(named)
    return tuple(name for name, key in _POOLING_KEYS.items() if settings.get(f"pooling_mode_{key}"))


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
        """Open the encoder in a folder or on the hub, and say how it will be applied."""
        from hotdist.features.encoder import is_hub_name, locate, open_encoder

        folder = locate(name)
        encoder = open_encoder(folder, partial(Recipe.read, pooling=pooling, prompt=prompt))
        logger.info("%s", encoder.recipe.describe())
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

    def transform(self, records: Records) -> SparseRows:
        from hotdist.io.records import unpack

        if records["embedding"].null_count:
            return SparseRows.dense(self.embed(records["text"].fill_null("").to_pylist()))
        stored = unpack(records["embedding"], np.float32)[1]
        if not np.isfinite(stored).all():
            raise ValueError("an embedding is not finite")
        return SparseRows.dense(stored.reshape(len(records), self.width))

    def encode(self, columns: Sequence[Cells]) -> SparseRows:
        return SparseRows.dense(self.embed(joined_texts(columns)))

    def stored(self) -> tuple[Entry, Files]:
        return asdict(self), {}

    @classmethod
    def load(cls, entry: Entry, files: Files) -> Self:
        revision = entry["revision"] and str(entry["revision"])
        stored = entry.get("recipe")
        recipe = Recipe(**stored | {"pooling": tuple(stored["pooling"])}) if stored else None
        return cls(str(entry["encoder"]), revision, str(entry["checksum"]), entry["width"], recipe)
