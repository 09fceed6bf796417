"""Generated support tickets: each label has words of its own, mixed with those of the others."""

import csv

import numpy as np

WORDS = {
    "billing": "account balance",  # rows may stop at an inner node
    "billing/refund": "refund repay",
    "billing/other": "invoice receipt",
    "shipping/other": "parcel courier",
    "shipping/late/abroad": "customs border",
    "shipping/late/home": "postman doorstep",
    "=1+1": "formula spreadsheet",
}
SHARED = {"billing": "money", "shipping": "delivery", "=1+1": "cell"}
FILLER = ["please", "help", "today", "thanks", "urgent", "hello"]


def tickets(count, seed):
    """Return texts and labels. About one text in ten has more words of another label."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(list(WORDS), count).tolist()
    texts = []
    for label in labels:
        topics = [label if rng.random() < 0.65 else rng.choice(list(WORDS)) for _ in range(4)]
        words = [rng.choice([*WORDS[one].split(), SHARED[one.split("/")[0]]]) for one in topics]
        texts.append(" ".join([*words, *rng.choice(FILLER, 2)]))
    return texts, labels


def write_table(path, **columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def write_tickets(path, count, seed):
    texts, labels = tickets(count, seed)
    return write_table(path, id=[f"t{i}" for i in range(count)], text=texts, label=labels)


def read_table(path, **dialect):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, **dialect))
