import codecs
from pathlib import Path

import pytest

from hotdist.errors import InputError
from hotdist.pipeline.definition import load_pipeline, parse_assignments
from hotdist.settings.documents import documents_in, shipped_folder

DATA = "data:\n  sources: rows.csv\n"


def load(text, *assignments, date=None):
    file = Path("conf/p.yaml")
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_pipeline(file, parse_assignments(list(assignments)), date)


def test_the_pipelines_ship_and_load():
    names = {"quickstart", "20news", "rcv1", "rcv1-rda", "rcv1-all-topics", "paper-rda", "nightly"}
    assert {load_pipeline(name).name for name in documents_in(shipped_folder("pipelines"))} == names


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (DATA + "train:\n  mehtod: flat", ["line 4", "'train.mehtod'", "'method'"]),
        (DATA + "trian:\n  C: 1", ["line 3", "'train'"]),
        (DATA + "Train:\n  C: 1", ["'train'"]),
        (DATA + "train:\n  max-rounds: 1", ["'max_rounds'"]),
        (DATA + "max_error: 0.1", ["'gate.max_error'"]),
        (DATA + "gate:\n  zzz: 1", ["max_error", "tolerance"]),
        (DATA + "gate:\n  max_error: 12", ["line 4", "gate.max_error", "'12'"]),
        (DATA + "gate:\n  max_error: .nan", ["gate.max_error"]),
        (DATA + "train:\n  method: flta", ["train.method", "'flat'"]),
        (DATA + "train: flat", ["'train' is a section"]),
        (DATA + "train:\ntune:", ["either 'train' or 'tune'"]),
        (DATA + "ingest:\n  test_fraction: 0.1", ["under 'split'"]),
        (DATA + "train:\n  C: 1\n  C: 2", ["line 5", "'train.C' is given twice"]),
        (DATA + "train:\n\tC: 1", ["line 4", "spaces"]),
        (DATA + "output: ${NOT_SET_ANYWHERE}/runs", ["line 3", "NOT_SET_ANYWHERE"]),
        (DATA + "  catalog: rcv1", ["either 'sources' or 'catalog'"]),
        ("train:", ["'data'", "required"]),
        ("", ["key: value"]),
        ("a: &a [*a]", ["limit"]),
        ("a: " + "[" * 5000, ["nests deeper"]),
        ("name: caf\xe9".encode("latin-1"), ["not UTF-8"]),
    ],
    ids=range(21),
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(InputError) as refusal:
        load(text)
    assert all(word in str(refusal.value) for word in ["p.yaml", *words]), refusal.value


def test_a_mistake_in_set_is_laid_on_set():
    with pytest.raises(InputError, match=r"--set train.solvr.*'solver'"):
        load(DATA, "train.solvr=rda")
    with pytest.raises(InputError, match="KEY=VALUE"):
        load(DATA, "train.C")


def test_values_stay_as_typed_and_zero_is_a_value():
    text = DATA + "ingest: {label_columns: [no, 01, 1.0]}\ntrain: {alpha: 0, C: 1e-3, bias: no}"
    settings = load(text, "gate.max_error=0", "ingest.text_columns=[a, on]").settings
    assert settings.ingest.label_columns == ["no", "01", "1.0"]
    assert settings.ingest.text_columns == ["a", "on"]
    assert (settings.train.alpha, settings.train.C, settings.train.bias) == (0, 0.001, False)
    assert settings.gate.max_error == 0


def test_a_choice_may_be_in_any_letter_case():
    assert load(DATA + "train: {method: Flat}", "train.solver=RDA").settings.train.solver == "rda"


def test_environment_date_and_set_fill_in(monkeypatch):
    monkeypatch.setenv("BUCKET", "memory://b")
    monkeypatch.setenv("EMPTY", "")
    text = """
data:
  sources: ${BUCKET}/${date:%Y/%m}/${date}.csv
train:
  C: ${EMPTY:-3}
  seed: 1
  alpha: 0.1
samples: costs $5, or $${PRICE}
"""
    settings = load(text, "train.seed=7", "train.alpha=null", date="2031-02-03").settings
    assert settings.data.sources == ["memory://b/2031/02/2031-02-03.csv"]
    assert (settings.train.C, settings.train.seed, settings.train.alpha) == (3, 7, None)
    assert settings.samples == ["costs $5, or ${PRICE}"]


def test_paths_in_the_file_are_beside_it_and_typed_ones_are_not(tmp_path):
    pipeline = load(DATA + "output: runs", "data.test=typed.csv")
    assert pipeline.settings.data.sources == [f"{tmp_path}/conf/rows.csv"]
    assert pipeline.store.url == f"{tmp_path}/conf/runs"
    assert pipeline.settings.data.test == ["typed.csv"]
    assert load(DATA).store.url == f"{tmp_path}/hotdist-runs/p"


def test_a_file_saved_on_windows_is_the_same():
    text = DATA + "name: café\n"
    windows = text.replace("\n", "\r\n")
    for saved in (codecs.BOM_UTF8 + windows.encode(), windows.encode("utf-16")):
        assert load(saved).settings == load(text).settings


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("label_separator: >", "quote it: '>'"),
        ("label_delimiter: |", r"quote it: '\|'"),
        ("missing: NULL", "quote it: 'NULL'"),
        ("missing: [NA, NULL]", "quote it: 'NULL'"),
        ("{label_separator: >}", "starts with a mark such as '\\*', '>'"),
    ],
)
def test_a_mark_that_yaml_takes_for_its_own_is_named(tmp_path, line, advice):
    file = tmp_path / "marks.yaml"
    file.write_text(f"data: {{sources: rows.csv}}\ningest:\n  {line}\nreport: true\n")
    with pytest.raises(InputError, match=f"line 3: .*{advice}"):
        load_pipeline(file)
