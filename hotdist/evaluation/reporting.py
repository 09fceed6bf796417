"""One self-contained HTML page on a model. It fetches nothing, and runs only its own script."""

import base64
import hashlib
import math
from collections import defaultdict
from importlib.resources import files
from itertools import groupby
from pathlib import PurePosixPath

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from hotdist import __version__, storage
from hotdist.evaluation.charts import bounds_chart, calibration_chart
from hotdist.evaluation.scoring import tally_sources
from hotdist.evaluation.tally import LISTED, Tally
from hotdist.execution import Runner
from hotdist.inference import sources as inputs
from hotdist.io.outputs import require_free
from hotdist.io.sources import as_sources
from hotdist.model.model import Model, for_answering
from hotdist.model.scorer import Scorer
from hotdist.model.training_record import describe_method, describe_outcome, describe_quality
from hotdist.objective.tree import TOP
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import ReportSettings
from hotdist.taxonomy import ROOT

_MOST_ALIGNED = 5
# Weights are made dense to be compared, so a model of many features shows fewer nodes.
_FEWEST_NODES, _MOST_NODES = 50, 2500
_MOST_WEIGHTS = 30_000_000
_FEATURES_AT_ONCE = 256


def report(
    model: Model | storage.Location,
    sources: inputs.Sources,
    out: storage.Location,
    *,
    cluster: Runner | None = None,
    overwrite: bool = False,
    **options: object,
) -> dict[str, object]:
    """Write the page, and return what `evaluate` would. With no sources it shows no errors."""
    given = as_sources([] if sources is None else sources)
    settings, reading = ReportSettings.parse_apart(options, BatchSettings)
    title = "" if isinstance(model, Model) else _last_name(model)
    read, model = [model, *given], for_answering(model)
    require_free(out, overwrite, read, inputs.with_own_files(model, reading))
    tally = tally_sources(model, given, cluster, settings, reading, "examples") if given else None
    metrics = tally.metrics() if tally else {}
    facts = _model_facts(model) | (_error_facts(tally) if tally else {})
    page = _render(
        title=title,
        source_names=[_last_name(str(source)) for source in given],
        texts=settings.texts,
        metrics=metrics,
        **facts,
    )
    storage.write_bytes(out, page.encode())
    return {**metrics, "out": storage.redact(out)}


def _model_facts(model: Model) -> dict[str, object]:
    taxonomy, training = model.taxonomy, model.training
    cosines = _ancestor_cosines(model.scorer, model.node_counts)
    nodes = sorted(cosines, key=lambda node: taxonomy.paths[node])
    branches = groupby(nodes, lambda node: cosines[node][0][0])
    pairs = [(node, *pair) for node in nodes for pair in cosines[node] if math.isfinite(pair[1])]
    pairs.sort(key=lambda pair: -abs(pair[2]))
    tree = {name: column for name, column in taxonomy.to_json().items() if name != "notes"}
    is_single = "members" not in training and len(training["history"]) > 0
    return {
        "model": model,
        "taxonomy": taxonomy,
        "training": training,
        "method": describe_method(training),
        "quality": describe_quality(training),
        "outcome": describe_outcome(training),
        "bounds_chart": bounds_chart(training["history"]) if is_single else None,
        "tree": tree | {"trained": _compact(model.node_counts), "sets": model.label_sets},
        "sums": None,
        "cosines": cosines,
        "branches": [(top, list(members)) for top, members in branches],
        "mean_cosine": np.mean([abs(pair[2]) for pair in pairs]) if pairs else None,
        "most_aligned": pairs[:_MOST_ALIGNED],
    }


def _error_facts(tally: Tally) -> dict[str, object]:
    sums, errors = tally.node_sums()
    errors = np.where(tally.model.taxonomy.is_leaf, errors, 0)
    errors[ROOT] = 0
    weakest = np.argsort(-errors, kind="stable")[:LISTED]
    return {
        "sums": [_compact(each) for each in sums],
        "calibration_chart": calibration_chart(tally.bins, tally.by_confidence(), tally.CHARTED),
        "mistakes": [
            (*mistake, rows, tally.examples.rows.get(mistake, []))
            for mistake, rows in tally.mistakes()
        ],
        "weakest": [(node, errors[node]) for node in weakest.tolist() if errors[node] > 0],
    }


def _render(**facts: object) -> str:
    script = files("hotdist.evaluation").joinpath("templates/tree.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    pages = Environment(
        loader=PackageLoader("hotdist.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": "{:,.0f}".format, "percent": _percent, "shade": _shade}
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    template = pages.get_template("report.html")
    return template.render(script=script, script_digest=digest, version=__version__, **facts)


def _compact(values: np.ndarray) -> list[float]:
    """Whole numbers take half the room in the page without their `.0`."""
    return [int(x) if x.is_integer() else float(f"{x:.6g}") for x in values.astype(float).tolist()]


def _last_name(url: storage.Location) -> str:
    """The page is passed around, so it names files but not where they lie."""
    return PurePosixPath(storage.redact(url)).name


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def _shade(cosine: float) -> str:
    """White at 0, orange at 1, blue at −1. The square root keeps small cosines visible."""
    if not math.isfinite(cosine):
        return "#c9ced4"
    full = (191, 74, 0) if cosine > 0 else (12, 84, 160)
    strength = math.sqrt(min(abs(cosine), 1))
    return "#" + "".join(f"{round(255 + (part - 255) * strength):02x}" for part in full)


def _ancestor_cosines(scorer: Scorer, trained: np.ndarray) -> dict[int, list[tuple[int, float]]]:
    """Return, for the nodes with most `trained` rows, each ancestor from the top and its cosine.

    A cosine is NaN where either node has no weights.
    """
    tree, width = scorer.tree, scorer.input_map.width
    nodes, columns = np.unique(tree.nodes, return_index=True)
    most = int(np.clip(_MOST_WEIGHTS // width, _FEWEST_NODES, _MOST_NODES))
    # No node has more rows than its parent, which comes first: so ancestors are kept too.
    columns = np.sort(columns[np.argsort(-trained[nodes], kind="stable")[:most]])
    pairs = []
    for column in columns.tolist():
        ancestor = tree.parents[column]
        while ancestor != TOP:
            pairs.append((ancestor, column))
            ancestor = tree.parents[ancestor]
    above, below = np.searchsorted(columns, np.array(sorted(pairs), int).reshape(-1, 2).T)
    products, squares = np.zeros(len(pairs)), np.zeros(len(columns))
    weights = scorer.weights_of(columns if pairs else columns[:0]).tocsc()
    for start in range(0, width if pairs else 0, _FEATURES_AT_ONCE):
        part = weights[:, start : start + _FEATURES_AT_ONCE].toarray(order="C")
        squares += np.einsum("ij,ij->i", part, part)
        products += np.einsum("ij,ij->i", part[above], part[below])
    with np.errstate(invalid="ignore", divide="ignore"):
        cosines = products / np.sqrt(squares[above] * squares[below])
    found = defaultdict(list)
    shown = tree.nodes[columns].tolist()
    for ancestor, place, cosine in zip(above, below, cosines.tolist(), strict=True):
        found[shown[place]].append((shown[ancestor], cosine))
    return {node: row for node, row in found.items() if any(math.isfinite(x) for _, x in row)}
