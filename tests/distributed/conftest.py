import pytest

from tests.distributed.workers import on_devices, on_ranks


@pytest.fixture(scope="package", autouse=True)
def _workers():
    yield
    on_ranks.close()
    on_devices.close()
