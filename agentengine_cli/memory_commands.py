"""`agentengine memory` and `agentengine users`."""

import contextlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from agentengine._internal.settings import EngineSettings
from agentengine_cli.terminal import note, one_line, say

if TYPE_CHECKING:
    import grpc

memory = typer.Typer(help="Show and erase long-term memories.", no_args_is_help=True)
users = typer.Typer(help="Erase users.", no_args_is_help=True)

Address = Annotated[str, Option(envvar="AGENTENGINE_ADDRESS", help="The engine's gRPC address.")]
AsJson = Annotated[bool, Option("--json", help="Print the HTTP API's response.")]

_SHOWN_CHARACTERS = 200


@memory.command("list")
def list_memories(
    user_id: Annotated[str, Option(help="Only what this user owns; everyone's by default.")] = "",
    limit: Annotated[int, Option(min=1, max=1000, help="How many to show.")] = 50,
    page_token: Annotated[str, Option(help="Where the last page ended.")] = "",
    as_json: AsJson = False,
    address: Address = EngineSettings.listen,
) -> None:
    """List memories, newest first."""
    from agentengine._internal.http_shapes import memory_json
    from agentengine._internal.memory_requests import name_in
    from agentengine.v1.memory_service_pb2 import ListMemoriesRequest
    from agentengine.v1.memory_service_pb2_grpc import MemoryServiceStub

    with _engine(address, user_id, page_token) as channel:
        request = ListMemoriesRequest(user_id=user_id, limit=limit, page_token=page_token)
        page = MemoryServiceStub(channel).ListMemories(request)
    shown, token = [memory_json(each) for each in page.memories], page.next_page_token
    if as_json:
        _say_json(count=len(shown), memories=shown, next_page_token=token)
        return
    for each in shown:
        text = f"{name_in(each['details'])}: {each['content']}"
        text = text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."
        say(
            one_line(
                f"{each['id']}  {each['kind']:10}  {each['visibility']:7}  {each['user_id'] or '-'}  {text}"
            )
        )
    if not shown:
        note("There are no memories.")
    if token:
        note(f"For more, add: --page-token {token}")


@memory.command("delete")
def delete_memory(
    memory_id: Annotated[str, Argument(metavar="ID", help="As `memory list` shows it.")],
    as_json: AsJson = False,
    address: Address = EngineSettings.listen,
) -> None:
    """Erase one memory."""
    from agentengine.v1.memory_service_pb2 import DeleteMemoryRequest
    from agentengine.v1.memory_service_pb2_grpc import MemoryServiceStub

    with _engine(address, memory_id) as channel:
        MemoryServiceStub(channel).DeleteMemory(DeleteMemoryRequest(id=memory_id))
    if as_json:
        _say_json()
    else:
        say(f"Deleted {memory_id}.")


@users.command("delete")
def delete_user(
    user_id: Annotated[str, Argument(help="The user to erase.")],
    as_json: AsJson = False,
    address: Address = EngineSettings.listen,
) -> None:
    """Erase a user's sessions, branches and memories."""
    from agentengine.v1.agent_service_pb2 import DeleteUserRequest
    from agentengine.v1.agent_service_pb2_grpc import AgentServiceStub

    with _engine(address, user_id) as channel:
        erased = AgentServiceStub(channel).DeleteUser(DeleteUserRequest(user_id=user_id))
    sessions, memories = erased.deleted_sessions, erased.deleted_memories
    if as_json:
        _say_json(deleted_sessions=sessions, deleted_memories=memories)
    else:
        say(one_line(f"Deleted user {user_id}. Sessions: {sessions}. Memories: {memories}."))


def _say_json(**fields: object) -> None:
    say(json.dumps({"success": True, **fields}, indent=2))


@contextlib.contextmanager
def _engine(address: str, *arguments: str) -> Iterator["grpc.Channel"]:
    import grpc

    from agentengine_cli.conversation import engine_channel, explain, require_utf8

    for argument in arguments:
        require_utf8(ascii(argument), argument)
    with engine_channel(address) as channel:
        try:
            yield channel
        except grpc.RpcError as error:
            raise explain(error, address) from None
