"""How an encoder is applied to a text, which a folder says as Sentence Transformers reads it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

# Each pooling's name, and the name that it had as a key `pooling_mode_NAME` of older folders.
_POOLING_KEYS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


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
