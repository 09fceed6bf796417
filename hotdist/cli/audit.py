"""`hotdist audit`."""

import argparse
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hotdist.cli.options import add_cluster, add_output, add_settings, given, open_cluster
from hotdist.cli.output import show
from hotdist.cli.parser import Commands, add_command
from hotdist.cli.tables import aligned
from hotdist.cli.train import add_training_rows
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.prediction import AuditSettings
from hotdist.wording import listed

_SHOWN, _WIDTH = 10, 40


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "audit",
        _audit,
        summary="Rank rows by how likely their label is wrong.",
        usage="SOURCE... --out FILE",
        example="hotdist audit products.csv --out suspects.csv",
    )
    add_training_rows(parser)
    add_settings(parser, AuditSettings, "audit")
    add_cluster(parser)
    add_output(parser, "FILE")


def _audit(args: argparse.Namespace) -> None:
    options = given(args, AuditSettings, IngestSettings)
    from hotdist.auditing import audit

    with open_cluster(args) as cluster:
        found = audit(args.sources, args.out, cluster=cluster, overwrite=args.overwrite, **options)
    show(args, found, "\n\n".join(_sections(found)))


def _sections(found: dict[str, Any]) -> Iterator[str]:
    suspects = [
        [row["id"], _short(row.get("text")), _label(row, "label"), _label(row, "suggested")]
        for row in found["most_suspect"]
    ]
    yield "The most suspect rows\n" + aligned([["Id", "Text", "Label", "Suggested"], *suspects])
    lines = [
        [_short(each["text"]), _count_labels(each["rows"])] for each in found["contradictions"]
    ]
    yield _section("Equal rows with different labels", lines)
    lines = [_pair_cells(pair) for pair in found["alike_nodes"]]
    yield _section("Pairs of nodes that cannot be told apart", lines)
    yield (
        "The models would give {disputed:,} of {rows:,} rows another label. "
        "Wrote {written:,} rows to {out}, the most suspect first.".format(**found)
    )


def _pair_cells(pair: dict[str, Any]) -> list[str]:
    names = [name or node for node, name in zip(pair["nodes"], pair["names"], strict=True)]
    return [*map(_short, names), f"{pair['mixed_up']:,} of {pair['rows']:,} rows mixed up"]


def _section(title: str, lines: list[list[str]]) -> str:
    if not lines:
        return f"{title}: none"
    text = f"{title}: {len(lines):,}\n{aligned(lines[:_SHOWN])}"
    if len(lines) > _SHOWN:
        text += f"\nand {len(lines) - _SHOWN:,} more, which --json lists"
    return text


def _count_labels(rows: list[dict[str, Any]]) -> str:
    counts = Counter(_joined(row["label"]) for row in rows).most_common()
    return listed((f"{label} ({count:,})" for label, count in counts), most=3)


def _label(row: dict[str, Any], key: str) -> str:
    return _short(_joined(row.get(f"{key}_name") or row[key]))


def _joined(labels: str | list[str]) -> str:
    return labels if isinstance(labels, str) else " | ".join(labels) or "(no label)"


def _short(text: str | None) -> str:
    text = " ".join((text or "").split())
    return text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…"
