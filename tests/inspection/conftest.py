"""A stack that runs the agents of `app.py`, with helpers that read its sessions."""

import pytest

from tests.plain.stack import PlainStack
from tests.policies.rules import put


class InspectionStack(PlainStack):
    PACKAGE = "tests.inspection"

    def _choose(self, name, keys):
        super()._choose(name, {"tools": {"log_in": {"redact_fields": ["password"]}}} | keys)

    def all_turns(self, session_id, **query):
        """Every page of the history, as one list."""
        path, pages = f"/api/v1/sessions/{session_id}/messages", [{"next_page_token": "", "messages": []}]
        while len(pages) == 1 or pages[-1]["next_page_token"]:
            pages.append(self.get(path, all_turns=True, page_token=pages[-1]["next_page_token"], **query))
        return [message for page in pages for message in page["messages"]]

    def session(self, session_id):
        return self.get(f"/api/v1/sessions/{session_id}")["session"]


@pytest.fixture
def stack(shared_stack):
    """The services on the agent `desk` of tests/inspection/app.py."""
    stack = shared_stack(InspectionStack, module="app")
    stack.use("desk")
    put(stack)
    return stack
