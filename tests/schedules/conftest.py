import contextlib

import pytest

from tests.schedules.cluster import ScheduleCluster


@pytest.fixture
def make_cluster(tmp_path):
    """Gives a cluster that only this test uses, since its schedules never rest."""
    with contextlib.ExitStack() as made:

        def make(*schedules, start=True, **settings):
            cluster = made.push(ScheduleCluster(tmp_path, schedules, **settings))
            return cluster.__enter__() if start else cluster

        yield make
