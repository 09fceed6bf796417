"""`hotdist predict` and `hotdist explain`."""

import argparse
from typing import Any

from hotdist.cli.options import Commands, add_command, add_output, add_settings, given, open_cluster
from hotdist.cli.output import show
from hotdist.cli.tables import aligned, percent, printable
from hotdist.errors import InputError
from hotdist.settings.ingest import BatchSettings
from hotdist.settings.prediction import AnswerSettings, ExplainSettings, PredictSettings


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
    parser.add_argument("--text", metavar="TEXT", help="one text, in place of SOURCE")


def _refuse_text_with_sources(args: argparse.Namespace) -> None:
    if args.text is not None and args.sources:
        raise InputError("Give SOURCE or --text, not both. Put a text of several words in quotes.")


def _predict(args: argparse.Namespace) -> None:
    _refuse_text_with_sources(args)
    if args.text is not None:
        _predict_text(args)
        return
    if not (args.sources and args.out):
        raise InputError('Give SOURCE and --out FILE, or one text with --text "…".')
    from hotdist.evaluation.prediction import predict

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
    from hotdist.evaluation.prediction import predict_texts
    from hotdist.model.model import for_answering

    settings = AnswerSettings.parse(given(args, AnswerSettings))
    [row] = predict_texts(for_answering(args.model), [args.text], settings)
    lines = []
    if settings.top_k is None or settings.confidence is not None:
        chance = row.get("probability")
        lines.append([row["prediction"] or "(abstains)", "" if chance is None else percent(chance)])
    for place in range(1, (settings.top_k or 0) + 1):
        if path := row.get(f"top_{place}"):
            lines.append([f"{place}. {path}", percent(row[f"top_{place}_probability"])])
    show(args, row, aligned(lines, "<>"))


def _explain(args: argparse.Namespace) -> None:
    _refuse_text_with_sources(args)
    from hotdist.model.model import for_answering

    settings = ExplainSettings.parse(given(args, ExplainSettings))
    has_rows = args.sources or args.text is not None
    if has_rows and settings.node is not None:
        raise InputError("--node shows a node's strongest features. Leave out SOURCE and --text.")
    model = for_answering(args.model)
    if not has_rows:
        nodes = model.strongest_features(settings.features, node=settings.node)
        lines = [[name, ", ".join(word for word, _ in words)] for name, words in nodes.items()]
        show(args, {"nodes": nodes}, aligned(lines, "<<") if lines else "It has no rival.")
        return
    if args.text is not None:
        rows = model.explain([args.text], settings.features)
    else:
        from hotdist.evaluation.first_rows import first_rows
        from hotdist.model.explanation import explain_rows

        with open_cluster(args) as cluster:
            overrides = given(args, BatchSettings)
            ids, features = first_rows(model, args.sources, settings.rows, cluster, overrides)
        explained = explain_rows(model, features, settings.features)
        rows = [{"id": name, **row} for name, row in zip(ids, explained, strict=True)]
    show(args, {"rows": rows}, "\n\n".join(map(_explained, rows)))


def _explained(row: dict[str, Any]) -> str:
    lines = [f"{row['id']}: {row['prediction']}" if "id" in row else row["prediction"]]
    for choice in row["choices"]:
        lines.append(
            f"  {choice['node']} ({choice['probability']:.1%}) over {choice['runner_up']}, "
            f"by {choice['margin']:.3g}"
        )
        for side in ("for", "against"):
            if choice[side]:
                parts = ", ".join(f"{name} {part:.2g}" for name, part in choice[side])
                lines.append(f"    {side + ':':<9}{parts}")
    if not any(choice["for"] or choice["against"] for choice in row["choices"]):
        lines.append("  The model has weights for nothing in this row, so its answer is a guess.")
    return "\n".join(map(printable, lines))
