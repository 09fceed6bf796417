"""`train` with no flags but the label's column and the taxonomy, on real corpora."""

import pytest

import hotdist
from benchmarks.accuracy import corpora as known_corpora

pytestmark = pytest.mark.slow


def trained(folder, name, out=None):
    corpus = known_corpora(folder)[name]
    model = hotdist.train(folder / corpus.train, out, threads=1, **corpus.reading)
    return model, lambda **options: hotdist.evaluate(
        model, folder / corpus.test, **corpus.test_reading, **options
    )


@pytest.mark.parametrize(
    ("name", "most"), [("clinc150", 0.071), ("occupations", 0.315), ("20news", 0.15)]
)
def test_the_error_at_the_defaults(corpora, name, most):
    assert trained(corpora, name)[1]()["error"] <= most


def test_naics_is_coded_automatically_by_a_small_model(corpora, tmp_path):
    _, evaluate = trained(corpora, "naics", tmp_path / "model")
    assert (tmp_path / "model").stat().st_size <= 15e6
    metrics = evaluate(precision=0.95)
    assert metrics["error"] <= 0.28
    assert metrics["accuracy"] >= 0.945
    assert metrics["coverage"] >= 0.3
    assert (
        min(step["accuracy"] for step in evaluate(precision=0.95, min_depth=1)["by_depth"]) >= 0.945
    )
