"""Converts the run context to and from JSON, in which it is stored and crosses between the services.

A field that is secret, or has no JSON form, is left out. Each process gets it from the field's default.
"""

import contextlib
import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import msgspec
import pydantic
import pydantic_core
from agents import RunContextWrapper
from typing_extensions import is_typeddict

from agentengine._internal import json_values
from agentengine._internal.config import placeholders

Json = dict[str, Any]

_SECRETS = (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret)
_MEASURED_DEPTH = 20


class ContextError(ValueError):
    """The JSON is not valid for the context's class. The message names the fields, and quotes no value."""


class _Field(NamedTuple):
    annotation: Any
    has_default: bool
    # This is None for a field that is left out of the JSON.
    adapter: pydantic.TypeAdapter[Any] | None


def has_fields(kind: object) -> bool:
    """Return whether `kind` is a Pydantic model or a dataclass."""
    return isinstance(kind, type) and (issubclass(kind, pydantic.BaseModel) or dataclasses.is_dataclass(kind))


@functools.lru_cache(maxsize=1024)
def _declared_class(function: Callable[..., object]) -> type | None:
    """Return the `X` of a first parameter that is a `RunContextWrapper[X]`, if it is a class with fields."""
    # An annotation may name a type that is imported only for type checkers.
    with contextlib.suppress(NameError, TypeError, ValueError, StopIteration):
        hint = typing.get_type_hints(function).get(next(iter(inspect.signature(function).parameters)))
        wrapper = typing.get_origin(hint)
        if isinstance(wrapper, type) and issubclass(wrapper, RunContextWrapper):
            [inner] = typing.get_args(hint)
            kinds = [inner, typing.get_origin(inner)]
            kinds += typing.get_args(inner) if type(None) in typing.get_args(inner) else ()
            return next(filter(has_fields, kinds), None)
    return None


def declared_class(function: Any) -> type | None:
    """Return the class of context that a function or a callable object asks for."""
    function = function if inspect.isroutine(function) else function.__call__
    return _declared_class(function)


def is_transferable(context: object) -> bool:
    """Return whether this context can be sent between the services."""
    return isinstance(context, dict) or has_fields(type(context))


def problems(kind: type, seen: tuple[type, ...] = ()) -> Iterator[str]:
    """Yield each reason why a context of this class cannot be sent between the services, with its fix."""
    if not has_fields(kind):
        if not (issubclass(kind, dict) or is_typeddict(kind)):
            yield f"{kind.__name__} has no JSON form. Make it a dataclass or a Pydantic model."
        return
    for name, field in _fields(kind).items():
        if has_fields(field.annotation):
            if field.annotation not in seen:
                yield from problems(field.annotation, (*seen, kind))
        elif field.adapter is None and not field.has_default:
            yield (
                f"{kind.__name__}.{name} is secret or has no JSON form, so it cannot cross between the "
                "services. Give it a default or a default_factory, from which each of them makes its own."
            )


def dump(context: object) -> Json:
    """Return the context as JSON data. A field that holds a secret's placeholder is left out too."""
    dumped = {}
    for name, value in values(context).items():
        try:
            encoded = _encode(context, name, value)
        except (ValueError, TypeError, RecursionError):
            continue
        if encoded and not placeholders.variable_in(encoded):
            dumped[name] = msgspec.json.decode(encoded)
    return dumped


def least_size(context: object, enough: int) -> int:
    """Return a lower bound for the size of `dump`'s JSON, without making that JSON."""
    fields = _fields(type(context)) if has_fields(type(context)) else {}
    transferable = (
        value for name, value in values(context).items() if name not in fields or fields[name].adapter
    )
    return sum(
        json_values.least_size_of(each, _MEASURED_DEPTH, enough, only_plain=True) for each in transferable
    )


