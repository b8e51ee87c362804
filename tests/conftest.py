import pytest
from hypothesis import HealthCheck, settings

from support import ROOT, require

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
