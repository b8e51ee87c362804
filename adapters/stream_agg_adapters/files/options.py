"""What a user can say about a file."""

from collections.abc import Sequence
from dataclasses import dataclass

from stream_agg.errors import InputError

CONTAINERS = ("csv", "tsv", "jsonl", "json", "parquet", "xlsx")
LAYOUTS = ("long", "wide", "label-studio", "zooniverse", "mturk", "toloka", "appen")
_ALSO_CALLED = {"labelstudio": "label-studio", "crowdflower": "appen", "ndjson": "jsonl", "excel": "xlsx"}


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line option of the same name. None means: work it out from the file."""

    item: str | None = None
    worker: str | None = None
    label: str | None = None  # a column, or one question of a platform's export
    time: str | None = None  # "none" reads no times
    format: str | None = None  # one of CONTAINERS or LAYOUTS
    project: str | None = None
    labels: Sequence[str] | None = None
    date_order: str | None = None  # "dmy" or "mdy", for dates such as 01/02/2024
    sheet: str | None = None
    worker_per_file: bool = False  # each file holds one worker's answers, and is named after them

    def __post_init__(self) -> None:
        if self.format is not None:
            name = self.format.strip().lower().replace("_", "-")
            name = _ALSO_CALLED.get(name, name)
            if name not in CONTAINERS + LAYOUTS:
                raise InputError(f"--format {self.format!r} is not one of {', '.join(CONTAINERS + LAYOUTS)}")
            object.__setattr__(self, "format", name)
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"--date-order {self.date_order!r} is neither dmy nor mdy")
