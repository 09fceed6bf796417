import gzip
import io

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from tests.desk import Desk

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("zero_based", [True, False])
def test_agrees_with_scikit_learn_across_pieces(desk, small_chunks, zero_based):
    random = np.random.default_rng(0)
    matrix = sp.random_array((80, 30), density=0.2, rng=random, format="csr")
    matrix.data = random.normal(size=matrix.nnz) * 10.0 ** random.integers(-30, 30, matrix.nnz)
    text = io.BytesIO()
    dump_svmlight_file(matrix, np.arange(80) % 7, text, zero_based=zero_based, comment="note")
    rows = desk.read("rows.libsvm", text.getvalue(), shards=3)
    features, labels = load_svmlight_file(str(desk.folder / "rows.libsvm"), dtype=np.float32)
    np.testing.assert_array_equal(rows.matrix, features.toarray())
    assert rows["label"] == [f"{label:g}" for label in labels]
    assert rows.summary["index_base"] == 1 - zero_based


NUMBER = r"[-+]?([0-9]{1,20}\.?[0-9]{0,30}|\.[0-9]{1,30})([eE](-[0-9]{1,3}|\+?[0-9]))?"


@given(st.lists(st.from_regex(NUMBER, fullmatch=True), min_size=1, max_size=8))
def test_numbers_are_read_as_python_reads_them(tmp_path_factory, numbers):
    line = "a " + " ".join(f"{index}:{number}" for index, number in enumerate(numbers))
    rows = Desk(tmp_path_factory.mktemp("numbers")).read("rows.libsvm", line)
    np.testing.assert_array_max_ulp(rows.matrix[0], np.float32([*map(float, numbers)]), 1)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_dialects_are_all_read(desk, ending, encoding):
    lines = ["2 10 3", "1 qid:4 3:1 2:1 # note", "", "# aside", "2", " é\t1:.5  4:2e0 ", "+1 2:0"]
    rows = desk.read("rows", ending.join(lines).encode(encoding), encoding=encoding)
    assert rows["label"] == ["1", "2", "é", "1"]
    assert rows.vectors == [{1: 1, 2: 1}, {}, {0: 0.5, 3: 2}, {}]


def test_lshtc_puts_a_space_between_labels(desk):
    rows = desk.read("rows.txt", "545, 32 8:1\n33 2:1\n", "0 545\n545 32\n0 33\n")
    assert rows["label"] == ["545/32", "33"]


def test_all_files_share_one_index_base(desk):
    files = [desk.write("a.libsvm", "a 1:1 2:2\n"), desk.write("b.libsvm", "b 0:3 2:4\n")]
    rows = desk.ingest(files)
    assert rows.vectors == [{1: 1, 2: 2}, {0: 3, 2: 4}]
    (test,) = rows.batches(desk.write("test.libsvm", "a 1:5 2:6 3:7 900:8\n"))
    assert test.features.toarray().tolist() == [[0, 5, 6]]
    assert desk.ingest(files[0], index_base=0).vectors == [{1: 1, 2: 2}]
    assert "b.libsvm, line 1: feature 0 contradicts" in desk.refuse(files, index_base=1)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("b 2:1 5:1 2:3\n", "feature 2 occurs twice"),
        ("b 1:nan\n", "not a finite"),
        ("b 1:inf\n", "not a finite"),
        ("b 1:1e39\n", "not a finite"),
        ("b 1:0,5\n", "not a finite"),
        ("b -1:1\n", "negative index"),
        ("b 1:1 2", "cut off"),
        ("b 1:1 2:", "cut off"),
        (f"b {2**31}:1\n", "2,147,483,648 is past the limit of 100,000,000 features"),
        (f"b {2**64 + 1}:1\n", "past the limit"),
        ("é 1:1\n".encode("latin-1"), "not utf-8"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(desk, small_chunks, row, said):
    good = b"a 1:0.25 7:0.5\n\n" * 100
    message = desk.refusal("rows.libsvm", good + (row if isinstance(row, bytes) else row.encode()))
    assert message.startswith("rows.libsvm, line 201: ")
    assert said in message


def test_a_cut_that_leaves_a_valid_row_gets_a_warning(desk, caplog):
    desk.read("whole.libsvm", "a 1:0.25\n")
    desk.read("cut.libsvm", "a 1:0.2")
    (warning,) = caplog.messages
    assert "cut.libsvm has no line break" in warning


VECTORS = "2286  1:0.5 47236:0.25\n2287  2:1\n2288  3:1\n"
TOPICS = "ECAT 2287 1\nC11 2286 1\nCCAT 2286 1\nE11 2287 1\nE11 9999 1\n"
HIERARCHY = "Root CCAT\nRoot ECAT\nCCAT C11\nECAT E11\n"


def test_lyrl_vectors_are_joined_to_their_topics(desk):
    topics = desk.write("topics.qrels.gz", gzip.compress(TOPICS.encode()))
    name = "lyrl2004_vectors_train.dat.gz"
    rows = desk.read(name, gzip.compress(VECTORS.encode()), HIERARCHY, label_file=topics)
    assert (rows["id"], rows["label"]) == (["2286", "2287"], ["CCAT/C11", "ECAT/E11"])
    assert rows.vectors == [{0: 0.5, 47235: 0.25}, {1: 1}]
    assert rows.summary["dropped"] == {"no label": 1}
    (test,) = rows.batches(desk.write("test.dat", "9999  2:1\n"))
    assert (test.ids, test.label_paths) == (["9999"], [[("ECAT", "E11")]])


def test_lyrl_vectors_need_whole_topics(desk):
    assert "--label-file" in desk.refusal("vectors.dat", VECTORS)
    topics = desk.write("topics", TOPICS + "E11 22")
    assert "topics, line 6" in desk.refusal("vectors.dat", VECTORS, label_file=topics)
