"""Live feeds, from `--source` and `[[source]]`. A feed's libraries are imported only if it is used."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from stream_agg.errors import InputError
from stream_agg.events import text
from stream_agg.sources import Source
from stream_agg_adapters.feeds.broker import url_options, warn_of_password_in

T = TypeVar("T")
Table = dict[str, Any]

_BY_SCHEME = {"mqtt": "mqtt", "mqtts": "mqtt", "http": "label-studio", "https": "label-studio"}
_BY_NAME = ("zooniverse", "argilla", "webhook")


def make_sources(written: Sequence[str | Mapping[str, Any]], folder: Path | None = None) -> list[Source]:
    """`folder` is the config file's, from which its paths start. With none, these are from a command line."""
    tables, sources = [], []
    number = 0
    try:
        for number, entry in enumerate(written, 1):  # noqa: B007
            tables.append(_table(entry, folder))
        for number, table in enumerate(tables, 1):  # noqa: B007
            sources += _sources(table, tables)
    except (InputError, msgspec.ValidationError) as error:  # by number, since a URL may hold a password
        raise InputError(f"source {number}: {str(error).replace('$.', '')}") from None
    taken: set[str] = set()
    for name in (name for source in sources for name in (source.name, *source.webhooks())):
        if name in taken:
            raise InputError(f"two sources are both {name}")
        taken.add(name)
    return sources


def _table(entry: str | Mapping[str, Any], folder: Path | None) -> Table:
    if isinstance(entry, str):
        entry = {"url": entry} if "://" in entry else {"type": entry.strip().lower()}
    table = {key.replace("-", "_"): value for key, value in entry.items()}
    kind = _BY_SCHEME.get(str(table.get("url")).strip().partition("://")[0].lower())
    if table.setdefault("type", kind) not in ([kind] if kind else _BY_NAME):
        raise InputError(
            "a source is mqtt://HOST:PORT/TOPIC, mqtts://..., the URL of a Label Studio project, "
            f"or one of the types {', '.join(_BY_NAME)}"
        )
    if kind == "mqtt":
        if folder is None:
            warn_of_password_in(str(table["url"]))
        table = url_options(str(table["url"])) | table
    for key, value in table.items():
        if folder and key.endswith("_file") and isinstance(value, str):
            table[key] = str(folder / Path(value).expanduser())
    return table


def _sources(table: Table, tables: Sequence[Table]) -> list[Source]:
    alike = [other for other in tables if other["type"] == table["type"]]
    match table["type"]:
        case "mqtt":
            from stream_agg_adapters.feeds.mqtt import MqttNotices, MqttOptions, MqttSource

            options = _options(table, MqttOptions)
            answers = MqttSource(options, {str(other["notices"]) for other in alike if "notices" in other})
            return [answers] if options.notices is None else [answers, MqttNotices(options, options.notices)]
        case "label-studio":
            from stream_agg_adapters.feeds.label_studio import LabelStudioOptions, LabelStudioSource

            return [LabelStudioSource(_options(table, LabelStudioOptions), is_alone=len(alike) == 1)]
        case "zooniverse":
            from stream_agg_adapters.feeds.zooniverse import ZooniverseOptions, ZooniverseSource

            return [ZooniverseSource(_options(table, ZooniverseOptions))]
        case "argilla":
            from stream_agg_adapters.feeds.argilla import ArgillaOptions, ArgillaSource

            return [ArgillaSource(_options(table, ArgillaOptions))]
        case _:
            from stream_agg_adapters.feeds.webhook import WebhookOptions, WebhookSource

            return [WebhookSource(_options(table, WebhookOptions))]


def _options(table: Table, kind: type[T]) -> T:
    table = table | {key: text(table[key], key) for key in ("project", "version") if key in table}
    return msgspec.convert({key: value for key, value in table.items() if key != "type"}, kind)
