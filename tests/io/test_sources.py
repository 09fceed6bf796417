import bz2
import gzip
import io
import lzma
import os
import tarfile

import fsspec
import pyarrow as pa
import pytest

from hotdist.errors import InputError
from tests.desk import archive, as_bytes, parquet

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}
FILES = {
    "rows.libsvm": "a 1:1\nb 2:1\n",
    "rows.csv": "text,label\naa,a\nbb,b\n",
    "rows.jsonl": '{"text": "aa", "label": "a"}\n{"text": "bb", "label": "b"}\n',
    "rows.arff": "@relation r\n@attribute x real\n@attribute c {a,b}\n@data\n1,a\n2,b\n",
    "rows.parquet": parquet({"text": ["aa", "bb"], "label": ["a", "b"]}),
}
POSTS = {"comp/mac/1": "apple é", "comp/pc/2": "windows\r\nbox", "rec/10": "", "rec/9": "ball"}


@pytest.mark.parametrize("name", FILES)
def test_any_format_may_be_compressed_archived_or_unnamed(desk, name):
    content = as_bytes(FILES[name])
    forms = {f"{name}.{suffix}": pack(content) for suffix, pack in COMPRESSORS.items()}
    forms |= {f"rows.{kind}": archive(kind, {name: content}) for kind in ("zip", "tar.gz")}
    plain = desk.read(name, content)
    assert plain["label"] == ["a", "b"]
    for other, packed in (forms | {"rows": content}).items():
        assert desk.read(other, packed).table == plain.table, other


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("name", FILES)
def test_a_cut_off_compressed_file_is_refused(desk, name, suffix):
    packed = COMPRESSORS[suffix](as_bytes(FILES[name]))
    said = desk.refusal(f"{name}.{suffix}", packed[:-5])
    assert said.startswith(f"{name}.{suffix} is damaged")


def test_a_folder_or_glob_is_read_in_natural_order_without_its_notes(desk):
    for number in (10, 2, 1):
        desk.write(f"parts/part-{number}.csv", f"text,label\nword,{number}\n")
    for name in ("_SUCCESS", "README.md", ".part-1.csv.crc"):
        desk.write(f"parts/{name}", "not rows")
    rows = desk.ingest(desk.folder / "parts")
    assert rows["label"] == ["1", "2", "10"]
    assert (rows.summary["files"], rows.summary["files_skipped"]) == (3, 2)
    assert desk.ingest(desk.folder / "parts/part-1*")["label"] == ["1", "10"]
    assert desk.ingest(desk.folder / "parts", include="*-2.csv")["label"] == ["2"]


