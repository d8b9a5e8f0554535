"""The `somatlas` command. This file holds only its options, so that --help answers at once."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer
from typer import Argument, Option

from somatlas.cli.console import silence, tidy_termination

app = typer.Typer(
    help="Self-organizing maps of tables.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

TableFile = Annotated[
    Path, Argument(help="CSV or TSV (also .gz), xlsx, ods, Parquet, .npy, SOM_PAK or ESOM.")
]
Force = Annotated[bool, Option("--force", help="Overwrite earlier results.")]
Separator = Annotated[
    str | None, Option(metavar="CHAR", help="Between cells, or 'tab'. Default: found.")
]
Decimal = Annotated[
    str | None,
    Option(metavar="CHAR", help="The decimal mark, . or , where a column leaves it open."),
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether a row names the columns. Default: found."),
]
SheetName = Annotated[list[str] | None, Option(metavar="NAME", help="Which sheet of a workbook.")]
Missing = Annotated[
    list[str] | None,
    Option(
        metavar="TEXT", help="Means no value, such as 'Bad Input' or -9999. Repeat for several."
    ),
]
KeepValues = Annotated[
    list[float] | None, Option(metavar="NUMBER", help="Is a value, though it looks like a code.")
]
SkipRows = Annotated[
    list[str] | None, Option(metavar="ROWS", help="Leave out the rows of these numbers: 2,40-45.")
]
SkipFooter = Annotated[int, Option(metavar="N", min=0, help="Leave out the last N rows.")]
KeepRows = Annotated[
    list[str] | None, Option(metavar="ROWS", help="Keep these rows, whatever they look like.")
]
Encoding = Annotated[str | None, Option(metavar="NAME", help="Such as cp1250. Default: found.")]
# These are read as lists only to refuse a second value, which would silently replace the first.
_ONLY_ONE = {
    "where": "Join them with AND or OR.",
    "lags": "Part them with commas, as in 0,2,4.",
    "sheet": "Choose one, or join the sheets first.",
}
_ONE_TARGET = {"target": "Train a sensor for each."}


def _columns(text: str) -> Any:
    return Option(metavar="COL", help=f"{text} Repeat for several.")


Folder = Annotated[Path, Option(metavar="DIR", help="The folder for the results.")]
Ignore = Annotated[list[str] | None, _columns("Leave this column out.")]
Use = Annotated[list[str] | None, _columns("Bring back a text, id, year or date column.")]
Format = Annotated[str, Option(help="Of the figures: png, svg or pdf.")]
Lags = Annotated[
    list[str] | None,
    Option(metavar="ROWS", help="Also show the model the inputs so many rows earlier: 0,2,4."),
]
Time = Annotated[
    str | None, Option(metavar="COL", help="The time of each row. Default: the column of dates.")
]


@app.command()
def fit(
    table: TableFile,
    out: Folder,
    target: Annotated[list[str] | None, _columns("Show it on the map, without shaping it.")] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="SQL", help='Which rows shape the map, such as "TEY > 50". All are placed.'),
    ] = None,
    time: Time = None,
    ignore: Ignore = None,
    use: Use = None,
    clusters: Annotated[
        int | None, Option(min=1, max=1000, help="How many. Default: found.")
    ] = None,
    method: Annotated[
        str, Option(help="Of clustering: auto, kmeans, gmm, hdbscan, ward or average.")
    ] = "auto",
    shape: Annotated[str, Option(metavar="ROWSxCOLS", help="Such as 20x15.")] = "auto",
    topology: Annotated[str, Option(help="hexagonal or rectangular.")] = "hexagonal",
    torus: Annotated[bool, Option("--torus", help="Join opposite edges.")] = False,
    metric: Annotated[
        str,
        Option(
            help="euclidean, manhattan, chebyshev, cosine, correlation, "
            "braycurtis, tanimoto or dtw."
        ),
    ] = "euclidean",
    scale: Annotated[
        str | None,
        Option(
            help="standard, minmax, robust or none. Default: standard, but none for correlation, "
            "braycurtis, tanimoto and dtw."
        ),
    ] = None,
    log: Annotated[
        list[str] | None,
        Option(
            metavar="COL",
            help="Match this column by its logarithms; or none. Default: auto, the skewed ones.",
        ),
    ] = None,
    sigma_final: Annotated[
        float | None, Option(help="Below 1 fits closer, above 1 smoother.")
    ] = None,
    format: Format = "png",
    missing: Missing = None,
    keep_values: KeepValues = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = 0,
    keep_rows: KeepRows = None,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: SheetName = None,
    force: Force = False,
) -> None:
    """Map a table: write the model, its rows' clusters, figures and an explorer."""
    _run("fit", locals())


