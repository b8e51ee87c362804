"""A simulated crowd through a real server."""

import asyncio
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stream_agg.engine import Settings
from stream_agg.service.address import Address
from stream_agg.service.client import AsyncClient
from stream_agg.service.server import ServerOptions, running
from stream_agg_replay.results import Progress
from stream_agg_replay.scenario import Arrivals, Crowd, Scenario
from stream_agg_replay.simulator import Simulation, simulate

CROWD = Scenario(
    items=1000,
    labels=("cat", "dog", "bird"),
    difficulty=0.1,
    answers_per_item=9,
    workers=60,
    crowd=Crowd(expert=15, normal=35, sloppy=10, random_spammer=20, uniform_spammer=20),
    arrivals=Arrivals(open_items=1000),
)

_STEPS = 60
_SECONDS = 3  # slow enough to watch
_ALL, _THRIFTY = "all", "thrifty"  # the same job twice: the second buys no answers for items that are done


async def demo(seed: int, progress: Progress) -> list[str]:
    crowd = simulate(CROWD, seed)
    with TemporaryDirectory(prefix="stream-agg-demo-") as folder:
        options = ServerOptions(Path(folder), Address("127.0.0.1", 0))
        async with (
            running(Settings.of(["adaptive", "md"]), options) as server,
            AsyncClient(str(server.address)) as client,
        ):
            return await _job(client, crowd, progress)


async def _job(client: AsyncClient, crowd: Simulation, progress: Progress) -> list[str]:
    truth, answers = dict(crowd.truth.rows()), crowd.answers.drop("time")

    async def labels(project: str, method: str = "adaptive") -> list[dict[str, Any]]:
        client.project = project
        return await client.export(method)

    def accuracy(rows: list[dict[str, Any]]) -> str:
        return f"{sum(row['label'] == truth[row['item']] for row in rows) / len(rows):.1%}"

    bought, started = 0, time.monotonic()
    for step, rows in enumerate(answers.iter_slices(len(answers) // _STEPS), 1):
        done = {row["item"] for row in await labels(_THRIFTY) if row["status"] == "done"}
        wanted = rows.filter(~rows["item"].is_in(done))
        bought += len(wanted)
        for project, sent in ((_THRIFTY, wanted), (_ALL, rows)):
            client.project = project
            await client.learn_many(*sent.iter_columns())
        adaptive, majority = accuracy(await labels(_ALL)), accuracy(await labels(_ALL, "md"))
        progress(step / _STEPS, f"adaptive {adaptive}  majority {majority}")
        await asyncio.sleep(started + _SECONDS * step / _STEPS - time.monotonic())
    client.project = None
    await client.refit()
    thrifty, adaptive = accuracy(await labels(_THRIFTY)), accuracy(await labels(_ALL))
    accused = {report.worker for report in await client.workers() if "spammer" in report.type}
    spammers = {worker for worker, kind in crowd.workers.select("worker", "type").rows() if "spammer" in kind}
    return [
        f"{len(answers):,} simulated answers, {len(crowd.workers)} workers, {len(truth):,} items, no gold:",
        "",
        f"  majority vote             {majority:>6} right",
        f"  adaptive                  {adaptive:>6} right",
        f"  adaptive, stopping early  {thrifty:>6} right, with {1 - bought / len(answers):.0%} fewer answers",
        f"  spammers found            {len(accused & spammers)} of {len(spammers)}, "
        f"with {len(accused - spammers)} wrongly accused",
    ]
