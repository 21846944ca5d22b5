"""Fixtures for every test: real workers, and property tests that draw the same cases each run."""

import os

import pytest
from hypothesis import HealthCheck, settings
lazy from distributed import Client, LocalCluster

# Set before any worker starts, so that no test can reach real object storage or its credentials.
os.environ.update(
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)

settings.register_profile(
    "quick",
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile("thorough", settings.get_profile("quick"), max_examples=500)
settings.load_profile("quick")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Two worker processes of one thread each, on loopback.

    It is the active client from the first test that asks for it to the end of the module.
    ``dask.config.set(scheduler="threads")`` steps around it.
    """
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=str(tmp_path_factory.mktemp("workers")),
        ) as cluster,
        Client(cluster) as active,
    ):
        yield active
