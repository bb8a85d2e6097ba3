"""A fixture that makes a cluster for one test."""

import contextlib

import pytest

from tests.support.cluster import Cluster


@pytest.fixture
def make_cluster(tmp_path):
    """Gives a cluster that only this test uses. One that it does not start is started by `reset`."""
    with contextlib.ExitStack() as made:

        def make(start=True, **settings):
            cluster = made.push(Cluster(tmp_path, **settings))
            return cluster.__enter__() if start else cluster

        yield make
