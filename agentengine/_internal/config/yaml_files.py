"""Reads a user's YAML file into a pydantic model, with errors that name the line and the key."""

import contextlib
import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import yaml
from pydantic import BaseModel, BeforeValidator, ValidationError

from agentengine._internal.config import yaml_syntax
from agentengine._internal.config.user_files import read_text
from agentengine._internal.errors import SetupError

KeyPath = Sequence[str | int]
Model = TypeVar("Model", bound=BaseModel)

_HASH_IN_TEXT = re.compile(r" +#\w")
_SECTION = "a section of `key: value` lines"
# What a value should be, by the prefix of pydantic's error type.
_EXPECTED = {
    "model_type": _SECTION,
    "dict_type": _SECTION,
    "list_type": "a list, as in [first, second], or with `- ` before each entry",
    "string_type": "one piece of text",
    "bool_": "true or false",
    "int_": "a whole number",
    "float_": "a number in digits alone, as in 30 or 2.5",
}


class NestedValueError(ValueError):
    """A validator's error whose message should show the line of one of the value's own keys or entries."""

    def __init__(self, problem: str, *keys: str | int) -> None:
        super().__init__(problem)
        self.keys = keys


def _check_whole_number(number: object) -> object:
    # pydantic would read `50.000` as 50, and `true` as 1.
    if isinstance(number, bool) or (isinstance(number, str) and number.endswith(".000")):
        raise ValueError("should be a whole number, in digits alone.")
    return number


WholeNumber = Annotated[int, BeforeValidator(_check_whole_number)]


class YamlFile:
    """A parsed YAML file. `contents` has the types that YAML infers, and `validate` uses a model's types."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path)
        self._root, self.contents = yaml_syntax.parse(path, self.text)

    def validate(self, model: type[Model], json_keys: Collection[str] = ()) -> Model:
        """Return the file as an instance of the model, or raise `SetupError` with the line and the key.

        The model gets each scalar as it was written, so `1.10` and `no` stay text where it expects text. The
        `json_keys`, such as `schedules.input`, hold any JSON, so their values get JSON's types.
        """
        try:
            return model.model_validate(_as_written(self._root, json_keys) or {})
        except ValidationError as error:
            keys, problem = first_problem(error)
            cause = error.errors()[0].get("ctx", {}).get("error")
            location = self._file_and_line(
                [*keys, *cause.keys] if isinstance(cause, NestedValueError) else keys
            )
            raise SetupError(f"{location}: {key_name(keys) or 'the file'} {problem}") from None

    def validate_known(self, model: type[Model]) -> Model:
        """Do what `validate` does, and also raise `SetupError` for an unknown key."""
        value = self.validate(model)
        for problem in self.unknown_keys(value):
            raise SetupError(problem)
        return value

    def unknown_keys(self, value: object, keys: KeyPath = ()) -> Iterator[str]:
        """Yield a message for each unknown key in a validated model. It says what was likely meant."""
        if isinstance(value, BaseModel):
            known = type(value).model_fields
            for key in value.model_extra or ():
                if not key.startswith("x-"):  # By convention, such keys hold anchors.
                    yield f"{self.where([*keys, key])} is not a known key. {_advice_for_key(key, value)}"
            value = {key: getattr(value, key) for key in known}
        if isinstance(value, dict | list):
            for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self.unknown_keys(inner, [*keys, step])

    def check_not_cut(self, keys: KeyPath) -> None:
        """Raise `SetupError` if YAML took the end of this text for a comment, as in `Close ticket #12`."""
        found = list(self._nodes_along(keys))
        node = found[-1][1] if len(found) == len(keys) else None
        is_unquoted = isinstance(node, yaml.ScalarNode) and not node.style
        if node and is_unquoted and _HASH_IN_TEXT.match(self.text, node.end_mark.index):
            raise SetupError(
                f"{self.where(keys)} ends at its #, which begins a comment. Put the text in quotes, "
                "or a space after the # of a real comment."
            )

    def where(self, keys: KeyPath) -> str:
        """Return the file, the line and the key, as the start of a message."""
        return f"{self._file_and_line(keys)}: {key_name(keys) or 'the file'}"

    def _file_and_line(self, keys: KeyPath) -> str:
        lines = [label.start_mark.line + 1 for label, _ in self._nodes_along(keys)]
        return f"{self.path}, line {lines[-1]}" if lines else str(self.path)

    def _nodes_along(self, keys: KeyPath) -> Iterator[tuple[yaml.Node, yaml.Node]]:
        """Yield the key's node and the value's node for each step of the path, as far as the file has it."""
        node = self._root
        for step in keys:
            if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                label = node = node.value[step]
            elif isinstance(node, yaml.MappingNode) and (found := _entries(node).get(str(step))):
                label, node = found
            else:
                break
            yield label, node


def _advice_for_key(key: str, section: BaseModel) -> str:
    """Name the inner section that has this key, since its indentation may be lost, or else a similar key."""
    known = type(section).model_fields
    for name in known:
        if isinstance(inner := getattr(section, name), BaseModel) and key in type(inner).model_fields:
            return f"Indent it under `{name}:`."
    return f"The nearest is {difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)[0]}."


def key_name(keys: KeyPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in keys).removeprefix(".")


def first_problem(error: ValidationError) -> tuple[KeyPath, str]:
    """Return the key path of the first validation error, and the rest of a sentence that describes it."""
    first = error.errors()[0]
    expected = [text for kind, text in _EXPECTED.items() if first["type"].startswith(kind)]
    if first["type"] == "missing":
        problem = "is missing. Add it."
    elif first["type"] == "value_error":
        problem = str(first["ctx"]["error"])
    elif expected:
        problem = f"should be {expected[0]}."
    else:
        problem = f"{first['msg'].removeprefix('Input ').removeprefix('List ')}."
    return first["loc"], problem


def _entries(node: yaml.MappingNode) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    return {key.value: (key, inner) for key, inner in node.value}


def _as_written(node: yaml.Node, json_keys: Collection[str], path: str = "") -> Any:
    """Convert a node to lists, dicts and strings, and drop keys whose value is null or an empty section."""
    if isinstance(node, yaml.SequenceNode):
        return [_as_written(inner, json_keys, path) for inner in node.value]
    if isinstance(node, yaml.MappingNode):
        section = {}
        for key, (_, inner) in _entries(node).items():
            if path + key in json_keys:
                if (value := _as_json(inner)) is not None:
                    section[key] = value
            elif (value := _as_written(inner, json_keys, f"{path}{key}.")) not in (None, {}):
                section[key] = value
        return section
    return None if node.tag.endswith(":null") else node.value


def _as_json(node: yaml.Node) -> Any:
    """Convert a node to a JSON value.

    A scalar is a number or a boolean only if JSON would read it as one, so `no`, `007` and `12:30` stay text.
    """
    if isinstance(node, yaml.SequenceNode):
        return [_as_json(inner) for inner in node.value]
    if isinstance(node, yaml.MappingNode):
        return {key: _as_json(inner) for key, (_, inner) in _entries(node).items()}
    if node.tag.endswith((":bool", ":int", ":float")):
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(node.value.lower())
    return None if node.tag.endswith(":null") else node.value
