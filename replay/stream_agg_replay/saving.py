"""A simulation as files."""

from pathlib import Path

from stream_agg.errors import InputError
from stream_agg_adapters.files import check_writable, write_table
from stream_agg_replay.simulator import Simulation


def save(simulation: Simulation, folder: Path, extension: str = "csv") -> list[Path]:
    """Never replaces a file: one named answers.csv may hold answers that were paid for."""
    paths = [folder / f"{name}.{extension.lower().lstrip('.')}" for name in simulation._fields]
    for path in filter(Path.exists, paths):
        raise InputError(f"{path} exists already: remove it, or choose another --out")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    check_writable(paths[0])
    for frame, path in zip(simulation, paths, strict=True):
        write_table(frame, path)
    return paths
