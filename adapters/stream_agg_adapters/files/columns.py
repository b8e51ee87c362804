"""Which row is the header, and which column holds what."""

import re
from collections.abc import Iterable, Sequence

from stream_agg.errors import InputError
from stream_agg_adapters.files.options import ReadOptions
from stream_agg_adapters.files.table import Table, listed


def _with_ids(names: str) -> set[str]:
    return {name + suffix for name in names.split() for suffix in ("", "id", "name")}


TRUTH = {"truth", "gold", "gt", "groundtruth", "truelabel", "goldlabel", "correctanswer"}

# For each role, tiers of usual names. A name in an earlier tier wins; two in one tier are a question to ask.
USUAL: dict[str, list[set[str]]] = {
    "item": [
        {"item", "itemid"},
        _with_ids("task unit object example instance sample image document doc hit subject record"),
        _with_ids("item question file sentence tweet comment") | {"id", "text", "url", "imageurl"},
    ],
    "worker": [
        {"worker", "workerid"},
        _with_ids("worker annotator rater labeler labeller coder judge performer contributor assessor"),
        _with_ids("user reviewer observer participant volunteer voter respondent turker") | {"completedby"},
    ],
    "label": [
        {"label"},
        {"answer", "response", "annotation", "judgment", "judgement", "vote", "rating", "choice"},
        {"labels", "class", "category", "value", "output", "tag", "grade", "score", "decision"},
    ],
    "time": [
        {"time", "timestamp"},
        {"submittedat", "submittime", "submitted", "answeredat", "finishtime", "datetime", "ts"},
        {"createdat", "created", "date"},
    ],
}
USUAL["truth"] = [TRUTH, *USUAL["label"]]

_KNOWN = {name for tiers in USUAL.values() for tier in tiers for name in tier} | {
    *("op", "project", "assignmenttaskid", "assignmentworkerid", "assignmentstatus", "classificationid")
}


def key(name: str) -> str:
    """A name without case, spaces or punctuation: `Worker ID` and `worker_id` are the same."""
    return re.sub(r"[\W_]+", "", name.casefold())


def as_in_header(column: str, columns: Sequence[str]) -> str:
    """A column's name without the number that tells it from an earlier one of the same name."""
    stem = re.sub(r" \(\d+\)$", "", column)
    return stem if stem == column or stem in columns else column


def named(columns: Sequence[str], keys: Iterable[str]) -> list[str]:
    wanted = set(keys)
    return [column for column in columns if key(as_in_header(column, columns)) in wanted]


def given(table: Table, role: str, name: str) -> str:
    """The column that an option names."""
    matches = [name] if name in table.columns else named(table.columns, [key(name)])
    if len(matches) != 1:
        raise InputError(
            f"{table.name}: --{role} {name!r} is not one of its columns: {listed(table.columns)}"
        )
    return matches[0]


def usual(table: Table, role: str, free: Sequence[str]) -> str | None:
    """The one column among `free` that has a usual name for this role."""
    for tier in USUAL[role]:
        matches = named(free, tier)
        # `task` and `task_id` are one thing, and the id is the safer of the two.
        stems = {key(match).removesuffix("id") for match in matches if key(match).endswith("id")}
        matches = [match for match in matches if key(match).removesuffix("name") not in stems - {""}]
        if len(matches) == 1:
            return matches[0]
        if matches:
            flag = "label" if role == "truth" else role
            raise InputError(f"{table.name}: the {role} could be {listed(matches)}; choose with --{flag}")
    return None


def find_header(rows: Sequence[Sequence[str | None]], options: ReadOptions) -> tuple[int, tuple[int, int]]:
    """The header's position among a file's first rows, and a score to compare with other readings of them."""
    known = _KNOWN | {key(name) for name in (options.item, options.worker, options.label) if name}
    cells = [[cell for cell in row if cell and cell.strip()] for row in rows]
    widths = sorted(len(row) for row in cells if row)
    if not widths:
        return 0, (0, 0)
    names = [len(known.intersection(map(key, row))) for row in cells]
    # A title is narrower than the table. One cell is spared for the blank corner of a matrix.
    least = min(max(2, widths[len(widths) // 2]), max(2, widths[-1] - 1), widths[-1])
    first = next((position for position, row in enumerate(cells) if len(row) >= least), 0)
    # Usual names say more than width, but only near the top: further down they are somebody's answers.
    near = [position for position, row in enumerate(cells) if row and position >= first][:3]
    rivals = [p for p in near if not names[first] or names[p] > 2 or len(cells[p]) > len(cells[first])]
    best = max([*range(first + 1), *rivals], key=lambda position: (names[position], len(cells[position])))
    if names[best] < 2:
        best = next((p for p in near if names[p] and len(cells[p]) > len(cells[first])), first)
    return best, (names[best], min(len(cells[best]), widths[len(widths) // 2]))
