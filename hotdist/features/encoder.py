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
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hotdist.errors import InputError

logger = logging.getLogger(__name__)

# The first that exists is used. The 8-bit graph is a quarter of the size, and faster on a CPU.
_GRAPHS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")
_POOLINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "cls_token": lambda tokens: tokens[0],
    "max_tokens": lambda tokens: tokens.max(axis=0),
    "mean_tokens": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len_tokens": lambda tokens: tokens.sum(axis=0) / np.sqrt(len(tokens)),
    "weightedmean_tokens": lambda tokens: np.average(tokens, 0, np.arange(len(tokens)) + 1),
    "lasttoken": lambda tokens: tokens[-1],
}
_CHARACTERS_PER_TOKEN = 50  # far above any real text; spares tokenising what will be cut
_TEXTS_RECALLED = 4096  # such as the names of nodes, which every trial of `tune` reads
_opening = threading.Lock()


class Encoder:
    """Thread-safe. `checksum` covers all that decides an embedding."""

    def __init__(self, folder: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        graph = next((folder / name for name in _GRAPHS if (folder / name).is_file()), None)
        if graph is None or not (folder / "tokenizer.json").is_file():
            raise ValueError("it has no tokenizer.json and onnx/model.onnx")
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        stated = tokenizer.truncation and tokenizer.truncation.max_length
        length = _json(folder / "sentence_bert_config.json").get("max_seq_length") or stated
        self.length: int = length or _longest_input(folder)
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=self.length)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # texts run side by side
        options.log_severity_level = 4  # its errors are raised too
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        outputs = [output.name for output in self._session.get_outputs()]
        is_pooled = "sentence_embedding" in outputs
        self._output = "sentence_embedding" if is_pooled else outputs[0]
        self.pooling = [] if is_pooled else _pooling(folder)
        digest = hashlib.sha256(json.dumps([self.length, self.pooling]).encode())
        for path in [folder / "tokenizer.json", *sorted(graph.parent.glob(f"{graph.name}*"))]:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        self.checksum = digest.hexdigest()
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
                vector = self._recalled(text[: self.length * _CHARACTERS_PER_TOKEN])
                vectors[row] = vector / (np.linalg.norm(vector) or 1)
        return vectors

    def _vector(self, text: str) -> np.ndarray:
        ids = np.array(
            [self._tokenizer.encode(text.encode(errors="replace").decode()).ids], np.int64
        )
        if not ids.size:
            return np.zeros(self.width, np.float32)
        known = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.arange(ids.size, dtype=np.int64)[None],
        }
        output = self._session.run([self._output], {name: known[name] for name in self._inputs})
        if not self.pooling:
            return output[0][0]
        if output[0].ndim != 3:
            raise ValueError(f"its output '{self._output}' is no vector for each token")
        return np.concatenate([_POOLINGS[mode](output[0][0]) for mode in self.pooling])


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _longest_input(folder: Path) -> int:
    tokenizer, model = _json(folder / "tokenizer_config.json"), _json(folder / "config.json")
    limits = tokenizer.get("model_max_length"), model.get("max_position_embeddings")
    # A tokenizer with no limit states a huge one.
    return int(min((limit for limit in limits if limit and limit < 1e6), default=512))


def _pooling(folder: Path) -> list[str]:
    """Follow the modules of Sentence Transformers. Without them, it too takes the mean."""
    path = "1_Pooling"
    for module in _json(folder / "modules.json"):
        kind = module["type"].rpartition(".")[2]
        if kind not in ("Transformer", "Pooling", "Normalize"):
            raise ValueError(f"its ONNX graph leaves out its {kind} layer")
        path = module["path"] if kind == "Pooling" else path
    settings = _json(folder / path / "config.json")
    modes = [mode for mode in _POOLINGS if settings.get(f"pooling_mode_{mode}")]
    if settings and not modes:
        raise ValueError(f"{path}/config.json names no pooling that hotdist knows")
    return modes or ["mean_tokens"]


def is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not os.path.exists(name)


def locate(name: str, revision: str | None = None) -> Path:
    """Return the encoder's folder. A model on the hub is fetched to the hub's own cache."""
    if not all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub"))):
        raise InputError("An encoder needs more packages: pip install 'hotdist[embeddings]'.")
    if is_hub_name(name):
        return _fetch(name, revision)
    if not os.path.isdir(folder := os.path.expanduser(name)):
        raise InputError(
            f"The encoder {name} is not a folder on this machine, nor a name on the Hugging Face "
            "hub such as Xenova/all-MiniLM-L6-v2."
        )
    return Path(folder).absolute()


@lru_cache(maxsize=4)
def _fetch(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils import tqdm

    class Silent(tqdm):  # its bars would break into logs that are JSON
        def __init__(self, *given: Any, **options: Any) -> None:
            super().__init__(*given, **options | {"disable": True})

    if revision:  # a commit never changes, so the cache can answer with no request
        cached = (try_to_load_from_cache(name, graph, revision=revision) for graph in _GRAPHS)
        for graph, path in zip(_GRAPHS, cached, strict=True):
            if isinstance(path, str):
                return Path(path).parents[graph.count("/")]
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


def open_encoder(folder: Path) -> Encoder:
    """Return the encoder in a folder, which a process loads once while its files stay the same."""
    files = [path for pattern in ("*.json", "*/*.json", *_GRAPHS) for path in folder.glob(pattern)]
    stamps = tuple((path.stat().st_size, path.stat().st_mtime_ns) for path in files)
    with _opening:
        return _load(folder, stamps)


@lru_cache(maxsize=2)
def _load(folder: Path, stamps: object) -> Encoder:
    try:
        return Encoder(folder)
    except Exception as error:  # ONNX Runtime and tokenizers raise bare subclasses of Exception
        reason = str(error).strip().partition("\n")[0].rstrip(".")[:300]
        raise InputError(
            f"{folder} is not an encoder that hotdist can run: {reason}. It needs a sentence "
            "model exported to ONNX, such as Xenova/all-MiniLM-L6-v2."
        ) from None
