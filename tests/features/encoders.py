"""A tiny encoder, laid out as Sentence Transformers lays one out. It is a table of word vectors."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WORDS = ["[UNK]", "cat", "kitten", "dog", "puppy", "saw", "blade", "axe", "hatchet"]
SENTENCE, POOLING = "sentence_bert_config.json", "1_Pooling/config.json"


def word_vectors(seed=0):
    """Synonyms lie close together."""
    random = np.random.default_rng(seed)
    pairs = np.repeat(np.eye(5, 6), 2, axis=0)[1:]
    pairs[0] = 0
    return (pairs + 0.05 * random.normal(size=pairs.shape)).astype(np.float32)


def write_encoder(folder, seed=0, files=None, **tokenizer):
    """`files` replace the usual settings files, and `tokenizer` adds to tokenizer.json."""
    (folder / "onnx").mkdir(parents=True, exist_ok=True)
    (folder / "1_Pooling").mkdir(exist_ok=True)
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, ["rows", "tokens"])
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("hidden", TensorProto.FLOAT, ["rows", "tokens", 6])
    lookup = helper.make_node("Gather", ["table", "input_ids"], ["hidden"])
    table = numpy_helper.from_array(word_vectors(seed), "table")
    graph = helper.make_graph([lookup], "tiny", inputs, [output], [table])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, folder / "onnx/model.onnx")
    vocabulary = {word: place for place, word in enumerate(WORDS)}
    tokenizer |= {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "[UNK]"},
    }
    if files is None:
        files = {SENTENCE: {"max_seq_length": 16}, POOLING: {"pooling_mode_mean_tokens": True}}
    for name, content in (files | {"tokenizer.json": tokenizer}).items():
        (folder / name).write_text(json.dumps(content))
    return folder
