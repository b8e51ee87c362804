"""Follows a real Label Studio through edits, deletions, skips and downtime, and compares with its export.

    python scripts/check_label_studio.py PATH/TO/bin/label-studio

It starts that program on loopback with an empty data folder, and ends it afterwards.
"""

import argparse
import asyncio
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp

from stream_agg import Client
from stream_agg_adapters import read

HOST, TOKEN, SECRET, PASSWORD = "127.0.0.1", *(secrets.token_hex(16) for _ in range(3))
TASKS = 450  # several pages
INTERFACE = """<View><Text name="text" value="$text"/>
<Choices name="pet" toName="text"><Choice value="cat"/><Choice value="Dog" alias="dog"/></Choices>
<Choices name="tags" toName="text" choice="multiple"><Choice value="a"/><Choice value="b"/></Choices>
</View>"""
PROJECTS = ("pet", "tags:a", "tags:b")


def free_port() -> int:
    with socket.create_server((HOST, 0)) as free:
        return int(free.getsockname()[1])


@contextmanager
def process(command: list[Any], log: Path, **environment: str) -> Iterator[None]:
    """It ends with SIGKILL."""
    with log.open("a") as output:
        child = subprocess.Popen(command, env=os.environ | environment, stdout=output, stderr=output)
    try:
        yield
    finally:
        child.kill()
        child.wait()


async def wait_for_port(port: int, log: Path) -> None:
    for _ in range(1200):
        with suppress(OSError), socket.create_connection((HOST, port)):
            return
        await asyncio.sleep(0.5)
    sys.exit(f"nothing listens on port {port}:\n{log.read_text()[-2000:]}")


def result(pet: str, *tags: str) -> list[dict[str, Any]]:
    return [
        {"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": list(choices)}}
        for name, choices in (("pet", [pet]), ("tags", tags))
        if choices
    ]


