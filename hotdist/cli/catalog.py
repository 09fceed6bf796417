"""`hotdist catalog`: list, show, fetch and verify."""

import argparse
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from hotdist.cli.options import add_output, add_settings, given
from hotdist.cli.output import show
from hotdist.cli.parser import Commands, Parser, Run, add_actions, add_command
from hotdist.cli.run import add_assignments
from hotdist.cli.run_text import as_yaml, columns
from hotdist.settings.catalog import CatalogSettings

if TYPE_CHECKING:
    from hotdist.catalog.entries import Catalog, Entry


def register(commands: Commands) -> None:
    actions = add_actions(
        commands,
        "catalog",
        summary="List, show, fetch and verify named corpora.",
        example="hotdist catalog fetch 20news",
    )

    def add(name: str, run: Run, summary: str) -> None:
        usage, entry = ("", "") if name == "list" else ("ENTRY", "20news")
        example = f"hotdist catalog {name} {entry}".strip()
        parser = add_command(actions, name, run, summary=summary, usage=usage, example=example)
        if entry:
            parser.add_argument("entry", metavar="ENTRY", help="as `hotdist catalog` lists it")
            add_assignments(parser, "a parameter of a generated entry, such as rows=1000000")
        if name == "fetch":
            _add_fetching(parser)
        add_settings(parser, CatalogSettings, "catalog", skip=[] if name == "fetch" else ["mirror"])
        add_output(parser)

    add("list", list_entries, "List the entries.")
    add("show", show_entry, "Show an entry's files, settings, terms and citation.")
    add("fetch", fetch, "Download an entry's files, check them and keep them.")
    add("verify", verify, "Check the kept files against their checksums.")


def _add_fetching(parser: Parser) -> None:
    parser.add_argument(
        "--stand-in",
        action="append",
        default=[],
        metavar="FILE=PATH",
        help="from now on use this copy for one of the entry's files, whatever its checksum",
    )
    parser.add_argument("--refresh", action="store_true", help="fetch again; ends any stand-in")


def _catalog(args: argparse.Namespace) -> "Catalog":
    from hotdist.catalog.entries import Catalog

    return Catalog(**given(args, CatalogSettings))


def _entry(args: argparse.Namespace) -> "Entry":
    from hotdist.pipeline.definition import parse_assignments

    return _catalog(args).entry(args.entry).with_parameters(parse_assignments(args.set))


def _redacted(values: dict[str, Any]) -> dict[str, Any]:
    from hotdist.settings.documents import map_texts
    from hotdist.storage import redact

    return dict(map_texts(values, lambda text, _: redact(text)))


def list_entries(args: argparse.Namespace) -> None:
    catalog = _catalog(args)
    entries = [
        {"name": entry.name, "fetched": not entry.missing(), "title": entry.settings.title}
        for entry in map(catalog.entry, sorted(catalog.urls))
    ]
    rows = [(each["name"], "yes" if each["fetched"] else "no", each["title"]) for each in entries]
    show(args, {"entries": entries}, columns([("name", "fetched", "title"), *rows]))


def show_entry(args: argparse.Namespace) -> None:
    entry = _entry(args)
    settings = _redacted(entry.settings.model_dump(mode="json", exclude_unset=True))
    openings = {"title": "", "description": "", "terms": "Terms: ", "citation": "Cite: "}
    prose = [textwrap.fill(openings[k] + settings[k], 100) for k in openings if settings.get(k)]
    rest = {key: value for key, value in settings.items() if key not in openings}
    text = "\n\n".join([*prose, as_yaml(rest)])
    show(args, {"name": entry.name, "fetched": not entry.missing()} | settings, text)


def fetch(args: argparse.Namespace) -> None:
    from hotdist.pipeline.definition import parse_assignments

    corpus = _redacted(asdict(_entry(args).fetch(parse_assignments(args.stand_in), args.refresh)))
    show(args, corpus, columns((side, url) for side in ("train", "test") for url in corpus[side]))


def verify(args: argparse.Namespace) -> int:
    entry = _entry(args)
    states = entry.verify()
    faults = {"missing", "damaged"} & set(states.values())
    text = columns(states.items())
    if faults:
        refresh = " --refresh" if "damaged" in faults else ""
        text += f"\nTo mend it: hotdist catalog fetch {entry.name}{refresh}"
    show(args, {"files": states, "intact": not faults}, text)
    return 1 if faults else 0