@pytest.mark.parametrize(
    ("name", "empty"),
    [
        ("rows.libsvm", ""),
        ("rows.csv", ""),
        ("rows.csv", "text,label\n"),
        ("rows.jsonl", "\n"),
        ("rows.arff", FILES["rows.arff"].partition("1,a")[0]),
        ("rows.parquet", parquet({"text": [], "label": []})),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_file_with_no_rows_among_others_changes_nothing(desk, name, empty):
    files = [desk.write(f"0-{name}", empty), desk.write(name, FILES[name])]
    assert desk.ingest(files).table == desk.ingest(files[1]).table


def test_files_may_order_their_columns_differently(desk):
    files = [desk.write("a.csv", "x,z,label\n1,2,a\n"), desk.write("b.csv", "Label;Z;X\nb;4;3\n")]
    assert desk.ingest(files)["numbers"] == [[1, 2], [3, 4]]


def test_sources_that_cannot_be_meant_are_refused(desk):
    table, vectors = (desk.write(name, FILES[name]) for name in ("rows.csv", "rows.libsvm"))
    assert "does not exist" in desk.refuse(desk.folder / "missing*")
    os.mkfifo(desk.folder / "pipe")
    assert "is a pipe" in desk.refuse(desk.folder / "pipe")
    assert "twice" in desk.refuse([table, table])
    assert "rows.csv holds texts, but rows.libsvm holds sparse" in desk.refuse([table, vectors])
    assert "inside the source" in desk.refuse(desk.folder)
    assert "dataset already" in desk.refuse(desk.ingest(table).dataset.url)


@pytest.mark.parametrize("kind", ["folder", "zip", "tar", "tar.xz"])
def test_documents_are_labelled_by_their_folders(desk, kind):
    files = {f"posts/{name}": text.encode("latin-1") for name, text in POSTS.items()}
    files |= {"posts/rec/.DS_Store": b"\0", "__MACOSX/posts/rec/._9": b"\0"}
    if kind == "folder":
        for name, content in files.items():
            desk.write(name, content)
        source = desk.folder / "posts"
    else:
        source = desk.write(f"posts.{kind}", archive(kind, files))
    rows = desk.ingest(source, encoding="latin-1")
    assert set(zip(rows["id"], rows["label"], rows["text"], strict=True)) == {
        (name, name.rpartition("/")[0], text.replace("\r", "")) for name, text in POSTS.items()
    }
    assert "comp/mac/1, line 1: the text is not utf-8" in desk.refuse(source)


def test_the_halves_of_an_archive_are_not_classes(desk):
    files = {f"news-{half}/{group}/1": half for half in ("train", "test") for group in "ab"}
    source = desk.write("news.tar.gz", archive("tar.gz", files))
    assert "--include 'news-train'" in desk.refuse(source)
    for rows in (desk.ingest(source, include="news-train"), desk.ingest(source / "news-train")):
        assert (rows["label"], rows["text"]) == (["a", "b"], ["train", "train"])
    assert desk.ingest(source, include="*")["label"] == ["a", "b", "a", "b"]
    assert "parts of a split" in desk.refuse(source, include="1")


@pytest.mark.parametrize("layout", ["{}-00000.csv", "split={}/0.csv", "train_test/{}set.csv"])
def test_held_out_files_are_pooled_with_training_files_only_on_purpose(desk, layout):
    halves = ["test", "train", "validation"]
    files = {layout.format(half): f"text,label\nword,{half}\n" for half in halves}
    test, train, validation = (desk.write(f"data/{name}", rows) for name, rows in files.items())
    folder, packed = desk.folder / "data", desk.write("data.zip", archive("zip", files))
    for source in (folder, folder / "*", packed, [test, train, validation]):
        assert "--include '*'" in desk.refuse(source)
        assert "--include '*'" in desk.refuse(source, include="*.csv")
        assert desk.ingest(source, include="*")["label"] == halves
    assert desk.ingest(folder, checks=False)["label"] == halves
    two = [layout.format(half) for half in halves[1:]]
    assert desk.ingest(folder, include=two)["label"] == halves[1:]
    rows = desk.ingest([train, validation, test])
    assert len(rows.batches(folder, labelled=False)) == 3
    with pytest.raises(InputError, match="--include"):
        rows.batches(folder)


def test_a_table_is_read_whatever_its_name(desk):
    for name in ("jan", "license", "_b", "README"):
        desk.write(f"exports/{name}.csv", f"text,label\nword,{name}\n")
    desk.write("exports/_manifest.json", '{"files": 4}')
    desk.write("exports/_manifest.csv", "file,rows\njan.csv,1\n")
    desk.write("exports/tree.txt", "label,parent\njan,\n")
    rows = desk.ingest(desk.folder / "exports")
    assert (len(rows["label"]), rows.summary["files_skipped"]) == (4, 3)
    desk.write("exports/totals.csv", "month,rows\njan,1\n")
    assert "leave it out with --include" in desk.refuse(desk.folder / "exports")


@pytest.mark.parametrize(
    ("first", "second", "mixed"),
    [
        ("productsTrain", "productsTest", True),
        ("products", "products_test", True),
        ("trainval", "evaluation", True),
        ("training", "latest", False),
        ("TRAINING", "CONTEST", False),
        ("january", "blood_test", False),
    ],
)
def test_other_names_of_held_out_files(desk, first, second, mixed):
    for name in (first, second):
        desk.write(f"halves/{name}.csv", f"text,label\nword,{name}\n")
    if mixed:
        assert "--include" in desk.refuse(desk.folder / "halves")
    else:
        assert desk.ingest(desk.folder / "halves").summary["rows"] == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("feb.txt", "label\ttext\nc\tcc\n"),
        ("_new/feb.csv", "text,label\ncc,c\n"),
        ("_feb.json", '[{"text": "cc", "label": "c"}]'),
    ],
)
def test_rows_are_not_left_out_for_the_name_of_their_file(desk, name, content):
    folder = desk.write("exports/jan.csv", FILES["rows.csv"]).parent
    odd = desk.write(f"exports/{name}", content)
    assert desk.refuse(folder).startswith(f"exports/{name} holds rows like")
    assert desk.ingest([folder, odd])["label"] == ["a", "b", "c"]
    assert desk.ingest(folder, include="jan*")["label"] == ["a", "b"]


