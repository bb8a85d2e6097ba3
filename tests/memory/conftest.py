"""Fixtures for a stack with memory on, two users, and a caller with no user."""

import pytest

from tests.memory.people import MANIFEST, Person


@pytest.fixture
def stack(shared_stack):
    """With memory on, and nothing shared with the project."""
    stack = shared_stack(manifest=MANIFEST)
    for (memory_id,) in stack.sql("SELECT id FROM memories WHERE visibility = 'org'"):
        stack.http.delete(f"/api/v1/memories/{memory_id}").raise_for_status()
    return stack


@pytest.fixture
def ann(stack):
    return Person(stack)


@pytest.fixture
def bob(stack):
    return Person(stack)


@pytest.fixture
def nobody(stack):
    return Person(stack, "")
