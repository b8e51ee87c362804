import pytest

from support import require

try:
    import dask
    import distributed
except ImportError:
    distributed = None


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A scheduler and two worker processes on loopback. A worker that is killed is started again."""
    require(distributed, "the extra [cluster]")
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}),  # a busy machine restarts slowly
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path_factory.mktemp("dask")),
            silence_logs=50,
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client
