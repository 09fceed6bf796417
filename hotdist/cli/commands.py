"""Every command, with its example and its flags."""

from hotdist import __version__
from hotdist.cli.parser import Parser
from hotdist.settings.catalog import CatalogSettings, ReproduceSettings
from hotdist.settings.cluster import ClusterSettings
from hotdist.settings.ingest import LABEL_OPTIONS, BatchSettings, IngestSettings
from hotdist.settings.prediction import (
    AuditSettings,
    CalibrateSettings,
    ExplainSettings,
    InspectSettings,
    PredictSettings,
    ReportSettings,
    SearchSettings,
)
from hotdist.settings.training import TrainSettings, TuneSettings

_MODEL = "a file that train or tune wrote"
_RUN = "a run's id or its last characters, 'latest' or 'current'"


def build_parser() -> Parser:
    hotdist = Parser(
        prog="hotdist",
        description="Train classifiers whose labels form a tree.",
        epilog="`hotdist COMMAND --help` describes a command.",
        example="train products.csv --out products.model",
    )
    hotdist.add_argument("--version", action="version", version=f"hotdist {__version__}")
    hotdist.commands = hotdist.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add_training(hotdist)
    _add_answering(hotdist)
    _add_model_commands(hotdist)
    _add_pipelines(hotdist)
    _add_catalog(hotdist)
    summary = "Compile every kernel now, so that no later command has to."
    hotdist.add_command("compile", summary, "--json", module="compile")
    return hotdist


def _add_training(hotdist: Parser) -> None:
    def add(usage: str, summary: str, example: str) -> Parser:
        parser = hotdist.add_command(usage, summary, example, module="training")
        text = "a file, folder, archive or glob, or a dataset; path or URL"
        parser.add_argument("sources", nargs="+", metavar="SOURCE", help=text)
        parser.add_settings(ClusterSettings, "cluster")
        return parser

    parser = add(
        "ingest SOURCE... --out DATASET",
        "Turn files into a dataset of Parquet shards.",
        example="exports/ --label-column category --out products.data",
    )
    parser.add_reading(IngestSettings)
    text = "do not parse again the files that this dataset kept"
    parser.add_flag("dataset", "--reuse", metavar="DATASET", help=text)

    parser = add(
        "train SOURCE... --out MODEL",
        "Train a model, with bounds on the optimum.",
        example="products.csv --label-column category --out products.model",
    )
    parser.add_reading(IngestSettings, skip=["keep_parsed"])
    parser.add_settings(TrainSettings, "training")
    parser.add_flag("training", "--resume", action="store_true", help="go on from the checkpoint")
    parser.add_flag("training", "--warm-start", metavar="MODEL", help="start from an earlier model")

    parser = add(
        "tune SOURCE... --out MODEL",
        "Choose the method, C and features on held-out rows, then train.",
        example="products.csv --budget-seconds 600 --out products.model",
    )
    parser.add_reading(IngestSettings, skip=["keep_parsed"])
    parser.add_settings(TuneSettings, "training")
    parser.add_flag("training", "--resume", action="store_true", help="go on with a stopped search")

    parser = add(
        "audit SOURCE... --out FILE",
        "Rank rows by how likely their label is wrong.",
        example="products.csv --out suspects.csv",
    )
    parser.add_reading(IngestSettings, skip=["keep_parsed"])
    parser.add_settings(AuditSettings, "audit")


def _add_answering(hotdist: Parser) -> None:
    def add(usage: str, summary: str, example: str, labelled: bool = True) -> Parser:
        parser = hotdist.add_command(usage, summary, example, module="answering")
        parser.add_argument("model", metavar="MODEL", help=_MODEL)
        text = "a dataset, or raw files, read as in training unless flags say otherwise"
        # With nargs="*", argparse would refuse a SOURCE that comes after a flag.
        sources = parser.add_argument("sources", metavar="SOURCE", nargs="+", default=[], help=text)
        sources.required = "[SOURCE" not in usage
        if not labelled:
            text = "a text, in place of SOURCE; may be repeated"
            parser.add_flag("data", "--text", action="append", metavar="TEXT", help=text)
        parser.add_reading(BatchSettings, skip=() if labelled else LABEL_OPTIONS)
        parser.add_settings(ClusterSettings, "cluster")
        return parser

    add(
        "predict MODEL [SOURCE... --out FILE | --text TEXT]",
        "Predict a path for each row or text.",
        example="products.model new.csv --out answers.csv",
        labelled=False,
    ).add_settings(PredictSettings, "answers")
    add(
        "explain MODEL [SOURCE... | --text TEXT]",
        "Show the features behind a row's path, or each node's strongest ones.",
        example="products.model --text 'blue enamel kettle'",
        labelled=False,
    ).add_settings(ExplainSettings, "answers")
    add(
        "evaluate MODEL SOURCE...",
        "Score a model on labelled rows.",
        example="products.model test.csv",
    ).add_settings(SearchSettings, "answers")
    add(
        "calibrate MODEL SOURCE... --out MODEL",
        "Fit a model's probabilities on labelled rows that it was not trained on.",
        example="products.model validation.csv --out calibrated.model",
    ).add_settings(CalibrateSettings, "answers")
    add(
        "report MODEL [SOURCE...] --out FILE",
        "Write one HTML page on a model and its errors on labelled rows.",
        example="products.model test.csv --out report.html",
    ).add_settings(ReportSettings, "answers")


