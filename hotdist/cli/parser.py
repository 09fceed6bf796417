"""The parser of each command, and its two sizes of help."""

import argparse
from collections.abc import Callable
from functools import partial
from textwrap import indent
from typing import Any

Commands = Any  # argparse does not publish the type of `add_subparsers()`
Run = Callable[[argparse.Namespace], int | None]

_HELP_FLAGS = ("-h", "--help", "--help-all")


class Parser(argparse.ArgumentParser):
    """A parser whose help begins with an example, and leaves rare flags to `--help-all`."""

    def __init__(self, example: str, **options: Any) -> None:
        formatter = partial(argparse.HelpFormatter, max_help_position=26)
        super().__init__(add_help=False, allow_abbrev=False, formatter_class=formatter, **options)
        self.example = example
        self.rare_flags: list[argparse.Action] = []
        self.register("action", None, _StoreOnce)
        self.add_argument(*_HELP_FLAGS, action=_ShowHelp, nargs=0, help=argparse.SUPPRESS)

    def format_help(self) -> str:
        return f"example:\n{indent(self.example, '  ')}\n\n{super().format_help()}"


class _ShowHelp(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        hidden = [] if flag == "--help-all" else parser.rare_flags
        for action in hidden:
            action.help = argparse.SUPPRESS
        print(parser.format_help(), end="")
        if hidden:
            print("\n--help-all also lists the flags that are seldom needed.")
        parser.exit()


class _StoreOnce(argparse.Action):
    """Refuse a second use of a flag that takes one value, where argparse would keep the last."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        stored = vars(namespace).setdefault("stored_once", [])
        if self.dest in stored:
            raise argparse.ArgumentError(self, "takes one value, and is given twice")
        stored.append(self.dest)
        setattr(namespace, self.dest, values)


def add_command(
    commands: Commands, name: str, run: Run, *, summary: str, usage: str, example: str
) -> Parser:
    """Add a command. `usage` has its arguments, without the optional flags."""
    parser: Parser = commands.add_parser(
        name,
        help=summary,
        description=summary,
        usage=" ".join(["%(prog)s", *usage.split(), "[flags]"]),
        example=example,
    )
    parser.set_defaults(run=run)
    return parser


def add_actions(commands: Commands, name: str, *, summary: str, example: str) -> Commands:
    """Add a command such as `hotdist runs`, whose action is `list` unless another is named."""
    parser = commands.add_parser(name, help=summary, description=summary, example=example)
    actions = parser.add_subparsers(title="actions (default: list)", metavar="ACTION")
    parse = parser.parse_known_args

    def parse_with_default(words: list[str], namespace: Any) -> Any:
        is_chosen = words and words[0] in (*actions.choices, *_HELP_FLAGS)
        return parse(words if is_chosen else ["list", *words], namespace)

    parser.parse_known_args = parse_with_default  # argparse has no default subcommand
    return actions
