import asyncio
import inspect
import signal
from contextlib import AsyncExitStack, aclosing

import numpy as np
import pytest

from stream_agg import AsyncClient, InputError, ServerError
from stream_agg.errors import UnreachableError
from support import answers


async def done(result):
    return await result if inspect.isawaitable(result) else result


@pytest.fixture(params=["blocking", "asyncio"])
async def client(request, door, project):
    async with AsyncExitStack() as stack:
        if request.param == "blocking":
            yield stack.enter_context(door.client(project=project))
        else:
            access = {"project": project, "token": door.token, "tls": door.tls}
            yield await stack.enter_async_context(AsyncClient(door.server.address, **access))


async def test_every_verb(client):
    await done(client.learn_one(np.int64(1), "a", True, time="2024-01-01", id=7))
    await done(client.learn_many([1, 1, 2], ["b", "c", "a"], [True, False, False]))
    await done(client.send(answers("3 d true")))
    await done(client.retract(3, "d"))
    await done(client.gold(2, True))
    await done(client.ban("c"))
    assert (await done(client.get(1, "md"))).probabilities == {"true": 1, "false": 0}
    assert (await done(client.get(2))).status == "gold"
    await done(client.unban("c"))
    await done(client.gold(2, None))
    await done(client.refit())
    assert len((await done(client.explain(1))).votes) == 3
    assert "2" in await done(client.next("b", 5))
    assert (await done(client.worker("a"))).answers == 2
    assert [report.worker for report in await done(client.workers())][:3] == ["a", "b", "c"]
    assert (await done(client.stats()))["seq"] == await done(client.sync())
    assert [row["label"] for row in await done(client.export("md"))] == ["true", "false", None]
    assert len(list(await done(client.export(answers=True)))) == 10


async def test_refusals_are_raised_once_by_sync(client):
    await done(client.send([{"item": "t" * 200}] * 20_000 + answers("t a x")))  # more than any buffer holds
    with pytest.raises(ServerError, match="not running"):
        await done(client.get("t", "glad"))
    with pytest.raises(ServerError, match=r"worker is missing \(and 19,999 more\)") as raised:
        await done(client.sync())
    assert len(raised.value.refused) == 20_000
    with pytest.raises(InputError, match="send takes events"):
        await done(client.send([{"op": "get", "item": "other"}]))
    assert (await done(client.get("t"))).answers == 1
    assert await done(client.sync())


def test_a_client_can_be_used_while_it_watches_or_exports(door, project):
    with door.client(project=project) as client:
        notices = client.watch()
        client.send(answers("t a x; u a y"))
        rows = client.export()
        assert next(rows)["item"] == "t"
        assert client.get(next(notices).item).label == "x"
        assert next(rows)["item"] == "u"


async def test_tasks_share_an_async_client(tcp, project):
    async with AsyncClient(tcp.server.address, project=project) as client:
        await asyncio.gather(*(client.learn_one(n, "a", n % 3) for n in range(50)))
        estimates = await asyncio.gather(*(client.get(n, "md") for n in range(50)))
        assert [estimate.label for estimate in estimates] == [str(n % 3) for n in range(50)]
        async with aclosing(client.watch(after=0)) as notices:
            assert (await client.get((await anext(notices)).item)).answers == 1


def test_leaving_the_block_reports_refusals(tcp):
    with pytest.raises(ServerError, match="line 1: worker is missing"), tcp.client() as client:
        client.send([{"item": "t"}])


async def test_an_interrupted_call_never_answers_the_next(serve):
    server = serve("--method", "md", "--project", "mine")
    blocking = server.client(project="default")
    blocking.learn_many("tu", "aa", "xy")
    assert blocking.request("projects") == {"projects": ["default"], "default": "mine"}
    async with AsyncClient(server.address) as client:
        server.process.send_signal(signal.SIGSTOP)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.get("t"), 0.1)
        before = signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            blocking.get("t")
        signal.signal(signal.SIGALRM, before)
        server.process.send_signal(signal.SIGCONT)
        with pytest.raises(UnreachableError, match="cancelled"):
            await client.get("u")
    assert blocking.get("u").label == "y"
