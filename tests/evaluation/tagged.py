"""Generated texts with several tags. Each tag has words of its own, and some tags are rare."""

import numpy as np

from tests.model.tickets import write_table

TAGS = [f"{top}/{top}{leaf}" for leaf in range(5) for top in "abcd"] + ["a/a0/deep", "a", "solo"]
READING = {"multi_path": "keep", "label_delimiter": ";"}


def tagged(count, seed, tags=TAGS):
    """Return texts, and each one's tags. A third of the words are about another tag."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(1, len(tags) + 1)
    shares[-3:] = 0.3
    texts, labels = [], []
    for size in rng.integers(1, 4, count):
        own = rng.choice(len(tags), size, replace=False, p=shares / shares.sum())
        topics = np.where(rng.random(8) < 0.67, rng.choice(own, 8), rng.integers(len(tags), size=8))
        texts.append(" ".join(f"w{topic}x{rng.integers(3)}" for topic in topics))
        labels.append([tags[tag] for tag in own])
    return texts, labels


def write_tagged(path, count, seed, tags=TAGS, **columns):
    texts, labels = tagged(count, seed, tags)
    return write_table(path, text=texts, label=list(map(";".join, labels)), **columns)


def indicators(labels, names):
    """Return rows × names, true also at each label's ancestors."""
    return np.array(
        [[any(f"{x}/".startswith(f"{n}/") for x in row) for n in names] for row in labels]
    )
