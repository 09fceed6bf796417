"""Read the featurizer that a model or a dataset stores, whichever release wrote it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from hotdist.errors import InputError
from hotdist.features.embedding import Embedding, Recipe, model_limit, read_json, truncation
from hotdist.features.featurizer import Files
from hotdist.features.union import READING, FeatureUnion
from hotdist.upgrade.taxonomy import upgrade_taxonomy


def read_featurizer(files: Files) -> FeatureUnion:
    """Undo `FeatureUnion.to_members`."""
    try:
        reading = json.loads(files[READING])
        if "blocks" not in reading:
            reading["blocks"] = _kinds_of_version_1(reading)
        if reading["whole_tree"]:
            reading["whole_tree"] = upgrade_taxonomy(reading["whole_tree"])
        featurizer = FeatureUnion.load(reading, files)
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"The stored feature settings are damaged: {error}") from None
    if featurizer.embedding and not featurizer.embedding.recipe:
        embedding = EmbeddingWithoutRecipe(**vars(featurizer.embedding))
        return replace(featurizer, kinds=featurizer.kinds | {"embedding": embedding})
    return featurizer


def _kinds_of_version_1(reading: dict[str, Any]) -> dict[str, Any]:
    settings = reading["settings"]
    kinds = {"text": reading["text"]} if reading["text"] else {}
    if columns := settings.get("number_columns"):
        kinds["numbers"] = {"columns": columns}
    sparse = {"width": reading["n_features"], "index_base": settings.get("index_base") or 0}
    return kinds or {"sparse": sparse}


class EmbeddingWithoutRecipe(Embedding):
    """An embedding of version 2, whose recipe is read from the encoder's folder as it was then."""

    def recipe_for(self, folder: Path, is_pooled: bool) -> Recipe:
        stated = read_json(folder / "sentence_bert_config.json").get("max_seq_length")
        max_tokens = stated or truncation(folder) or model_limit(folder) or 512
        return Recipe(max_tokens, Recipe.read(folder, is_pooled, None, "").pooling)