def _add_model_commands(hotdist: Parser) -> None:
    summary = "Describe a dataset or a model, and draw its tree."
    parser = hotdist.add_command("inspect DATASET|MODEL", summary, "products.model", "inspect")
    parser.add_argument("path", metavar="DATASET|MODEL", help="path or URL")
    parser.add_settings(InspectSettings, "output")

    parser = hotdist.add_command(
        "rename MODEL --label-map FILE --out MODEL",
        "Give a model's nodes new names, without training it again.",
        example="products.model --label-map names.csv --out renamed.model",
        module="answering",
    )
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    text = "a table of two columns: an old label and its new one"
    parser.add_argument("--label-map", required=True, metavar="FILE", help=text)


def _add_pipelines(hotdist: Parser) -> None:
    summary = "Run a pipeline: ingest, train, gate and predict."
    parser = hotdist.add_command("run PIPELINE", summary, "quickstart", module="runs")
    parser.epilog = "Exit codes: 0 success, 3 the gate refused the model, any other a failure."
    text = "a pipeline file, or one that ships, such as quickstart"
    parser.add_argument("pipeline", metavar="PIPELINE", help=text)
    _add_assignments(parser, "change a key of the pipeline, such as train.C=10")
    parser.add_argument("--date", help="YYYY-MM-DD, for ${date} (default: today in UTC)")
    parser.add_argument("--dry-run", action="store_true", help="show the plan and do nothing")
    parser.add_argument(
        "--accept-change",
        action="store_true",
        help="the data has changed on purpose: promote whatever the comparison with the current "
        "model shows, and record that",
    )
    parser.add_settings(CatalogSettings, "catalog")
    parser.add_settings(ClusterSettings, "cluster")

    summary = "List, compare, roll back and prune a pipeline's runs."
    runs = hotdist.add_actions("runs", summary, example="nightly.yaml")

    def add(usage: str, summary: str, example: str = "nightly.yaml") -> Parser:
        parser = runs.add_command(usage, summary, example, module="runs")
        count = "?" if "[PIPELINE]" in usage else None
        text = "a pipeline as `hotdist run` takes it, or its output folder"
        parser.add_argument("pipeline", nargs=count, metavar="PIPELINE", help=text)
        _add_assignments(parser, "as given to `hotdist run`, if it changed `name` or `output`")
        return parser

    parser = add("list [PIPELINE]", "List the runs, newest first.")
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="(default: 50)")
    parser = add("show [PIPELINE] [RUN]", "Show one run.")
    parser.add_argument("id", nargs="?", metavar="RUN", help=f"{_RUN} (default: latest)")
    parser = add("compare [PIPELINE] [RUN...]", "Show runs and their differences side by side.")
    text = f"{_RUN} (default: the last two that trained)"
    parser.add_argument("ids", nargs="*", metavar="RUN", help=text)
    parser = add("rollback PIPELINE", "Make the model before the current one current again.")
    parser.add_argument("--to", metavar="RUN", help="another run that once promoted its model")
    summary = "Remove old runs, but never the current model."
    parser = add("prune PIPELINE --keep N", summary, example="nightly.yaml --keep 30")
    parser.add_argument("--keep", type=int, required=True, metavar="N", help="newest runs to keep")
    parser.add_argument("--dry-run", action="store_true", help="only say what would go")


def _add_catalog(hotdist: Parser) -> None:
    summary = "List, show, fetch and verify named corpora."
    catalog = hotdist.add_actions("catalog", summary, example="fetch 20news")
    parser = catalog.add_command("list", "List the entries.", "--json", module="catalog")
    parser.add_settings(CatalogSettings, "catalog", skip=["mirror"])

    def add(name: str, summary: str) -> Parser:
        parser = catalog.add_command(f"{name} ENTRY", summary, "20news", module="catalog")
        parser.add_argument("entry", metavar="ENTRY", help="as `hotdist catalog` lists it")
        _add_assignments(parser, "a parameter of a generated entry, such as rows=1000000")
        parser.add_settings(CatalogSettings, "catalog", skip=[] if name == "fetch" else ["mirror"])
        return parser

    add("show", "Show an entry's files, settings, terms and citation.")
    parser = add("fetch", "Download an entry's files, check them and keep them.")
    text = "from now on use this copy for one of the entry's files, whatever its checksum"
    parser.add_argument("--stand-in", action="append", default=[], metavar="FILE=PATH", help=text)
    parser.add_argument("--refresh", action="store_true", help="fetch again; ends any stand-in")
    add("verify", "Check the kept files against their checksums.")

    summary = "Run the experiment of the orthogonal transfer paper."
    parser = hotdist.add_command("reproduce", summary, "--task 20news", module="training")
    parser.add_settings(ReproduceSettings, "training")
    parser.add_settings(ClusterSettings, "cluster")


def _add_assignments(parser: Parser, text: str) -> None:
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help=text)
