"""`hotdist predict` and `hotdist explain`."""

import argparse
from itertools import starmap, zip_longest
from typing import TYPE_CHECKING, Any

from hotdist.cli.options import Commands, add_command, add_output, add_settings, given, open_cluster
from hotdist.cli.output import logger, show
from hotdist.cli.tables import aligned, percent, printable
from hotdist.errors import InputError
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import AnswerSettings, ExplainSettings, PredictSettings

if TYPE_CHECKING:
    from hotdist.model.model import Model


def register(commands: Commands) -> None:
    parser = add_command(commands, "predict", "Predict a path for each row or text.", _predict)
    _add_rows(parser)
    add_output(parser, "FILE", required=False)
    add_settings(parser, PredictSettings, "answers")
    add_source_settings(parser)

    summary = "Show the features behind a row's path, or each node's strongest ones."
    parser = add_command(commands, "explain", summary, _explain)
    _add_rows(parser)
    add_settings(parser, ExplainSettings, "explanation")
    add_source_settings(parser)


def add_model_and_sources(parser: argparse.ArgumentParser, required: bool) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file that train or tune wrote")
    # With nargs="*", argparse would refuse a SOURCE that comes after a flag.
    text = "a dataset, or raw files" + ("" if required else "; optional")
    sources = parser.add_argument("sources", metavar="SOURCE", nargs="+", default=[], help=text)
    sources.required = required


def add_source_settings(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, BatchSettings, "reading (whatever is left out stays as in training)")


def _add_rows(parser: argparse.ArgumentParser) -> None:
    add_model_and_sources(parser, required=False)
    text = "a text, in place of SOURCE; may be repeated"
    parser.add_argument("--text", action="append", metavar="TEXT", help=text)


def _refuse_text_with_sources(args: argparse.Namespace) -> None:
    if args.text is not None and args.sources:
        raise InputError("Give SOURCE or --text, not both. Put a text of several words in quotes.")


def _predict(args: argparse.Namespace) -> None:
    _refuse_text_with_sources(args)
    if args.text is not None:
        _predict_text(args)
        return
    if not (args.sources and args.out):
        raise InputError('Give SOURCE and --out FILE, or a text with --text "…".')
    from hotdist.inference.prediction import predict

    options = given(args, PredictSettings) | given(args, BatchSettings)
    with open_cluster(args) as cluster:
        result = predict(
            args.model, args.sources, args.out, cluster=cluster, overwrite=args.overwrite, **options
        )
    text = f"Wrote {result['rows']:,} predictions to {result['out']}."
    if "abstained" in result:
        text += f" Backed off on {result['backed_off']:,}, abstaining on {result['abstained']:,}."
    show(args, result, text)


def _predict_text(args: argparse.Namespace) -> None:
    if args.out:
        raise InputError("--text prints its answer. Leave out --out, or give a SOURCE instead.")
    from hotdist.model.model import for_answering

    model, options = for_answering(args.model), given(args, AnswerSettings)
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
    paths, chances, names = (row.get(x) for x in ("prediction", "probability", "prediction_name"))
    if not isinstance(paths, list):
        paths, chances, names = [paths or "(abstains)"], [chances], [names]
    own = zip_longest(paths or ["(no label)"], chances or [], names or [])
    return sorted([path, "" if x is None else percent(x), name or ""] for path, x, name in own)


def _explain(args: argparse.Namespace) -> None:
    _refuse_text_with_sources(args)
    from hotdist.model.model import for_answering

    settings = ExplainSettings.parse(given(args, ExplainSettings))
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
        from hotdist.model.explanation import explain_rows

        with open_cluster(args) as cluster:
            overrides = given(args, BatchSettings)
            ids, features = first_rows(model, args.sources, settings.rows, cluster, overrides)
        explained = explain_rows(model, features, settings.features)
        rows = [{"id": name, **row} for name, row in zip(ids, explained, strict=True)]
    show(args, {"rows": rows}, "\n\n".join(_explained(x, model.taxonomy.separator) for x in rows))


def _explain_nodes(args: argparse.Namespace, model: "Model", settings: ExplainSettings) -> None:
    from hotdist.model.explanation import column_name, strongest_features

    found = strongest_features(model, settings.features, settings.node)
    nodes = {column_name(model, column): parts for column, parts in found.items()}
    titles = [model.taxonomy.titles[model.scorer.tree.nodes[column]] for column in found]
    names = dict(zip(nodes, titles, strict=True))
    lines = [
        [_with_name(path, names[path]), ", ".join(word for word, _ in parts)]
        for path, parts in nodes.items()
    ]
    result = {"nodes": nodes, "names": names} if model.has_names else {"nodes": nodes}
    show(args, result, aligned(lines, "<<") if lines else "It has no rival.")


def _explained(row: dict[str, Any], separator: str) -> str:
    paths, names = row["prediction"], row.get("prediction_name")
    if not isinstance(paths, list):
        paths, names = [paths], [names]
    answer = ", ".join(starmap(_with_name, zip_longest(paths, names or []))) or "(no label)"
    lines = [f"{row['id']}: {answer}" if "id" in row else answer]
    for choice in row["choices"]:
        node, rival, chance = choice["node"], choice["runner_up"], f"({choice['probability']:.1%})"
        if rival is None:
            outcome = f"{chance}, with a score of {choice['margin']:.3g}"
        else:  # the first line has the whole path, which may be long
            node, rival = (path.rpartition(separator)[2] for path in (node, rival))
            rival = _with_name(rival, choice.get("runner_up_name"))
            outcome = f"{chance} over {rival}, by {choice['margin']:.3g}"
        lines.append(f"  {_with_name(node, choice.get('name'))} {outcome}")
        for side in ("for", "against"):
            if choice[side]:
                parts = ", ".join(f"{name} {part:.2g}" for name, part in choice[side])
                lines.append(f"    {side + ':':<9}{parts}")
    if not any(choice["for"] or choice["against"] for choice in row["choices"]):
        lines.append("  The model has weights for nothing in this row, so its answer is a guess.")
    return "\n".join(map(printable, lines))


def _with_name(path: str, name: str | None) -> str:
    return f"{path} {name}" if name and not path.endswith(name) else path
