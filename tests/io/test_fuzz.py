"""Seeded fuzzing: each input is read or refused clearly. HOTDIST_FUZZ multiplies the cases."""

import copy
import io
import os
import random
import re
import zipfile
from contextlib import suppress

import numpy as np
import pyarrow.parquet as pq
import pytest

from hotdist.errors import InputError
from hotdist.io.taxonomy_files import read_taxonomy
from hotdist.kernels.libsvm import NO_FAULT, parse_libsvm
from tests.dataset.test_dataset import Copy
from tests.desk import archive, as_bytes, parquet

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SCALE = int(os.environ.get("HOTDIST_FUZZ", "1"))
TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r\x1d\x1e\x1f \"#%'*+,-./09:;>?@[\\]e{|}\xff"),
    *b'nan inf 1e38 1e999 4294967296 qid: null true "" [] {} // &a !!set \\ud800 label id'.split(),
    *(text.encode() for text in ("\ufeff", "é", "\u2028", "٣", " > ", "9" * 400)),
]
TREE = "R A\nR B\nA x\nA y\nB z\n"
ROWS = {
    "rows.libsvm": "3 9 2\nA,x 1:0.5 7:-2e-3\nB, z qid:1 0:1 # note\n\nA > y 3:1\n",
    "vectors.dat": "11  1:0.5 2:1\n12  3:1\n",
    "texts.csv": 'Title\nid,text,label\n1,"aa, ""bb""",A/x\n2,cc dd,B > z\n3,,y\n',
    "numbers.csv": "p;q;row_weight;l1;l2\n1,5;2.000,1;1;A;x\n-3;;0;B;\n",
    "texts.jsonl": '{"id": 1, "text": "aa", "label": ["A", "x"]}\n{"text": "bb", "label": "z"}\n',
    "vectors.json": '[{"label": "x", "indices": [0, 2], "values": [1, 0.5]}]',
    "rows.arff": "@relation r\n@attribute p real\n@attribute 'q r' {u,'v w'}\n@attribute t string\n"
    "@attribute c hierarchical A,A/x,B\n@data\n1,u,'aa',A@A/x\n?,'v w',bb,B\n",
    "rows.parquet": parquet(
        {"label": ["x", "z"], "indices": [[0], [1]], "values": [[1.0], [2.0]]}, store_schema=False
    ),
    "posts.zip": archive("zip", {"A/x/1": "aa bb", "B/z/2": "cc"}),
    "posts.tar": archive("tar", {"A/x/1": "aa bb", "B/z/2": "cc"})[:3072],
}
TREES = {
    "edges.txt": TREE,
    "wide.tsv": "R\tA\tB\nA\tx\ty\n",
    "rcv1.txt": "parent: None child: R child-description: a\nparent: R child: A\n",
    "levels.csv": 'level1,level2\nA,x\n"B",\n',
    "paths.txt": "A > x\nB > TV/Audio\n",
    "nested.json": '{"A": {"x": ["p"]}, "B": [{"name": "z", "children": [1]}]}',
    "nested.yaml": "A: &a\n  - x\n  - y: [p]\nB: *a\n",
}


def mutate(content, draw):
    content = bytearray(as_bytes(content))
    for _ in range(draw.choice([1, 1, 1, 2, 3])):
        start = draw.randint(0, len(content))
        stop = start + draw.choice([0, 0, 1, 1, 3, 12])
        source = draw.randint(0, len(content))
        choices = [draw.choice(TOKENS), content[source : source + 12], b"", None]
        new = draw.choices(choices, [6, 1, 2, 2])[0]
        content[start:stop] = draw.randbytes(stop - start) if new is None else new
    return bytes(content[: draw.randint(0, len(content))] if draw.random() < 0.1 else content)


def outcomes(name, count, attempt):
    """Return how many cases were read. Any error but a refusal fails, with the case's seed."""
    read = 0
    for case in range(count * SCALE):
        try:
            with suppress(InputError):
                attempt(random.Random(f"{name} {case}"))
                read += 1
        except Exception as error:
            error.add_note(f"seed: '{name} {case}'")
            raise
    return read


