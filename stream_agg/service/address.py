"""Where a server listens, and the token that guards it."""

import ipaddress
import os
from pathlib import Path
from typing import NamedTuple

from stream_agg.errors import InputError

DEFAULT_ADDRESS = "127.0.0.1:7171"
TOKEN_VARIABLE = "STREAM_AGG_TOKEN"


class Address(NamedTuple):
    """HOST:PORT, or a Unix socket, whose path stands in `host`."""

    host: str
    port: int | None = None
    tls: bool = False

    @classmethod
    def parse(cls, written: str | os.PathLike[str]) -> "Address":
        written = os.fspath(written).strip()
        scheme, _, rest = written.rpartition("://")
        host, _, port = rest.rpartition(":")
        if scheme == "unix" or (not scheme and ("/" in rest or rest.endswith(".sock"))):
            return cls(rest)
        if scheme not in ("", "tcp", "tls") or "@" in host:
            raise InputError("an address is HOST:PORT, tls://HOST:PORT or the path of a Unix socket")
        if not port.isdecimal() or int(port) > 65_535:
            raise InputError(f"address {written!r} is neither HOST:PORT nor a path such as ./agg.sock")
        try:
            host = host.strip("[]").encode("idna").decode()
        except UnicodeError:
            raise InputError(f"address {written!r} has no valid host name") from None
        return cls(host or "127.0.0.1", int(port), scheme == "tls")

    def __str__(self) -> str:
        if self.port is None:
            return self.host
        return (
            ("tls://" if self.tls else "")
            + (f"[{self.host}]" if ":" in self.host else self.host)
            + f":{self.port}"
        )

    @property
    def is_local(self) -> bool:
        return self.port is None or is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def find_token(file: Path | None = None) -> str | None:
    """From a file or the environment, never from the command line, which other users can read."""
    if file is None:
        return os.environ.get(TOKEN_VARIABLE, "").strip() or None
    try:
        token = file.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise InputError(f"--token-file {file}: {getattr(error, 'strerror', 'not UTF-8 text')}") from None
    if not token:
        raise InputError(f"--token-file {file} is empty")
    return token
