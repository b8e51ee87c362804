"""Any JSON that is posted to us, through a field mapping."""

from collections.abc import Mapping

from aiohttp import web

from stream_agg.sources import Sink, Source, Webhook
from stream_agg_adapters.feeds.hooks import Hook, HookOptions, reply
from stream_agg_adapters.feeds.mapping import FieldMapping, Lines
from stream_agg_adapters.feeds.secrets import require_secret

_ERRORS_SHOWN = 100


class WebhookOptions(HookOptions, kw_only=True):
    project: str | None = None
    mapping: FieldMapping | None = None


class WebhookSource(Source):
    def __init__(self, options: WebhookOptions) -> None:
        path = options.path or "/hooks/webhook"
        super().__init__(f"webhook {path}")
        secret = require_secret(options.secret, options.secret_file, "WEBHOOK_SECRET", "secret")
        self._hook, self._project = Hook(self, path, secret), options.project
        self._lines = Lines(options.mapping, self.report)

    async def run(self, sink: Sink) -> None:
        self.report["state"] = "listening"

    def webhooks(self) -> Mapping[str, Webhook]:
        return {self._hook.path: self._receive}

    async def _receive(self, sink: Sink, request: web.Request) -> web.Response:
        self._hook.admit(request)
        body = (await request.read()).replace(self._hook.secret.encode(), b"[secret]")
        refusals = await sink.submit_lines(self._lines.of(body), self.name, self._project)
        # Not an error status, on which a sender would post the accepted lines again.
        return reply({"ok": not refusals, "rejected": len(refusals), "errors": refusals[:_ERRORS_SHOWN]})
