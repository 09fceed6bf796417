"""Score a text with a model's file, from docs/model-file.md and the standard library alone."""

import ast
import json
import math
import re
import struct
import unicodedata
import zipfile
from collections import Counter, defaultdict
from itertools import islice, pairwise
from pathlib import Path

CODES = {
    "<f2": "e",
    "<f4": "f",
    "<f8": "d",
    "<u2": "H",
    "<i4": "i",
    "<i8": "q",
    "|b1": "?",
    "|u1": "B",
}


def unpacked(content, code):
    return [value for (value,) in struct.iter_unpack(f"<{code}", content)]


def fold(text):
    text = unicodedata.normalize("NFKD", re.sub("[™℠]", " ", text)).casefold()
    text = text.translate(str.maketrans("ıłøđ\u06a9\u06cc", "ilod\u0643\u064a"))
    text = text.translate(str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---"))
    text = re.sub(
        "[\xad\u0640\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]", "", text
    )
    return unicodedata.normalize("NFC", re.sub("(?![\u0306](?<=[иу].))[\u0300-\u036f]", "", text))


def words_of(text, folds):
    shape = "".join("w" if unicodedata.category(x)[0] in "LNM" or x == "_" else x for x in text)
    found = re.finditer("w+([+#]+(?![w+#]))?" if folds else "ww+", shape)
    return [text[slice(*each.span())] for each in found]


def terms_of(text, kind, options):
    folds = options.get("text_rules") == "folded"
    text = fold(text) if folds else unicodedata.normalize("NFC", text).lower()
    if kind == "chars":
        runs, lengths = [f" {x} " for x in text.split()], range(2, options["char_ngrams"] + 1)
    else:
        runs, lengths = [words_of(text, folds)], range(1, options["word_ngrams"] + 1)
    join = "".join if kind == "chars" else " ".join
    return [join(run[i : i + n]) for run in runs for n in lengths for i in range(len(run) - n + 1)]


class PlainScorer:
    def __init__(self, path):
        self.path = path
        with zipfile.ZipFile(path) as file:
            self.members = {name: file.read(name) for name in file.namelist()}
        self.header = json.loads(self.members["model.json"])
        self.parents = self.array("columns/parents")

    def array(self, name):
        content = self.members[f"{name}.npy"]
        end = 10 + int.from_bytes(content[8:10], "little")
        return unpacked(content[end:], CODES[ast.literal_eval(content[10:end].decode())["descr"]])

    def matrix(self, name):
        pairs = list(zip(self.array(f"{name}/indices"), self.array(f"{name}/values"), strict=True))
        return [pairs[first:stop] for first, stop in pairwise(self.array(f"{name}/starts"))]

    def features(self, text):
        reading = json.loads(self.members["reading/reading.json"])
        idf, found, first = unpacked(self.members["reading/idf.f32"], "f"), {}, 0
        kinds = [kind for kind in ("words", "chars") if f"reading/{kind}.txt" in self.members]
        for kind in kinds:
            terms = self.members[f"reading/{kind}.txt"].decode().split("\n")[:-1]
            counts = Counter(terms_of(text, kind, reading["blocks"]["text"]))
            known = [(j, counts[term]) for j, term in enumerate(terms, first) if term in counts]
            values = {j: (1 + math.log(count)) * idf[j] for j, count in known}
            unknown = counts.total() - sum(count for _, count in known)
            if reading["blocks"]["text"].get("text_rules") != "folded":
                unknown = 0
            length = math.hypot(*values.values(), *[max(idf)] * unknown) * math.sqrt(len(kinds))
            found |= {j: x / length * reading["weights"].get("text", 1) for j, x in values.items()}
            first += len(terms)
        return found

    def panel_firsts(self):
        if "tiers/panel_starts.npy" in self.members:
            return self.array("tiers/panel_starts")[:-1]
        if self.header["rule"] == "leaf":
            return [0]
        return [self.parents.index(parent) for parent in sorted(set(self.parents))]

    def panels(self):
        weights = zip(self.array("weights/classifiers"), self.array("weights/values"), strict=True)
        return [(support, weights) for support in self.matrix("supports")]

    def panels_in_parts(self, n_inputs):
        for part, at, _, n_classifiers, n_support, n_weights, _ in self.header["panels"]:
            content, arrays = Path(f"{self.path}.parts", part).read_bytes(), []
            support, within = ("H" if n < 2**16 else "i" for n in (n_inputs, n_classifiers))
            counts = n_support, n_support + 1, n_weights, n_weights  # a text has no dense inputs
            for code, count in zip((support, "q", within, "f"), counts, strict=True):
                arrays.append(struct.unpack_from(f"<{count}{code}", content, at))
                at += -(-count * struct.calcsize(code) // 64) * 64
            sizes = [stop - start for start, stop in pairwise(arrays[1])]
            yield zip(arrays[0], sizes, strict=True), zip(*arrays[2:], strict=True)

    def raw_scores(self, text):
        features, raw = self.features(text), defaultdict(float)
        inputs = [features.get(j, 0) for j in self.array("input_map/features")]
        inputs += [1] * self.array("input_map/bias")[0]
        panels = self.panels_in_parts(len(inputs)) if "panels" in self.header else self.panels()
        for first, (support, weights) in zip(self.panel_firsts(), panels, strict=True):
            for place, count in support:
                for classifier, weight in islice(weights, count):
                    raw[first + classifier] += inputs[place] * weight
        return raw

    def path_to(self, column):
        return [] if column < 0 else [*self.path_to(self.parents[column]), column]

    def leaves_in_tiers(self, raw):
        names = "panel_starts", "child_panels", "columns"
        starts, opens, columns = (self.array(f"tiers/{name}") for name in names)
        scores = [sum(share * raw[u] for u, share in row) for row in self.matrix("shares")]
        met, panels = [], [0]
        while panels:
            tier = [c for panel in panels for c in range(starts[panel], starts[panel + 1])]
            groups = sorted((c for c in tier if opens[c] >= 0), key=lambda c: -scores[c])
            met, panels = met + tier, [opens[c] for c in groups[: self.header["beam"]]]
        return {columns[c]: scores[c] for c in met if columns[c] not in (-1, *self.parents)}

    def choose(self, options, level):
        """Return the best of {column: score}, and its probability."""
        fitted = self.header["calibration"] or {"sharpness": [4], "damping": 0, "crowding": 0}
        best = max(options, key=options.get)
        lead = max(options[best] - sum(options.values()) / len(options), 1e-30)
        factor = fitted["sharpness"][: level + 1][-1] * len(options) ** fitted["crowding"]
        factor /= lead ** fitted["damping"]
        return best, 1 / sum(math.exp(factor * (x - options[best])) for x in options.values())

    def answer(self, text):
        """Return the predicted path's parts, and its probability."""
        scores, columns = self.raw_scores(text), range(len(self.parents))
        if "mixing/starts.npy" in self.members:
            for column, row in enumerate(self.matrix("mixing")):
                scores[column] += sum(share * scores[ancestor] for ancestor, share in row)
        if "tiers/columns.npy" in self.members:
            column, probability = self.choose(self.leaves_in_tiers(scores), 0)
        elif self.header["rule"] == "leaf":
            paths = {c: self.path_to(c) for c in columns if c not in self.parents}
            column, probability = self.choose(
                {c: sum(scores[u] for u in paths[c]) for c in paths}, 0
            )
        else:
            column, probability = -1, 1
            while children := {c: scores[c] for c in columns if self.parents[c] == column}:
                column, share = self.choose(children, len(self.path_to(column)))
                probability *= share
        taxonomy, node, parts = self.header["taxonomy"], self.array("columns/nodes")[column], []
        while node > 0:
            parts, node = [taxonomy["parts"][node], *parts], taxonomy["parents"][node]
        return parts, probability
