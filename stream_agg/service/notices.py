"""Turns moved estimates into numbered notices, and remembers what has been announced."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from stream_agg.arrays import grown
from stream_agg.engine import Engine, Project
from stream_agg.engine.standings import Standings
from stream_agg.results import DONE, OPEN, STATUSES, Notice

ITEMS_AT_ONCE = 2_048  # decided before the event loop gets its turn again

# Labels count from 1 here, so that zeros mean "nothing announced".
_ANNOUNCED = np.dtype([("label", "i2"), ("done_as", "i2"), ("status", "i1")], align=True)
_CHANGE = np.dtype([("label", "<i2"), ("confidence", "<f4"), ("status", "i1"), ("repeat", "?")])

Drift = tuple[str, float, float]  # a worker, and their agreement before and after


class Block(msgspec.Struct, array_like=True):
    """Stored notices of one project: in columns, since there are almost as many as answers."""

    first: int
    project: str
    items: list[str]
    changes: bytes  # a `_CHANGE` per item; status 0 marks a change of label
    labels: list[str | None]
    drifts: list[Drift]

    @property
    def last(self) -> int:
        return self.first + len(self.items) + len(self.drifts) - 1

    def notices(self) -> list[Notice]:
        notices: list[Notice] = []
        changes = np.frombuffer(self.changes, _CHANGE).tolist()
        for item, (label, confidence, status, repeat) in zip(self.items, changes, strict=True):
            change = (
                item,
                self.labels[label],
                round(confidence, 6) if label else None,
                STATUSES[status],
                repeat,
            )
            notices.append(
                Notice(self.first + len(notices), "status" if status else "label", self.project, *change)
            )
        for worker, before, after in self.drifts:
            number = self.first + len(notices)
            notices.append(Notice(number, "drift", self.project, worker=worker, before=before, after=after))
        return notices


decode_block = msgspec.msgpack.Decoder(Block).decode


class _Board:
    def __init__(self, project: Project) -> None:
        self.standings = Standings(project)
        self.announced: Any = np.zeros(0, _ANNOUNCED)
        self.drifts: list[Drift] = []
        self.drifts_seen = 0


class Announcer:
    def __init__(self, engine: Engine) -> None:
        self.last = 0  # the newest notice, stored or not
        self.unstored: list[tuple[int, bytes]] = []
        self._engine = engine
        self._boards: dict[str, _Board] = {}

    def state(self) -> dict[str, Any]:
        return {name: (board.announced.copy(), board.drifts.copy()) for name, board in self._boards.items()}

    def restore(self, last: int, state: dict[str, Any]) -> None:
        self.last = last
        for name, (announced, drifts) in state.items():
            board = self._board(self._engine.projects[name])
            board.announced, board.drifts = announced, drifts

    def recall(self, stored: Iterable[bytes]) -> None:
        """Takes these blocks, which follow `last`, as said."""
        for block in map(decode_block, stored):
            self._recall(block)

    def drifts(self, project: str) -> list[Drift]:
        """Those announced, oldest first."""
        return self._boards[project].drifts if project in self._boards else []

    def standings(self, project: Project) -> Standings:
        """Fully up to date."""
        if project.name not in self._engine.projects:
            return Standings(project)
        while self.announce(project):
            pass
        return self._board(project).standings

    def announce(self, project: Project) -> bool:
        """Compares some moved items with what was last said of them. True if more may be waiting."""
        board = self._board(project)
        items, decisions = board.standings.refresh(ITEMS_AT_ONCE)
        said, label, status = board.announced.take(items), decisions["label"] + 1, decisions["status"]
        relabelled = np.flatnonzero(label != said["label"])
        restated = np.flatnonzero((status != np.maximum(said["status"], OPEN)) & (status > 0))
        drifts = self._new_drifts(project, board)
        if len(relabelled) or len(restated) or drifts:
            moved = np.concatenate([relabelled, restated])
            changes = np.zeros(len(moved), _CHANGE)
            changes["confidence"] = decisions["confidence"][moved]
            changes["status"][len(relabelled) :] = status[restated]
            changes["repeat"] = (changes["status"] == DONE) & (label == said["done_as"])[moved]
            _note(board, items[moved], label[moved], changes["status"])
            used = np.union1d(label[moved], [0])
            changes["label"] = np.searchsorted(used, label[moved])
            labels = [None, *(project.ledger.labels.names[code - 1] for code in used[1:].tolist())]
            names = project.ledger.items.decode(items[moved])
            block = Block(self.last + 1, project.name, names, changes.tobytes(), labels, drifts)
            self.last = block.last
            self.unstored.append((block.last, msgspec.msgpack.encode(block)))
        return len(items) == ITEMS_AT_ONCE

    def _new_drifts(self, project: Project, board: _Board) -> list[Drift]:
        """Counted by worker, since a drift that is found again after a restart may lie a little elsewhere."""
        found = project.trackers[project.decider].drifts() if project.decider else []
        if len(found) == board.drifts_seen:
            return []
        board.drifts_seen, said, new = len(found), Counter(worker for worker, _, _ in board.drifts), []
        workers = project.ledger.workers.decode(np.array([drift.worker for drift in found], np.int32))
        for worker, drift in zip(workers, found, strict=True):
            said[worker] -= 1
            if said[worker] < 0:
                new.append((worker, float(drift.before), float(drift.after)))
        board.drifts += new
        return new

    def _recall(self, block: Block) -> None:
        project = self._engine.projects[block.project]
        board, changes = self._board(project), np.frombuffer(block.changes, _CHANGE)
        # -1 for a label that other settings no longer give: it differs from whatever comes next.
        codes = np.array(
            [project.ledger.labels.codes.get(name, -2) + 1 if name else 0 for name in block.labels]
        )
        items = project.ledger.items.find_all(block.items)
        _note(board, items[items >= 0], codes[changes["label"]][items >= 0], changes["status"][items >= 0])
        board.drifts += block.drifts
        self.last = block.last

    def _board(self, project: Project) -> _Board:
        board = self._boards.get(project.name) or self._boards.setdefault(project.name, _Board(project))
        board.announced = grown(board.announced, len(project.ledger.items))
        return board


def _note(board: _Board, items: Any, labels: Any, statuses: Any) -> None:
    board.announced["label"][items] = labels
    board.announced["status"][items[statuses > 0]] = statuses[statuses > 0]
    board.announced["done_as"][items[statuses == DONE]] = labels[statuses == DONE]
