"""Embeddings, categories and vectors, beside text and numbers."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder

from hotdist import Model, evaluate, train
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.features.encoder import Encoder
from hotdist.upgrade.featurizer import read_featurizer
from tests.features.encoders import word_vectors, write_encoder

LABELS = {"cat": "animal/cat", "dog": "animal/dog", "saw": "tool/saw", "axe": "tool/axe"}
TABLE = "text,label\n" + "".join(f"{w} no{n},{to}\n" for n in range(5) for w, to in LABELS.items())
MIXED = pd.DataFrame(
    {
        "text": ["cat dog", "saw", "", "axe axe cat"],
        "price": [1.0, None, 3.0, 8.0],
        "brand": ["Acme", "acme ", None, "Bolt"],
        "size": [1, 2, 2, None],
        "image": [[0.0, 3.0], None, [4.0, 0.0], [1.0, 1.0]],
        "label": ["a", "b", "a", "b"],
    }
)
ROLES = {
    "text_columns": "text",
    "number_columns": "price",
    "category_columns": ["brand", "size"],
    "vector_columns": "image",
}


@pytest.fixture
def encoder(tmp_path):
    return write_encoder(tmp_path / "encoder")


@pytest.fixture
def embedded(monkeypatch):
    """The texts that the encoder is given."""
    texts, embed = [], Encoder.embed
    monkeypatch.setattr(
        Encoder, "embed", lambda self, some: texts.extend(some) or embed(self, some)
    )
    return texts


def features_of(rows):
    order = np.argsort(rows.dataset.read_origins(0)[0])
    return rows.dataset.read_shard(0).features[order]


def unit(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv", "rows.jsonl"])
def test_every_kind_stands_side_by_side(desk, encoder, name):
    path = desk.folder / name
    {
        "parquet": lambda: MIXED.to_parquet(path),
        "csv": lambda: MIXED.to_csv(path, index=False),
        "jsonl": lambda: MIXED.to_json(path, orient="records", lines=True),
    }[path.suffix[1:]]()
    rows = desk.ingest(
        path, encoder=encoder, block_weights={"categories": 2}, text_rules="scikit-learn", **ROLES
    )
    featurizer = read_featurizer(rows.dataset.featurizer.to_members())
    features = features_of(rows)
    assert featurizer.feature_names(range(4, 12)) == [
        *("price", "brand=acme", "brand=bolt", "size=1", "size=2"),
        *("(vector)", "(vector)", "(embedding)"),
    ]
    cells = [["acme", "1"], ["acme", "2"], ["", "2"], ["bolt", ""]]
    one_hot = OneHotEncoder(categories=[["acme", "bolt"], ["1", "2"]], handle_unknown="ignore")
    dense = features.toarray()
    np.testing.assert_allclose(dense[:, 5:9], one_hot.fit_transform(cells).toarray() * 2**0.5)
    np.testing.assert_allclose(dense[:, 9:11], np.array([[0, 3], [0, 0], [4, 0], [1, 1]]) / 3)
    np.testing.assert_allclose(dense[1, 11:], 0.7 * unit(word_vectors()[5]), atol=1e-6)
    assert features.indices[features.indptr[1:] - 8].tolist() == [9] * 4  # zeros are kept
    assert max(map(max, filter(None, rows["indices"]))) < 9  # and are stored without indices
    for given in (MIXED, MIXED.to_dict("records")):
        np.testing.assert_array_equal(featurizer.matrix(given).toarray(), dense)
    np.testing.assert_array_equal(rows.batches(path)[0].features.toarray(), dense)


def test_a_text_is_embedded_once(desk, encoder, embedded, small_chunks):
    table = TABLE + "cat no0,animal/cat\nunlabelled,\n"
    first = desk.read("rows.csv", table, encoder=encoder, keep_parsed=True, shards=3)
    assert len(embedded) == len(set(embedded)) == first.summary["texts_embedded"] == 20
    embedded.clear()
    grown = desk.write("rows.csv", table + "puppy,animal/dog\n")
    second = desk.ingest(grown, encoder=encoder, reuse=first.dataset.url)
    first.batches(second.dataset)
    assert embedded == ["puppy"]
    assert second.summary["embeddings_reused"] == 20
    assert not list(desk.folder.rglob("*.embedded"))
    assert second.dataset.fingerprint == desk.ingest(grown, encoder=encoder).dataset.fingerprint
    other = write_encoder(desk.folder / "other", seed=1)
    for change in ({"encoder": other}, {"encoder_prompt": "dog "}, {"encoder_pooling": "max"}):
        changed = desk.ingest(grown, reuse=first.dataset.url, **{"encoder": encoder} | change)
        assert changed.summary["texts_embedded"] == 21


def test_a_model_answers_raw_text_with_its_own_encoder_alone(desk, encoder, monkeypatch):
    path, rows = desk.folder / "model", desk.write("rows.csv", TABLE)
    train(rows, path, cluster=InlineRunner(), encoder=encoder, text_features="words")
    assert Model.load(path).predict(["kitten", "puppy", "hatchet"]) == [
        *("animal/cat", "animal/dog", "tool/axe")
    ]
    assert evaluate(path, rows, cluster=InlineRunner())["error"] == 0
    favour = [name for name, _ in Model.load(path).explain(["cat"])[0]["choices"][0]["for"]]
    assert sorted(favour) == ["(embedding)", "cat"]
    moved = shutil.copytree(encoder, desk.folder / "moved")
    write_encoder(encoder, seed=1)
    with pytest.raises(InputError, match=r"is not the one.*HOTDIST_ENCODER"):
        Model.load(path).predict(["kitten"])
    monkeypatch.setenv("HOTDIST_ENCODER", str(moved))
    assert Model.load(path).predict(["kitten"]) == ["animal/cat"]


def test_a_block_of_weight_zero_is_left_out(desk, encoder):
    rows = desk.read("rows.csv", TABLE, encoder=encoder, block_weights={"text": 0})
    assert rows.dataset.n_features == 6
    np.testing.assert_allclose(np.linalg.norm(features_of(rows).toarray(), axis=1), 0.7, atol=1e-6)


def test_what_cannot_be_combined_is_refused(desk, encoder):
    assert "Did you mean 'text'" in desk.refusal("rows.csv", TABLE, block_weights={"txt": 1})
    assert "needs texts" in desk.refusal("rows.libsvm", "a 1:1\nb 2:1\n", encoder=encoder)
    assert "need an --encoder" in desk.refusal("rows.csv", TABLE, encoder_prompt="query: ")
    assert "is not a folder" in desk.refusal("rows.csv", TABLE, encoder=desk.folder / "absent")
    files = [desk.write(f"{n}.csv", f'v,label\n"{[1] * n}",a\n') for n in (2, 3)]
    assert "have 2 and 3 numbers" in desk.refuse(files, vector_columns="v")
    modules = [{"type": "sentence_transformers.models.Dense", "path": "2_Dense"}]
    (encoder / "modules.json").write_text(json.dumps(modules))
    assert "leaves out its Dense layer" in desk.refusal("rows.csv", TABLE, encoder=encoder)
    (encoder / "onnx/model.onnx").write_text("cut off")
    assert "is not an encoder" in desk.refusal("rows.csv", TABLE, encoder=encoder)


@pytest.mark.slow
def test_a_model_from_the_hub_knows_what_words_mean(desk):
    table = "text,label\nmy cat purrs,animal\nthe saw cuts wood,tool\n"
    model = train(
        desk.write("rows.csv", table), cluster=InlineRunner(), encoder="Xenova/all-MiniLM-L6-v2"
    )
    assert model.predict(["a kitten", "a chisel"]) == ["animal", "tool"]
    assert model.featurizer.n_dense == 384
