"""The export files of one platform, as events. They are read together, so that they share their questions."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

import polars as pl

from stream_agg.errors import InputError
from stream_agg.events import Event
from stream_agg_adapters.files.columns import given, key
from stream_agg_adapters.files.free_text import why_not_labels
from stream_agg_adapters.files.log import FILE
from stream_agg_adapters.files.long import drop_repeated_headers, ids_clash, time_column, worker_of
from stream_agg_adapters.files.options import ReadOptions
from stream_agg_adapters.files.table import ROW, Table, listed
from stream_agg_adapters.files.times import seconds_of
from stream_agg_adapters.platforms.export import TIME, Export, Platform, Row
from stream_agg_adapters.platforms.responses import Response, events_of

Placed = tuple[int, int, Response]  # with its FILE and ROW

_REMARKS = re.compile(r"(comment|feedback|remark|note|suggestion|explanation|justification)s?$")
_COLUMN_DRESS = re.compile(r"^(answer\.|output:)|\.labels?$", re.IGNORECASE)
_FEW_REMARKS = 5


@dataclass
class _Rows:
    frame: pl.DataFrame

    def __iter__(self) -> Iterator[Row]:
        return self.frame.iter_rows(named=True)


def read_exports(
    platform: Platform, tables: dict[int, Table], options: ReadOptions, left_out: Counter[str]
) -> dict[int, pl.DataFrame]:
    """The events of each table, under the same keys."""
    name = ", ".join(table.name for table in tables.values())
    responses = list(_responses(platform, tables, name, options, left_out))
    _refuse_separate_servers(responses, tables)
    chosen: dict[str, list[list[str]]] = {}
    for _, _, response in responses:
        for question, labels in response.answers.items():
            chosen.setdefault(question, []).append(labels)
    questions = _questions(chosen, name, options, left_out)
    if not questions and (unread := next((r.unread for _, _, r in responses if r.unread), None)):
        raise InputError(f"{name}: no question has labels for answers; the first is an {unread[0]}")
    multi_select = {
        question: sorted({label for labels in chosen[question] for label in labels})
        for question in questions
        if any(len(labels) > 1 for labels in chosen[question])
    }
    events: list[Event] = []
    places: list[tuple[int, int]] = []
    for file, row, response in responses:
        answered = any(response.answers.values())
        response.answers = {q: labels for q, labels in response.answers.items() if q in questions}
        gold = {q: labels for q, labels in response.gold.items() if q in questions}
        response.gold = {q: labels for q, labels in gold.items() if len(labels) == 1 or q in multi_select}
        left_out["gold that accepts several labels"] += len(gold) - len(response.gold)
        made = events_of(response, multi_select)
        left_out["no answer"] += not (made or answered or response.unread)
        events += made
        places += [(file, row)] * len(made)
    frame = _with_gold_once(_frame(events, places), left_out)
    if len(questions) <= 1 and not multi_select:
        frame = frame.drop("project")  # so that `item,label` gold and truth apply to it
    if not (frame["op"] == "gold").any():
        frame = frame.drop("op")
    parts = {file: frame.filter(pl.col(FILE) == file) for file in tables}
    return {file: part.drop("id") if ids_clash(part) else part for file, part in parts.items()}


def _responses(
    platform: Platform, tables: dict[int, Table], name: str, options: ReadOptions, left_out: Counter[str]
) -> Iterator[Placed]:
    timed = [_timed(platform, table, options, left_out) for table in tables.values()]
    frame = pl.concat(
        (part.with_columns(pl.lit(file).alias(FILE)) for file, part in zip(tables, timed, strict=True)),
        how="diagonal",
    )
    whole = Table(name, frame.drop(TIME, FILE), str)
    if "annotations" in whole.columns and "annotation_id" in whole.columns:
        raise InputError(f"{name}: these are different kinds of export; give files of one kind")
    # Label Studio's JSON has the item's fields inside `data`, where only its translator can look.
    item = options.item if not options.item or "data" in whole.columns else given(whole, "item", options.item)
    worker = given(whole, "worker", options.worker) if options.worker else None
    asked = _asked(options)
    columns = [column for column in whole.columns if _plain_name(column) in asked]
    try:
        translate = platform.translator(Export(whole.columns, _Rows(frame), item, worker, columns))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    for row in _Rows(frame):
        table = tables[row[FILE]]
        try:
            results = list(translate(row))
        except InputError as error:
            raise table.error(row[ROW], str(error)) from None
        except (AttributeError, TypeError, ValueError):  # JSON from a cell, of any shape at all
            raise table.error(row[ROW], f"its JSON is not laid out as {platform.name} writes it") from None
        for result in results:
            if isinstance(result, str):
                left_out[result] += 1
                continue
            if result.unread:
                left_out.update(result.unread)
            if options.worker_per_file:
                result.worker, result.created = worker_of(table.name), ""
            if options.time is not None:
                result.time = row[TIME]
            yield row[FILE], row[ROW], result


def _timed(platform: Platform, table: Table, options: ReadOptions, left_out: Counter[str]) -> pl.DataFrame:
    marks = [column for column in platform.signatures[0] if column in table.columns]
    drop_repeated_headers(table, marks, left_out)
    if options.time is None:
        column = next((column for column in platform.times if column in table.columns), None)
    else:
        column = time_column(table, options, [])
    times = (
        seconds_of(table, column, options.date_order, platform.date_order)
        if column
        else pl.lit(None, pl.Float64)
    )
    return table.frame.with_columns(times.alias(TIME))


def _refuse_separate_servers(responses: list[Placed], tables: dict[int, Table]) -> None:
    """People who each run their own copy of a tool are all its user 1."""
    seen: dict[str, Placed] = {}
    for file, row, response in responses if len(tables) > 1 else ():
        if response.id and response.created:
            first_file, first_row, first = seen.setdefault(response.id, (file, row, response))
            if first_file != file and first.created != response.created:
                raise tables[file].error(
                    row,
                    f"annotation {response.id} is a different one at {tables[first_file].place(first_row)}, "
                    "so the files come from separate servers, whose task and user numbers do not match; "
                    "pass --worker-per-file, and name a field that identifies the item with --item",
                )


def _plain_name(name: str) -> str:
    """A question is the same whether or not it is written as its column is: `Answer.tone.label`."""
    return key(_COLUMN_DRESS.sub("", name.strip()))


def _asked(options: ReadOptions) -> set[str]:
    return set(map(_plain_name, options.label.split(","))) if options.label else set()


def _questions(
    chosen: dict[str, list[list[str]]], name: str, options: ReadOptions, left_out: Counter[str]
) -> set[str]:
    """The questions to read: those that --label names, or else all whose answers are labels."""
    asked = _asked(options)
    if asked == {"taskanswers"}:  # Mechanical Turk's column of all questions
        asked = set()
    if chosen and not asked <= set(map(_plain_name, chosen)):
        raise InputError(
            f"{name}: --label {options.label!r} is not one of its questions: {listed(list(chosen))}"
        )
    questions, refusals = set(), []
    for question, answers in chosen.items():
        labels = pl.Series([label for labels in answers for label in labels], dtype=pl.String)
        if asked and _plain_name(question) not in asked:
            left_out["answer to a question that --label does not name"] += sum(map(bool, answers))
        elif not options.labels and (cause := why_not_labels(labels, 20 if asked else _FEW_REMARKS)):
            refusals.append(f"{name}: the question {question!r} is {cause}")
            left_out[f"answer to {question!r}, which is free text"] += sum(map(bool, answers))
        elif not asked and len(chosen) > 1 and _REMARKS.search(key(question)):
            left_out[f"remark in {question!r} (--label reads it)"] += sum(map(bool, answers))
        elif len(labels):
            questions.add(question)
    if refusals and (asked or not questions):
        raise InputError(refusals[0])
    return questions


def _frame(events: list[Event], places: list[tuple[int, int]]) -> pl.DataFrame:
    texts = ("op", "project", "item", "worker", "label", "id")
    frame = pl.DataFrame(
        [pl.Series(field, list(map(attrgetter(field), events)), pl.String) for field in texts]
        + [
            pl.Series("time", [event.time for event in events], pl.Float64),
            pl.Series(FILE, [file for file, _ in places], pl.UInt32),
            pl.Series(ROW, [row for _, row in places], pl.UInt32),
        ]
    )
    return frame.with_columns(pl.col("worker", "id").replace("", None))


def _with_gold_once(frame: pl.DataFrame, left_out: Counter[str]) -> pl.DataFrame:
    """Every answer to a control task repeats its gold. Where experts disagree, nothing is known."""
    is_gold, subject = pl.col("op") == "gold", ("op", "project", "item")
    if not frame.select(is_gold.any()).item():
        return frame
    frame = frame.filter(~is_gold | pl.struct(*subject, "label").is_first_distinct())
    agreed = frame.filter(~is_gold | pl.struct(subject).is_unique())
    left_out["gold that other gold contradicts"] += len(frame) - len(agreed)
    return agreed
