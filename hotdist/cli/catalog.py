"""`hotdist catalog`: list, show, fetch and verify."""

import textwrap
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from hotdist.catalog.entries import Catalog, Entry
from hotdist.cli.output import show
from hotdist.cli.run_text import as_yaml, columns
from hotdist.pipeline.definition import parse_assignments
from hotdist.settings.documents import map_texts
from hotdist.storage import redact


def _entry(args: Namespace) -> Entry:
    return Catalog(**args.options).entry(args.entry).with_parameters(parse_assignments(args.set))


def _redacted(values: dict[str, Any]) -> dict[str, Any]:
    return dict(map_texts(values, lambda text, _: redact(text)))


def list_entries(args: Namespace) -> None:
    catalog = Catalog(**args.options)
    entries = [
        {"name": entry.name, "fetched": not entry.missing(), "title": entry.settings.title}
        for entry in map(catalog.entry, sorted(catalog.urls))
    ]
    rows = [(each["name"], "yes" if each["fetched"] else "no", each["title"]) for each in entries]
    show(args, {"entries": entries}, columns([("name", "fetched", "title"), *rows]))


def show_entry(args: Namespace) -> None:
    entry = _entry(args)
    settings = _redacted(entry.settings.model_dump(mode="json", exclude_unset=True))
    openings = {"title": "", "description": "", "terms": "Terms: ", "citation": "Cite: "}
    prose = [textwrap.fill(openings[k] + settings[k], 100) for k in openings if settings.get(k)]
    rest = {key: value for key, value in settings.items() if key not in openings}
    text = "\n\n".join([*prose, as_yaml(rest)])
    show(args, {"name": entry.name, "fetched": not entry.missing()} | settings, text)


def fetch(args: Namespace) -> None:
    corpus = _redacted(asdict(_entry(args).fetch(parse_assignments(args.stand_in), args.refresh)))
    show(args, corpus, columns((side, url) for side in ("train", "test") for url in corpus[side]))


def verify(args: Namespace) -> int:
    entry = _entry(args)
    states = entry.verify()
    faults = {"missing", "damaged"} & set(states.values())
    text = columns(states.items())
    if faults:
        refresh = " --refresh" if "damaged" in faults else ""
        text += f"\nTo mend it: hotdist catalog fetch {entry.name}{refresh}"
    show(args, {"files": states, "intact": not faults}, text)
    return 1 if faults else 0


COMMANDS = {"list": list_entries, "show": show_entry, "fetch": fetch, "verify": verify}
