"""The examples in the README and the manual run as they are written."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from stream_agg.cli.app import app
from stream_agg_replay import simulate
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = get_command(app).commands

# These set the project up, never end, or take a minute. Their options are still checked below.
NOT_RUN = re.compile(r"scripts/|stream-agg serve|firehose|paper --report|mqtt://")


def blocks(page):
    return re.findall(r"```(sh|python)(?: title=\"(.*?)\")?\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        *(f"docs/{name}.md" for name in ("adaptive", "files", "methods", "paper", "python", "replay")),
    ],
)
def test_examples_run(name, tmp_path, serve):
    crowd = simulate("mixed")
    for table in ("answers", "truth", "gold"):
        getattr(crowd, table).write_csv(tmp_path / f"{table}.csv")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    found, python = blocks(ROOT / name), ""
    if any("127.0.0.1:7171" in code for _, _, code in found):
        environment["STREAM_AGG_CONNECT"] = serve().address

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, f"{command[-1]}\n{done.stderr}"

    assert found
    for language, title, code in found:
        if title:
            (tmp_path / title).write_text(code)
        elif language == "python":
            python += code
        else:
            for line in code.replace("\\\n", "").splitlines():
                if not NOT_RUN.search(line):
                    run("sh", "-ec", line.replace("127.0.0.1:7171", "$STREAM_AGG_CONNECT"))
    run(sys.executable, "-c", python)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_exist(page):
    for _, _, code in blocks(page):
        for line in re.findall(r"^stream-agg (.*)", code.replace("\\\n", ""), re.MULTILINE):
            command, *words = shlex.split(line, comments=True)
            known = {option for parameter in COMMANDS[command].params for option in parameter.opts}
            assert {word for word in words if word.startswith("--")} <= known, line
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        path = page.parent / (target or page.name)
        assert path.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in {
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            }


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_help(name):
    assert COMMANDS[name].help
    assert [parameter.name for parameter in COMMANDS[name].params if not parameter.help] == []
