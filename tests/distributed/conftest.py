import distributed
import pytest

from ast_tools.distributed.cluster import local_cluster


@pytest.fixture(scope="module")
def client():
    """Two worker processes on loopback. It is not the current client."""
    with local_cluster(n_workers=2, threads_per_worker=1, memory_limit=0) as cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            yield client
