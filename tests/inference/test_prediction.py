import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hotdist
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from hotdist.inference import prediction
from tests.model.tickets import read_table, tickets, write_table


def predict(model, sources, out, **options):
    return hotdist.predict(model, sources, out, cluster=InlineRunner(), **options)


READERS = {
    "csv": read_table,
    "tsv": lambda path: read_table(path, delimiter="\t"),
    "jsonl": lambda path: list(map(json.loads, path.read_text().splitlines())),
    "jsonl.gz": lambda path: list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines())),
    "parquet": lambda path: pq.read_table(path).to_pylist(),
}


@pytest.mark.parametrize("suffix", READERS)
def test_each_format_holds_the_models_answers_in_order(model, test_file, tmp_path, suffix):
    rows, out = read_table(test_file), tmp_path / f"out.{suffix}"
    result = predict(model, test_file, out, top_k=2, escape_formulas=False)
    written = READERS[suffix](out)
    expected = model.top_k([row["text"] for row in rows], 2)
    assert result["rows"] == len(rows)
    assert [row["id"] for row in written] == [row["id"] for row in rows]
    assert [[row["prediction"], row["top_2"]] for row in written] == [
        [first[0], second[0]] for first, second in expected
    ]
    chances = [float(row["probability"]) for row in written]
    assert chances == pytest.approx([first[1] for first, _ in expected], abs=1e-6)


def test_a_shuffled_dataset_on_two_workers_gives_the_file_that_its_source_gives(
    model_file, test_file, tmp_path, two_workers
):
    dataset = hotdist.ingest(test_file, tmp_path / "test", shards=5, cluster=InlineRunner())
    hotdist.predict(model_file, dataset, tmp_path / "shards.csv", cluster=two_workers, top_k=2)
    predict(model_file, test_file, tmp_path / "raw.csv", top_k=2)
    assert (tmp_path / "shards.csv").read_text() == (tmp_path / "raw.csv").read_text()


def test_rows_are_numbered_across_files_and_an_empty_text_is_answered(model, tmp_path):
    texts = [["refund repay", ""], [], ["unheard of", "customs border"]]
    files = [
        write_table(tmp_path / f"{number}.csv", text=some, note=["-"] * len(some))
        for number, some in enumerate(texts)
    ]
    predict(model, files, tmp_path / "out.jsonl")
    written = READERS["jsonl"](tmp_path / "out.jsonl")
    assert [row["id"] for row in written] == ["1", "2", "3", "4"]
    assert [row["prediction"] for row in written] == model.predict([*texts[0], *texts[2]])


def test_sorting_through_many_runs_keeps_every_row_once(monkeypatch):
    monkeypatch.setattr(prediction, "ROWS_MERGED", 128)
    runs = np.split(np.random.default_rng(0).permutation(5000), [0, 1, 900, 3000])
    merged = list(prediction.in_source_order(pa.table({"position": run}) for run in runs))
    assert pa.concat_tables(merged)["position"].to_pylist() == list(range(5000))
    assert max(map(len, merged)) <= 128


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_a_spreadsheet_runs_no_cell_and_ids_stay_as_they_are(cli, model_file, tmp_path, suffix):
    formulas = ["=cmd()", "=A1", "-1+1", "@SUM(A1)", "+cmd|x!A0", "-x\n=f()", "- an item"]
    ids = ["-dQw4w9WgXc", "@alice", "@zoë@host.org", "-12", "01", "+44 20 7946", "+q1/Zx+0aBcD=="]
    cells, out = formulas + ids, tmp_path / f"out.{suffix}"
    columns = {"id": cells, "text": ["formula spreadsheet cell"] * len(cells), "=col": cells}
    rows = write_table(tmp_path / "in.csv", **columns)
    done = cli("predict", model_file, rows, "--out", out, "--carry-column", "=col", "--json")
    written = READERS[suffix](out)
    expected = [f"'{cell}" for cell in formulas] + ids
    assert [row["id"] for row in written] == [row["'=col"] for row in written] == expected
    assert {row["prediction"] for row in written} == {"'=1+1"}
    assert done.json["escaped_cells"] == 1 + 2 * len(formulas) + len(cells)
    assert "--no-escape-formulas" in done.err


def test_backing_off_and_abstaining_are_marked_and_counted(model, test_file, tmp_path):
    result = predict(model, test_file, tmp_path / "out.parquet", confidence=0.9)
    written = READERS["parquet"](tmp_path / "out.parquet")
    texts, _ = tickets(600, seed=1)
    assert [row["prediction"] or "" for row in written] == model.predict(texts, confidence=0.9)
    abstained = [row for row in written if row["prediction"] is None]
    assert 0 < len(abstained) == result["abstained"] < result["backed_off"]
    assert result["backed_off"] == sum(row["backed_off"] for row in written)
    assert min(row["probability"] for row in written if row["prediction"]) >= 0.9


def test_a_bad_row_leaves_no_output_and_spares_the_old_one(model, test_file, tmp_path):
    bad = tmp_path / "bad.jsonl"
    bad.write_text('{"id": "a", "text": "refund"}\n{"id": "b", "text": \n')
    out = tmp_path / "out.csv"
    out.write_text("old")
    with pytest.raises(InputError, match=r"bad\.jsonl"):
        predict(model, bad, out, overwrite=True)
    assert out.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.jsonl", "out.csv"]


def test_no_output_replaces_a_file_unasked_or_an_input_at_all(model, tmp_path):
    rows = write_table(tmp_path / "in.csv", text=["refund"])
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(InputError, match="overwrite"):
        predict(model, rows, tmp_path / "out.csv")
    with pytest.raises(InputError, match="also an input"):
        predict(model, rows, rows, overwrite=True)


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("out.xlsx", {}, "Cannot tell the format"),
        ("out.parquet.gz", {}, "can be compressed"),
        ("out.csv", {"topk": 2}, "Did you mean 'top_k'"),
        ("out.csv", {"confidence": 90}, "less than or equal to 1"),
    ],
)
def test_bad_options_are_named(model, test_file, tmp_path, out, options, message):
    with pytest.raises(InputError, match=message):
        predict(model, test_file, tmp_path / out, **options)


def test_rows_of_another_kind_are_refused(model, tmp_path):
    (tmp_path / "rows.libsvm").write_text("billing 1:1\n")
    with pytest.raises(InputError, match="does not fit the model"):
        predict(model, tmp_path / "rows.libsvm", tmp_path / "out.csv")
