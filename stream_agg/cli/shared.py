"""Steps that several commands share."""

import logging
import ssl
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stream_agg.errors import InputError
from stream_agg.service.address import find_token

if TYPE_CHECKING:
    from stream_agg.engine import Settings
    from stream_agg_adapters.files import Log

log = logging.getLogger(__name__)


def settings(method: Any, done_at: Any = None, **options: Any) -> "Settings":
    """From options, of which None means the default. From here on, compiling is announced."""
    from stream_agg.engine import Settings

    announce_compiling()
    options["done_at"] = (",".join(done_at) or None) if isinstance(done_at, list) else done_at
    return Settings.of(method, **{name: value for name, value in options.items() if value is not None})


def announce_compiling() -> None:
    from numba.core import event

    class Once(event.Listener):  # type: ignore[misc]
        said = False

        def on_start(self, _: object) -> None:
            if not Once.said:
                log.info("compiling for this machine; later runs start at once")
            Once.said = True

        def on_end(self, _: object) -> None: ...

    event.register("numba:compile", Once())


def report_left_out(read: "Log") -> None:
    for reason, count in read.left_out.most_common():
        log.info("left out %s: %s", counted(count, "row"), reason)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def access(token_file: Path | None, tls_ca: Path | None) -> dict[str, Any]:
    """The `token` and `tls` keywords of a client."""
    try:
        return {
            "token": find_token(token_file),
            "tls": ssl.create_default_context(cafile=tls_ca) if tls_ca else None,
        }
    except OSError as error:
        raise InputError(f"--tls-ca {tls_ca}: {error.strerror}") from None


def check_distinct(inputs: list[str | Path | None], *outputs: Path | None) -> None:
    """Answers cost money: no output may replace an input, or another output."""
    taken = {Path(path).resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise InputError(f"cannot write {path}: this command already reads or writes that file")
        taken.add(path.resolve())
