"""Compiles and imports, ahead of time, whatever a live engine may need."""

from contextlib import suppress

from stream_agg.engine.engine import Engine
from stream_agg.engine.settings import Settings
from stream_agg.engine.standings import Standings
from stream_agg.events import Batch


def warm_up(settings: Settings) -> None:
    """Runs every kind of event and query on a scratch project."""
    engine, name = Engine(Settings.of(settings.methods, repeats=settings.repeats)), "scratch"
    with_a_drift = [
        (str(item), worker, "xy"[(item + (worker == "e" and item >= 100)) % 2])
        for item in range(170)
        for worker in "abcde"
    ]
    for batch in (
        Batch("answer", name, list("aabbcc"), list("uvuvuv"), list("xxyyxy"), [0.0] * 6, list("123456")),
        Batch("gold", name, ["a"], labels=["x"]),
        Batch("retract", name, ["c"], ["u"]),
        Batch("withdraw", name, ids=["6"]),
        Batch("ban", name, workers=["u"]),
        Batch("unban", name, workers=["u"]),
        Batch("answer", name, *zip(*with_a_drift, strict=True)),
    ):
        project = engine.apply(batch, 0.0)
        with suppress(Exception):  # a method may be anyone's code; its failures on real answers are reported
            for method in project.trackers:
                project.explain("a", method, 0)
            engine.refit()
            Standings(project).refresh()
