"""Keeps compiling and importing out of what is timed."""

from stream_agg.engine import Engine, Settings
from stream_agg.events import DEFAULT_PROJECT, Batch
from stream_agg.service import recovery


def warm_up(settings: Settings) -> None:
    """As a server does, and then with a worker who turns bad, which loads drift detection."""
    recovery.warm_up(settings)
    answers = [
        (str(item), worker, "xy"[(item + (worker == "e" and item >= 150)) % 2])
        for item in range(250)
        for worker in "abcde"
    ]
    batch = Batch("answer", DEFAULT_PROJECT, *zip(*answers, strict=True))
    Engine(Settings.of(settings.methods)).feed(batch, 0.0)
