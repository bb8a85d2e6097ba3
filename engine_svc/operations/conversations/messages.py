"""Converts a turn to the messages of a history, from its committed items or else from its journal."""

from collections.abc import Iterable, Iterator, Mapping

from agentengine._internal import items
from agentengine._internal.executions import OPEN, as_text
from agentengine._internal.items import Item
from agentengine.v1 import agent_service_pb2 as api
from engine_svc import call_states
from engine_svc.operations import views
from engine_svc.policies import reviews
from engine_svc.store.records import Activity, CallState, CommittedTurn, Execution, WholeExecution
from engine_svc.store.statuses import ActivityStatus
from engine_svc.transcript import Transcript


def is_paired_call(item: Item) -> bool:
    """Whether the item is a tool call whose result is a separate item with the same `call_id`."""
    return items.tool_type(item) not in (None, "mcp")


def of_turn(turn: CommittedTurn) -> list[api.Message]:
    return of_items(items.decode(turn.items), turn.execution_id, turn.started_at, turn.committed_at)


def of_items(
    turn_items: Iterable[Item], execution_id: str, asked_at: int, answered_at: int
) -> list[api.Message]:
    """Convert a turn's items to the API's messages.

    A response's calls are shown on its last message. Its reasoning and its hosted calls are shown on the
    message after them. A user's message gets the time `asked_at`, and any other gets `answered_at`.
    """
    messages: list[api.Message] = []
    tool_names: dict[str, str] = {}
    reasoning: list[Item] = []
    for item in turn_items:
        is_call = is_paired_call(item)
        display_items = reviews.as_items(items.display_items(item))
        last = messages[-1] if messages and messages[-1].role == "assistant" else None
        if items.is_result(item):
            call_id = item["call_id"]
            display_items = [each for each in display_items if each.kind != "hosted_call"]
            name = tool_names.get(call_id, "")
            messages.append(
                api.Message(role="tool", content=items.text(item), tool_call_id=call_id, name=name)
            )
        elif items.is_message(item):
            if last and item["role"] == "assistant" and last.items and not (last.content or last.tool_calls):
                last.content = items.text(item)
            else:
                messages.append(api.Message(role=item["role"], content=items.text(item)))
        elif not is_call and not display_items:
            reasoning += filter(items.is_reasoning, [item])
            continue
        elif not last or (display_items and last.content):
            messages.append(api.Message(role="assistant"))
        if is_call:
            name = tool_names[item["call_id"]] = items.tool_name(item)
            messages[-1].tool_calls.add(call_id=item["call_id"], name=name, args_json=items.arguments(item))
        messages[-1].items.extend(display_items)
        if reasoning and messages[-1].role == "assistant":
            summaries = (messages[-1].reasoning, items.reasoning_summary(reasoning))
            messages[-1].reasoning = "\n\n".join(filter(None, summaries))
        reasoning = []
    for index, message in enumerate(messages):
        timestamp = views.timestamp(asked_at if message.role == "user" else answered_at)
        message.MergeFrom(
            api.Message(id=f"{execution_id}-{index}", execution_id=execution_id, timestamp=timestamp)
        )
    return messages


def call_state(call: Activity, activities: Mapping[str, Activity], execution: Execution) -> api.CallState:
    """Return the state of a call in an uncommitted turn. Its approval can make it waiting or rejected."""
    status, approval = views.activity_status(call, execution), activities.get(f"{call.path}/approval")
    if approval and approval.status == ActivityStatus.REJECTED:
        status = ActivityStatus.REJECTED
    elif approval and approval.status == ActivityStatus.PENDING and execution.status in OPEN:
        status = "waiting"
    return state_view(call_states.of_call(call, activities, status))


def state_view(state: CallState) -> api.CallState:
    return api.CallState(
        status=state.status,
        answered_by=state.answered_by,
        on_behalf_of=state.on_behalf_of,
        edited_args_json=state.edited_args,
    )


class UncommittedTurn:
    """Builds the messages of a turn that is open, has failed or was cancelled.

    It shows only what the turn's event stream has shown.
    """

    def __init__(self, execution: WholeExecution, transcript: Transcript) -> None:
        self._execution, self._activities = execution, transcript.activities
        self._streamed = {(event.kind, event.path) for event in transcript.events}
        # A history leaves out the runs of agent tools. It includes a workflow's own runs, since a workflow
        # has no other messages.
        runs = {each.path for each in self._activities.values() if each.kind == "run" and not each.scope}
        self._models = [
            each for each in self._activities.values() if each.kind == "model" and each.scope in {"", *runs}
        ]
        self._calls = {
            model.path: [
                self._activities[path]
                for path in model.details.calls
                if ("tool_call", path) in self._streamed or ("handoff", path) in self._streamed
            ]
            for model in self._models
        }

    @property
    def result_paths(self) -> list[str]:
        """The paths of the calls whose outputs `messages` needs."""
        calls = (call for calls in self._calls.values() for call in calls)
        return [call.path for call in calls if call_states.may_show_result(call, self._activities)]

    def messages(self, outputs: Mapping[str, bytes]) -> list[api.Message]:
        """Return the turn's messages. `outputs` has the output of each call in `result_paths`."""
        execution = self._execution
        content = items.decode(execution.content) if execution.content else execution.message
        turn_items = [items.user_message(content or as_text(execution.input))]
        for model in self._models:
            turn_items += self._visible_items(model)
            turn_items += [
                items.function_output(call.call_id, outputs[call.path].decode())
                for call in self._calls[model.path]
                if call.path in outputs and (outputs[call.path] or call.status == ActivityStatus.COMPLETED)
            ]
        messages = of_items(turn_items, execution.id, execution.created_at, execution.updated_at)
        # Two runs of a workflow may use the same call id, so the calls are matched in their order.
        calls: dict[str, list[Activity]] = {}
        for call in (call for calls in self._calls.values() for call in calls):
            calls.setdefault(call.call_id, []).append(call)
        for each in (each for message in messages for each in message.tool_calls):
            if same_id := calls.get(each.call_id):
                each.state.CopyFrom(call_state(same_id.pop(0), self._activities, execution))
            else:
                each.state.status = ActivityStatus.COMPLETED  # The provider ran it.
        return messages

    def _visible_items(self, model: Activity) -> Iterator[Item]:
        """Yield the items of a model's response that callers may see, or the partial text that they saw."""
        detail = model.details
        if ("text", model.path) not in self._streamed:
            if detail.draft and not detail.hidden:
                yield items.assistant_message(detail.draft)
            return
        shows_text = not detail.withheld or ("passed", model.path) in self._streamed
        calls = {each.call_id: each for each in self._calls[model.path]}
        response = items.decode(model.output or b"[]")
        for item in response:
            if not items.tool_type(item) or items.hosted_type(item, response):
                if shows_text:
                    yield item
            elif call := calls.get(items.call_id(item)):
                # The activity has the arguments as the policies left them.
                yield items.with_arguments(item, call.details.original_input or call.input.decode())
