"""The file of `serve --config`. Its keys are the options' names."""

from pathlib import Path
from typing import Any

import msgspec

from stream_agg.errors import InputError

Labels = str | list[str | int | bool]


class ProjectConfig(msgspec.Struct, forbid_unknown_fields=True):
    labels: Labels


class Config(msgspec.Struct, forbid_unknown_fields=True):
    listen: str | None = None
    http: str | None = None
    data: str | None = None
    source: str | list[str | dict[str, Any]] = []
    method: str | list[str] | None = None
    gold: str | None = None
    labels: Labels | None = None
    repeats: str | None = None
    project: str | None = None
    window: int | str | None = None
    refit_every: int | str | None = None
    done_at: float | str | dict[str, float] | None = None
    max_answers: int | None = None
    token_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None
    scheduler: str | None = None
    projects: dict[str, ProjectConfig] = {}


_PATHS = ("data", "gold", "token_file", "tls_cert", "tls_key")


def load(path: Path | None, **given: Any) -> Config:
    """Options `given` on the command line win. The file's paths start from its folder."""
    config = Config()
    if path:
        try:
            table = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
            config = msgspec.convert({key.replace("-", "_"): value for key, value in table.items()}, Config)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(f"{path}: {str(error).replace('$.', '')}") from None
        for name in _PATHS:
            if value := getattr(config, name):
                setattr(config, name, str(path.parent / Path(value).expanduser()))
    return msgspec.structs.replace(
        config, **{name: value for name, value in given.items() if value is not None}
    )
