"""Generated support tickets, laid out as the shipped nightly pipeline expects."""

import csv
import random

WORDS = {
    "Billing/Refund": "refund money back charged twice",
    "Billing/Invoice": "invoice receipt tax statement copy",
    "Account/Login": "login password locked reset code",
    "Account/Profile": "profile photo name address avatar",
    "Delivery/Late": "late waiting delayed courier slow",
    "Delivery/Damaged": "damaged broken cracked dented crushed",
}
LABELS = list(WORDS)
FILLER = [f"word{number}" for number in range(200)]


def tickets(batch, count=300, mislabelled=False):
    chance = random.Random(batch)
    for number in range(count):
        label = chance.choice(LABELS)
        text = " ".join(chance.sample(WORDS[label].split(), 3) + chance.sample(FILLER, 4))
        if mislabelled:
            label = LABELS[(LABELS.index(label) + chance.choice([2, 3])) % len(LABELS)]
        yield {"id": f"{batch}-{number}", "text": text, "label": label}


def write_tickets(url, rows, columns=("id", "text", "label")):
    import fsspec

    with fsspec.open(str(url), "w", newline="") as file:
        table = csv.DictWriter(file, columns, extrasaction="ignore")
        table.writeheader()
        table.writerows(rows)


def lay_out(root):
    write_tickets(f"{root}/labelled/1.csv", tickets(1))
    write_tickets(f"{root}/waiting/open.csv", tickets(99, 12), ("id", "text"))


def noisy_tickets(batch, count, wrong=0.1):
    """Some labels are wrong, so that two good models differ by chance."""
    chance = random.Random(batch)
    return [
        row | {"label": chance.choice(LABELS)} if chance.random() < wrong else row
        for row in tickets(batch, count)
    ]


def memorable_tickets(batch, count):
    """A model can learn each row's wrong label by heart, from words that no other row has."""
    rows = noisy_tickets(batch, count, wrong=0.3)
    marks = (" ".join(f"{kind}{batch}x{number}" for kind in "abc") for number in range(count))
    return [row | {"text": f"{row['text']} {mark}"} for row, mark in zip(rows, marks, strict=True)]
