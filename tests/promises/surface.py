"""What users write against, as an outline. `python -m tests.promises.surface` writes it to surface.txt.

Each line is one promise: a name, or under it an argument, a flag, a field or a key.
The RPCs are in test_protos.py.
"""

import dataclasses
import dis
import importlib
import inspect
import json
import typing
from pathlib import Path
from unittest.mock import Mock

import typer.main

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.durable_host import Current
from agentengine_cli.main import cli
from agentengine_testing import _plugin, _users
from engine_svc import apps
from engine_svc.access import token_file
from engine_svc.access.tokens import Tokens
from engine_svc.api.endpoints import endpoints
from engine_svc.api.http import openapi
from engine_svc.api.http.app import http_app
from engine_svc.policies.document import PolicySet

SNAPSHOT = Path(__file__).with_name("surface.txt")
REQUIRED = " (required)"

_PACKAGES = (
    "agent_engine_sdk_openai_agents",
    "agentengine.client",
    "agentengine.durable",
    "agentengine_testing",
)
_PROTOCOLS = {"__enter__", "__aenter__", "__iter__", "__aiter__"}
_INDENT = "    "


def today():
    """Each name, with its parts."""
    return dict(sorted(_python())) | dict(sorted(_commands())) | dict(_http()) | dict(_files())


def as_text(outline):
    return "".join(
        f"{name}\n" + "".join(f"{_INDENT}{part}\n" for part in parts) for name, parts in outline.items()
    )


def from_text(text):
    outline = {}
    for line in text.splitlines():
        if line.startswith(_INDENT):
            outline[next(reversed(outline))].append(line.removeprefix(_INDENT))
        else:
            outline[line] = []
    return outline


def differences(promised, offered):
    """What breaks a program that was written against `promised`, and what is only new."""
    breaks = [f"removed: {name}" for name in promised if name not in offered]
    additions = [f"added: {name}" for name in offered if name not in promised]
    for name in (name for name in promised if name in offered):
        breaks += [
            f"removed from {name}: {part}" for part in promised[name] if not _is_kept(part, offered[name])
        ]
        for part in (part for part in offered[name] if part not in promised[name]):
            (breaks if part.endswith(REQUIRED) else additions).append(f"added to {name}: {part}")
    return breaks, additions


def _is_kept(part, offered):
    """Whether the part is still offered. One that was required may have become optional."""
    optional = (each.partition("=")[0] + REQUIRED for each in offered)
    return part in offered or part in optional


def _python():
    for package in _PACKAGES:
        module = importlib.import_module(package)
        for name in module.__all__:
            yield from _described(f"{package}.{name}", getattr(module, name))
    for name, value in vars(_plugin).items():
        if not name.startswith("_") and isinstance(value, type(_plugin.as_user)):
            yield f"pytest fixture {name}", []
    yield "pytest fixture as_user()", _arguments(_users.ScratchMemory.user)

    yield from _described("agentengine.durable.current() result", Current)

    # No package exports `app.memory` and its results.
    memory = importlib.import_module(_PACKAGES[0]).App("any").memory
    yield from _described("app.memory", type(memory))
    for _, method in inspect.getmembers(memory, inspect.ismethod):
        returned = typing.get_type_hints(method).get("return")
        for each in filter(dataclasses.is_dataclass, (returned, *typing.get_args(returned))):
            yield from _described(f"app.memory result {each.__name__}", each)


def _described(path, value):
    if inspect.ismodule(value):
        for name, inner in vars(value).items():
            if not name.startswith("_") and getattr(inner, "__module__", "") == value.__name__:
                yield from _described(f"{path}.{name}", inner)
    elif inspect.isclass(value):
        yield from _class(path, value)
    else:
        yield f"{path}()", ["is async"] * inspect.iscoroutinefunction(value) + _arguments(value)


def _class(path, kind):
    """What it inherits from a public class is listed there."""
    bases = [base for base in kind.__mro__[1:] if _is_public(base)]
    inherited = {name for base in bases for name in _members(base)}
    parts = [f"extends {base.__name__}" for base in bases]
    parts += [f"has {name}" for name in sorted(_PROTOCOLS.intersection(dir(kind)) - inherited)]
    if getattr(kind, "code", None):
        parts.append(f"has code {kind.code!r}")
    for name in sorted(name for name in _members(kind) - inherited if not name.startswith("_")):
        if inspect.isroutine(member := getattr(kind, name, None)):
            yield from _described(f"{path}.{name}", member)
        else:
            parts.append(f".{name}")
    yield path, parts
    if _is_made_by_users(kind):
        yield f"{path}()", _arguments(kind.__init__)


def _is_public(kind):
    if kind.__module__ == "builtins":
        return issubclass(kind, Exception)
    exported = (getattr(importlib.import_module(each), kind.__name__, None) for each in _PACKAGES)
    return kind.__module__ == "agentengine.client.errors" or kind in exported