def values(context: object) -> dict[str, Any]:
    """Return every field's value, including those that `dump` leaves out."""
    if isinstance(context, dict):
        return {name: value for name, value in context.items() if isinstance(name, str)}
    if not has_fields(type(context)):
        return {}
    own = {name: getattr(context, name) for name in _fields(type(context)) if hasattr(context, name)}
    return own | (getattr(context, "__pydantic_extra__", None) or {})


def _encode(context: object, name: str, value: object) -> bytes:
    """Return one field's JSON, or empty bytes if the field is left out."""
    field = _fields(type(context)).get(name) if has_fields(type(context)) else None
    if isinstance(value, _SECRETS) or (field and field.adapter is None and not has_fields(field.annotation)):
        return b""
    if has_fields(type(value)):
        return msgspec.json.encode(dump(value))
    if field and field.adapter:
        return field.adapter.dump_json(value, round_trip=True, warnings=False)
    return pydantic_core.to_json(value, inf_nan_mode="null")


def load(kind: type | None, data: Json, check: Collection[str] | None = None) -> Any:
    """Return a new context of this class, or a dict if there is no class. Raises `ContextError`.

    Only the fields in `check` must match their annotations, and by default all must. The other fields were
    written by the app's own code, and Python lets that write anything.
    """
    if kind is None or not has_fields(kind):
        return dict(data)
    fields = _fields(kind)
    given = {
        name: value
        for name, value in by_field_name(kind, data).items()
        if name not in fields or fields[name].adapter or has_fields(fields[name].annotation)
    }
    if not issubclass(kind, pydantic.BaseModel):
        return _new_dataclass(kind, _load_fields(kind, given, check))
    try:
        return kind.model_validate_json(msgspec.json.encode(given), by_name=True)
    except pydantic.ValidationError as error:
        for fault in error.errors():
            name = str(fault["loc"][0]) if fault["loc"] else ""
            name = next(iter(by_field_name(kind, {name: None})))
            if (
                name not in given
                or name not in fields
                or _must_validate(fields[name], name, given[name], check)
            ):
                raise ContextError(describe_invalid(error)) from None
    return kind.model_construct(**given | _load_fields(kind, given, check))


def _must_validate(field: _Field, name: str, value: object, check: Collection[str] | None) -> bool:
    """Return whether a validation error in this field is an error of the whole context.

    Without `check`, None is accepted for any field that has a default, since `name: str = None` is common.
    """
    return name in check if check is not None else not (value is None and field.has_default)


def by_field_name(kind: type | None, data: Json) -> Json:
    """Return the same data, with each alias of a Pydantic field replaced by the field's name."""
    declared: dict[str, pydantic.fields.FieldInfo] = getattr(kind, "model_fields", {})
    names = {field.alias: name for name, field in declared.items() if field.alias}
    return {names.get(key, key): value for key, value in data.items()}


def ignored_fields(kind: type | None, data: Json) -> list[str]:
    """Return the names in `data` that a context of this class would silently drop."""
    if not has_fields(kind) or getattr(kind, "model_config", {}).get("extra") in ("allow", "forbid"):
        return []
    return [name for name in data if name not in _fields(kind)]


def _load_fields(kind: type, given: Json, check: Collection[str] | None) -> Json:
    loaded = {}
    for name, field in _fields(kind).items():
        try:
            if name not in given:
                if not field.has_default:
                    raise ContextError("Field required")
            elif has_fields(field.annotation) and isinstance(given[name], dict):
                loaded[name] = load(
                    field.annotation, given[name], None if check is None or name in check else ()
                )
            elif field.adapter:
                loaded[name] = field.adapter.validate_json(msgspec.json.encode(given[name]), by_name=True)
        except (pydantic.ValidationError, ContextError) as error:
            if name not in given or _must_validate(field, name, given[name], check):
                raise ContextError(f"{name}: {describe_invalid(error)}") from None
            loaded[name] = given[name]
    return loaded


def _new_dataclass(kind: Any, loaded: Json) -> Any:
    non_init = {each.name for each in dataclasses.fields(kind) if not each.init}
    context = kind(**{name: value for name, value in loaded.items() if name not in non_init})
    for name in non_init & loaded.keys():
        object.__setattr__(context, name, loaded[name])
    return context


