"""Clients of the shared stack, both direct and through a relay that injects faults."""

import contextlib

import pytest

from agentengine.client import Client
from tests.client.relay import Relay
from tests.workflows.stack import WorkflowStack


@pytest.fixture
def workflows(shared_stack):
    return shared_stack(WorkflowStack, module="waits")


@pytest.fixture
def client(stack):
    with Client(stack.services.address) as client:
        yield client


@pytest.fixture
def relay(stack):
    with contextlib.closing(Relay(stack.services.address)) as relay:
        yield relay


@pytest.fixture
def relayed(relay):
    with Client(relay.address) as client:
        yield client
