"""Tables in memory give what the same rows give in a file."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import hotdist
from hotdist.errors import InputError
from hotdist.execution import InlineRunner
from tests.model.tickets import tickets, write_table

HERE = {"cluster": InlineRunner(1)}
LIBRARIES = {
    "pandas": lambda table: table.to_pandas().astype({"label": "category"}).iloc[::-1].iloc[::-1],
    "polars": lambda table: pl.from_arrow(table).cast({"label": pl.Categorical}),
    "arrow": lambda table: table,
    "reader": lambda table: table.to_reader(max_chunksize=7),
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
}


def table_of(n_rows, seed):
    texts, labels = tickets(n_rows, seed)
    return pa.table({"id": [f"r{row}" for row in range(n_rows)], "text": texts, "label": labels})


TRAIN, TEST = table_of(200, 0), table_of(80, 1)


@pytest.fixture(scope="module")
def from_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    train, test = (write_table(folder / f"{len(x)}.csv", **x.to_pydict()) for x in (TRAIN, TEST))
    model = hotdist.train(train, threads=1, **HERE)
    hotdist.predict(model, test, folder / "answers.csv", **HERE)
    return model, hotdist.evaluate(model, test, **HERE), (folder / "answers.csv").read_text()


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_results_of_a_file(from_files, tmp_path, library):
    (expected, metrics, answers), table = from_files, LIBRARIES[library]
    model = hotdist.train(table(TRAIN), threads=1, **HERE)
    assert model.training["upper"] == expected.training["upper"]
    assert hotdist.evaluate(model, table(TEST), **HERE) == metrics
    hotdist.predict(model, table(TEST), tmp_path / "answers.csv", **HERE)
    assert (tmp_path / "answers.csv").read_text() == answers
    assert hotdist.calibrate(model, table(TEST), **HERE).calibration_rows == 80
    texts = TEST["text"].to_pylist()
    assert model.predict(table(TEST)) == model.predict(texts)
    assert model.top_k(table(TEST), 2) == model.top_k(texts, 2)


def test_the_other_commands_and_workers_take_tables(two_workers, tmp_path):
    on_workers = {"cluster": two_workers}
    model = hotdist.tune(TRAIN.to_reader(), tmp_path / "model", budget_seconds=1, **on_workers)
    assert hotdist.report(model, TEST.to_pandas(), tmp_path / "page", **on_workers)["rows"] == 80
    assert hotdist.audit(TRAIN.to_reader(), tmp_path / "audit.csv", **on_workers)["rows"] == 200
    both = [TRAIN.drop_columns("id"), TEST.drop_columns("id")]
    assert hotdist.ingest(both, tmp_path / "data", **on_workers).n_rows == 280


def test_a_column_alone_is_a_list_of_texts(from_files):
    model, texts = from_files[0], TEST["text"]
    for column in (texts, pl.Series(texts), texts.to_pandas()):
        assert model.predict(column) == model.predict(texts.to_pylist())


@pytest.mark.parametrize("unit", ["s", "us"])
def test_a_models_methods_find_what_training_found(unit):
    days = np.array(["2030-01-01", "2030-01-02"] * 5, f"datetime64[{unit}]")
    frame = pd.DataFrame({"day": days, "m": [{"text": "same"}] * 10, "label": ["a", "b"] * 5})
    model = hotdist.train(frame, category_columns="day", text_columns="m.text", **HERE)
    for table in (frame, frame.set_index("day"), pa.table(frame)):
        assert model.predict(table) == ["a", "b"] * 5
    for wrong in ([frame, frame], pl.from_arrow(TRAIN).lazy()):
        with pytest.raises(InputError, match="table"):
            model.predict(wrong)


def test_a_large_table_keeps_its_order_and_its_row_numbers(from_files, tmp_path, monkeypatch):
    monkeypatch.setattr("hotdist.io.memory.CHUNK_ROWS", 1)
    model, _, answers = from_files
    hotdist.predict(model, TEST, tmp_path / "answers.csv", **HERE)
    assert (tmp_path / "answers.csv").read_text() == answers
    weighted = TRAIN.append_column("sample_weight", [np.where(np.arange(200) == 150, -1, 1)])
    with pytest.raises(InputError, match="the table, row 151: the weight"):
        hotdist.train(weighted, **HERE)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ({"text": ["a"], "label": ["b"]}, "type dict"),
        ([{"text": "a", "label": "b"}], "type dict"),
        (np.zeros((3, 2)), "type ndarray"),
        (pl.from_arrow(TRAIN).lazy(), "type LazyFrame"),
        (None, "type NoneType"),
        (TRAIN["text"].to_pandas(), "this Series as a table"),
        (pd.DataFrame({"text": ["a", 1], "label": ["a", "b"]}), "column text"),
        (TRAIN.to_pandas().assign(z=pd.cut(np.arange(200), 3)), "column 'z'"),
        (TRAIN.slice(0, 0), "no rows in the table|the table has no"),
    ],
)
def test_anything_else_gets_a_clear_error(from_files, source, said):
    with pytest.raises(InputError, match=said):
        hotdist.train(source, **HERE)
    with pytest.raises(InputError, match=said):
        hotdist.evaluate(from_files[0], source, **HERE)
