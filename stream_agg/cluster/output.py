"""Where the labels go: a folder of parts that appears whole or not at all, or one table if they are few."""

import os
import re
import shutil
from pathlib import Path

import polars as pl

from stream_agg.cluster.link import Future, Link
from stream_agg.errors import InputError
from stream_agg.tables import label_table
from stream_agg_adapters.files import check_writable, write_table

MAX_GATHERED_ANSWERS = 2_000_000  # the labels of more may not fit in the command's own process

_TABLE = re.compile(r"\.(csv|tsv|jsonl|ndjson|json|parquet|xlsx)(\.gz)?$", re.IGNORECASE)
_OUR_PART = re.compile(r"stream-agg-\d+-of-\d+\.(csv|parquet)")


class Output:
    """Refuses a bad path before any work is done."""

    def __init__(self, out: Path | None, inputs: list[str]) -> None:
        self._out = out
        self._folder = out.resolve() if out and (out.is_dir() or not _TABLE.search(out.name)) else None
        if not self._folder:
            check_writable(out)
            return
        for name in inputs:
            path = Path(name).resolve()
            if path.is_relative_to(self._folder) or self._folder.is_relative_to(path):
                raise InputError(f"cannot write {out}: the results would be mixed with the answers in {name}")
        self._check(self._folder)

    def check_size(self, answers: int) -> None:
        if not self._folder and answers > MAX_GATHERED_ANSWERS:
            raise InputError(
                f"{answers:,} answers are past the limit of {MAX_GATHERED_ANSWERS:,} for a single table "
                "from a cluster: give --out FOLDER"
            )

    def write(self, link: Link, tables: list[Future], extension: str) -> None:
        if not self._folder:
            whole = pl.concat([label_table([]), *link.result(tables)])
            write_table(whole.sort("project", "item"), self._out)
            return
        tables = tables or [link.constant(label_table([]))]
        names = [f"stream-agg-{n + 1:05}-of-{len(tables):05}.{extension}" for n in range(len(tables))]
        work = self._folder.with_name(f".partial-{os.urandom(6).hex()}")
        try:
            work.mkdir()
            link.result(link.tasks(write_table, tables, [str(work / name) for name in names]))
            self._swap(self._folder, work, names)
        except OSError as error:
            raise InputError(f"cannot write {self._out}: {error.strerror}") from None
        finally:
            shutil.rmtree(work, ignore_errors=True)

    def _swap(self, folder: Path, work: Path, names: list[str]) -> None:
        new, old = work / "new", work / "old"
        new.mkdir()
        for name in names:  # by name, since a worker that was killed leaves half a file
            (work / name).rename(new / name)
        self._check(folder)
        if folder.exists():
            shutil.copymode(folder, new)
            folder.rename(old)
        try:
            new.rename(folder)
        except BaseException:
            if old.exists():
                old.rename(folder)
            raise

    def _check(self, folder: Path) -> None:
        cause = None
        if not folder.parent.is_dir():
            cause = f"the folder {folder.parent} does not exist"
        elif folder.exists() and not folder.is_dir():
            cause = "it is not a folder"
        elif not all(os.access(path, os.R_OK | os.W_OK) for path in (folder.parent, folder) if path.exists()):
            cause = "permission denied"
        elif others := [path.name for path in folder.glob("*") if not _OUR_PART.fullmatch(path.name)]:
            cause = f"it would be replaced, and holds {min(others)!r}, which is no result of an earlier run"
        if cause:
            raise InputError(f"cannot write {self._out}: {cause}")
