"""The commands that use a model: predict, explain, evaluate, calibrate, report and rename."""

from argparse import Namespace
from collections.abc import Callable
from itertools import starmap, zip_longest
from typing import Any

import hotdist
from hotdist.cli.metrics_text import describe_metrics
from hotdist.cli.output import logger, show
from hotdist.cli.tables import aligned, percent, printable
from hotdist.errors import InputError
from hotdist.model.explanation import column_name, explain_rows, strongest_features
from hotdist.model.model import Model, for_answering
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import AnswerSettings, ExplainSettings
from hotdist.storage import redact
from hotdist.wording import counted


def _call(job: Callable[..., Any], args: Namespace) -> Any:
    """Run a function of the library on the command's model, sources, options and cluster."""
    output = {"out": args.out, "overwrite": args.overwrite} if "out" in args else {}
    with hotdist.connect(**args.cluster) as cluster:
        return job(args.model, args.sources, cluster=cluster, **output, **args.options)


def evaluate(args: Namespace) -> None:
    metrics = _call(hotdist.evaluate, args)
    show(args, metrics, describe_metrics(metrics))


def calibrate(args: Namespace) -> None:
    result = {**_call(hotdist.calibrate, args).head.summary(), "out": redact(args.out)}
    show(args, result, f"Calibrated on {result['rows']:,} rows, and wrote {result['out']}.")


def report(args: Namespace) -> None:
    result = _call(hotdist.report, args)
    show(args, result, f"Wrote {result['out']}.")


def rename(args: Namespace) -> None:
    from hotdist.io.outputs import require_free
    from hotdist.model.node_names import renamed

    require_free(args.out, args.overwrite, [args.label_map], {})
    model, count = renamed(Model.load(args.model), args.label_map)
    model.save(args.out, args.overwrite)
    text = f"Renamed {counted(count, 'node')} and wrote {redact(args.out)}."
    show(args, {"renamed": count, "out": redact(args.out)}, text)


def _refuse_text_with_sources(args: Namespace) -> None:
    if args.text is not None and args.sources:
        raise InputError("Give SOURCE or --text, not both. Put a text of several words in quotes.")


def predict(args: Namespace) -> None:
    _refuse_text_with_sources(args)
    if args.text is not None:
        _predict_text(args)
        return
    if not (args.sources and args.out):
        raise InputError('Give SOURCE and --out FILE, or a text with --text "…".')
    result = _call(hotdist.predict, args)
    text = f"Wrote {result['rows']:,} predictions to {result['out']}."
    if "abstained" in result:
        text += f" Backed off on {result['backed_off']:,}, abstaining on {result['abstained']:,}."
    show(args, result, text)


def _predict_text(args: Namespace) -> None:
    if args.out:
        raise InputError("--text prints its answer. Leave out --out, or give a SOURCE instead.")
    model = for_answering(args.model)
    options = {key: args.options[key] for key in args.options.keys() & AnswerSettings.model_fields}
    rows = model.answers(args.text, **options)
    if "probability" in rows[0]:
        from hotdist.inference.sources import warn_if_uncalibrated

        warn_if_uncalibrated(model)
    answers = []
    for text, row in zip(args.text, rows, strict=True):
        if row.get("no_known_feature"):
            logger.warning("The model knows no word of %.60r, so its answer is a guess.", text)
        lines = _ranked_lines(row)
        if not lines or options.keys() & {"confidence", "precision"}:
            lines = _answer_lines(row) + lines
        answers.append(aligned(lines, "<><"))
    between = "\n\n" if any("\n" in answer for answer in answers) else "\n"
    show(args, rows[0] if len(rows) == 1 else {"rows": rows}, between.join(answers))


def _ranked_lines(row: dict[str, Any]) -> list[list[str]]:
    keys = [f"top_{place}" for place in range(1, len(row)) if row.get(f"top_{place}")]
    return [
        [f"{place}. {row[key]}", percent(row[f"{key}_probability"]), row.get(f"{key}_name", "")]
        for place, key in enumerate(keys, start=1)
    ]


