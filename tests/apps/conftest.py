import pytest

pytest.register_assert_rewrite("tests.apps.turns")

from tests.apps.graphs import on_chat_api  # noqa: E402


@pytest.fixture
def configured_stack(shared_stack):
    """The services with what differs from the defaults, all in one stack."""
    return shared_stack(
        manifest={
            "name": "corner-shop",
            "durability": {"on_changed_agent": "continue", "history_turns": 2, "max_turns": 3},
            "runtime_env": ["REGION"],
        },
        env="REGION=north\nPAYMENT_TOKEN=tok-planted-77aa\n",
        max_tool_bytes=2000,
        max_conversation_bytes=20_000,
        max_json_depth=5,
        max_agent_depth=2,
        toolpod_wait_seconds=2,
    )


@pytest.fixture(params=["responses", "chat"])
def either_api(request, stack):
    """The stack, with its agent on each of the two APIs in turn."""
    if request.param == "chat":
        stack.deploy(on_chat_api)
    return stack
