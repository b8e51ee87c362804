"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

_METHODS = (
    "adaptive (the default), md, hp, elice, em, slme, glad, iter, or a .py file. "
    "Options: em:max_iter=20,tol=0."
)

Method = Annotated[str | None, Option("--method", metavar="NAME", help=_METHODS)]
Methods = Annotated[list[str] | None, Option("--method", metavar="NAME", help=f"Repeatable. {_METHODS}")]
Gold = Annotated[
    Path | None, Option("--gold", metavar="FILE", help="Known labels, with the columns item,label.")
]
Labels = Annotated[
    str | None,
    Option("--labels", metavar="A,B", help="The only labels allowed. They match in any letter case."),
]
Repeats = Annotated[
    str | None,
    Option(
        "--repeats",
        metavar="last|first|all",
        help="Which of a worker's answers on one item count. Default: last.",
    ),
]
DoneAt = Annotated[
    list[str] | None,
    Option(
        "--done-at",
        metavar="P|LABEL=P",
        help="The confidence at which an item with two answers or more is done. Repeatable. Default: 0.95.",
    ),
]
MaxAnswers = Annotated[
    int | None, Option("--max-answers", metavar="N", help="An item that is not done by then is unresolved.")
]
Scheduler = Annotated[
    str | None,
    Option("--scheduler", metavar="ADDRESS", help="Fit on this Dask cluster. Needs the extra [cluster]."),
]
Out = Annotated[
    Path | None,
    Option(
        "--out",
        metavar="FILE",
        help="Write .csv, .tsv, .jsonl, .json, .parquet or .xlsx, not standard output.",
    ),
]

Project = Annotated[
    str | None,
    Option(
        "--project", metavar="NAME", help="The project of rows that name none; of several, the one to use."
    ),
]
Item = Annotated[str | None, Option("--item", metavar="COLUMN", help="The column of items.")]
Worker = Annotated[str | None, Option("--worker", metavar="COLUMN", help="The column of workers.")]
Label = Annotated[str | None, Option("--label", metavar="COLUMN", help="The column of answers.")]
Time = Annotated[
    str | None, Option("--time", metavar="COLUMN", help="The column of times, or none to read no times.")
]
Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="NAME",
        help="csv, tsv, jsonl, json, parquet or xlsx; or a layout: long, wide, label-studio, zooniverse, "
        "mturk, toloka or appen. Default: recognised from the file.",
    ),
]
DateOrder = Annotated[
    str | None, Option("--date-order", metavar="dmy|mdy", help="How to read dates such as 01/02/2024.")
]
Sheet = Annotated[str | None, Option("--sheet", metavar="NAME", help="The sheet of a workbook.")]
WorkerPerFile = Annotated[
    bool, Option("--worker-per-file", help="Each file holds one worker's answers, and is named after them.")
]

Connect = Annotated[
    str,
    Option(
        "--connect",
        metavar="ADDRESS",
        envvar="STREAM_AGG_CONNECT",
        help="The server: HOST:PORT, tls://HOST:PORT or a Unix socket's path.",
    ),
]
TokenFile = Annotated[
    Path | None,
    Option("--token-file", metavar="FILE", help="The server's token, if not in STREAM_AGG_TOKEN."),
]
TlsCa = Annotated[
    Path | None,
    Option("--tls-ca", metavar="FILE", help="Use TLS, and trust this certificate for the server."),
]
