"""A replay in words and rows, for the terminal and the report alike."""

from stream_agg_replay.advice import AFFORDABLE_LOSS
from stream_agg_replay.results import Delivery, Plan, Replay, Run, Spread

COLUMNS = {
    "setting": "The method, its window, its refit interval and its stopping threshold.",
    "final": "Accuracy once a fit covers every answer.",
    "live": "Mean accuracy along the stream, of the items answered so far.",
    "calib.": "The mean gap between claimed confidence and observed accuracy, in points.",
    "bought": "The share of the log's answers that were paid for.",
    "estimate": "From an answer's arrival until its item's estimate reflects it: median / p99.",
    "fit": "From an answer's arrival until a fit covers it: median / p99.",
    "right": "From an item's first answer until its label is right and stays right: median / p99.",
    "CPU": "Processor time for applying answers and for refits.",
}

KEY = (
    "final, live: accuracy at the end, and on average. calib.: calibration error, in points.\n"
    "Times, as median / p99: until an answer is in the estimate, until a fit covers it,\n"
    "and until an item's label is right for good."
)

_UNITS = (("d", 86_400, 2), ("h", 3_600, 2), ("min", 60, 2), ("s", 1, 1), ("ms", 1e-3, 1), ("µs", 1e-6, 0))


def duration(seconds: float) -> str:
    if seconds < 5e-7:
        return "0"
    unit, size = next((unit, size) for unit, size, least in _UNITS if seconds >= 0.9995 * least * size)
    amount = seconds / size
    return f"{amount:.0f} {unit}" if amount >= 9.95 else f"{amount:.2g} {unit}"


def spread(values: Spread | None) -> str:
    return f"{duration(values.median)} / {duration(values.p99)}" if values else "-"


def setting(plan: Plan) -> str:
    parts = {"every": plan.refit_every, "window": plan.window, "stop": plan.done_at, "max": plan.max_answers}
    return " ".join([plan.method, *(f"{name} {value}" for name, value in parts.items() if value)])


def row(run: Run, replay: Replay) -> list[str]:
    return [
        setting(run.setting),
        f"{run.accuracy:.1%}",
        f"{run.live_accuracy:.1%}",
        f"{100 * run.calibration_error:.1f}",
        f"{run.answers_bought / replay.answers:.0%}",
        spread(run.estimate_latency),
        spread(run.fit_latency),
        spread(run.time_to_right),
        duration(run.processor_seconds),
    ]


def summary(replay: Replay) -> list[str]:
    projects = f" in {replay.projects:,} projects" if replay.projects > 1 else ""
    pace = f"over {duration(replay.duration)}"
    if replay.clock != "time":
        pace += (
            ", as the server received them" if replay.clock == "received" else ", at an even rate (--rate)"
        )
    gold = f", leaving out {replay.gold_items:,} gold items" if replay.gold_items else ""
    lines = [
        f"{replay.answers:,} answers to {replay.items:,} items{projects} {pace}.",
        f"{replay.scored_items:,} items are scored against {replay.scored_against}{gold}.",
    ]
    if replay.scored_against != "truth":
        lines.append("There is no --truth, so accuracy here is agreement, which favours that method.")
    if replay.refit_cost is not None:
        lines.append(f"Each refit is charged {duration(replay.refit_cost)}, and nothing else takes time.")
    return lines


def recommendations(replay: Replay) -> list[tuple[str, str]]:
    """A sentence and a command each."""
    best = replay.runs[replay.best.run]
    found = [
        (f"Most accurate: {best.accuracy:.1%} at the end, {best.live_accuracy:.1%} live.", replay.best.serve)
    ]
    if replay.cheapest:
        run = replay.runs[replay.cheapest.run]
        sentence = (
            f"Cheapest within {100 * AFFORDABLE_LOSS:g} points of that: {run.accuracy:.1%} for "
            f"{run.answers_bought / replay.answers:.0%} of the answers, if none are bought for done items."
        )
        found.append((sentence, replay.cheapest.serve))
    return found


def delivered(delivery: Delivery) -> list[str]:
    events, seconds = delivery.events, delivery.seconds
    lines = [f"Sent {events:,} events in {duration(seconds)}, {events / max(seconds, 1e-6):,.0f} a second."]
    if delivery.latency:
        lines.append(f"From due until on disk and applied, median / p99: {spread(delivery.latency)}.")
    if delivery.accuracy is not None:
        lines.append(f"The server's labels are {delivery.accuracy:.1%} right.")
    return lines
