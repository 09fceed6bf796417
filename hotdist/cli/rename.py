"""`hotdist rename`."""

import argparse

from hotdist.cli.options import add_output
from hotdist.cli.output import show
from hotdist.cli.parser import Commands, add_command
from hotdist.wording import counted


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "rename",
        _rename,
        summary="Give a model's nodes new names, without training it again.",
        usage="MODEL --label-map FILE --out MODEL",
        example="hotdist rename products.model --label-map names.csv --out renamed.model",
    )
    parser.add_argument("model", metavar="MODEL", help="a file that train or tune wrote")
    text = "a table of two columns: an old label and its new one"
    parser.add_argument("--label-map", required=True, metavar="FILE", help=text)
    add_output(parser, "MODEL")


def _rename(args: argparse.Namespace) -> None:
    from hotdist.io.outputs import require_free
    from hotdist.model.model import Model
    from hotdist.model.renaming import renamed
    from hotdist.storage import redact

    require_free(args.out, args.overwrite, [args.label_map], {})
    model, count = renamed(Model.load(args.model), args.label_map)
    model.save(args.out, args.overwrite)
    text = f"Renamed {counted(count, 'node')} and wrote {redact(args.out)}."
    show(args, {"renamed": count, "out": redact(args.out)}, text)
