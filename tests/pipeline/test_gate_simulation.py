"""The gate's rules over many nights. Real models are trained once, and test rows drawn many times.

A model's true loss is its loss on a large pool of rows. Each simulated pipeline gets its own test
rows from that pool.
"""

import csv
import random
from dataclasses import dataclass

import numpy as np
import pytest

import hotdist
from hotdist.evaluation.metrics import Outcome
from hotdist.evaluation.paired import compare
from hotdist.execution import InlineRunner
from hotdist.pipeline import gate
from hotdist.pipeline.kept_rows import KeptRows, keep_rows
from hotdist.settings.pipeline import GateSettings
from hotdist.settings.prediction import SearchSettings

pytestmark = pytest.mark.slow

POOL, START, STEP, NIGHTS = 6_000, 4_000, 100, 20


@dataclass
class Night:
    training_rows: int
    outcomes: list[Outcome]
    true_loss: float


class Corpus:
    """CLINC150's intents as paths, or pairs of its requests as label sets."""

    def __init__(self, corpora, folder, label_sets):
        with open(corpora / "clinc150/train.csv") as file:
            rows = [
                (row["text"], [f"{row['domain']}/{row['intent']}"]) for row in csv.DictReader(file)
            ]
        chance = random.Random(0)
        chance.shuffle(rows)
        self.pool, self.rows = rows[:POOL], rows[POOL:]
        if label_sets:
            self.pool, self.rows = (
                [
                    (f"{text} {more}", labels + others)
                    for (text, labels), (more, others) in zip(
                        part, part[1:] + part[:1], strict=True
                    )
                ]
                for part in (self.pool, self.rows)
            )
        self.options = {"multi_path": "keep", "label_delimiter": "|"} if label_sets else {}
        self.settings = GateSettings(compare_by="micro_f1" if label_sets else "error")
        self.folder, self.kept = folder, None

    def write(self, name, rows):
        with open(self.folder / name, "w", newline="") as file:
            cells = ((text, "|".join(labels)) for text, labels in rows)
            csv.writer(file).writerows([("text", "label"), *cells])
        return str(self.folder / name)

    def train(self, rows):
        runner, calibrate = InlineRunner(), bool(self.options)
        source = self.write("train.csv", rows)
        model = hotdist.train(source, cluster=runner, calibrate=calibrate, **self.options)
        if self.kept is None:
            url = str(self.folder / "pool.parquet")
            keep_rows(model, [self.write("pool.csv", self.pool)], {}, POOL, url, runner)
            self.kept = KeptRows.read(url)
        outcomes = self.kept.tally(model, SearchSettings()).outcomes
        return Night(len(rows), outcomes, self.compare(outcomes, outcomes, np.arange(POOL)).loss)

    def compare(self, own, other, rows):
        own, other = ([outcomes[row] for row in rows.tolist()] for outcomes in (own, other))
        return compare(own, other, rows, np.ones(len(rows)), self.settings.compare_by)

    def play(self, nights, rows):
        """Yield, for each night after the first, whether it is promoted and which model is live."""
        settings, current, reference = self.settings, nights[0], nights[0]
        for night in nights[1:]:
            step, slide = (
                self.compare(night.outcomes, x.outcomes, rows) for x in (current, reference)
            )
            passes = step.excess <= gate.by_chance(settings, step, False) + gate.ROUNDING
            growth = night.training_rows / reference.training_rows
            passes &= slide.excess <= gate.by_chance(settings, slide, True, growth) + gate.ROUNDING
            if passes:
                current = night
                reference = night if gate.renews_reference(settings, slide, growth) else reference
            yield passes, current


def ruined(rows, kind, chance):
    """Yield exports that are each a little worse than the one before."""
    labels = sorted({label for _, some in rows for label in some})
    chance.shuffle(labels)
    for _ in range(8):
        if kind == "swapped labels":
            one, other = labels.pop(), labels.pop()
            swap = {one: other, other: one}
            rows = [(text, [swap.get(label, label) for label in some]) for text, some in rows]
        elif kind == "random labels":
            others = (
                chance.choice(rows)[1] if chance.random() < 0.04 else some for _, some in rows
            )
            rows = [(text, some) for (text, _), some in zip(rows, others, strict=True)]
        else:
            rows = rows[: int(0.88 * len(rows))]
        yield rows


@pytest.fixture(scope="module", params=["paths", "label sets"])
def grown(request, corpora, tmp_path_factory):
    corpus = Corpus(corpora, tmp_path_factory.mktemp("nights"), request.param == "label sets")
    sizes = range(START, START + STEP * NIGHTS + 1, STEP)
    return corpus, [corpus.train(corpus.rows[:size]) for size in sizes]


@pytest.mark.parametrize(("test_rows", "pipelines"), [(300, 50), (1_000, 25), (3_000, 10)])
def test_at_most_one_healthy_night_in_a_hundred_is_refused(grown, test_rows, pipelines):
    corpus, nights = grown
    draws = (np.random.default_rng(seed).permutation(POOL)[:test_rows] for seed in range(pipelines))
    promoted = [passes for rows in draws for passes, _ in corpus.play(nights, rows)]
    assert np.mean(promoted) >= 0.99


@pytest.mark.parametrize("kind", ["swapped labels", "random labels", "lost rows"])
def test_no_slide_of_bad_exports_costs_three_points(grown, kind):
    corpus, healthy = grown
    last = corpus.rows[: healthy[-1].training_rows]
    bad = [corpus.train(rows) for rows in ruined(last, kind, random.Random(1))]
    assert bad[-1].true_loss > healthy[-1].true_loss + 0.04
    rises = []
    for seed, test_rows in enumerate([1_000] * 25 + [3_000] * 5):
        rows = np.random.default_rng(seed).permutation(POOL)[:test_rows]
        live = np.array([night.true_loss for _, night in corpus.play(healthy[-4:] + bad, rows)])
        rises.append(np.max(live - np.minimum.accumulate(live)))
    assert max(rises) <= 0.03
