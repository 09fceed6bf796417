"""A generated catalogue of 20 departments, whose one-vs-rest model has tiers."""

import numpy as np
import pytest

from hotdist.training import one_vs_rest, parts
from tests.model.tickets import write_table

IN_TIERS = {"method": "one-vs-rest", "group_size": 5}


@pytest.fixture
def in_parts(monkeypatch):
    """Treat every model in tiers as a large one."""
    for module in (one_vs_rest, parts):
        monkeypatch.setattr(module, "MOST_IN_ONE_FILE", 0)


def write_shop(path, seed=0, tags=1):
    random, texts, labels = np.random.default_rng(seed), [], []
    for row in range(600):
        items = [row % 100, *random.integers(100, size=tags - 1)]
        words = [f"{word}{item // size}" for item in items for word, size in (("a", 5), ("b", 1))]
        texts.append(" ".join([*words, *(f"c{each}" for each in random.integers(50, size=3))]))
        labels.append(";".join(f"d{item // 5}/i{item}" for item in items))
    return write_table(path, text=texts, label=labels)
