"""The description of a crowd, built in Python or read from TOML."""

import difflib
import math
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from stream_agg.errors import InputError
from stream_agg.limits import MAX_LABELS

MAX_ANSWERS = 50_000_000
MAX_WORKERS = 5_000_000

Kind = Literal["expert", "normal", "sloppy", "random_spammer", "uniform_spammer", "colluder"]
Share = Annotated[float, Meta(ge=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=1e9)]
Count = Annotated[int, Meta(ge=1, le=MAX_ANSWERS)]


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Crowd(_Table, frozen=True, kw_only=True):
    """How many of each type, as shares, percentages or counts. A type that is left out is absent."""

    expert: Weight = 0
    normal: Weight = 0
    sloppy: Weight = 0
    random_spammer: Weight = 0
    uniform_spammer: Weight = 0
    colluder: Weight = 0


class Arrivals(_Table, frozen=True, kw_only=True):
    rate: Annotated[float, Meta(ge=1e-6, le=1e9)] = 10  # answers per second, on average
    burst: Annotated[float, Meta(ge=1, le=1e6)] = 1  # mean answers per burst; 1 is a Poisson stream
    open_items: Count = 200  # being answered at one time


class Wave(_Table, frozen=True, kw_only=True):
    """Newcomers who give `share` of the answers between two points of the job."""

    workers: Count = 40
    type: Kind = "uniform_spammer"
    share: Share = 0.5
    start: Share = 0.4
    end: Share = 0.7


class Turncoats(_Table, frozen=True, kw_only=True):
    """A share of the experts and normal workers, who become another type at one point of the job."""

    share: Share = 0.3
    at: Share = 0.5
    type: Kind = "random_spammer"


MIXED = Crowd(expert=15, normal=50, sloppy=10, random_spammer=15, uniform_spammer=10)


class Scenario(_Table, frozen=True, kw_only=True):
    description: str = ""
    items: Count = 1000
    labels: Annotated[int, Meta(ge=2, le=MAX_LABELS)] | tuple[str, ...] = 2
    label_shares: tuple[Weight, ...] = ()  # even, unless given
    difficulty: Annotated[float, Meta(ge=0, lt=1)] = 0  # the mean chance that an item forces a guess
    gold: Share = 0
    answers_per_item: Count = 5
    workers: Count | None = None  # or `items_per_worker`; 50 workers if neither is given
    items_per_worker: Count | None = None
    activity: Annotated[float, Meta(ge=0, le=5)] = 0  # spread of log workload; 0 shares work evenly
    colluder_accuracy: Share = 0.3  # of the one answer sheet that all colluders copy
    crowd: Crowd = MIXED
    arrivals: Arrivals = field(default_factory=Arrivals)
    wave: Wave | None = None
    turncoats: Turncoats | None = None

    @classmethod
    def load(cls, source: str | Path) -> "Scenario":
        """From a TOML file, or by the name of an example."""
        try:
            return _parsed(tomllib.loads(scenario_text(source)))
        except (tomllib.TOMLDecodeError, InputError) as error:
            raise InputError(f"{source}: {error}") from None

    def checked(self) -> "Scenario":
        """Holds a scenario built in Python to the rules of a file."""
        return _parsed(msgspec.to_builtins(self, enc_hook=lambda number: number.item()))

    @property
    def label_names(self) -> tuple[str, ...]:
        if isinstance(self.labels, tuple):
            return tuple(label.strip() for label in self.labels)
        return ("yes", "no") if self.labels == 2 else tuple(f"c{n + 1}" for n in range(self.labels))

    @property
    def n_workers(self) -> int:
        """Without those of the wave."""
        if self.items_per_worker:
            return math.ceil(self.items * self.answers_per_item / self.items_per_worker)
        return self.workers or max(50, self.answers_per_item)


def examples() -> dict[str, Path]:
    package = Path(__file__).parent  # a wheel holds them inside the package, a checkout beside it
    folders = (package / "scenarios", package.parent / "scenarios")
    return {path.stem: path for path in sorted(next(filter(Path.is_dir, folders)).glob("*.toml"))}


def is_scenario(source: str | Path) -> bool:
    """A .toml file, or a bare name that no file has."""
    path = Path(source)
    bare = re.fullmatch(r"\w[\w-]*", str(source)) is not None
    return path.suffix.lower() == ".toml" or (
        bare and (not path.exists() or (path.is_dir() and path.name in examples()))
    )


def scenario_text(source: str | Path) -> str:
    path = Path(source)
    try:
        return (path if path.is_file() else examples().get(str(source), path)).read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"{error.strerror}; the example scenarios are {', '.join(examples())}") from None
    except UnicodeDecodeError:
        raise InputError("a scenario must be TOML, saved as UTF-8") from None


def _parsed(table: dict[str, Any]) -> Scenario:
    try:
        scenario = msgspec.convert(table, Scenario)
    except msgspec.ValidationError as error:
        raise InputError(_reworded(str(error))) from None
    _check_together(scenario)
    return scenario


def _reworded(message: str) -> str:
    cause, _, place = message.partition(" - at `$.")
    place = place.rstrip("`")
    tables = {"": Scenario, "crowd": Crowd, "arrivals": Arrivals, "wave": Wave, "turncoats": Turncoats}
    if unknown := re.search(r"unknown field `(.*)`", cause):
        keys = tables[place].__struct_fields__
        close = difflib.get_close_matches(unknown[1].lower(), keys, 1, 0.7)
        hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(keys)}"
        if place and unknown[1] in Scenario.__struct_fields__:
            hint = f"move it above the first [table], out of [{place}]"
        return f"unknown key {place}{'.' * bool(place)}{unknown[1]}; {hint}"
    if cause.startswith("Invalid enum"):
        return f"{place} must be one of {', '.join(Crowd.__struct_fields__)}"
    return f"{place}: {cause[0].lower()}{cause[1:].replace('`', '').replace(' | null', '')}"


def _check_together(scenario: Scenario) -> None:
    labels, shares, wave = scenario.label_names, scenario.label_shares, scenario.wave
    per_item, workers = scenario.answers_per_item, scenario.n_workers
    faults = {
        f"labels must be 2 to {MAX_LABELS:,} different names": (
            not 2 <= len({label.casefold() for label in labels if label}) == len(labels) <= MAX_LABELS
        ),
        f"label_shares needs one number for each of the {len(labels)} labels, and not all 0": (
            shares and (len(shares) != len(labels) or not sum(shares))
        ),
        "crowd needs at least one type above 0": not sum(msgspec.structs.astuple(scenario.crowd)),
        "give workers or items_per_worker, not both": scenario.workers and scenario.items_per_worker,
        "items_per_worker is more than items": (scenario.items_per_worker or 0) > scenario.items,
        f"answers_per_item is {per_item}, but there are only {workers} workers": per_item > workers,
        f"items times answers_per_item is past the limit of {MAX_ANSWERS:,} answers": (
            scenario.items * per_item > MAX_ANSWERS
        ),
        f"workers is past the limit of {MAX_WORKERS:,}": workers + (wave.workers if wave else 0)
        > MAX_WORKERS,
        f"wave.workers must be at least answers_per_item, {per_item}": wave and wave.workers < per_item,
        "wave.start must come before wave.end": wave and wave.start >= wave.end,
    }
    for message, found in faults.items():
        if found:
            raise InputError(message)