class Check:
    def __init__(self, folder: Path, studio: aiohttp.ClientSession, base: str) -> None:
        self.folder, self.studio, self.base = folder, studio, base
        self.port, self.http, self.project = free_port(), free_port(), 0

    async def call(self, method: str, path: str, body: Any = None, token: str = TOKEN) -> Any:
        headers = {"Authorization": f"Token {token}"}
        async with self.studio.request(method, path, json=body, headers=headers) as response:
            if not response.ok:
                sys.exit(f"{method} {path}: {response.status} {(await response.text())[:300]}")
            return await response.json(content_type=None)

    async def annotate(self, task: int, *labels: str, token: str = TOKEN, **more: Any) -> int:
        body = {"result": result(*labels) if labels else []} | more
        return int((await self.call("POST", f"/api/tasks/{task}/annotations/", body, token))["id"])

    async def second_user(self) -> str:
        """Signs up as a browser would, and returns the account's token."""
        async with aiohttp.ClientSession(self.base, cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
            page = await browser.get("/user/signup/")
            form = {"email": "second@example.com", "password": PASSWORD}
            await browser.post(
                "/user/signup/", data=form | {"csrfmiddlewaretoken": page.cookies["csrftoken"].value}
            )
            return str((await (await browser.get("/api/current-user/token")).json())["token"])

    @asynccontextmanager
    async def serving(self, token: str, poll_seconds: float) -> AsyncIterator[None]:
        config, log = self.folder / "agg.toml", self.folder / "agg.log"
        url = f"{self.base}/projects/{self.project}/data?tab=1"
        config.write_text(f'data = "agg"\n[[source]]\nurl = "{url}"\npoll_seconds = {poll_seconds}\n')
        command = [sys.executable, "-m", "stream_agg", "serve", "--config", config]
        command += ["--listen", f"{HOST}:{self.port}", "--http", f"{HOST}:{self.http}"]
        with process(command, log, LABEL_STUDIO_API_KEY=token, LABEL_STUDIO_WEBHOOK_SECRET=SECRET):
            await wait_for_port(self.port, log)
            yield
        if any(word in log.read_text() for word in (token, SECRET, "Traceback")):
            sys.exit("the server's log has a secret or a traceback")

    def ours(self) -> set[tuple[str, ...]]:
        held: set[tuple[str, ...]] = set()
        with Client(f"{HOST}:{self.port}") as client:
            for project in PROJECTS:
                for item in map(str, self.tasks):
                    found = client.request("explain", project=project, item=item)
                    held.update((project, item, vote["worker"], vote["label"]) for vote in found["votes"])
                    if found["status"] == "gold":
                        held.add((project, item, "", found["label"]))
        return held

    async def compare(self, step: str, patience: float = 120) -> None:
        export = self.folder / "export.json"
        export.write_text(
            json.dumps(await self.call("GET", f"/api/projects/{self.project}/export?exportType=JSON"))
        )
        rows = read(export).sort("time").iter_rows(named=True)
        last = {(row["project"], row["item"], row["worker"] or ""): row["label"] for row in rows}
        theirs, deadline = {(*key, label) for key, label in last.items()}, time.monotonic() + patience
        while (ours := self.ours()) != theirs:
            if time.monotonic() > deadline:
                sys.exit(
                    f"{step}: only ours {sorted(ours - theirs)[:9]}, only its {sorted(theirs - ours)[:9]}"
                )
            await asyncio.sleep(0.5)
        gold = sum(not worker for _, _, worker, _ in theirs)
        print(f"equal to the export, {len(theirs) - gold} answers and {gold} gold: {step}", flush=True)

    async def change(self, tasks: list[int], other: str) -> None:
        """Every kind of change that has a webhook."""
        edited = await self.annotate(tasks[0], "cat", "a", "b", token=other)
        await self.call("PATCH", f"/api/annotations/{edited}/", {"result": result("dog")})
        await self.call("DELETE", f"/api/annotations/{await self.annotate(tasks[1], 'dog', 'a')}/")
        await self.annotate(tasks[2], token=other, was_cancelled=True)
        await self.annotate(tasks[3], "cat", ground_truth=True)
        truth = await self.annotate(tasks[3], "dog", "b", token=other)
        await self.call("PATCH", f"/api/annotations/{truth}/", {"ground_truth": True})
        untrue = await self.annotate(tasks[4], "cat", ground_truth=True)
        await self.call("PATCH", f"/api/annotations/{untrue}/", {"ground_truth": False})
        await self.call("DELETE", f"/api/tasks/{tasks[5]}/")
        selected = {"selectedItems": {"all": False, "included": tasks[6:8]}}
        await self.call(
            "POST", f"/api/dm/actions?id=delete_tasks_annotations&project={self.project}", selected
        )

    async def add_tasks(self, count: int) -> list[int]:
        """Annotations that are imported with their tasks have no webhook, and are ground truth by default."""
        truth = {"result": result("cat", "a", "b")}
        plain = {"result": result("dog", "b"), "ground_truth": False}
        body = [{"data": {"text": str(n)}, "annotations": [plain if n % 10 else truth]} for n in range(count)]
        path = f"/api/projects/{self.project}/import?return_task_ids=true"
        return list((await self.call("POST", path, body))["task_ids"])

    async def run(self) -> None:
        made = await self.call("POST", "/api/projects/", {"title": "check", "label_config": INTERFACE})
        self.project, other = made["id"], await self.second_user()
        self.tasks = await self.add_tasks(TASKS)
        async with self.serving(TOKEN, 1):
            await self.compare("backfill, with a legacy token")
            await self.change(self.tasks[:10], other)
            draft = await self.annotate(self.tasks[10], "dog", token=other)
            self.tasks += await self.add_tasks(5)
            await self.compare("annotate, edit, delete, skip, ground truth and import, by polling")
            await self.call("POST", f"/api/annotations/{draft}/convert-to-draft")
            await self.compare("an annotation turned into a draft")
        await self.change(self.tasks[300:310], other)
        await self.call("DELETE", f"/api/tasks/{self.tasks[3]}/")  # one with gold
        personal = (await self.call("POST", "/api/token/"))["token"]
        async with self.serving(personal, 3600):
            await self.compare("the same changes while the server was killed, with a personal token")
            hook = {
                "url": f"http://{HOST}:{self.http}/hooks/label-studio/{self.project}",
                "project": self.project,
            }
            await self.call(
                "POST", "/api/webhooks/", hook | {"headers": {"Authorization": f"Bearer {SECRET}"}}
            )
            await self.change(self.tasks[20:30], other)
            await self.compare("the same changes by webhook alone", patience=1)
        async with self.serving(personal, 0.2):
            await self.change(self.tasks[40:50], other)
            await self.compare("the same changes by webhook and polling at once")


async def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program", help="the label-studio program, from a virtual environment of its own")
    program, port = parser.parse_args().program, free_port()
    command = [program, "start", "--no-browser", "--internal-host", HOST, "--port", str(port)]
    command += ["--username", "owner@example.com", "--password", PASSWORD]
    command += ["--user-token", TOKEN, "--enable-legacy-api-token"]
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {
            "LABEL_STUDIO_BASE_DATA_DIR": str(folder / "studio"),
            "XDG_CONFIG_HOME": str(folder / "config"),
            "SSRF_PROTECTION_ENABLED": "false",  # or it refuses a webhook on loopback
            "FEATURE_FLAGS_OFFLINE": "true",  # with the rest, so that it contacts no other host
            "COLLECT_ANALYTICS": "false",
            "LATEST_VERSION_CHECK": "false",
            "SENTRY_DSN": "",
            "FRONTEND_SENTRY_DSN": "",
        }
        stack.enter_context(process(command, folder / "studio.log", **settings))
        await wait_for_port(port, folder / "studio.log")
        base = f"http://{HOST}:{port}"
        await Check(folder, await stack.enter_async_context(aiohttp.ClientSession(base)), base).run()


if __name__ == "__main__":
    asyncio.run(main())
