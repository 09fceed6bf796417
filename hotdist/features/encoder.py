"""A sentence encoder from the Hugging Face hub or a folder, run by ONNX Runtime.

Only the tokenizer's file, settings in JSON and the ONNX graph are fetched. None of them is code.
"""

import hashlib
import json
import logging
import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hotdist.errors import InputError
from hotdist.features.embedding import Recipe

logger = logging.getLogger(__name__)

# Both libraries read these when they are first imported. ONNX Runtime would store a device id and
# start an uploader, which also makes a forked process hang at its exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

RecipeFor = Callable[[Path, bool], Recipe]  # from the folder, and whether its graph pools

# The first that exists is used. The 8-bit graph is a quarter of the size, and faster on a CPU.
_GRAPHS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")
_POOLED_OUTPUT = "sentence_embedding"
# Each takes the vectors of the tokens, and their places in the text from 1.
_POOLINGS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "cls": lambda tokens, _: tokens[0],
    "max": lambda tokens, _: tokens.max(axis=0),
    "mean": lambda tokens, _: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens, _: tokens.sum(axis=0) / np.sqrt(len(tokens)),
    "weightedmean": lambda tokens, places: np.average(tokens, 0, places),
    "lasttoken": lambda tokens, _: tokens[-1],
}
_CHARACTERS_PER_TOKEN = 50  # far above any real text; spares tokenising what will be cut
_TEXTS_RECALLED = 4096  # such as the names of nodes, which every trial of `tune` reads
_opening = threading.Lock()


class Network:
    """The ONNX graph in a folder, loaded."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime

        self.tokenizer_file = folder / "tokenizer.json"
        graph = next((folder / name for name in _GRAPHS if (folder / name).is_file()), None)
        if graph is None or not self.tokenizer_file.is_file():
            raise ValueError("it has no tokenizer.json and onnx/model.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # texts run side by side
        options.log_severity_level = 4  # its errors are raised too
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        self.outputs = [output.name for output in self._session.get_outputs()]
        self.digests = b""
        for path in [self.tokenizer_file, *sorted(graph.parent.glob(f"{graph.name}*"))]:
            with path.open("rb") as file:
                self.digests += hashlib.file_digest(file, "sha256").digest()

    def run(self, output: str, tokens: list[int]) -> np.ndarray:
        ids = np.array([tokens], np.int64)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        return self._session.run([output], {name: known[name] for name in self._inputs})[0][0]


class Encoder:
    """Embeds texts, from any thread. `checksum` covers all that decides an embedding."""

    def __init__(self, network: Network, recipe: Recipe) -> None:
        from tokenizers import Tokenizer, Truncation, normalizers

        self._network, self.recipe = network, recipe
        tokenizer = Tokenizer.from_file(str(network.tokenizer_file))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=recipe.max_tokens)
        if recipe.lower_case:
            own = [tokenizer.normalizer] if tokenizer.normalizer else []
            tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        self._tokenizer = tokenizer.compile()
        self._unpooled = 0 if recipe.pools_prompt else self._prompt_length()
        facts = json.dumps(recipe.facts()).encode()
        self.checksum = hashlib.sha256(facts + network.digests).hexdigest()
        self._recalled = lru_cache(_TEXTS_RECALLED)(self._vector)
        self.width = len(self._vector("a"))

    def embed(self, texts: list[str]) -> np.ndarray:
        """Return rows of unit length, or of zeros for empty texts.

        Each text goes through alone. An 8-bit graph scales by the whole batch, padding included,
        so that in a batch a text's embedding would depend on its neighbours.
        """
        vectors = np.zeros((len(texts), self.width), np.float32)
        for row, text in enumerate(texts):
            if text := text.strip().replace("\r\n", "\n"):
                vector = self._recalled(text[: self.recipe.max_tokens * _CHARACTERS_PER_TOKEN])
                vectors[row] = vector / (np.linalg.norm(vector) or 1)
        return vectors

    def _prompt_length(self) -> int:
        """Count the prompt's tokens, without a special one that closes every text."""
        ids, of_nothing = (self._tokenizer.encode(text).ids for text in (self.recipe.prompt, ""))
        return len(ids) - 1 if of_nothing and ids[-1] == of_nothing[-1] else len(ids)

    def _vector(self, text: str) -> np.ndarray:
        prompted = (self.recipe.prompt + text).encode(errors="replace").decode()
        ids = self._tokenizer.encode(prompted).ids
        if len(ids) <= self._unpooled:
            return np.zeros(self.width, np.float32)
        if not self.recipe.pooling:
            return self._network.run(_POOLED_OUTPUT, ids)
        output = self._network.outputs[0]
        tokens = self._network.run(output, ids)
        if tokens.ndim != 2:
            raise ValueError(f"its output '{output}' is no vector for each token")
        pooled = tokens[self._unpooled :], np.arange(self._unpooled, len(tokens)) + 1
        return np.concatenate([_POOLINGS[name](*pooled) for name in self.recipe.pooling])


