"""An encoder is applied as Sentence Transformers would apply it, and then always in that way."""

import hashlib
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from hotdist import Model
from hotdist.errors import InputError
from hotdist.features.embedding import Embedding
from hotdist.features.union import FeatureUnion
from hotdist.upgrade.featurizer import read_featurizer
from tests.features.encoders import POOLING, SENTENCE, WORDS, word_vectors, write_encoder

LEFT_OVER = {"max_length": 1, "strategy": "LongestFirst", "stride": 0}
PROMPTS = {
    "config_sentence_transformers.json": {
        "prompts": {"query": "cat ", "document": "axe "},
        "default_prompt_name": "query",
    }
}
# It puts "blade" before every text and "hatchet" after it, as BERT does [CLS] and [SEP].
FRAME = {"type": "BertProcessing", "cls": ["blade", 6], "sep": ["hatchet", 8]}


def vectors(text):
    return word_vectors()[[WORDS.index(word) for word in text.split()]]


def mean(text):
    return vectors(text).mean(axis=0)


def assert_embeds(embedding, text, expected):
    unit = expected / np.linalg.norm(expected)
    np.testing.assert_allclose(embedding.embed([text, " "]), [unit, 0 * unit], atol=1e-6)


def stored_and_loaded(embedding):
    return read_featurizer(FeatureUnion({"embedding": embedding}).to_members()).embedding


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        ({SENTENCE: {"max_seq_length": 2}}, {}, mean("dog saw")),
        ({SENTENCE: {"do_lower_case": True}}, {}, mean("dog saw axe")),
        ({POOLING: {"pooling_mode_cls_token": True}}, {}, mean("dog")),
        ({POOLING: {"pooling_mode": "max"}}, {}, vectors("dog saw [UNK]").max(axis=0)),
        ({POOLING: {"pooling_mode": ["lasttoken", "cls"]}}, {}, vectors("[UNK] dog").ravel()),
        ({POOLING: {"pooling_mode": "max"}}, {"pooling": "cls"}, mean("dog")),
        (PROMPTS, {}, mean("cat dog saw [UNK]")),
        (PROMPTS, {"prompt": ""}, mean("dog saw [UNK]")),
        (PROMPTS, {"prompt": "puppy "}, mean("puppy dog saw [UNK]")),
        (
            PROMPTS | {POOLING: {"pooling_mode": "weightedmean", "include_prompt": False}},
            {},
            np.array([2, 3, 4]) @ vectors("dog saw [UNK]"),
        ),
    ],
)
def test_a_folders_settings_are_followed_and_then_kept(tmp_path, files, options, expected):
    embedding = Embedding.named(str(write_encoder(tmp_path, files=files)), **options)
    assert_embeds(embedding, "dog saw AXE", expected)
    for name in files:
        (tmp_path / name).unlink()
    assert_embeds(stored_and_loaded(embedding), "dog saw AXE", expected)


def test_a_prompt_that_is_not_pooled_takes_only_the_opening_token_with_it(tmp_path):
    files = PROMPTS | {POOLING: {"pooling_mode": "mean", "include_prompt": False}}
    folder = write_encoder(tmp_path, files=files, post_processor=FRAME)
    assert_embeds(Embedding.named(str(folder)), "dog", mean("dog hatchet"))


def test_the_limit_is_the_models_but_older_files_keep_that_of_the_tokenizer(tmp_path):
    files = {
        "tokenizer_config.json": {"model_max_length": 3},
        "config.json": {"max_position_embeddings": 5},
        SENTENCE: {"do_lower_case": True},
    }
    folder = write_encoder(tmp_path, files=files | PROMPTS, truncation=LEFT_OVER)
    assert_embeds(Embedding.named(str(folder)), "DOG saw axe", mean("cat dog saw"))
    checksum = hashlib.sha256(b'[1, ["mean_tokens"]]')
    for name in ("tokenizer.json", "onnx/model.onnx"):
        checksum.update(hashlib.sha256((folder / name).read_bytes()).digest())
    about = {"encoder": str(folder), "revision": None, "checksum": checksum.hexdigest(), "width": 6}
    older = stored_and_loaded(Embedding(**about, recipe=None))
    assert_embeds(older, "DOG saw axe", mean("[UNK]"))
    assert_embeds(stored_and_loaded(older), "dog saw axe", mean("dog"))


def test_an_unknown_pooling_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not know the pooling 'median'"):
        Embedding.named(str(write_encoder(tmp_path, files={POOLING: {"pooling_mode": "median"}})))


def test_an_assumed_pooling_is_shown_and_can_be_set(cli, tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\ncat,animal\nsaw,tool\n")
    words = ["train", tmp_path / "rows.csv", "--out", tmp_path / "model", "--overwrite"]
    words += ["--encoder", write_encoder(tmp_path / "encoder", files={})]
    assert "mean pooling. That is assumed" in cli(*words).err
    chosen = cli(*words, "--encoder-pooling", "cls", "--encoder-prompt", "dog ")
    assert "after the prompt 'dog ', with cls pooling.\n" in chosen.err
    assert_embeds(Model.load(tmp_path / "model").featurizer.embedding, "saw", mean("dog"))


@pytest.mark.parametrize("absent", [None, "tokenizer.json", "onnx/model.onnx", SENTENCE])
def test_files_that_the_hubs_cache_lacks_are_fetched(tmp_path, monkeypatch, absent):
    whole, commit = write_encoder(tmp_path / "whole"), "0123456789" * 4
    snapshot = shutil.copytree(whole, tmp_path / "hub/models--a--b/snapshots" / commit)
    fetched = []

    def download(name, revision, **_):
        fetched.append((name, revision))
        return shutil.copytree(whole, snapshot, dirs_exist_ok=True)

    checksum = Embedding.named(str(whole)).checksum
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    if absent:
        (snapshot / absent).unlink()
    assert_embeds(
        stored_and_loaded(Embedding("a/b", commit, checksum, 6, None)), "dog", mean("dog")
    )
    assert set(fetched) == ({("a/b", commit)} if absent else set())


# It ends at the first import of ONNX Runtime, which so never runs with its telemetry on.
AT_THE_IMPORT = """
import os, sys
from hotdist.features.embedding import Embedding

def look(event, details):
    if event == "import" and details[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

assert "onnxruntime" not in sys.modules
sys.addaudithook(look)
Embedding.named(sys.argv[1])
"""


@pytest.mark.slow
def test_telemetry_is_off_before_onnx_runtime_is_imported(tmp_path):
    variables = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    command = [sys.executable, "-c", AT_THE_IMPORT, write_encoder(tmp_path)]
    assert subprocess.check_output(command, env=variables, text=True) == "1\n"