def _is_made_by_users(kind):
    made = "App Client AsyncClient EngineError Call Fail Pause RawEvents Reply ScriptedProvider"
    return kind.__name__ in made.split() and kind is not importlib.import_module("agentengine.client").App


def _members(kind):
    names = set(dir(kind))
    for each in kind.__mro__:
        names.update(inspect.get_annotations(each))
        if inspect.isfunction(constructor := vars(each).get("__init__")):
            names.update(op.argval for op in dis.get_instructions(constructor) if op.opname == "STORE_ATTR")
    return names


def _arguments(function):
    """Without annotations, whose text differs between releases of Python."""
    arguments = []
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        shown = str(each.replace(annotation=each.empty))
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            shown = f"{position}. {shown}"
        variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        if each.name != "self":
            arguments.append(shown + REQUIRED * (each.default is each.empty and not variadic))
    return arguments


def _commands(path="agentengine", command=None):
    command = command or typer.main.get_command(cli)
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", inner)
    if command.params or not hasattr(command, "commands"):
        positional = [each for each in command.params if each.param_type_name == "argument"]
        parts = []
        for each in command.params:
            names = [f"argument {positional.index(each) + 1}"] if each in positional else each.opts
            names = [name + "..." * (each.multiple or each.nargs == -1) for name in names]
            parts += [name + REQUIRED * each.required for name in names]
            choices = each.type_descriptor.choices or ()
            parts += [f"{names[0]} {choice}" for choice in choices]
            parts += [f"{names[0]} from {each.envvar}"] if each.envvar else []
        yield path, parts


def _http():
    described = openapi.describe(endpoints(Mock()), tokens_required=False)
    routes = http_app(Mock(), Tokens(""), EngineSettings(), str).routes
    for route in sorted(routes, key=lambda route: route.path):
        # The console's files are its own business.
        for verb in () if route.path.startswith("/console/") else sorted(route.methods - {"HEAD"}):
            operation = described["paths"].get(route.path_format, {}).get(verb.lower())
            yield f"{verb} {route.path_format}", list(_operation(operation)) if operation else []
    for name, schema in sorted(described["components"]["schemas"].items()):
        fields = sorted(schema["properties"].items())
        yield f"JSON {name}", [f"{field}: {kind}" for field, value in fields for kind in _types(value)]


def _operation(operation):
    yield f"is {operation['operationId']}"
    for each in operation.get("parameters", ()):
        if each["in"] != "path":
            yield f"{each['in']} {each['name']}" + REQUIRED * each["required"]
    for word, body in (("takes", operation.get("requestBody", {})), ("gives", operation["responses"]["200"])):
        for media in body.get("content", {}).values():
            schema = media["schema"]
            event = schema.get("properties", {}).get("data", {}).get("contentSchema")
            yield from (f"{word} {'a stream of ' * bool(event)}{kind}" for kind in _types(event or schema))


def _files():
    files = {"agent.yaml": Manifest, "policies.yaml": PolicySet, "tokens.yaml": token_file._Document}
    for name, model in (files | {"apps.yaml": apps._Config}).items():
        schema = model.model_json_schema()
        yield from _keys(name, schema, schema["$defs"])


def _keys(path, schema, sections):
    """Each section under its path, with its keys, their defaults and their choices."""
    if "$ref" in schema:
        schema = sections[schema["$ref"].rpartition("/")[2]]
    inner = {f"{path} {key}": value for key, value in schema.get("properties", {}).items()}
    if inner:
        parts = []
        for key, value in schema["properties"].items():
            default = "" if value.get("default") is None else f"={json.dumps(value['default'])}"
            parts.append(key + default + REQUIRED * (key in schema.get("required", ())))
            kinds = value.get("anyOf") or [value.get("items", value)]
            parts += [f"{key} {choice}" for kind in kinds for choice in kind.get("enum", ())]
        yield path, parts
    for each in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(each, dict):
            yield from _keys(path, each, sections)
    for each_path, each in inner.items():
        yield from _keys(each_path, each, sections)


def _types(schema):
    """Each type or value that a JSON Schema allows."""
    if "$ref" in schema:
        return [schema["$ref"].rpartition("/")[2]]
    if "anyOf" in schema:
        return sorted({kind for each in schema["anyOf"] for kind in _types(each)})
    if "enum" in schema or "const" in schema:
        return [json.dumps(value) for value in schema.get("enum") or [schema["const"]]]
    if "items" in schema:
        return [f"list of {kind}" for kind in _types(schema["items"])]
    kinds = schema.get("type", "any")
    return kinds if isinstance(kinds, list) else [kinds]


if __name__ == "__main__":
    outline = today()
    for lines in differences(from_text(SNAPSHOT.read_text()), outline):
        print(*lines, sep="\n", end="\n" * bool(lines))
    SNAPSHOT.write_text(as_text(outline))
