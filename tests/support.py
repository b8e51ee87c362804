"""Helpers shared by the tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-m", "stream_agg"]


def require(present, what):
    """Skip where something from outside the project is missing, except in CI, which must have it."""
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{what} is missing")


def program(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    require(path, f"the program {name}")
    return path


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
