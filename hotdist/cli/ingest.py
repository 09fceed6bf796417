"""`hotdist ingest`."""

import argparse

from hotdist.cli.options import add_cluster, add_output, add_reading, given, open_cluster
from hotdist.cli.output import show
from hotdist.cli.parser import Commands, add_command
from hotdist.dataset.description import describe_dataset
from hotdist.settings.ingest import IngestSettings


def register(commands: Commands) -> None:
    parser = add_command(
        commands,
        "ingest",
        run,
        summary="Turn files into a dataset of Parquet shards.",
        usage="SOURCE... --out DATASET",
        example="hotdist ingest exports/ --label-column category --out products.data",
    )
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="a file, folder, archive or glob; path or URL"
    )
    add_reading(parser, IngestSettings)
    add_cluster(parser)
    add_output(parser, "DATASET")
    reuse = parser.add_argument(
        "--reuse", metavar="DATASET", help="do not parse again the files that this dataset kept"
    )
    parser.rare_flags.append(reuse)


def run(args: argparse.Namespace) -> None:
    options = given(args, IngestSettings)
    from hotdist.dataset.ingestion import ingest

    with open_cluster(args) as cluster:
        dataset = ingest(
            args.sources,
            args.out,
            cluster=cluster,
            overwrite=args.overwrite,
            reuse=args.reuse,
            **options,
        )
    summary = dataset.summary()
    show(args, summary, describe_dataset(summary))