@app.command()
def sensor(
    table: TableFile,
    out: Folder,
    target: Annotated[
        list[str], Option(metavar="COL", help="What to predict. It may be empty in most rows.")
    ],
    lags: Lags = None,
    time: Time = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="SQL", help='Which rows to learn from, such as "TEY > 50".'),
    ] = None,
    ignore: Ignore = None,
    use: Use = None,
    format: Format = "png",
    missing: Missing = None,
    keep_values: KeepValues = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = 0,
    keep_rows: KeepRows = None,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: SheetName = None,
    force: Force = False,
) -> None:
    """Train a soft sensor, and test it forward in time."""
    _run("sensor", locals(), "plant")


@app.command()
def monitor(
    table: TableFile,
    out: Folder,
    false_alarms: Annotated[
        float, Option(metavar="SHARE", help="The share of normal rows that may raise an alarm.")
    ] = 0.01,
    lags: Lags = None,
    time: Time = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="SQL", help='Which rows are normal, such as "TEY > 50".'),
    ] = None,
    ignore: Ignore = None,
    use: Use = None,
    format: Format = "png",
    missing: Missing = None,
    keep_values: KeepValues = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = 0,
    keep_rows: KeepRows = None,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: SheetName = None,
    force: Force = False,
) -> None:
    """Train a fault detector on normal rows, and test it forward in time."""
    _run("monitor", locals(), "plant")


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A saved model, or the folder that holds model.som.")],
    table: TableFile,
    out: Annotated[Path | None, Option(metavar="FILE", help="Default: standard output.")] = None,
    missing: Missing = None,
    keep_values: KeepValues = None,
    skip_rows: SkipRows = None,
    skip_footer: SkipFooter = 0,
    keep_rows: KeepRows = None,
    encoding: Encoding = None,
    separator: Separator = None,
    decimal: Decimal = None,
    header: Header = None,
    sheet: SheetName = None,
    force: Force = False,
) -> None:
    """Place new rows on a map, and write them as CSV with the model's answers."""
    _run("predict", locals(), "predict")


@app.command()
def demo(
    out: Folder = Path("somatlas-demo"),
    force: Force = False,
) -> None:
    """Map scikit-learn's handwritten digits."""
    _run("demo", locals())


def _run(command: str, options: dict[str, Any], module: str = "commands") -> None:
    rules = (_ONLY_ONE | (_ONE_TARGET if command == "sensor" else {})).items()
    with _plain_errors(), tidy_termination():
        single = {name: _only(name, options[name], how) for name, how in rules if name in options}
        getattr(_imported(f"somatlas.cli.{module}"), command)(**options | single)


def _imported(module: str) -> ModuleType:
    """Import, and never search the libraries' many objects for garbage, which takes a second."""
    if module in sys.modules or not gc.isenabled():
        return import_module(module)
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def _only(option: str, values: list[str] | None, advice: str) -> str | None:
    if values and len(set(values)) > 1:
        given = " and ".join(map(repr, values))
        raise ValueError(f"There can be only one --{option}, got {given}. {advice}")
    return values[0] if values else None


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader, such as head, has seen enough
        silence(sys.stdout)
    except Exception as error:
        expected = isinstance(error, ValueError | OSError | MemoryError)
        cause = " ".join(str(error).split()) or type(error).__name__
        typer.echo(
            f"Error: {cause}" if expected else f"Error ({type(error).__name__}): {cause}", err=True
        )
        raise typer.Exit(1) from error
