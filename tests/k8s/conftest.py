"""A real Kubernetes API server that this folder's tests share."""

import pytest

from tests.cli.commands import REPOSITORY
from tests.k8s.api_server import ApiServer


@pytest.fixture(scope="package")
def api(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("kubernetes")) as server:
        made = server.kubectl("apply", "-f", REPOSITORY / "deploy/k8s/namespace.yaml")
        assert made.returncode == 0, made.stderr
        yield server
