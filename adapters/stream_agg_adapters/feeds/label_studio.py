"""Label Studio: polls that end equal to the project, and an optional webhook that gets there sooner."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Annotated, Any

import msgspec
from aiohttp import web

from stream_agg.errors import InputError, StorageError
from stream_agg.events import text
from stream_agg.sources import Sink, Source, Webhook
from stream_agg_adapters.feeds.hooks import Hook, HookOptions, expecting, reply
from stream_agg_adapters.feeds.label_studio_api import Api, Project, Site, opened
from stream_agg_adapters.feeds.label_studio_mirror import Mirror
from stream_agg_adapters.feeds.questions import claim_prefix, submit_edits
from stream_agg_adapters.feeds.secrets import find_secret, require_secret
from stream_agg_adapters.platforms.label_studio import multi_select_of

_SWEEP_SECONDS = 600
_CHECKS_AT_ONCE = 50
# The annotator's Submit waits for our reply, and Label Studio hangs up after a second.
_REPLY_SECONDS, _MOST_IN_A_WEBHOOK = 0.4, 200


class LabelStudioOptions(HookOptions, kw_only=True):
    url: str
    token: str | None = None
    token_file: str | None = None
    poll_seconds: Annotated[float, msgspec.Meta(gt=0, le=86_400)] = 3
    prefix: str | None = None
    questions: tuple[str, ...] = ()
    multi_select: dict[str, list[str]] = msgspec.field(default_factory=dict)


@dataclass
class _Progress:
    """It outlasts a failed request, so that a sweep (a reading of every task) goes on where it stopped."""

    project: Project
    mirror: Mirror
    newest: deque[datetime]  # at the last two polls. Going by the older catches a change that commits late
    after: int | None = 0  # the task that a sweep has reached; None between sweeps
    began: float = field(default_factory=time.monotonic)
    ended: float = 0
    surplus: int = 0  # tasks that Label Studio counts but did not list in the last sweep
    hooked: set[str] = field(default_factory=set)  # tasks with a webhook since our latest request was sent


class LabelStudioSource(Source):
    """`is_alone`: no other project is followed, so question names need nothing to set them apart."""

    names_projects = True

    def __init__(self, options: LabelStudioOptions, is_alone: bool = True) -> None:
        self._options, self._site = options, Site.parse(options.url)
        super().__init__(f"{self._site.base}/projects/{self._site.project}")
        self._token = require_secret(options.token, options.token_file, "LABEL_STUDIO_API_KEY", "token")
        if not all("!" <= character <= "~" for character in self._token):
            raise InputError("the token has a space or a character that no Label Studio token has")
        secret = find_secret(options.secret, options.secret_file, "LABEL_STUDIO_WEBHOOK_SECRET")
        path = options.path or f"/hooks/label-studio/{self._site.project}"
        self._hook = Hook(self, path, secret) if secret else None
        self._prefixes = [""] * is_alone + [f"{self._site.project}/"]
        self._progress: _Progress | None = None
        self._lock = asyncio.Lock()

    def webhooks(self) -> Mapping[str, Webhook]:
        return {self._hook.path: self._receive} if self._hook else {}

    async def run(self, sink: Sink) -> None:
        async with opened(self._site, self._token) as api:
            while True:
                is_behind = await self._poll(sink, api)
                await asyncio.sleep(0 if is_behind else self._options.poll_seconds)

    async def _poll(self, sink: Sink, api: Api) -> bool:
        """True if there is more to do at once."""
        project, (newest, total) = await api.project(), await api.glance()
        progress = self._progress
        if not progress or progress.project != project:
            progress = await self._begin(sink, project, newest)
        after: int | None = 0 if newest > progress.newest[0] else None
        while after is not None:
            after = await self._read(sink, api, progress, after, progress.newest[0])
        progress.newest.append(newest)
        if progress.after is None and await self._needs_sweep(api, progress, total):
            progress.after, progress.began = 0, time.monotonic()
            progress.mirror.listed.clear()
        if progress.after is not None:
            progress.after = await self._read(sink, api, progress, progress.after)
            if progress.after is None:
                progress.ended, progress.surplus = (
                    time.monotonic(),
                    max(0, total - len(progress.mirror.listed)),
                )
                progress.mirror.doubt_unlisted()
        if progress.ended and progress.mirror.doubted:
            await self._resolve_doubts(sink, api, progress)
        is_behind = progress.after is not None or bool(progress.mirror.doubted)
        state = "connected" if progress.ended and not progress.mirror.doubted else "catching up"
        self.report.update(state=state, error=None, tasks=total, projects=sorted(progress.mirror.projects))
        return is_behind

    async def _begin(self, sink: Sink, project: Project, newest: datetime) -> _Progress:
        # The time of creation tells this project from another server's of the same number, under any URL.
        scope = f"label-studio-{project.id}-{project.created_at.timestamp():.3f}"
        prefix = self._options.prefix
        if prefix is None:
            prefix = await claim_prefix(sink, scope, self._prefixes, self.name)
        multi_select = {**multi_select_of(project.label_config), **self._options.multi_select}
        async with self._lock:
            mirror = Mirror(sink, scope, prefix, multi_select, self._options.questions)
            self._progress = _Progress(project, mirror, deque([newest], 2))
            return self._progress

    async def _needs_sweep(self, api: Api, progress: _Progress, total: int) -> bool:
        """A deleted task shows only in the count. Sweeps take a small share of the time, however big."""
        rested, took = time.monotonic() - progress.ended, progress.ended - progress.began
        expected = len(progress.mirror.listed) + progress.surplus
        if total != expected and rested > 4 * took:
            return (await api.glance())[1] != expected  # a task may have come during this poll
        return rested > max(_SWEEP_SECONDS, 20 * took)

    async def _read(
        self, sink: Sink, api: Api, progress: _Progress, after: int, since: datetime | None = None
    ) -> int | None:
        """One page. Returns where the next starts, if there is one."""
        progress.hooked.clear()
        tasks, more = await api.tasks(after, since)
        async with self._changing(sink, progress) as mirror:
            for task in tasks:
                mirror.see_task(str(task.id), task.annotations or (), str(task.id) not in progress.hooked)
        return tasks[-1].id if more else None

    async def _resolve_doubts(self, sink: Sink, api: Api, progress: _Progress) -> None:
        """No listing is proof of a deletion: each missing annotation is asked for by its id."""
        progress.hooked.clear()
        numbers = list(islice(progress.mirror.doubted, _CHECKS_AT_ONCE))
        found = {number: await api.annotation(number) for number in numbers}
        if await api.project() != progress.project:  # losing the project makes every annotation a 404
            return
        async with self._changing(sink, progress) as mirror:
            for number, annotation in found.items():
                if annotation is None:
                    mirror.delete(number)
                else:
                    mirror.see(
                        annotation | {"id": number}, str(annotation.get("task")) not in progress.hooked
                    )

    @asynccontextmanager
    async def _changing(self, sink: Sink, progress: _Progress) -> AsyncIterator[Mirror]:
        async with self._lock:
            yield progress.mirror
            if progress is self._progress:
                changes = progress.mirror.take_changes()
                try:
                    await submit_edits(sink, changes.events, changes.reasons, self.name, changes.notes)
                except StorageError:
                    self._progress = None  # the mirror is ahead of the journal
                    raise

    async def _receive(self, sink: Sink, request: web.Request) -> web.Response:
        assert self._hook
        self._hook.admit(request)
        body = await request.read()
        try:
            await asyncio.wait_for(asyncio.shield(self._apply(sink, body)), _REPLY_SECONDS)
        except TimeoutError:
            return reply({"ok": True}, 202)
        except InputError as error:
            return await self._hook.refuse(sink, error)
        return reply({"ok": True})

    async def _apply(self, sink: Sink, body: bytes) -> None:
        """What this passes over, the next poll brings."""
        with expecting("the webhook"):
            event: dict[str, Any] = msgspec.json.decode(body)
            action, progress = event["action"], self._progress
            if not (progress and event.get("project") and action.startswith(("ANNOTATION", "TASKS_DELETED"))):
                return
            if msgspec.convert(event["project"], Project) != progress.project:
                return
            changed = event.get("annotation") or []
            changed = [dict(one) for one in (changed if isinstance(changed, list) else [changed])]
            numbers, tasks = (
                [text(one["id"], "id") for one in event[key]] if action == f"{key.upper()}_DELETED" else []
                for key in ("annotations", "tasks")
            )
        async with self._changing(sink, progress) as mirror:
            for annotation in changed[:_MOST_IN_A_WEBHOOK]:
                progress.hooked.add(str(annotation.get("task")))
                mirror.see(annotation)
            for number in numbers:
                mirror.delete(number)
            for task in tasks:
                mirror.delete_task(task)
