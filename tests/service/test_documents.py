"""The examples of the protocol's manual run as they are written, at a test server's addresses."""

import json
import re
import subprocess
import sys

from support import ROOT, program


def test_examples_run(serve, tmp_path):
    def blocks(page, languages):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        return re.findall(rf"```({languages})\n(.*?)```", text, re.DOTALL)

    program("curl")
    (tmp_path / "config.toml").write_text(blocks("operations.md", "toml")[0][1])
    server = serve("--config", tmp_path / "config.toml", "--http", "127.0.0.1:0")
    (_, session), (_, replies), *_ = blocks("protocol.md", "sh|json")
    sent = [line.encode() for line in session.splitlines() if line.startswith("{")]
    assert server.talk(*sent) == list(map(json.loads, replies.splitlines()))
    printed = []
    for language, code in blocks("protocol.md", "sh|python")[1:]:
        code = code.replace("127.0.0.1:7171", server.address).replace("127.0.0.1:7172", server.url)
        command = [sys.executable if language == "python" else "sh", "-c", code]
        printed.append(subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout)
    assert '"label":"cat"' in printed[0]
    assert printed[1] == "dog label\n"
    assert "label='cat'" in printed[2]
