"""Zooniverse: an external extractor and an external reducer for Caesar."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from aiohttp import web

from stream_agg.errors import InputError
from stream_agg.events import text
from stream_agg.sources import Sink, Source, Webhook
from stream_agg_adapters.feeds.hooks import Hook, HookOptions, expecting, reply
from stream_agg_adapters.feeds.questions import translate
from stream_agg_adapters.feeds.secrets import require_secret
from stream_agg_adapters.platforms.responses import Response
from stream_agg_adapters.platforms.zooniverse import response_of, response_of_extract

_OURS = "stream_agg"  # the key that marks our own extracts, with the questions that they answered


class ZooniverseOptions(HookOptions, kw_only=True):
    prefix: str = ""
    questions: tuple[str, ...] = ()
    answers: dict[str, list[str]] = msgspec.field(default_factory=dict)
    multi_select: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if unlisted := set(self.multi_select) - set(self.answers):
            raise ValueError(f"the multi_select task {min(unlisted)} needs its options under answers")


class ZooniverseSource(Source):
    names_projects = True

    def __init__(self, options: ZooniverseOptions) -> None:
        path = options.path or "/hooks/zooniverse"
        super().__init__(f"zooniverse {path}")
        secret = require_secret(options.secret, options.secret_file, "ZOONIVERSE_SECRET", "secret")
        self._hook, self._options = Hook(self, path, secret), options
        self._multi_select = {task: options.answers[task] for task in options.multi_select}

    async def run(self, sink: Sink) -> None:
        self.report["state"] = "listening"

    def webhooks(self) -> Mapping[str, Webhook]:
        return {f"{self._hook.path}/extract": self._extract, f"{self._hook.path}/reduce": self._reduce}

    async def _extract(self, sink: Sink, request: web.Request) -> web.Response:
        self._hook.admit(request)
        body = await request.read()
        try:
            with expecting("the classification"):
                classification = msgspec.json.decode(body)
                prefix = self._prefix(classification)
                response = response_of(classification, self._options.answers)
        except InputError as error:
            return await self._hook.refuse(sink, error)
        return reply({_OURS: sorted(await self._store(sink, prefix, [response]))})

    async def _reduce(self, sink: Sink, request: web.Request) -> web.Response:
        """Extracts from Caesar's own question extractor are answers too, so a reducer alone is enough."""
        self._hook.admit(request)
        body = await request.read()
        try:
            with expecting("an extract"):
                posted = msgspec.json.decode(body)
                running = isinstance(posted, dict)
                extracts = posted["extracts"] if running else posted
                if not extracts:
                    return web.Response(status=204)
                if len({(extract["workflow_id"], extract["subject_id"]) for extract in extracts}) > 1:
                    raise InputError("several subjects came at once; the reducer must reduce by subject")
                prefix, item = self._prefix(extracts[0]), text(extracts[0]["subject_id"], "subject_id")
                earlier = (running and posted.get("store")) or {}
                ours = [earlier, *(extract["data"] or {} for extract in extracts)]
                questions = {text(name, "question") for data in ours for name in data.get(_OURS, ())}
                others = [extract for extract in extracts if _OURS not in (extract["data"] or {})]
                responses = [response_of_extract(extract, self._options.answers) for extract in others]
        except InputError as error:
            return await self._hook.refuse(sink, error)
        questions |= await self._store(sink, prefix, responses)
        data = _reduction(sink, prefix, item, sorted(questions))
        return reply({"data": data, "store": {_OURS: sorted(questions)}} if running else data)

    def _prefix(self, posted: Mapping[str, Any]) -> str:
        """A task key such as T0 is another question in each workflow."""
        return f"{self._options.prefix}{text(posted.get('workflow_id'), 'workflow_id')}/"

    async def _store(self, sink: Sink, prefix: str, responses: Iterable[Response]) -> set[str]:
        """Returns the questions that were answered."""
        events = []
        for response in responses:
            made, reasons = translate(response, self._multi_select, prefix, self._options.questions)
            events += made
            for reason in reasons:
                await sink.reject(reason.replace("multi_select", "answers and multi_select"), b"", self.name)
        refused = {refusal.line for refusal in await sink.submit(events, self.name)}
        return {e.project.removeprefix(prefix) for line, e in enumerate(events, 1) if line not in refused}


def _reduction(sink: Sink, prefix: str, item: str, questions: Iterable[str]) -> dict[str, Any]:
    """Flat and numeric, because a rule looks up one key without dots, and compares it with a constant."""
    data: dict[str, Any] = {}
    rows = []
    for question in questions:
        estimate = sink.estimate(prefix + question, item)
        row = {
            "confidence": estimate.confidence or 0.0,
            "answers": estimate.answers,
            "done": int(estimate.status in ("done", "gold")),
            "finished": int(estimate.status in ("done", "gold", "unresolved")),
        }
        rows.append(row)
        name = question.replace(".", "_")
        data |= {f"{name}_{key}": value for key, value in (row | {"label": estimate.label}).items()}
    keys = ("confidence", "answers", "done", "finished")
    return data | {key: min((row[key] for row in rows), default=0) for key in keys}
