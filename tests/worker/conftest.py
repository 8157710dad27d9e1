import pytest

from tests.worker.mirror import Mirror


@pytest.fixture
def mirror(db, tmp_path):
    """Afterwards it checks that no mock was called more often than its allowance."""
    with Mirror(db, tmp_path) as mirror:
        yield mirror
    for worker in mirror.workers:
        print(worker.log[-3000:])
        assert "panicked" not in worker.log
    mirror.check_allowances()
