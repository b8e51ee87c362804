"""Argilla: the responses in its webhooks, and their signatures."""

import base64
import hmac
from collections.abc import Mapping
from typing import Any

from stream_agg.errors import InputError
from stream_agg.events import text
from stream_agg_adapters.platforms.responses import Options, Response, labels_of

_LABEL_QUESTIONS = ("label_selection", "multi_label_selection", "rating")
_TOLERANCE_SECONDS = 300


def questions_of(dataset: Mapping[str, Any]) -> tuple[list[str], Options]:
    """The questions that are answered with labels, and the options of those that take several."""
    settings = {text(question["name"], "name"): question["settings"] for question in dataset["questions"]}
    multi_select = {
        name: [text(option["value"], "option") for option in setting["options"]]
        for name, setting in settings.items()
        if setting["type"] == "multi_label_selection"
    }
    return [name for name, setting in settings.items() if setting["type"] in _LABEL_QUESTIONS], multi_select


def response_of(data: Mapping[str, Any], time: float) -> Response:
    """A draft or a discarded response has no answers. The id starts with the record's, and a space."""
    record, user = data["record"], data["user"]
    values = (data["status"] == "submitted" and data.get("values")) or {}
    given = {name: values[name]["value"] for name in questions_of(record["dataset"])[0] if name in values}
    return Response(
        item=text(record.get("external_id") or record["id"], "record"),
        worker=text(user.get("username") or user["id"], "user"),
        answers={name: labels_of(value) or [] for name, value in given.items() if value is not None},
        time=time,
        id=f"{text(record['id'], 'record')} {text(data['id'], 'id')}",
    )


def signing_key(secret: str) -> bytes:
    try:
        return base64.b64decode(secret.removeprefix("whsec_"), validate=True)
    except ValueError:
        raise InputError("the secret is not base64; copy the whole of it from Argilla's webhook") from None


def is_signed(key: bytes, headers: Mapping[str, str], body: bytes, now: float) -> bool:
    """As the Standard Webhooks specification has it."""
    number, sent = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
    if not (sent.isdecimal() and len(sent) < 20 and abs(int(sent) - now) <= _TOLERANCE_SECONDS):
        return False
    digest = hmac.digest(key, f"{number}.{sent}.".encode(errors="replace") + body, "sha256")
    given = headers.get("webhook-signature", "").encode(errors="replace").split()
    return any(hmac.compare_digest(signature, b"v1," + base64.b64encode(digest)) for signature in given)
