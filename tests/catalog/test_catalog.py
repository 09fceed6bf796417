import gzip
import hashlib
import lzma
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from sklearn.datasets import _rcv1, _twenty_newsgroups

import hotdist
from hotdist.catalog import cache, generators
from hotdist.catalog.entries import Catalog

ROWS = b"text,label\nred apple,fruit/apple\nripe pear,fruit/pear\n"


def add_entry(monkeypatch, name, entry):
    Path("own").mkdir(exist_ok=True)
    Path(f"own/{name}.yaml").write_text(yaml.safe_dump(entry))
    monkeypatch.setenv("HOTDIST_CATALOG", "own")


@pytest.fixture
def fruit(web, monkeypatch):
    (web.folder / "fruit.csv").write_bytes(ROWS)
    file = {"url": f"{web.url}/fruit.csv?token=hush", "sha256": hashlib.sha256(ROWS).hexdigest()}
    add_entry(monkeypatch, "fruit", {"title": "Fruit", "files": {"rows": file}, "train": "${rows}"})
    monkeypatch.delenv("HOTDIST_MIRROR")


def test_official_addresses_and_checksums_are_those_of_scikit_learn():
    catalog = Catalog()
    files = [*catalog.entry("rcv1").files.values(), *catalog.entry("20news").files.values()]
    official = [*_rcv1.XY_METADATA, _rcv1.TOPICS_METADATA, _twenty_newsgroups.ARCHIVE]
    assert {(f.url, f.sha256) for f in files if f.sha256} == {(f.url, f.checksum) for f in official}


def test_every_entry_lists_and_shows(cli):
    entries = cli("catalog", "list", "--json").json["entries"]
    assert len(entries) == 10
    for entry in entries:
        assert "Terms: " in cli("catalog", "show", entry["name"]).out
    assert "'20news'" in cli("catalog", "show", "20new").err


def test_a_download_is_retried_verified_kept_and_shows_no_secret(cli, web, fruit, monkeypatch):
    monkeypatch.setattr(cache, "PROGRESS_SECONDS", 0)
    web.cuts = 1
    assert cli("catalog", "verify", "fruit").code == 1
    first = cli("catalog", "fetch", "fruit", "--json")
    assert Path(first.json["train"][0]).read_bytes() == ROWS
    assert "100%" in first.err
    assert "hush" not in first.out + first.err + cli("catalog", "show", "fruit").out
    assert cli("catalog", "fetch", "fruit", "--json").json == first.json
    assert len(web.requests) == 2
    assert cli("catalog", "verify", "fruit", "--json").json["files"] == {"fruit.csv": "verified"}


def test_a_wrong_download_is_not_kept(cli, web, fruit):
    (web.folder / "fruit.csv").write_bytes(b"<html>Sign in</html>")
    outcome = cli("catalog", "fetch", "fruit")
    assert outcome.code == 1
    assert "SHA-256" in outcome.err
    assert "fetch fruit --stand-in rows=PATH" in outcome.err
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]


def test_damage_in_the_cache_is_found_and_mended(cli, fruit):
    Path(Catalog().entry("fruit").fetch().train[0]).write_bytes(ROWS.upper())
    outcome = cli("catalog", "verify", "fruit")
    assert (outcome.code, "damaged" in outcome.out) == (1, True)
    cli("catalog", "fetch", "fruit", "--refresh")
    assert cli("catalog", "verify", "fruit").code == 0


def test_a_mirror_takes_the_place_of_the_host(web, fruit):
    shutil.copytree(web.folder, "mirror")
    assert Path(Catalog(mirror="mirror").entry("fruit").fetch().train[0]).read_bytes() == ROWS
    assert web.requests == []


def test_a_stand_in_lasts_is_announced_and_can_be_ended(cli, web, fruit):
    Path("mine.csv.gz").write_bytes(gzip.compress(ROWS))
    assert "Its files: rows" in cli("catalog", "fetch", "fruit", "--stand-in", "x=mine.csv.gz").err
    cli("catalog", "fetch", "fruit", "--stand-in", "rows=mine.csv.gz")
    later = cli("catalog", "fetch", "fruit", "--json")
    assert (later.json["stand_ins"], web.requests) == (["rows"], [])
    assert later.json["train"][0].endswith("mine.csv.gz")
    assert "stands in" in later.err
    assert cli("catalog", "fetch", "fruit", "--refresh", "--json").json["stand_ins"] == []


def test_the_generated_corpus_has_the_size_and_seed_asked_for(cli, monkeypatch):
    monkeypatch.setattr(generators, "ROWS_PER_FILE", 100)

    def rows(seed, cache):
        words = ["--set", "rows=250", "--set", "test_rows=9", "--set", f"seed={seed}"]
        corpus = cli("catalog", "fetch", "generated", *words, "--cache", cache, "--json").json
        assert cli("catalog", "verify", "generated", *words, "--cache", cache).code == 0
        return pq.read_table(sorted(Path(corpus["train"][0]).parent.glob("train-*")))

    first = rows(0, "a")
    assert len(first) == 250
    assert first == rows(0, "b")
    assert first != rows(1, "a")
    assert "'rows'" in cli("catalog", "fetch", "generated", "--set", "row=1").err


