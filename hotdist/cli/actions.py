"""Commands with several actions, such as `hotdist runs compare`."""

import argparse
from typing import Any

from hotdist.cli.options import Commands


def add_actions(commands: Commands, name: str, summary: str) -> Commands:
    """Add a command whose action is `list` unless its first word names another."""
    parser: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    actions = parser.add_subparsers(title="actions (default: list)", metavar="ACTION")
    parse = parser.parse_known_args

    def parse_with_default(words: list[str], namespace: Any) -> Any:
        chosen = words and words[0] in (*actions.choices, "-h", "--help")
        return parse(words if chosen else ["list", *words], namespace)

    # argparse has no default subcommand.
    parser.parse_known_args = parse_with_default  # type: ignore[assignment]
    return actions
