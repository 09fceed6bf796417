"""What ingest understood, in words."""

from collections.abc import Iterator, Sequence

import numpy as np

from hotdist import storage
from hotdist.dataset.dataset import Dataset
from hotdist.dataset.manifest import Understood
from hotdist.dataset.node_names import uses_names_by_default
from hotdist.io.files import IN_MEMORY
from hotdist.io.readers import FORMATS
from hotdist.wording import counted, listed

Lines = Iterator[tuple[str, str]]  # a title, which may be empty, and a text


def describe_dataset(dataset: Dataset) -> str:
    """Say what a dataset was made of and what it holds."""
    facts = dataset.manifest.understood
    lines = [
        *_source_lines(facts),
        *_row_lines(dataset, facts),
        *_tree_lines(dataset, facts),
        *_feature_lines(dataset, facts),
        ("Dataset", f"{storage.redact(dataset.url)}, {counted(len(dataset.shards), 'shard')}"),
    ]
    return "\n".join(f"{title:<9} {text}".rstrip() for title, text in lines)


def _some(names: Sequence[str], most: int = 6, total: int | None = None) -> str:
    return listed((name if name.isprintable() else repr(name) for name in names), most, total)


def _source_lines(facts: Understood) -> Lines:
    formats = " and ".join(FORMATS[name].title for name in facts.formats)
    reused = f" ({facts.files_reused:,} reused)" if facts.files_reused else ""
    numbering = "" if facts.index_base is None else f"; feature ids start at {facts.index_base}"
    read = f"{formats}; {counted(facts.files, 'file')}{reused}"
    yield "Format", (IN_MEMORY if {*facts.first_files} == {IN_MEMORY} else read) + numbering
    if facts.sheets:
        yield "", f"sheets: {_some(facts.sheets)}"
    if facts.files_skipped:
        yield "", f"skipped: {_some(facts.first_skipped, 3, facts.files_skipped)}"
    roles = {
        "text": _some(facts.text_columns),
        "numbers": _some(facts.number_columns, 3),
        "categories": _some(facts.category_columns),
        "vector": _some(facts.vector_columns),
        "label": " > ".join(facts.label_columns),
        "labels of 0 and 1": _some(facts.indicator_columns),
        "id": facts.id_column,
        "weight": facts.weight_column,
        "not used": _some(facts.unused_columns),
    }
    if named := [f"{role}: {columns}" for role, columns in roles.items() if columns]:
        yield "Columns", "; ".join(named)
    if facts.leaking_columns:
        yield "", f"left out for giving the label away: {_some(facts.leaking_columns)}"


def _row_lines(dataset: Dataset, facts: Understood) -> Lines:
    read, dropped = dataset.manifest.rows_read, dataset.manifest.dropped
    yield "Rows", f"{read - sum(dropped.values()):,} kept of {read:,} read"
    counts = {f"dropped: {reason}": count for reason, count in dropped.items()} | {
        "with a label in the label map": facts.rows_mapped,
        "with a label that the map splits among several": facts.rows_split_by_map,
        "kept with labels on several paths": facts.rows_with_several_labels,
        "kept as negatives, with no label": facts.rows_with_no_label,
        f"split among their paths, giving {dataset.n_rows:,}": facts.split_rows,
        f"with a label above a leaf (--inner-labels {dataset.inner_labels})": dataset.inner_rows,
    }
    yield from (("", f"{count:,} {what}") for what, count in counts.items() if count)


def _tree_lines(dataset: Dataset, facts: Understood) -> Lines:
    sizes = np.bincount(dataset.taxonomy.depths)[1:]
    levels = f"{counted(len(sizes), 'level')} of {' + '.join(f'{n:,}' for n in sizes)} nodes"
    leaves = counted(int(dataset.taxonomy.is_leaf.sum()), "leaf", "leaves")
    split = f"; labels split at '{facts.label_separator}'" if facts.label_separator else ""
    yield "Tree", f"{levels}, {leaves}{split}"
    if len(sizes) == 1 and sizes[0] > 2:
        yield "", "the labels form no tree; try --taxonomy, --label-separator or --code-prefixes"
    if empty := dataset.nodes_without_rows():
        fate = "learned from their names" if uses_names_by_default(dataset) else "never predicted"
        yield "", f"no rows, so {fate}: {_some(empty)}"
    yield "Rarest", _some([f"{name} ({n:,})" for name, n in dataset.rarest_classes().items()])


def _feature_lines(dataset: Dataset, facts: Understood) -> Lines:
    kinds, weights = [], facts.block_weights
    if text := facts.text_features:
        short = {1: "words", 2: "words and word pairs"}
        words = short.get(text.word_ngrams, f"word 1- to {text.word_ngrams}-grams")
        terms = {"words": words, "chars": f"character 2- to {text.char_ngrams}-grams"}
        kinds.append(f"TF-IDF of {', and of '.join(terms[name] for name in text.analyzers)}")
    if facts.number_columns:
        kinds.append("standardised numbers" if facts.scaled_numbers else "values as given")
    others = {"categories": "categories", "vector": "a vector", "embedding": "an embedding"}
    kinds += [title for kind, title in others.items() if kind in weights]
    made_of = " and ".join(kinds) or "values as given"
    density = f"{dataset.nonzeros / dataset.n_rows:,.1f} non-zeros a row"
    yield "Features", f"{dataset.n_features:,}: {made_of}; {density}"
    if text and text.folds:
        yield "", "letter case, width and accents are folded"
    if facts.encoder:
        reused = f", {facts.embeddings_reused:,} reused" if facts.embeddings_reused else ""
        yield "", f"{counted(facts.texts_embedded, 'text')} embedded by {facts.encoder}{reused}"
    if set(weights.values()) - {1}:
        yield "", "weights: " + ", ".join(f"{kind} {x:g}" for kind, x in weights.items())
    if facts.empty_number_cells:
        filling = "their column's mean" if facts.scaled_numbers else "0"
        yield "", f"{counted(facts.empty_number_cells, 'empty cell')} taken as {filling}"
    if facts.rows_without_features:
        yield "", f"{counted(facts.rows_without_features, 'row')} with no feature"
