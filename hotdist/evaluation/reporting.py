"""One self-contained HTML page on a model: no scripts, and nothing fetched from elsewhere."""

import math
from pathlib import PurePosixPath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hotdist import __version__, storage
from hotdist.evaluation import sources as inputs
from hotdist.evaluation.charts import bounds_chart, calibration_chart
from hotdist.evaluation.nodes import NodeView, confused_siblings, view_tree
from hotdist.evaluation.scoring import tally_sources
from hotdist.evaluation.tally import Tally
from hotdist.execution import Runner
from hotdist.model.description import describe_method, describe_outcome
from hotdist.model.model import Model, for_answering
from hotdist.settings.prediction import SearchSettings

LISTED = 15  # rows in each ranking
OPEN_NODES = 60  # the tree starts with as many levels open as show at most this many nodes


def report(
    model: Model | storage.Location,
    sources: inputs.Sources,
    out: storage.Location,
    *,
    cluster: Runner | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write the page, and return what `evaluate` would. With no sources it shows no errors."""
    urls = inputs.addresses(sources or [])
    inputs.split_options(options, SearchSettings)
    inputs.require_free(out, overwrite, [model, *urls])
    title = "" if isinstance(model, Model) else _last_name(model)
    model = for_answering(model)
    tally = tally_sources(model, urls, cluster, options) if urls else None
    storage.write_bytes(out, render(model, tally, title, list(map(_last_name, urls))).encode())
    return (tally.metrics() if tally else {}) | {"out": storage.redact(out)}


def render(model: Model, tally: Tally | None, title: str, source_names: list[str]) -> str:
    metrics = tally.metrics() if tally else None
    confusion = tally.confusion if tally else {}
    root = view_tree(model, confusion)
    nodes = root.family()[1:]
    history = model.training["history"]
    pairs = [
        (node.path, ancestor, cosine)
        for node in nodes
        for ancestor, cosine in node.cosines
        if math.isfinite(cosine)
    ]
    weakest = [node for node in nodes if node.errors and not node.children]
    pages = Environment(
        loader=PackageLoader("hotdist.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": "{:,.0f}".format, "percent": _percent, "shade": _shade}
    return pages.get_template("report.html").render(
        title=title,
        source_names=source_names,
        version=__version__,
        model=model,
        training=model.training,
        method=describe_method(model.training),
        outcome=describe_outcome(model.training),
        metrics=metrics,
        root=root,
        shown_nodes=len(nodes),
        open_levels=_open_levels(root),
        bounds_chart=history and bounds_chart(history),
        calibration_chart=tally and metrics and calibration_chart(tally.bins, metrics["backoff"]),
        mistakes=confused_siblings(model.taxonomy, confusion, LISTED),
        weakest=sorted(weakest, key=lambda node: -node.errors)[:LISTED],
        mean_cosine=sum(abs(pair[2]) for pair in pairs) / len(pairs) if pairs else None,
        most_aligned=sorted(pairs, key=lambda pair: -abs(pair[2]))[:5],
    )


def _open_levels(root: NodeView) -> int:
    level, shown, levels = root.children, len(root.children), 0
    while level := [child for node in level for child in node.children]:
        shown += len(level)
        if shown > OPEN_NODES:
            break
        levels += 1
    return levels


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
