"""A turn as the messages of a history: from its committed items, or else from its journal."""

from collections.abc import Iterable, Iterator, Mapping

from agentengine._internal import items
from agentengine._internal.executions import OPEN, as_text
from agentengine._internal.items import Item
from agentengine.v1 import agent_service_pb2 as api
from engine_svc import call_states
from engine_svc.operations import views
from engine_svc.policies import reviews
from engine_svc.store.records import Activity, CallState, CommittedTurn, Execution, WholeExecution
from engine_svc.store.statuses import Status
from engine_svc.transcript import Transcript


def of_turn(turn: CommittedTurn) -> list[api.Message]:
    return of_items(items.decode(turn.items), turn.execution_id, turn.started_at, turn.committed_at)


def of_items(given: Iterable[Item], execution_id: str, asked_at: int, answered_at: int) -> list[api.Message]:
    """A response's calls are shown on its last message. Its reasoning and its hosted calls are shown on the
    message after them."""
    shown: list[api.Message] = []
    tool_names: dict[str, str] = {}
    reasoning: list[Item] = []
    for item in given:
        is_call = items.tool_type(item) not in (None, "mcp")
        beside = reviews.as_items(items.display_items(item))
        last = shown[-1] if shown and shown[-1].role == "assistant" else None
        if items.is_result(item):
            call_id = item["call_id"]
            beside = [each for each in beside if each.kind != "hosted_call"]
            name = tool_names.get(call_id, "")
            shown.append(api.Message(role="tool", content=items.text(item), tool_call_id=call_id, name=name))
        elif items.is_message(item):
            if last and item["role"] == "assistant" and last.items and not (last.content or last.tool_calls):
                last.content = items.text(item)
            else:
                shown.append(api.Message(role=item["role"], content=items.text(item)))
        elif not is_call and not beside:
            reasoning += filter(items.is_reasoning, [item])
            continue
        elif not last or (beside and last.content):
            shown.append(api.Message(role="assistant"))
        if is_call:
            name = tool_names[item["call_id"]] = items.tool_name(item)
            shown[-1].tool_calls.add(call_id=item["call_id"], name=name, args_json=items.arguments(item))
        shown[-1].items.extend(beside)
        if reasoning and shown[-1].role == "assistant":
            summaries = (shown[-1].reasoning, items.reasoning_summary(reasoning))
            shown[-1].reasoning = "\n\n".join(filter(None, summaries))
        reasoning = []
    for index, message in enumerate(shown):
        written = views.timestamp(asked_at if message.role == "user" else answered_at)
        message.MergeFrom(
            api.Message(id=f"{execution_id}-{index}", execution_id=execution_id, timestamp=written)
        )
    return shown


def call_state(call: Activity, activities: Mapping[str, Activity], execution: Execution) -> api.CallState:
    status, approval = views.status_of(call, execution), activities.get(f"{call.path}/approval")
    if approval and approval.status == Status.REJECTED:
        status = Status.REJECTED
    elif approval and approval.status == Status.PENDING and execution.status in OPEN:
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
    """A turn that is open, has failed or was cancelled. It shows only what its stream has told of."""

    def __init__(self, execution: WholeExecution, transcript: Transcript) -> None:
        self._execution, self._activities = execution, transcript.activities
        self._told = {(event.kind, event.path) for event in transcript.events}
        # An agent tool's run is no part of a history, but a workflow's own runs are all that it has.
        runs = {each.path for each in self._activities.values() if each.kind == "run" and not each.scope}
        self._models = [
            each for each in self._activities.values() if each.kind == "model" and each.scope in {"", *runs}
        ]
        self._calls = {
            model.path: [
                self._activities[path]
                for path in model.details.calls
                if ("tool_call", path) in self._told or ("handoff", path) in self._told
            ]
            for model in self._models
        }

    @property
    def shown_results(self) -> list[str]:
        """The paths of the calls whose outputs `messages` needs."""
        calls = (call for calls in self._calls.values() for call in calls)
        return [call.path for call in calls if call_states.may_show_result(call, self._activities)]

    def messages(self, outputs: Mapping[str, bytes]) -> list[api.Message]:
        execution = self._execution
        content = items.decode(execution.content) if execution.content else execution.message
        given = [items.user_message(content or as_text(execution.input))]
        for model in self._models:
            given += self._response(model)
            given += [
                items.function_output(call.call_id, outputs[call.path].decode())
                for call in self._calls[model.path]
                if call.path in outputs and (outputs[call.path] or call.status == Status.COMPLETED)
            ]
        shown = of_items(given, execution.id, execution.created_at, execution.updated_at)
        # Two runs of a workflow may use the same call id, so the calls are matched in their order.
        calls: dict[str, list[Activity]] = {}
        for call in (call for calls in self._calls.values() for call in calls):
            calls.setdefault(call.call_id, []).append(call)
        for each in (each for message in shown for each in message.tool_calls):
            if same_id := calls.get(each.call_id):
                each.state.CopyFrom(call_state(same_id.pop(0), self._activities, execution))
            else:
                each.state.status = Status.COMPLETED  # The provider ran it.
        return shown

    def _response(self, model: Activity) -> Iterator[Item]:
        detail = model.details
        if ("text", model.path) not in self._told:
            if detail.draft and not detail.hidden:
                yield items.assistant_message(detail.draft)
            return
        shows_text = not detail.withheld or ("passed", model.path) in self._told
        calls = {each.call_id: each for each in self._calls[model.path]}
        response = items.decode(model.output or b"[]")
        for item in response:
            if not items.tool_type(item) or items.hosted_type(item, response):
                if shows_text:
                    yield item
            elif call := calls.get(items.call_id(item)):
                # The activity has the arguments as the policies left them.
                yield items.with_arguments(item, call.details.original_input or call.input.decode())
