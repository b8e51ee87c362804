"""Where an MQTT broker is, and how to be let in."""

import logging
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import unquote

import msgspec

from stream_agg.errors import InputError
from stream_agg_adapters.feeds.secrets import find_secret

# A URL parser would take the wildcard # for the start of a fragment.
_URL = re.compile(
    r"(?P<scheme>mqtts?)://(?:(?P<username>[^:/]*)(?::(?P<password>[^/]*))?@)?"
    r"(?P<host>[\w.-]+|\[[\da-f:.]+\])(?::(?P<port>\d{1,5}))?/(?P<topic>[^?@]+)(?:\?(?P<query>[^@]*))?",
    re.IGNORECASE,
)
_PASSWORD_VARIABLE = "MQTT_PASSWORD"


class BrokerOptions(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    url: str
    username: str | None = None
    password: str | None = None
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    version: Literal["5", "3.1.1"] | None = None


def url_options(url: str) -> dict[str, Any]:
    """The options that a URL holds, as a `[[source]]` table would give them."""
    parts = _parts(url)
    pairs = (pair.partition("=") for pair in (parts["query"] or "").split("&") if pair)
    found = {key.replace("-", "_"): unquote(value) for key, _, value in pairs}
    return found | {key: unquote(parts[key]) for key in ("username", "password") if parts[key]}


def warn_of_password_in(url: str) -> None:
    if "password" in url_options(url):
        logging.getLogger(__name__).warning(
            "other users can read a password on the command line: "
            f"write mqtt://USER@HOST:PORT/TOPIC, and set {_PASSWORD_VARIABLE} or {_PASSWORD_VARIABLE}_FILE"
        )


def _parts(url: str) -> Mapping[str, Any]:
    if not (match := _URL.fullmatch(url.strip())) or not 0 < int(match["port"] or 1) < 65_536:
        raise InputError(
            "an MQTT URL is mqtt://[USER@]HOST[:PORT]/TOPIC, or mqtts:// for TLS; write @ in a topic as %40"
        )
    return match.groupdict()


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    topic: str
    origin: str  # the URL up to its topic, without credentials
    version: str
    username: str | None
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None

    @classmethod
    def of(cls, options: BrokerOptions, usual_version: str = "5") -> "Broker":
        """Only under MQTT 5 does a broker tell a publisher that it refused a message."""
        parts = _parts(options.url)
        scheme, host, topic = parts["scheme"].lower(), parts["host"].lower(), unquote(parts["topic"])
        port = int(parts["port"] or (8883 if scheme == "mqtts" else 1883))
        if "\0" in topic or re.search(r"[^/][#+]|#.|\+[^/]", topic):
            raise InputError(f"in the topic {topic!r}, + and # must each fill a level, and # must come last")
        if not options.username and (options.password or options.password_file):
            raise InputError("a password needs a user: write mqtt://USER@HOST:PORT/TOPIC")
        if scheme == "mqtt" and (options.ca_file or options.cert_file or options.key_file):
            raise InputError("ca_file, cert_file and key_file need a URL that starts with mqtts://")
        password = options.username and find_secret(
            options.password, options.password_file, _PASSWORD_VARIABLE
        )
        tls = _tls(options) if scheme == "mqtts" else None
        origin, version = f"{scheme}://{host}:{port}", options.version or usual_version
        return cls(host.strip("[]"), port, topic, origin, version, options.username, password, tls)


def check_publishable(topic: str) -> None:
    if not topic or re.search(r"[#+\0]", topic):
        raise InputError(f"cannot publish to {topic!r}: name one topic, without the wildcards + and #")


def _tls(options: BrokerOptions) -> ssl.SSLContext:
    if options.key_file and not options.cert_file:
        raise InputError("key_file needs cert_file")
    try:
        context = ssl.create_default_context(cafile=options.ca_file)
        if options.cert_file:
            context.load_cert_chain(options.cert_file, options.key_file, password="")
    except OSError as error:
        files = ", ".join(filter(None, (options.ca_file, options.cert_file, options.key_file)))
        cause = "not unencrypted PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise InputError(f"{files}: {cause}") from None
    return context