def _answer_lines(row: dict[str, Any]) -> list[list[str]]:
    """Return a path, a probability and a name for each line."""
    paths, names = row["prediction"], row.get("prediction_name")
    probabilities = row.get("probability")
    if not isinstance(paths, list):
        paths, probabilities, names = [paths or "(abstains)"], [probabilities], [names]
    answers = zip_longest(paths or ["(no label)"], probabilities or [], names or [])
    return sorted(
        [path, "" if probability is None else percent(probability), name or ""]
        for path, probability, name in answers
    )


def explain(args: Namespace) -> None:
    _refuse_text_with_sources(args)
    settings, reading = ExplainSettings.parse_apart(args.options, BatchSettings)
    has_rows = args.sources or args.text is not None
    if has_rows and settings.node is not None:
        raise InputError("--node shows a node's strongest features. Leave out SOURCE and --text.")
    model = for_answering(args.model)
    if not has_rows:
        _explain_nodes(args, model, settings)
        return
    if args.text is not None:
        rows = model.explain(args.text, settings.features)
    else:
        from hotdist.inference.first_rows import first_rows

        with hotdist.connect(**args.cluster) as cluster:
            ids, features = first_rows(model, args.sources, settings.rows, cluster, reading)
        explained = explain_rows(model, features, settings.features)
        rows = [{"id": name, **row} for name, row in zip(ids, explained, strict=True)]
    show(args, {"rows": rows}, "\n\n".join(_explained(x, model.taxonomy.separator) for x in rows))


def _explain_nodes(args: Namespace, model: Model, settings: ExplainSettings) -> None:
    found = strongest_features(model, settings.features, settings.node)
    nodes = {column_name(model, column): parts for column, parts in found.items()}
    titles = [model.taxonomy.titles[model.scorer.tree.nodes[column]] for column in found]
    names = dict(zip(nodes, titles, strict=True))
    lines = [
        [_with_name(path, names[path]), ", ".join(word for word, _ in parts)]
        for path, parts in nodes.items()
    ]
    result = {"nodes": nodes, "names": names} if model.has_names else {"nodes": nodes}
    show(args, result, aligned(lines) if lines else "No other node competes with it.")


def _explained(row: dict[str, Any], separator: str) -> str:
    paths, names = row["prediction"], row.get("prediction_name")
    if not isinstance(paths, list):
        paths, names = [paths], [names]
    answer = ", ".join(starmap(_with_name, zip_longest(paths, names or []))) or "(no label)"
    lines = [f"{row['id']}: {answer}" if "id" in row else answer]
    for choice in row["choices"]:
        node, runner_up = choice["node"], choice["runner_up"]
        outcome = f"({choice['probability']:.1%})"
        if runner_up is None:
            outcome += f", with a score of {choice['margin']:.3g}"
        else:  # the first line has the whole path, which may be long
            node, runner_up = (path.rpartition(separator)[2] for path in (node, runner_up))
            runner_up = _with_name(runner_up, choice.get("runner_up_name"))
            outcome += f" over {runner_up}, by {choice['margin']:.3g}"
        lines.append(f"  {_with_name(node, choice.get('name'))} {outcome}")
        for side in ("for", "against"):
            if choice[side]:
                parts = ", ".join(f"{name} {part:.2g}" for name, part in choice[side])
                lines.append(f"    {side + ':':<9}{parts}")
    if row["no_known_feature"]:
        lines.append("  The model knows next to nothing of this row, so its answer is a guess.")
    return "\n".join(map(printable, lines))


def _with_name(path: str, name: str | None) -> str:
    return f"{path} {name}" if name and not path.endswith(name) else path


COMMANDS = {run.__name__: run for run in (predict, explain, evaluate, calibrate, report, rename)}