def write_official_layout(sample, site):
    """Write the RCV1 sample as the LYRL2004 files, and return each half's sets of topics."""
    topics, halves = [], {}
    for half, first_id in (("train", 2286), ("test", 26151)):
        lines = lzma.decompress((sample / f"{half}.libsvm.xz").read_bytes()).decode().splitlines()
        lines = lines if half == "train" else lines[:3000]
        stories = {first_id + i: line.split(" ", 1) for i, line in enumerate(lines)}
        halves[half] = [set(labels.split(",")) for labels, _ in stories.values()]
        topics += [
            f"{t} {id} 1\n" for id, (labels, _) in stories.items() for t in labels.split(",")
        ]
        vectors = [f"{id}  {terms}\n" for id, (_, terms) in stories.items()]
        names = ["train"] if half == "train" else [f"test_pt{part}" for part in range(4)]
        for part, name in enumerate(names):
            text = "".join(vectors[part :: len(names)]).encode()
            (site / f"lyrl2004_vectors_{name}.dat.gz").write_bytes(gzip.compress(text, 1))
    (site / "rcv1-v2.topics.qrels.gz").write_bytes(gzip.compress("".join(topics).encode()))
    shutil.copy(sample / "rcv1.topics.hier.orig", site)
    return halves


@pytest.mark.slow
def test_rcv1_in_its_official_layout_is_downloaded_and_trained_on(corpora, web, monkeypatch, cli):
    halves = write_official_layout(corpora / "rcv1", web.folder)
    entry = yaml.safe_load(Path(Catalog().urls["rcv1"]).read_text())
    for file in entry["files"].values():
        if "sha256" in file:
            file["sha256"] = hashlib.sha256((web.folder / file["name"]).read_bytes()).hexdigest()
    add_entry(monkeypatch, "rcv1", entry)
    monkeypatch.setenv("HOTDIST_MIRROR", web.url)

    whole = hotdist.run_pipeline("rcv1", overrides={"report": False, "train.calibrate": False})
    assert (whole.status, whole.result("evaluate")["rows"]) == ("promoted", 3000)
    assert whole.result("evaluate")["error"] < 0.3

    swapped = hotdist.run_pipeline("rcv1-rda")
    assert (swapped.status, swapped.result("evaluate")["rows"]) == ("promoted", 13_842)
    assert swapped.result("train")["converged"]
    assert swapped.result("train")["settings"]["solver"] == "rda"
    assert swapped.result("evaluate")["error"] < 0.4

    sets = hotdist.run_pipeline("rcv1-all-topics")
    assert (sets.result("ingest")["rows"], sets.result("evaluate")["rows"]) == (13_842, 3000)
    assert sets.result("evaluate")["micro_f1"] > 0.81
    assert "Lewis" in cli("runs", "show", "rcv1-all-topics").out

    leaves = {
        "mcat": "M131 M132 M141 M142 M143",
        "ccat": "C171 C172 C173 C174 C181 C182 C183 C311 C312 C313 C331 C411",
        "ecat": "E121 E211 E212 E311 E312 E313 E411 E511 E512 E513",
    }

    def on_one_path(half, task):
        paths = [{task.upper(), leaf[:3], leaf} for leaf in leaves[task].split()]
        return sum(topics in paths for topics in halves[half])

    for task in ("mcat", "ccat"):
        corpus = Catalog().entry(f"paper-{task}").fetch()
        dataset = hotdist.ingest(corpus.train, task, **corpus.ingest)
        assert dataset.n_rows == on_one_path("train", task)
    paper = hotdist.run_pipeline(
        "paper-rda", overrides={"data.catalog": "paper-ecat", "train.tol": 0.1}
    )
    assert paper.status == "promoted"
    assert paper.result("ingest")["rows"] == on_one_path("train", "ecat")
    assert paper.result("evaluate")["rows"] == on_one_path("test", "ecat")
    assert len(web.requests) == 7


@pytest.mark.slow
def test_a_repacked_20news_archive_stands_in(corpora, cli):
    assert cli("run", "20news").code == 1
    archive = corpora / "20news" / "20news-bydate.tar.xz"
    cli("catalog", "fetch", "20news", "--stand-in", f"archive={archive}")
    record = hotdist.run_pipeline(
        "20news",
        overrides={"data.catalog": "paper-20news", "tune": None, "report": False},
    )
    assert (record.status, record.stand_ins) == ("promoted", ["archive"])
    assert record.result("ingest")["rows"] + record.result("evaluate")["rows"] == 8870
    assert record.result("evaluate")["error"] < 0.12
