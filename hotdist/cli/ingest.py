"""`hotdist ingest`."""

import argparse

from hotdist.cli.options import Commands, add_command, add_output, add_settings, given, open_cluster
from hotdist.cli.output import show
from hotdist.dataset.description import describe_dataset
from hotdist.settings.files import FileSettings
from hotdist.settings.ingest import BatchSettings, IngestSettings, SplitSettings
from hotdist.settings.text import FeatureSettings


def register(commands: Commands) -> None:
    parser = add_command(commands, "ingest", "Turn files into a dataset of Parquet shards.", run)
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="a file, folder, archive or glob; path or URL"
    )
    add_output(parser, "DATASET")
    parser.add_argument(
        "--reuse", metavar="DATASET", help="do not parse again the files that this dataset kept"
    )
    shown = {*BatchSettings.model_fields, *FeatureSettings.model_fields}
    add_settings(parser, IngestSettings, "dataset", skip=shown)
    add_settings(parser, FileSettings, "files")
    add_settings(
        parser,
        BatchSettings,
        "labels",
        skip={*FileSettings.model_fields, *SplitSettings.model_fields},
    )
    add_settings(parser, FeatureSettings, "features")
    add_settings(parser, SplitSettings, "split")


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
