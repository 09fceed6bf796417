"""The description of the model file is enough to score it."""

import pytest

import hotdist
from hotdist.execution import InlineRunner
from tests.model.plain_scorer import PlainScorer
from tests.model.tickets import tickets, write_table


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "path-01", "text_rules": "scikit-learn", "bias": False, "calibrate": False},
        {"method": "one-vs-rest", "group_size": 2, "text_features": "words"},
    ],
    ids=["descent", "leaf", "tiers"],
)
def test_a_scorer_written_from_the_description_agrees(tmp_path, options):
    texts, labels = tickets(200, seed=0)
    texts[::3] = [f"{text}, CAFE\u0301! C++" for text in texts[::3]]
    rows = write_table(tmp_path / "rows.csv", text=texts, label=labels)
    model = hotdist.train(rows, tmp_path / "model", cluster=InlineRunner(), **options)
    plain, texts = (
        PlainScorer(tmp_path / "model"),
        [*tickets(30, seed=1)[0], "Café refund-a c++ ｐａｒｃｅｌ й"],
    )
    for text, expected in zip(texts, model.answers(texts, probability=True), strict=True):
        parts, chance = plain.answer(text)
        assert "/".join(parts) == expected["prediction"]
        assert chance == pytest.approx(expected["probability"], abs=1e-4)
