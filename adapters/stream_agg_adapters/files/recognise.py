"""Which platform wrote a table."""

import re

from stream_agg.errors import InputError
from stream_agg_adapters.files.options import LAYOUTS, ReadOptions
from stream_agg_adapters.files.table import Table, listed
from stream_agg_adapters.platforms import appen, label_studio, mturk, toloka, zooniverse
from stream_agg_adapters.platforms.export import Platform

PLATFORMS: list[Platform] = [module.PLATFORM for module in (label_studio, zooniverse, mturk, toloka, appen)]


def platform_of(table: Table, options: ReadOptions) -> Platform | None:
    """The table's platform, if any. Its columns are then renamed to the platform's own spelling."""
    asked = options.format if options.format in LAYOUTS else None
    for platform in PLATFORMS:
        if asked not in (None, platform.name):
            continue
        names = _respelled(table.columns, platform)
        if any(all(_has(names, name) for name in signature) for signature in platform.signatures):
            renames = dict(zip(table.columns, names, strict=True))
            table.frame = table.frame.rename(renames)
            return platform
        if asked:
            needed = " or ".join(f"({', '.join(signature)})" for signature in platform.signatures)
            raise InputError(
                f"{table.name}: --format {asked} needs {needed}, but it has {listed(table.columns)}"
            )
    return None


def _has(columns: list[str], name: str) -> bool:
    return any(column.startswith(name[:-1]) for column in columns) if name.endswith("*") else name in columns


def _loose(name: str) -> str:
    """A leading underscore stays: Appen's `_id` and a task's `id` are different columns."""
    return re.sub(r"(?<=.)[\s_-]", "", name.lower())


def _respelled(columns: list[str], platform: Platform) -> list[str]:
    known = [*platform.columns, *platform.times, *(name for names in platform.signatures for name in names)]
    spellings = {_loose(name): name for name in known}
    prefixes = [name[:-1] for name in known if name.endswith("*")]
    names = list(columns)
    for position, column in enumerate(columns):
        prefixed = (p + column[len(p) :] for p in prefixes if column.lower().startswith(p.lower()))
        name = spellings.get(_loose(column)) or next(prefixed, column)
        if name not in names:
            names[position] = name
    return names
