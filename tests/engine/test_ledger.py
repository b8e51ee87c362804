"""After any mix of events, the engine equals a fresh count by a plain statement of the rules."""

from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_agg.engine import Engine, Settings
from stream_agg.engine.standings import Standings
from stream_agg.events import Event, batch_of, runs

ITEMS, WORKERS, LABELS = "tuv", "abc", "xyz"


def events(times):
    item, worker, label = map(st.sampled_from, (ITEMS, WORKERS, LABELS))
    ids = st.sampled_from(["", "", "1", "2", "3", "4"])
    answer = st.builds(Event, item=item, worker=worker, label=label, time=times, id=ids)
    return st.lists(
        st.one_of(
            *[answer.map(lambda event: event) for _ in range(6)],
            st.builds(Event, op=st.just("retract"), item=item, worker=worker, time=times),
            st.builds(Event, op=st.just("withdraw"), id=st.sampled_from("1234"), time=times),
            st.builds(Event, op=st.just("gold"), item=st.sampled_from("tu"), label=label),
            st.builds(Event, op=st.just("ungold"), item=item),
            st.builds(Event, op=st.sampled_from(["ban", "unban"]), worker=worker),
        ),
        min_size=10,
        max_size=60,
    )


@dataclass
class Plain:
    repeats: str

    def __post_init__(self):
        self.standing, self.seen, self.retracted, self.gold, self.banned = [], {}, {}, {}, set()

    def apply(self, event):
        pair, timed = (event.item, event.worker), event.time is not None
        if event.op == "answer":
            if event.id in self.seen and not (timed and event.time > self.seen[event.id]):
                return
            if event.id:
                self.seen[event.id] = event.time
                self.standing = [answer for answer in self.standing if answer.id != event.id]
            if not (timed and event.time <= self.retracted.get(pair, -1)):
                self.standing.append(event)
        elif event.op == "retract":
            later = lambda answer: timed and answer.time > event.time  # noqa: E731
            self.standing = [a for a in self.standing if (a.item, a.worker) != pair or later(a)]
            if timed:
                self.retracted[pair] = max(event.time, self.retracted.get(pair, -1))
        elif event.op == "withdraw":
            if not (timed and self.seen.get(event.id, -1) > event.time):
                self.seen[event.id] = event.time
                self.standing = [answer for answer in self.standing if answer.id != event.id]
        elif event.op in ("gold", "ungold"):
            self.gold[event.item] = event.label
        else:
            (self.banned.add if event.op == "ban" else self.banned.discard)(event.worker)

    def votes(self):
        ordered = sorted((a for a in self.standing if a.worker not in self.banned), key=lambda a: a.time or 0)
        if self.repeats == "all":
            return ordered
        return list(
            {(a.item, a.worker): a for a in (ordered if self.repeats == "last" else ordered[::-1])}.values()
        )

    def shares(self, item, method):
        if self.gold.get(item):
            return {self.gold[item]: 1}
        votes = [v for v in self.votes() if v.item == item and (method == "md" or not self.failed(v.worker))]
        return {label: count / len(votes) for label, count in Counter(v.label for v in votes).items()}

    def failed(self, worker):
        right = [
            v.label == self.gold[v.item] for v in self.votes() if v.worker == worker and self.gold.get(v.item)
        ]
        return len(right) >= 2 and sum(right) / len(right) < 0.6


@pytest.mark.parametrize("repeats", ["last", "first", "all"])
@pytest.mark.parametrize("times", [st.none(), st.integers(1, 8).map(float)], ids=["by arrival", "by time"])
@settings(max_examples=100)
@given(data=st.data())
def test_md_and_hp_equal_a_fresh_count(repeats, times, data):
    history, plain = data.draw(events(times)), Plain(repeats)
    chosen = Settings.of(["hp", "md"], repeats=repeats)
    engine, cut = Engine(chosen), data.draw(st.integers(0, len(history)))
    for part in (history[:cut], history[cut:]):
        engine, saved = Engine(chosen), engine.state()
        engine.restore(saved)
        standings = Standings(project := engine.projects.get("default") or engine.add("default"))
        for run in runs(part):
            engine.feed(batch_of([part[n] for n in run]), 0.0)
            standings.refresh()
    for event in history:
        plain.apply(event)

    assert project.ledger.totals["answers"] == len(plain.votes())
    for item in ITEMS:
        for method in ("md", "hp"):
            estimate = project.estimate(item, method, 0)
            assert {k: p for k, p in estimate.probabilities.items() if p} == pytest.approx(
                plain.shares(item, method)
            )
            assert estimate.answers == sum(vote.item == item for vote in plain.votes())
    standings.refresh()
    confidences = [project.estimate(item, None, 0).confidence or 0 for item in standings.least_certain(3)]
    assert confidences == sorted(confidences)


def test_a_flood_on_one_pair_keeps_the_last_answer():
    engine = Engine(Settings.of("md"))
    edits = [Event(item="t", worker="a", label=str(n % 7), time=n, id="same") for n in range(50_000)]
    engine.feed(batch_of(edits), 0.0)
    estimate = engine.project("default").estimate("t", None, 0)
    assert (estimate.label, estimate.answers) == (edits[-1].label, 1)


def test_a_retraction_may_reuse_its_answers_id_and_is_applied_once():
    engine = Engine(Settings.of("md"))
    answer, retraction = (
        Event(item="t", worker="a", label="x", id="1"),
        Event("retract", item="t", worker="a", id="1"),
    )
    counts = []
    for event in (answer, retraction, answer, Event(item="t", worker="a", label="y"), retraction):
        engine.feed(batch_of([event]), 0.0)
        counts.append(engine.project("default").estimate("t", None, 0).answers)
    assert counts == [1, 0, 0, 1, 1]
