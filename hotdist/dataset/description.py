"""What ingest understood, in words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_ROW_COUNTS = {
    "rows_mapped": "with a label in the label map",
    "rows_split_by_map": "with a label that the map splits among several",
    "rows_with_several_labels": "kept with labels on several paths",
    "rows_with_no_label": "kept as negatives, with no label",
}


def describe_dataset(summary: Mapping[str, Any]) -> str:
    """Say what ingest understood, from `Dataset.summary()`."""
    return "\n".join(f"{title:<9} {text}".rstrip() for title, text in _lines(summary))


def _count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _some(names: Sequence[str], total: int = 0, most: int = 6) -> str:
    more = (total or len(names)) - len(names[:most])
    shown = (name if name.isprintable() else repr(name) for name in names[:most])
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def _lines(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from _source_lines(summary)
    dropped = summary["dropped"]
    kept = summary["rows_read"] - sum(dropped.values())
    yield "Rows", f"{kept:,} kept of {summary['rows_read']:,} read"
    for reason, count in dropped.items():
        yield "", f"{count:,} dropped: {reason}"
    for key, what in _ROW_COUNTS.items():
        if summary.get(key):
            yield "", f"{summary[key]:,} {what}"
    if summary["split_rows"]:
        yield "", f"{summary['split_rows']:,} split among their paths, giving {summary['rows']:,}"
    if summary["inner_rows"]:
        policy = f"--inner-labels {summary['inner_labels']}"
        yield "", f"{summary['inner_rows']:,} with a label above a leaf ({policy})"
    yield from _tree_lines(summary)
    yield from _feature_lines(summary)
    yield "Dataset", f"{summary['dataset']}, {_count(summary['shards'], 'shard')}"


def _source_lines(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    from hotdist.io.readers import FORMATS  # too heavy for `hotdist --help`

    formats = " and ".join(FORMATS[name].title for name in summary["formats"])
    reused = f" ({summary['files_reused']:,} reused)" if summary["files_reused"] else ""
    base = summary["index_base"]
    numbering = "" if base is None else f"; feature ids start at {base}"
    yield "Format", f"{formats}; {_count(summary['files'], 'file')}{reused}{numbering}"
    if summary.get("sheets"):
        yield "", f"sheets: {_some(summary['sheets'])}"
    if summary["files_skipped"]:
        yield "", f"skipped: {_some(summary['first_skipped'], summary['files_skipped'], 3)}"
    roles = {
        "text": _some(summary["text_columns"]),
        "numbers": _some(summary["number_columns"], most=3),
        "categories": _some(summary.get("category_columns", [])),
        "vector": _some(summary.get("vector_columns", [])),
        "label": " > ".join(summary["label_columns"]),
        "labels of 0 and 1": _some(summary.get("indicator_columns", [])),
        "id": summary["id_column"],
        "weight": summary["weight_column"],
        "not used": _some(summary["unused_columns"]),
    }
    if named := [f"{role}: {columns}" for role, columns in roles.items() if columns]:
        yield "Columns", "; ".join(named)
    if leaks := summary.get("leaking_columns"):
        yield "", f"left out for giving the label away: {_some(leaks)}"


def _tree_lines(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    sizes = " + ".join(f"{size:,}" for size in summary["nodes_by_level"])
    levels = f"{_count(summary['depth'], 'level')} of {sizes} nodes"
    split = f"; labels split at '{summary['label_separator']}'" * bool(summary["label_separator"])
    yield "Tree", f"{levels}, {_count(summary['leaves'], 'leaf', 'leaves')}{split}"
    if summary["depth"] == 1 and summary["nodes"] > 2:
        yield "", "the labels form no tree; try --taxonomy, --label-separator or --code-prefixes"
    if empty := summary["nodes_without_rows"]:
        yield "", f"no rows, so never predicted: {_some(empty)}"
    rarest = [f"{name} ({count:,})" for name, count in summary["rarest_classes"].items()]
    yield "Rarest", _some(rarest)


def _feature_lines(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    kinds = []
    if text := summary["text_features"]:
        words = "words" if text["word_ngrams"] == 1 else f"word 1- to {text['word_ngrams']}-grams"
        chars = f"character 2- to {text['char_ngrams']}-grams"
        terms = {"words": words, "chars": chars, "both": f"{words} and {chars}"}
        kinds.append(f"TF-IDF of {terms[text['text_features']]}")
    if summary["number_columns"] and summary["scaled_numbers"]:
        kinds.append("standardised numbers")
    others = {"categories": "categories", "vector": "a vector", "embedding": "an embedding"}
    weights = summary.get("block_weights", {})
    others = {kind: name for kind, name in others.items() if kind in weights}
    if not (kinds or others) or (summary["number_columns"] and not summary["scaled_numbers"]):
        kinds.append("values as given")
    kinds += others.values()
    density = f"{summary['nonzeros'] / summary['rows']:,.1f} non-zeros a row"
    yield "Features", f"{summary['features']:,}: {' and '.join(kinds)}; {density}"
    if summary.get("encoder"):
        reused = f", {summary['embeddings_reused']:,} reused" * bool(summary["embeddings_reused"])
        yield (
            "",
            f"{_count(summary['texts_embedded'], 'text')} embedded by {summary['encoder']}{reused}",
        )
    if set(weights.values()) - {1}:
        yield "", "weights: " + ", ".join(f"{kind} {x:g}" for kind, x in weights.items())
    if summary["empty_number_cells"]:
        filling = "their column's mean" if summary["scaled_numbers"] else "0"
        yield "", f"{_count(summary['empty_number_cells'], 'empty cell')} taken as {filling}"
    if summary["rows_without_features"]:
        yield "", f"{_count(summary['rows_without_features'], 'row')} with no feature"
