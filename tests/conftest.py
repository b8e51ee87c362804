import signal

import pytest
from hypothesis import HealthCheck, settings

from support import ROOT, Server, require

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real crowds and platform exports, which belong to other people and are not in git."""
    folder = ROOT.parent / "shared"
    require(folder.is_dir(), "../shared")
    return folder


@pytest.fixture
def serve(tmp_path):
    """Starts servers on one data folder, and ends those still running."""
    started = []

    def start(*arguments, data=tmp_path / "data", **options):
        started.append(Server(data, *arguments, **options))
        return started[-1]

    yield start
    for server in started:
        server.stop(signal.SIGKILL)
        assert "Traceback" not in "".join(server.log), "".join(server.log)