def is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not os.path.exists(name)


def _require_packages() -> None:
    if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        raise InputError(
            "An encoder needs more packages: pip install huggingface_hub onnxruntime tokenizers."
        )


def locate(name: str, revision: str | None = None) -> Path:
    """Return the encoder's folder. A model on the hub is fetched to the hub's own cache."""
    _require_packages()
    if is_hub_name(name):
        return _fetch(name, revision)
    if not os.path.isdir(folder := os.path.expanduser(name)):
        raise InputError(
            f"The encoder {name} is not a folder on this machine, nor a name on the Hugging Face "
            "hub such as Xenova/all-MiniLM-L6-v2."
        )
    return Path(folder).absolute()


def _fetch(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import tqdm

    class Silent(tqdm):  # its bars would break into logs that are JSON
        def __init__(self, *given: Any, **options: Any) -> None:
            super().__init__(*given, **options | {"disable": True})

    logger.info("Fetching the encoder %s from the Hugging Face hub, unless it is cached.", name)
    try:
        for graph in _GRAPHS:
            patterns = ["*.json", f"{graph}*"]  # a large graph has its weights beside it
            path = snapshot_download(
                name, revision=revision, allow_patterns=patterns, tqdm_class=Silent
            )
            folder = Path(path)
            if (folder / graph).is_file():
                break
    except Exception as error:  # the hub's client raises many types, of several libraries
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot fetch the encoder {name} from the Hugging Face hub ({reason}). Check the name "
            "and the connection, or give a folder."
        ) from None
    return folder


def open_cached(name: str, revision: str, recipe_for: RecipeFor) -> Encoder | None:
    """Return whatever encoder the cached files of a commit make, with no request to the hub."""
    _require_packages()
    from huggingface_hub import try_to_load_from_cache

    if isinstance(path := try_to_load_from_cache(name, "tokenizer.json", revision=revision), str):
        with suppress(InputError):
            return open_encoder(Path(path).parent, recipe_for)
    return None


@lru_cache(maxsize=2)
def _load_network(folder: Path, stamps: object) -> Network:
    return Network(folder)


_load_encoder = lru_cache(maxsize=2)(Encoder)


def open_encoder(folder: Path, recipe_for: RecipeFor) -> Encoder:
    """Return the encoder in a folder, which a process loads once while its files stay the same."""
    patterns = ["tokenizer.json", *(f"{graph}*" for graph in _GRAPHS)]
    try:
        files = [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]
        stamps = tuple((path.stat().st_size, path.stat().st_mtime_ns) for path in files)
        with _opening:
            network = _load_network(folder, stamps)
            return _load_encoder(network, recipe_for(folder, _POOLED_OUTPUT in network.outputs))
    except Exception as error:  # ONNX Runtime and tokenizers raise bare subclasses of Exception
        reason = str(error).strip().partition("\n")[0].rstrip(".")[:300]
        raise InputError(
            f"{folder} is not an encoder that hotdist can run: {reason}. It needs a sentence "
            "model exported to ONNX, such as Xenova/all-MiniLM-L6-v2."
        ) from None
