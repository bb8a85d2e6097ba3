"""Parses a `RunAgentInput`, and converts it to a `ThreadRequest`."""

import functools
import mimetypes
from typing import Any

import msgspec
import pydantic
from ag_ui import core as ag
from starlette.requests import Request

from agentengine._internal import items
from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.items import Item
from engine_svc.api import field_names
from engine_svc.api.http.request_specs import single_value
from engine_svc.api.protocols.agui import interrupts
from engine_svc.api.protocols.agui.messages import Message, exchange_id_of
from engine_svc.api.protocols.history import history_message
from engine_svc.operations.control.content import WEB_ADDRESS
from engine_svc.operations.threads.requests import ThreadRequest, UserMessage
from engine_svc.store.records import digest
from engine_svc.validation import invalid

# The limit on the entries of a request. Validating an entry costs much more than parsing its JSON, and blocks
# the event loop.
MAX_ENTRIES = 20_000
_PART_TYPES = ("text", "image", "audio", "video", "document")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/jpg", "image/webp", "image/gif")
_ANSWER_TYPES = (ag.AssistantMessage, ag.ToolMessage, ag.ReasoningMessage)


def parse(body: dict[str, Any]) -> tuple[ag.RunAgentInput, list[str]]:
    """Return the run's input, and the warnings for what this version of the protocol does not know."""
    _check_count(body)
    warnings = _remove_unknown_parts(body)
    try:
        run = ag.RunAgentInput.model_validate(body)
    except pydantic.ValidationError as error:
        # Of the errors for a union's members, the deepest is the most informative.
        deepest = max(error.errors(include_url=False, include_input=False), key=lambda each: len(each["loc"]))
        where = ".".join(str(each) for each in deepest["loc"] if "[" not in str(each))
        raise invalid(
            f"The request is no RunAgentInput of AG-UI 1.0: {where[:200]}: {deepest['msg'][:200]}. "
            "Correct that field."
        ) from None
    if run.tools:
        names = ", ".join(each.name[:64] for each in run.tools[:5])
        raise invalid(
            f"tools ({names}) is not supported, because the app has its own tools, and runs them itself. "
            "Leave it out."
        )
    if not isinstance(run.state, dict | None):
        raise invalid("state is not an object. Give the fields of the app's run context, or leave it out.")
    if not run.thread_id or not run.run_id:
        raise invalid("threadId or runId is empty. Give each an id, such as a UUID.")
    if run.protocol_version not in (None, ag.PROTOCOL_VERSION):
        version = str(run.protocol_version)[:20]
        warnings.append(f"The client speaks AG-UI {version}, and the engine speaks {ag.PROTOCOL_VERSION}.")
    return run, warnings + field_names.warnings("field", run.model_extra or {}, ())


def _remove_unknown_parts(body: dict[str, Any]) -> list[str]:
    """Remove content parts of unknown types, and return their warnings.

    The protocol says that they must not fail the run, but its Python types reject them.
    """
    warnings: list[str] = []
    for message in body["messages"] if isinstance(body.get("messages"), list) else ():
        if isinstance(message, dict) and isinstance(parts := message.get("content"), list):
            message["content"] = []
            for part in parts:
                match part:
                    case {"type": str(kind)} if kind not in _PART_TYPES:
                        _warn_of_part(kind, warnings)
                    case _:
                        message["content"].append(part)
    return warnings


def _warn_of_part(kind: str, warnings: list[str]) -> None:
    warning = f"A part of the type {kind[:40]} cannot be used, and was left out."
    if warning not in warnings and len(warnings) < field_names.MAX_WARNINGS:
        warnings.append(warning)


def _check_count(body: dict[str, Any]) -> None:
    messages = raw_messages if isinstance(raw_messages := body.get("messages"), list) else []
    groups = [body.get(name) for name in ("messages", "state", "context", "resume", "tools")]
    for message in messages[:MAX_ENTRIES]:
        if isinstance(message, dict):
            groups += map(message.get, ("content", "toolCalls", "tool_calls"))
    if (count := sum(len(each) for each in groups if isinstance(each, list | dict))) > MAX_ENTRIES:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"The run has {count:,} messages, parts, calls, fields of state and other entries, and the limit "
            f"is {MAX_ENTRIES:,}. Send only the latest messages, since the session has the rest.",
        )


def thread_request(request: Request, run: ag.RunAgentInput, warnings: list[str]) -> ThreadRequest:
    answers = [index for index, each in enumerate(run.messages) if isinstance(each, _ANSWER_TYPES)]
    start = answers[-1] + 1 if answers else 0
    new = [each for each in run.messages[start:] if isinstance(each, ag.UserMessage)]
    instructions = [each for each in run.messages[start:] if each.role in ("system", "developer")]
    if answers and instructions and exchange_id_of(run.messages[start - 1].id):
        warnings.append("A system or developer message is read only when its thread begins.")
    messages = [_user_message(each, warnings) for each in new]
    if messages and not any(each.parts for each in messages):
        raise invalid("The user's message has no text, image or document that an app can take. Add some.")
    resume = {each.interrupt_id: each for each in run.resume or ()}
    resume_entries = [[key, each.status, each.payload] for key, each in sorted(resume.items())]
    return ThreadRequest(
        app=request.path_params["app"],
        user_id=_user_id(request, run.forwarded_props),
        thread_id=run.thread_id,
        run_id=run.run_id,
        request_digest=digest(msgspec.json.encode([resume_entries, _last_user_message(run)], order="sorted")),
        messages=messages,
        history=[item for each in (*run.messages[:start], *instructions) for item in _items(each)],
        after=exchange_id_of(run.messages[start - 1].id) if answers else None,
        resumed=frozenset(resume),
        read_resume=functools.partial(interrupts.read_resume, resume, warnings),
        state=run.state or {},
        background=_context_text(run.context or []),
        warnings=warnings,
    )