@pytest.mark.parametrize("name", ROWS)
def test_files_of_rows(desk, name):
    topics = {"label_file": desk.write("topics", "x 11 1\nz 12 1\n")} if ".dat" in name else {}

    def attempt(draw):
        tree = draw.choice([None, TREE])
        rows = desk.read(name, mutate(ROWS[name], draw), tree, multi_path="split", **topics)
        kept = rows.summary["rows_read"] - sum(rows.summary["dropped"].values())
        assert len(set(rows["row"])) == kept
        rows.dataset.read_shard(0).features.check_format(full_check=True)
        rows.batches(desk.write(name, mutate(ROWS[name], draw)), labelled=draw.random() < 0.5)

    assert desk.read(name, ROWS[name], TREE, **topics).summary["dropped"] == {}
    outcomes(name, 40, attempt)


@pytest.mark.parametrize("name", TREES)
def test_taxonomies(desk, name):
    def attempt(draw):
        tree = read_taxonomy(desk.write(name, mutate(TREES[name], draw))).taxonomy
        assert all(path[-1] for path in tree.paths[1:])
        "".join(tree.names).encode()

    assert outcomes(name, 200, attempt)


PAIR = re.compile(rb"(\d+):([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


def plain_pairs(line):
    """The pairs after a line's label, or None if one is bad."""
    words = re.split(rb"[\0- ]+", line)
    pairs = []
    for word in words[1:]:
        before, mark, _ = word.partition(b"#")
        if word.startswith(b"qid:"):
            continue
        if before:
            pair = PAIR.fullmatch(before)
            if not pair or int(pair[1]) > 999 or abs(float(pair[2])) > 3.4e38:
                return None
            pairs.append((int(pair[1]), float(pair[2])))
        if mark:
            break
    return pairs


def test_the_libsvm_kernel_agrees_with_a_plain_parser():
    def attempt(draw):
        pairs = mutate("1:0.5 22:-12345678.90123e-3 qid:4 333:+.25E2 4:7. # note", draw)
        line = b"label 0:1 " + pairs.replace(b"\n", b"").replace(b"9" * 100, b"9")
        text = np.frombuffer(line + b"\n", np.uint8)
        rows, labels = np.zeros((2, 3), np.int32), np.zeros(5, np.uint8)
        indices, values = np.zeros(len(text) // 4, np.int32), np.zeros(len(text) // 4, np.float32)
        fault = parse_libsvm(text, 999, rows, labels, indices, values)[2]
        expected = plain_pairs(line)
        assert (fault == NO_FAULT) == (expected is not None)
        if expected:
            read = np.column_stack([indices, values])[: rows[1, 1]]
            np.testing.assert_allclose(read, expected, rtol=2e-7, atol=1e-37)

    outcomes("kernel", 3000, attempt)


ODD_VALUES = [None, -1, 0, 1, 2**31, 2**70, 0.5, "", "x", "../x", [], [[]], [1], {}, True]


def change_one_value(stored, draw):
    holder, key = stored, draw.choice(list(stored))
    while holder[key] and isinstance(holder[key], dict | list) and draw.random() < 0.85:
        holder = holder[key]
        key = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    if draw.random() < 0.2:
        del holder[key]
    else:
        holder[key] = draw.choice(ODD_VALUES)


@pytest.mark.parametrize("part", ["manifest", "shard", "features", "archive"])
def test_damaged_datasets_whose_checksums_are_right(tmp_path, part):
    stored = Copy(tmp_path)
    features = stored.files / "_features.zip"
    packed = features.read_bytes()
    with zipfile.ZipFile(io.BytesIO(packed)) as opened:
        members = {name: opened.read(name) for name in opened.namelist()}
    pq.write_table(pq.read_table(stored.shard), stored.shard, compression="none")
    shard = stored.shard.read_bytes()
    stored.seal()

    def overwrite(content, draw):
        place = draw.randrange(len(content))
        return content[:place] + draw.randbytes(1) + content[place + 1 :]

    def attempt(draw):
        if part == "manifest":
            manifest = copy.deepcopy(stored.manifest)
            change_one_value(manifest, draw)
            stored.write_manifest(manifest)
        elif part == "features":
            name = draw.choice(list(members))
            changed = draw.choice([mutate, overwrite])(members[name], draw)
            features.write_bytes(archive("zip", members | {name: changed}))
        elif part == "archive":
            features.write_bytes(overwrite(packed, draw))
        else:
            stored.shard.write_bytes(overwrite(shard, draw))
        if part != "manifest":
            stored.seal()
        stored.use()

    assert 0 < outcomes(part, 80, attempt) < 80 * SCALE
