import os
from unittest import mock

from benchmarks.scratch import scratch_home
from cluster import leases
from tests.support.commands import eventually


def test_a_benchmarks_home_is_deleted_though_a_lease_in_it_is_due_for_renewal(monkeypatch):
    monkeypatch.setattr(leases, "_SECONDS_BETWEEN_RENEWALS", 0)
    with mock.patch.dict(os.environ), scratch_home() as home:
        (storage := home / "storage").mkdir()
        for number in range(1000):
            (storage / str(number)).touch()
        leases.hold("features")
        eventually(lambda: any(storage.glob("leases/*.json")))
    assert not home.exists()