def as_json(message: ag.Message) -> Message:
    """Return a message as JSON, without fields that its role does not have, whose types are unchecked."""
    return message.model_dump(by_alias=True, exclude=set(message.model_extra or ()))


def _user_id(request: Request, props: object) -> str:
    """Return the user of `X-User-ID` or `forwardedProps`, which must agree.

    A proxy sets the header and a page sets the props, so neither may silently override the other.
    """
    values = [props.get(name) for name in field_names.spellings("user_id")] if isinstance(props, dict) else []
    user_ids = [each for each in values if isinstance(each, str)]
    if len(user_ids) + values.count(None) != len(values):
        raise invalid("forwardedProps.userId is not a string. Give it as one.")
    return single_value("the user", *request.headers.getlist("x-user-id"), *user_ids)


def _context_text(context: list[ag.Context]) -> str:
    """Return the run's `context` entries as text for the model."""
    entries = "".join(f"\n\n{each.description}:\n{each.value}" for each in context)
    return entries and f"\n\nContext from the application:{entries}"


def _last_user_message(run: ag.RunAgentInput) -> object:
    """Return the content of the user's last message, by which a repeat of the run is recognised.

    Later messages do not count, because a repeat may hold a part of the answer.
    """
    last = next((each for each in reversed(run.messages) if isinstance(each, ag.UserMessage)), None)
    return last and last.model_dump(include={"content"})


def _user_message(message: ag.UserMessage, warnings: list[str]) -> UserMessage:
    parts = _parts(message.content, warnings)
    return UserMessage(digest(message.id.encode()), digest(msgspec.json.encode(parts)), parts)


def _items(message: ag.Message) -> list[Item]:
    """Return the items to import for a message of the history.

    A subagent's messages are left out, because the main agent's model never saw them.
    """
    if message.subagent_run_id or isinstance(message, ag.ActivityMessage | ag.ReasoningMessage):
        return []
    if isinstance(message, ag.AssistantMessage):
        calls = (
            items.function_call(each.id, each.function.name, each.function.arguments)
            for each in message.tool_calls or ()
        )
        return [*([items.assistant_message(message.content)] if message.content else []), *calls]
    parts = _parts(message.content, [])
    if isinstance(message, ag.ToolMessage):
        text = items.text(items.user_message(parts))
        return [items.function_output(message.tool_call_id, text or message.error or "")]
    return [history_message(message.role, parts)] if parts else []


def _parts(content: str | list[ag.ContentPart], warnings: list[str]) -> list[Item]:
    """Convert content to Responses parts.

    A part that cannot be used is skipped with a warning, because the protocol says not to fail the run.
    """
    parts: list[Item] = []
    for source_part in [ag.TextPart(text=content)] if isinstance(content, str) else content:
        if isinstance(source_part, ag.TextPart):
            parts += [{"type": "input_text", "text": source_part.text}] if source_part.text else []
        elif part := _attachment(source_part):
            parts.append(part)
        else:
            _warn_of_part(source_part.type, warnings)
    return parts


def _attachment(part: ag.ImagePart | ag.AudioPart | ag.VideoPart | ag.DocumentPart) -> Item | None:
    """Convert an image or a document to a Responses part. Return None for a part that cannot be used."""
    source = part.source
    if isinstance(source, ag.FileSource):
        if source.provider not in (None, "openai"):
            return None
        image, file = {"file_id": source.value}, {"file_id": source.value}
    elif isinstance(source, ag.UrlSource) and not source.value.startswith("data:"):
        if not WEB_ADDRESS.fullmatch(source.value):
            return None
        image, file = {"image_url": source.value}, {"file_url": source.value}
    else:
        url = (
            source.value
            if source.value.startswith("data:")
            else f"data:{source.mime_type};base64,{source.value}"
        )
        media_type = url[5:200].partition(";")[0].lower()
        if part.type == "image" and media_type not in _IMAGE_TYPES:
            return None
        image, file = {"image_url": url}, {"file_data": url, "filename": _filename(part.metadata, media_type)}
    if part.type == "image":
        return {"type": "input_image", **image, "detail": "auto"}
    return {"type": "input_file", **file} if part.type == "document" else None


def _filename(metadata: object, media_type: str) -> str:
    """Return the name in a part's metadata, or make one up.

    A provider needs a name with a file's data, and the protocol has no field for one.
    """
    name = metadata.get("filename") if isinstance(metadata, dict) else None
    return (
        name if name and isinstance(name, str) else f"document{mimetypes.guess_extension(media_type) or ''}"
    )
