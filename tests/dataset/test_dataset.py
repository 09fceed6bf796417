"""The stored format, and what happens when it is damaged."""

import hashlib
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hotdist import Dataset
from hotdist.errors import InputError
from tests.desk import Ingested
from tests.io.test_label_cases import titled

FIXTURE = Path(__file__).parents[1] / "fixtures" / "dataset-v1"
SOURCE = """id,text,size,label,sample_weight
a,red kettle,1,Home/Kitchen,1
b,red lamp,3,Home,2
c,green spade,,Garden/Tools,0.5
d,,2,Home/Kitchen,1
"""
OPTIONS = {"text_columns": "text", "number_columns": "size", "shards": 2}


def test_version_1_still_opens():
    stored = Ingested(Dataset.open(FIXTURE))
    assert stored.nodes == ["Garden", "Home", "Garden/Tools", "Home/Kitchen"]
    assert stored["id"] == ["a", "b", "c", "d"]
    assert stored.dataset.label_weights.tolist() == [0, 0, 2, 0.5, 2]
    assert stored.dataset.feature_counts.tolist() == [1, 1, 1, 2, 1, 2]
    featurizer = stored.dataset.featurizer
    assert featurizer.feature_names(range(6)) == ["green", "kettle", "lamp", "red", "spade", "size"]
    np.testing.assert_allclose(stored.matrix[2], [0.5**0.5, 0, 0, 0, 0.5**0.5, 0], atol=1e-6)
    np.testing.assert_allclose(featurizer.matrix(["green spade"]).toarray(), stored.matrix[2:3])
    for rows in map(stored.dataset.read_shard, range(2)):
        assert rows.features.toarray().tolist() == stored.matrix[rows.source_rows].tolist()


def test_version_2_still_opens():
    dataset = Dataset.open(FIXTURE.with_name("dataset-v2"))
    tree, rows = dataset.taxonomy, dataset.read_shard(0)
    assert tree.names == ["", "1", "2", "1/3", "1/4"]
    assert (titled(tree, 4), tree.links.tolist()) == ("Home > Lanterns", [[4, 2]])
    assert dataset.read_origins(0)[1] == ["a", "d", "c", "b"]
    sets = [np.flatnonzero(row).tolist() for row in rows.label_sets.toarray()]
    assert sets == [[1, 3], [], [1, 2, 3], [1, 2, 4]]
    expected = [0.62, 0.62, 0, 0.49, 0, 0, 0, 1.13, 1.51]  # seven words, then a dense vector
    np.testing.assert_allclose(rows.features.toarray()[2], expected, atol=0.01)


def test_ingest_still_writes_the_columns_of_version_3(desk):
    """Keys decide a row's side of a split, so they are part of the format too."""
    fresh = desk.read("rows.csv", SOURCE, text_rules="scikit-learn", **OPTIONS)
    stored = Ingested(Dataset.open(FIXTURE.with_name("dataset-v3")))
    assert fresh.table.select(stored.table.column_names).schema == stored.table.schema
    for name in set(stored.table.column_names) - {"values"}:
        np.testing.assert_equal(fresh[name], stored[name])
    np.testing.assert_allclose(fresh.matrix, stored.matrix, atol=1e-6)
    assert fresh.summary.keys() >= stored.summary.keys()


def test_an_older_datasets_rows_get_the_keys_of_their_content():
    def keys(name):
        dataset = Dataset.open(FIXTURE.with_name(name))
        in_folds = [dataset.read_shard(shard).keys.tolist() for shard in range(2)]
        assert in_folds == [dataset.read_keys(shard).tolist() for shard in range(2)]
        return {key for shard in in_folds for key in shard}

    assert keys("dataset-v1") == keys("dataset-v3")


def test_a_handle_travels_without_its_vocabulary():
    dataset = Dataset.open(FIXTURE)
    assert dataset.is_text
    sent = pickle.dumps(dataset)
    assert b"kettle" not in sent
    assert pickle.loads(sent).fingerprint == dataset.fingerprint


class Copy:
    """A copy of the fixture. Its checksums can be made to agree with any damage."""

    def __init__(self, folder):
        self.folder = shutil.copytree(FIXTURE, folder / "copy")
        self.manifest = json.loads((self.folder / "manifest.json").read_text())
        self.files = self.folder / self.manifest["folder"]
        self.shard = self.files / self.manifest["shards"][0]["name"]

    def seal(self):
        for entry in [self.manifest["features"], *self.manifest["shards"]]:
            content = (self.files / entry["name"]).read_bytes()
            entry |= {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        self.write_manifest(self.manifest)

    def write_manifest(self, manifest):
        body = {key: value for key, value in manifest.items() if key != "checksum"}
        digest = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
        (self.folder / "manifest.json").write_text(json.dumps(body | {"checksum": digest}))

    def use(self):
        """Read it all, and check what compiled code relies on."""
        dataset = Dataset.open(self.folder)
        summary = dataset.summary()
        assert len(dataset.feature_counts) == dataset.featurizer.n_features == dataset.n_features
        dataset.featurizer.matrix(["red spade"]).check_format(full_check=True)
        for shard in range(len(dataset.shards)):
            rows = dataset.read_shard(shard)
            rows.features.check_format(full_check=True)
            assert rows.features.shape == (len(rows), dataset.n_features)
            assert len(rows.weights) == len(rows.keys) == dataset.shards[shard].rows
            assert np.isfinite(rows.features.data).all()
            assert np.all((rows.labels > 0) & (rows.labels < len(dataset.taxonomy)))
            records = dataset.read_records(shard, dataset.featurizer.inputs)[0]
            dataset.featurizer.transform(records).check_format(full_check=True)
        return summary


@pytest.fixture
def copy(tmp_path):
    return Copy(tmp_path)


@pytest.mark.parametrize("name", ["part-00001.parquet", "_features.zip"])
@pytest.mark.parametrize("said", ["is missing", "is cut off", "is damaged: its checksum"])
def test_a_damaged_file_is_named(copy, name, said):
    file = copy.files / name
    content = file.read_bytes()
    file.unlink()
    if said != "is missing":
        file.write_bytes(content[:-9] if said == "is cut off" else content[::-1])
    with pytest.raises(InputError, match=f"{name} {said}"):
        copy.use()


def test_a_manifest_that_is_changed_newer_or_missing(copy):
    file = copy.folder / "manifest.json"
    file.write_text(file.read_text().replace("Garden", "Gordon"))
    with pytest.raises(InputError, match=r"manifest\.json is damaged"):
        copy.use()
    copy.write_manifest(copy.manifest | {"version": 4})
    with pytest.raises(InputError, match=r"format 4, newer .* Upgrade"):
        copy.use()
    file.unlink()
    with pytest.raises(InputError, match="is not a dataset"):
        copy.use()


@pytest.mark.parametrize(
    "changes",
    [
        {"indices": [[6], []], "values": [[1], []]},
        {"indices": [[-1], []], "values": [[1], []]},
        {"indices": [[0, 1], []], "values": [[1], [1]]},
        {"indices": [[0], []], "values": [[np.nan], []]},
        {"node": [4, 5]},
        {"node": [4, -1]},
        {"node": [4, 0]},
        {"weight": [1, -1]},
        {"weight": [1, np.inf]},
    ],
    ids=str,
)
def test_bad_rows_under_right_checksums_never_reach_a_kernel(copy, changes):
    table = pq.read_table(copy.shard)
    pq.write_table(pa.table(table.to_pydict() | changes, table.schema), copy.shard)
    copy.seal()
    with pytest.raises(InputError, match=r"part-00000\.parquet is damaged"):
        copy.use()