def describe_invalid(error: ValueError) -> str:
    """Say where and why a value is not valid for its type, without quoting the value."""
    if not isinstance(error, pydantic.ValidationError):
        return str(error)
    found = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()[:5])
    return "; ".join(f"{where}: {what}" if where else what for where, what in found)


def update(context: Any, data: Json, check: Collection[str] = ()) -> None:
    """Change a context in place, so that its JSON equals `data`. Raises `ContextError`.

    Only the fields that differ are touched, so the rest retain their types and their identity.
    """
    before = dump(context)
    if before != data:
        _copy_changes(load(type(context), data, check), context, before, data)


def _copy_changes(source: Any, target: Any, before: Json, after: Json) -> None:
    """Copy from `source` to `target` each field that differs between `before` and `after`."""
    new, old = values(source), values(target)
    for name in before | after:
        if name in before and name in after and before[name] == after[name]:
            continue
        if name not in new:
            (target if isinstance(target, dict) else target.__pydantic_extra__ or {}).pop(name, None)
        elif has_fields(type(old.get(name))) and type(old[name]) is type(new[name]) and name in before:
            _copy_changes(new[name], old[name], before[name], dump(new[name]))
        elif type(old.get(name)) is type(new[name]) is list:
            old[name][:] = new[name]
        elif isinstance(target, dict):
            target[name] = _convert_like(old.get(name), new[name])
        elif name in _fields(type(target)):
            object.__setattr__(target, name, new[name])
        else:
            target.__pydantic_extra__[name] = new[name]


def _convert_like(old: object, value: object) -> object:
    """Convert `value` to the type of `old` if possible, since a dict has no annotations to go by."""
    if not is_plain(old) and (adapter := _adapter(type(old))):
        with contextlib.suppress(pydantic.ValidationError):
            return adapter.validate_json(msgspec.json.encode(value))
    return value


def is_plain(value: object) -> bool:
    """Return whether a round trip through JSON leaves this value unchanged."""
    if type(value) is dict:
        return all(type(key) is str and is_plain(inner) for key, inner in value.items())
    return (
        all(map(is_plain, value))
        if type(value) is list
        else type(value) in (str, int, float, bool, type(None))
    )


def _fields(kind: Any) -> dict[str, _Field]:
    # The cache is behind this function because mypy does not take a class for a hashable argument.
    return _read_fields(kind)


@functools.cache
def _read_fields(kind: Any) -> dict[str, _Field]:
    if issubclass(kind, pydantic.BaseModel):
        return {
            name: _Field(
                field.annotation,
                not field.is_required(),
                None if field.exclude else _adapter(field.rebuild_annotation()),
            )
            for name, field in kind.model_fields.items()
        }
    hints = typing.get_type_hints(kind, include_extras=True)
    return {
        field.name: _Field(
            hints[field.name],
            not (field.init and field.default is field.default_factory is dataclasses.MISSING),
            _adapter(hints[field.name]),
        )
        for field in dataclasses.fields(kind)
    }


def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any] | None:
    """Return the adapter for a field's type, or None if the type holds a secret or has no JSON form."""
    if _holds_secret(annotation, ()):
        return None
    try:
        adapter = pydantic.TypeAdapter[Any](annotation)
        # This raises unless the type can be read from JSON.
        adapter.json_schema()
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
        return None
    return adapter


def _holds_secret(annotation: Any, seen: tuple[object, ...]) -> bool:
    kind = typing.get_origin(annotation) or annotation
    if isinstance(kind, type) and issubclass(kind, _SECRETS):
        return True
    inner = list(typing.get_args(annotation))
    if has_fields(kind) and kind not in seen:
        if issubclass(kind, pydantic.BaseModel):
            inner += [field.annotation for field in kind.model_fields.values()]
        else:
            inner += typing.get_type_hints(kind).values()
    return any(_holds_secret(each, (*seen, kind)) for each in inner)