def test_a_folder_with_a_copy_or_a_table_that_cannot_be_read_is_refused(desk):
    folder = desk.write("exports/rows.csv", FILES["rows.csv"]).parent
    desk.write("exports/rows.jsonl", FILES["rows.jsonl"])
    assert "--include '*.csv'" in desk.refuse(folder)
    desk.write("exports/more.orc", b"ORC")
    assert "ORC format" in desk.refuse(folder, include="*")


@pytest.mark.parametrize(("kind", "kept"), [("zip", -30), ("tar", 2048), ("tar.gz", -4)])
def test_a_cut_off_archive_is_refused(desk, kind, kept):
    assert "cut off" in desk.refusal(f"posts.{kind}", archive(kind, POSTS)[:kept])


def test_a_source_on_another_store_is_read_by_ranges(desk, small_chunks):
    content = "".join(f"c{row % 3} {row + 1}:1\n" for row in range(300))
    url = f"memory://{desk.folder.name}/rows.libsvm"
    with fsspec.open(url, "w") as file:
        file.write(content)
    assert desk.ingest(url).table == desk.read("rows.libsvm", content).table


@pytest.mark.parametrize("name", ["rows.libsvm", "rows.csv", "rows.jsonl"])
def test_an_endless_line_is_refused(desk, small_chunks, monkeypatch, name):
    monkeypatch.setattr("hotdist.io.text.MAX_LINE_BYTES", 5000)
    assert "the limit for one row" in desk.refusal(f"{name}.gz", gzip.compress(b"a" * 100_000))


def test_a_file_that_is_read_whole_has_a_limit(desk, monkeypatch):
    monkeypatch.setattr("hotdist.io.files.MAX_WHOLE_BYTES", 100)
    assert "Save it as JSON Lines" in desk.refusal("rows.json", "[" + "{},\n" * 50 + "{}]")
    assert "limit for a taxonomy" in desk.refusal("rows.csv", FILES["rows.csv"], "r a\n" * 50)


def _rows(word, count=1):
    return as_bytes("text,label\n" + f"{word},a\n" * count)


@pytest.mark.parametrize("member", ["{}.csv", "a/{}.txt"])
def test_archives_of_training_and_test_rows_are_not_pooled(desk, member):
    for half, name in (("train", "one"), ("test", "two")):
        content = _rows(half) if member.endswith("csv") else as_bytes(half)
        desk.write(f"all/{half}.zip", archive("zip", {member.format(name): content}))
    with pytest.raises(InputError, match=r"mixes files for training, such as 'train\.zip'"):
        desk.ingest(desk.folder / "all")
    assert desk.ingest(desk.folder / "all", include="*train*")["text"] == ["train"]
    assert sorted(desk.ingest(desk.folder / "all", include="*")["text"]) == ["test", "train"]


def test_a_pattern_that_fits_a_member_does_not_take_its_whole_archive(desk):
    halves = {"train.csv": _rows("train"), "test.csv": _rows("test")}
    desk.write("all/train_and_test.zip", archive("zip", halves))
    assert desk.ingest(desk.folder / "all", include="train*")["text"] == ["train"]


def test_archives_may_name_their_tables_alike(desk):
    desk.write("all/1.zip", archive("zip", {"data.csv": _rows("january")}))
    desk.write("all/2.zip", archive("zip", {"data.csv": _rows("february")}))
    assert desk.ingest(desk.folder / "all")["text"] == ["january", "february"]
    desk.write("all/data.csv", _rows("january"))
    with pytest.raises(InputError, match="one table in two forms"):
        desk.ingest(desk.folder / "all")


def test_the_last_entry_of_an_updated_tar_holds(desk):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for rows in (_rows("old"), _rows("new")):
            entry = tarfile.TarInfo("rows.csv")
            entry.size = len(rows)
            tar.addfile(entry, io.BytesIO(rows))
    assert desk.read("rows.tar", content.getvalue())["text"] == ["new"]


def test_a_pattern_applies_to_a_folder_of_one_file(desk):
    desk.write("all/train.csv", _rows("train"))
    with pytest.raises(InputError, match="matches --include"):
        desk.ingest(desk.folder / "all", include="*test*")


def test_an_editors_lock_beside_the_rows_changes_nothing(desk):
    rows = desk.write("all/rows.csv", _rows("kettle"))
    os.symlink("nobody@host.1234", os.path.join(os.path.dirname(rows), ".#rows.csv"))
    assert desk.ingest(desk.folder / "all")["text"] == ["kettle"]
