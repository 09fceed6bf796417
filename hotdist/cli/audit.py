"""`hotdist audit`."""

import argparse
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hotdist.cli.options import Commands, add_command, add_output, add_settings, given, open_cluster
from hotdist.cli.output import show
from hotdist.cli.tables import aligned
from hotdist.settings.ingest import IngestSettings
from hotdist.settings.prediction import AuditSettings

_SHOWN, _WIDTH = 10, 40


def register(commands: Commands) -> None:
    parser = add_command(commands, "audit", "Rank rows by how likely their label is wrong.", _audit)
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a dataset, or raw files")
    add_output(parser, "FILE")
    add_settings(parser, AuditSettings, "audit")
    add_settings(parser, IngestSettings, "raw files, as for ingest", skip=["keep_parsed"])


def _audit(args: argparse.Namespace) -> None:
    options = given(args, AuditSettings) | given(args, IngestSettings)
    from hotdist.auditing import audit

    with open_cluster(args) as cluster:
        found = audit(args.sources, args.out, cluster=cluster, overwrite=args.overwrite, **options)
    show(args, found, "\n\n".join(_sections(found)))


def _sections(found: dict[str, Any]) -> Iterator[str]:
    suspects = [
        [row["id"], _short(row.get("text")), _label(row, "label"), _label(row, "suggested")]
        for row in found["most_suspect"]
    ]
    yield "The most suspect rows\n" + aligned(
        [["Id", "Text", "Label", "Suggested"], *suspects], "<<<<"
    )
    lines = [[_short(each["text"]), _tally(each["rows"])] for each in found["contradictions"]]
    yield _listed("Equal rows with different labels", lines)
    lines = [
        [
            *(
                _short(name or node)
                for node, name in zip(pair["nodes"], pair["names"], strict=True)
            ),
            "{mixed_up:,} of {rows:,} rows mixed up".format(**pair),
        ]
        for pair in found["alike_nodes"]
    ]
    yield _listed("Pairs of nodes that cannot be told apart", lines)
    yield (
        "The models would give {disputed:,} of {rows:,} rows another label. "
        "Wrote {written:,} rows to {out}, the most suspect first.".format(**found)
    )


def _listed(title: str, lines: list[list[str]]) -> str:
    if not lines:
        return f"{title}: none"
    more = f"\nand {len(lines) - _SHOWN:,} more, which --json lists" * (len(lines) > _SHOWN)
    return f"{title}: {len(lines):,}\n{aligned(lines[:_SHOWN], '<' * len(lines[0]))}{more}"


def _tally(rows: list[dict[str, Any]]) -> str:
    counts = Counter(_joined(row["label"]) for row in rows).most_common()
    return ", ".join(f"{label} ({n:,})" for label, n in counts[:3]) + ", …" * (len(counts) > 3)


def _label(row: dict[str, Any], key: str) -> str:
    return _short(_joined(row.get(f"{key}_name") or row[key]))


def _joined(labels: str | list[str]) -> str:
    return labels if isinstance(labels, str) else " | ".join(labels) or "(no label)"


def _short(text: str | None) -> str:
    text = " ".join((text or "").split())
    return text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…"
