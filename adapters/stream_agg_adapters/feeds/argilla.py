"""Argilla: signed webhooks, which may come twice, late and out of order."""

import asyncio
import time
from collections.abc import Mapping
from typing import Any

import msgspec
from aiohttp import web

from stream_agg.errors import InputError
from stream_agg.events import Event, seconds, text
from stream_agg.sources import Sink, Source, Webhook
from stream_agg_adapters.feeds.hooks import Hook, HookOptions, expecting, reply
from stream_agg_adapters.feeds.questions import claim_prefix, submit_edits, translate
from stream_agg_adapters.feeds.secrets import require_secret
from stream_agg_adapters.platforms.argilla import is_signed, questions_of, response_of, signing_key

_HANDLED = ("response.created", "response.updated", "response.deleted", "record.deleted")


class ArgillaOptions(HookOptions, kw_only=True):
    datasets: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()


class ArgillaSource(Source):
    names_projects = True

    def __init__(self, options: ArgillaOptions) -> None:
        path = options.path or "/hooks/argilla"
        super().__init__(f"argilla {path}")
        secret = require_secret(options.secret, options.secret_file, "ARGILLA_WEBHOOK_SECRET", "secret")
        self._hook, self._key, self._options = Hook(self, path, secret), signing_key(secret), options
        self._lock = asyncio.Lock()

    async def run(self, sink: Sink) -> None:
        self.report["state"] = "listening"

    def webhooks(self) -> Mapping[str, Webhook]:
        return {self._hook.path: self._receive}

    async def _receive(self, sink: Sink, request: web.Request) -> web.Response:
        body = await request.read()
        self._hook.admit_if(
            is_signed(self._key, request.headers, body, time.time()),
            "the signature is missing, wrong, or more than 5 minutes from this server's clock",
        )
        try:
            async with self._lock:
                with expecting("the event"):
                    event = msgspec.json.decode(body)
                    if event["type"] in _HANDLED:
                        await self._apply(sink, event["type"], event["data"], seconds(event["timestamp"]))
        except InputError as error:
            return await self._hook.refuse(sink, error)
        return reply({"ok": True})

    async def _apply(self, sink: Sink, kind: str, data: Mapping[str, Any], time: float) -> None:
        record = data if kind == "record.deleted" else data["record"]
        dataset, record_id = record["dataset"], text(record["id"], "record")
        name, gone = text(dataset["name"], "dataset"), f"argilla deleted {record_id}"
        if gone in sink.notes or (self._options.datasets and name not in self._options.datasets):
            return
        questions, multi_select = questions_of(dataset)
        questions = [q for q in questions if not self._options.questions or q in self._options.questions]
        choices = [f"{name}/", f"{dataset.get('workspace', {}).get('name', 'argilla')}/{name}/"]
        prefix = await claim_prefix(sink, text(dataset["id"], "dataset"), choices, self.name)
        projects = [prefix + q for q in questions if q not in multi_select]
        projects += [f"{prefix}{q}:{option}" for q in questions for option in multi_select.get(q, ())]
        if kind == "record.deleted":  # its responses get no events of their own
            held = [(p, known) for p in projects for known in sink.held(p) if known.startswith(record_id)]
            await sink.submit([Event("withdraw", p, id=known) for p, known in held], self.name, {gone: b""})
            return
        response = response_of(data, time)
        if kind == "response.deleted":
            response.answers = {}
        events, reasons = translate(response, multi_select, prefix, self._options.questions)
        answered = {event.project for event in events}
        # Also where nothing is held: the time shuts out an older answer that is still being retried.
        events += [Event("withdraw", p, time=time, id=response.id) for p in projects if p not in answered]
        await submit_edits(sink, events, reasons, self.name)
