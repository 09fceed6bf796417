"""Run records in words, and as JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml

from hotdist.cli.tables import aligned, printable
from hotdist.pipeline.promotion import CURRENT
from hotdist.pipeline.records import RunRecord
from hotdist.storage import join, redact
from hotdist.wording import counted

METRICS = ("error", "tree_distance", "hierarchical_f1", "macro_f1")
SET_METRICS = ("micro_f1", "macro_f1", "precision_at_1", "precision_at_3", "precision_at_5")
FORMATS = dict.fromkeys(METRICS + SET_METRICS, ".4f")
FORMATS |= {"error": ".2%", "gap": ".2%", "seconds": ",.1f"}


def columns(rows: Iterable[Sequence[Any]], alignments: str = "") -> str:
    table = [[cell_text(cell) for cell in row] for row in rows]
    return aligned(table, alignments) if table else ""


def cell_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    if type(value) is int:
        return f"{value:,}"
    return "-" if value is None else str(value)


def figure(name: str, figures: Mapping[str, Any]) -> str:
    value = figures.get(name)
    return cell_text(value) if value is None or name not in FORMATS else f"{value:{FORMATS[name]}}"


def facts(record: RunRecord) -> dict[str, Any]:
    """Return the figures by which runs are listed and compared."""
    data, fit, scores = (record.result(stage) for stage in ("ingest", "train", "evaluate"))
    return {
        "id": record.id,
        "status": record.status,
        "date": record.date,
        "seconds": round(record.seconds, 1),
        "fingerprint": data.get("fingerprint"),
        "train_rows": data.get("rows"),
        **{name: fit.get(name) for name in ("upper", "lower", "gap", "rounds", "converged")},
        "test_rows": scores.get("rows"),
        **{name: scores.get(name) for name in METRICS},
        **{name: scores[name] for name in SET_METRICS if name in scores},
    }


def locations(record: RunRecord) -> dict[str, str]:
    stage_of = {"model": "train", "report": "report", "predictions": "predict"}
    outputs = {name: record.stages.get(stage) for name, stage in stage_of.items()}
    found = {
        name: join(record.output, stage.output)
        for name, stage in outputs.items()
        if stage and stage.output and stage.result is not None
    }
    if record.delivery and record.delivery.source:
        found["predictions"] = record.delivery.out
    if record.current:
        found["current_model"] = join(record.output, CURRENT)
    return {name: redact(url) for name, url in found.items()}


def run_as_json(record: RunRecord) -> dict[str, Any]:
    return facts(record) | locations(record) | json.loads(record.to_bytes())


def describe_run(record: RunRecord) -> str:
    known = facts(record)
    heading = f"Run {record.id} of {record.pipeline}: {record.status}, in {record.seconds:.1f} s"
    parts = ["\n".join(_dropped(record))]
    if leaks := record.result("ingest").get("leaking_columns"):
        parts.append(f"Left out for giving the label away: {printable(', '.join(leaks))}.")
    if board := record.result("train").get("leaderboard"):
        parts.append(f"Tuning chose {board[0]['name']}.")
    if record.result("evaluate"):
        method = record.result("train")["settings"]["method"]
        ending = "converged" if known["converged"] else "did not converge"
        parts.append(
            f"Trained {method} on {known['train_rows']:,} rows: {ending} in {known['rounds']:,} "
            f"rounds, {known['lower']:.7g} <= optimum <= {known['upper']:.7g}."
        )
        parts.append(_scores(record, known))
        if share := record.result("evaluate").get("trained_share"):
            parts.append(f"{share:.1%} of the test rows were trained on. The gate leaves them out.")
    if samples := record.result("samples"):
        answers = zip(samples["texts"], samples["predictions"], strict=True)
        parts.append(columns([("Sample", "prediction"), *answers]))
    if record.stand_ins:
        parts.append(f"Not the official files: {', '.join(record.stand_ins)}.")
    places = [(name.replace("_", " "), url) for name, url in locations(record).items()]
    parts += [columns(places), f"{heading}\n{record.message}".strip()]
    return "\n\n".join(filter(None, parts))


def _scores(record: RunRecord, known: Mapping[str, Any]) -> str:
    models = {"this model": known}
    baseline = record.result("baseline")
    if baseline.get("rows"):
        heading = "the model before" if record.status == "promoted" else "the current model"
        if baseline.get("through_label_map"):
            heading += ", through the label map"
        if baseline["rows"] != known["test_rows"]:
            heading += f", on {baseline['rows']:,} rows"
        models[heading] = baseline
    if record.published:
        models[record.published.by] = record.published.metrics
    names = SET_METRICS if "micro_f1" in known else METRICS
    rows = ([name, *(figure(name, scores) for scores in models.values())] for name in names)
    return columns([[f"On {known['test_rows']:,} test rows", *models], *rows])


def _dropped(record: RunRecord) -> list[str]:
    from hotdist.io.labels import OTHER_SIDE

    return [
        f"Left out {counted(count, f'{side} row')}: {printable(reason)}."
        for stage, side in (("ingest", "training"), ("evaluate", "test"))
        for reason, count in record.result(stage).get("dropped", {}).items()
        if reason != OTHER_SIDE
    ]


def as_yaml(values: Mapping[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True).strip()


def describe_plan(record: RunRecord) -> str:
    steps = [
        (name, "run" if stage.run == record.id else f"reuse from run {stage.run}")
        for name, stage in record.stages.items()
        if name != "gate"
    ]
    heading = f"Plan of {record.pipeline} for {record.date}, in {record.output}"
    return redact(
        f"{heading}\n\n{as_yaml(record.settings)}\n\n{columns(steps)}\n\n{record.message}"
    )
