"""Parses a user's YAML, and rejects text that YAML would read differently from what its writer meant."""

import re
from pathlib import Path
from typing import Any

import yaml

from agentengine._internal.config.user_files import CURLY_QUOTES
from agentengine._internal.errors import SetupError

MAX_VALUES = 100_000
MAX_CHARACTERS = 1_000_000
MAX_DEPTH = 100

_COLON = re.compile(r"\s*:")
_NO_BREAK_SPACE = "there is a no-break space. Use ordinary spaces."
# Our advice for a syntax error, by a substring of PyYAML's message.
_ADVICE = {
    "undefined alias": "a value that begins with * names an anchor, and there is none. Put it in quotes.",
    "scanning an alias": "a value that begins with * names an anchor, and there is none. Put it in quotes.",
    "duplicate anchor": "an earlier anchor has this name. Rename one of them.",
    "for merging": "<< takes the anchor of a section, as in `<<: *usual`.",
    "another document": "a second document begins. Remove the --- line.",
    "constructor": "a value begins with a character that YAML reserves. Put it in quotes.",
    "escape": "a backslash in double quotes begins an escape. Use single quotes.",
    "'`'": "a backtick begins a line or a value. Remove a code fence, or put the value in quotes.",
}


class _Loader(yaml.SafeLoader):
    """A safe loader that limits how deeply brackets nest."""

    def fetch_flow_collection_start(self, token_class: Any) -> None:
        # The scanner's time is quadratic in the number of open brackets.
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(token_class)


def parse(path: Path, text: str) -> tuple[yaml.Node, Any]:
    """Return the file's root node, with merges resolved, and its contents. Raise `SetupError` if invalid."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node() or yaml.MappingNode("tag:yaml.org,2002:map", [])
        _Checker(path, text).walk(root, depth=0)
        return root, loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        raise SetupError(f"{path}, {_describe_syntax_error(error, text)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SetupError(f"{path}, line {line}: there is a control character. Remove it.") from None
    except RecursionError:
        raise SetupError(f"{path} nests more than {MAX_DEPTH} levels deep. Flatten it.") from None
    except (ValueError, LookupError, AttributeError, OverflowError):
        # PyYAML gives no line for these errors, but it knows which node it was building.
        line = next(reversed(loader.recursive_objects), root).start_mark.line + 1
        raise SetupError(f"{path}, line {line}: a date or number is not valid. Quote it.") from None


class _Checker:
    """Checks a file's size, depth and common mistakes with its aliases expanded, before anything is built."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, text
        self._values = self._characters = 0
        # The counts of values and characters in each node at each depth, so that an alias is not walked
        # again.
        self._walked: dict[tuple[yaml.Node, int], tuple[int, int]] = {}

    def walk(self, node: yaml.Node, depth: int) -> None:
        if known := self._walked.get((node, depth)):
            self._count(*known)
            return
        values, characters = self._values, self._characters
        self._count(1, len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if depth > MAX_DEPTH:
            raise RecursionError
        self._check(node, depth)
        self._walked[node, depth] = self._values - values, self._characters - characters

    def _check(self, node: yaml.Node, depth: int) -> None:
        if isinstance(node, yaml.SequenceNode):
            for inner in node.value:
                self.walk(inner, depth + 1)
                self._check_item(inner)
        elif isinstance(node, yaml.MappingNode):
            self._check_keys(node)
            for key, inner in node.value:
                self.walk(key, depth + 1)
                self.walk(inner, depth + 1)
        elif _is_unquoted(node):
            # Text that is pasted from a web page or a word processor has characters that YAML would take as
            # part of the value.
            if node.value != node.value.strip("\xa0"):
                raise self._error(node, _NO_BREAK_SPACE)
            if node.value.startswith(CURLY_QUOTES) and node.value.endswith(CURLY_QUOTES):
                raise self._error(node, "a value is in curly quotes. Use straight ones.")

    def _count(self, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = (
                f"{MAX_VALUES:,} values" if self._values > MAX_VALUES else f"{MAX_CHARACTERS:,} characters"
            )
            raise SetupError(
                f"{self._path} holds more than {limit} once its aliases are expanded. Make it smaller."
            )

    def _check_item(self, item: yaml.Node) -> None:
        # YAML reads an item that is indented further as more text of the item above it.
        if _is_unquoted(item) and re.search(
            r"\n *-", self._text[item.start_mark.index : item.end_mark.index]
        ):
            raise self._error(item, "the next item is indented further than this one. Line their dashes up.")

    def _check_keys(self, section: yaml.MappingNode) -> None:
        lines: dict[str, int] = {}
        for key, inner in section.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key is not text. Quote any { or [ in it.")
            # YAML reads `{limit: 50,000}` as a limit of 50, and `{limit:5}` as a key with no value.
            if section.flow_style and inner.value == "" and not _COLON.match(self._text, key.end_mark.index):
                raise self._error(
                    key,
                    "something inside { } is not `key: value`. Put a space after each colon, "
                    "write numbers without commas, and quote text that holds one.",
                )
            if key.value in lines:
                raise self._error(
                    key, f"{key.value} is already set on line {lines[key.value]}. Keep one of them."
                )
            lines[key.value] = key.start_mark.line + 1

    def _error(self, node: yaml.Node, problem: str) -> SetupError:
        return SetupError(f"{self._path}, line {node.start_mark.line + 1}: {problem}")


def _is_unquoted(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style


def _describe_syntax_error(error: yaml.MarkedYAMLError, text: str) -> str:
    """Return the line of a syntax error, and advice on how to fix it."""
    # PyYAML's own message is never shown, because it quotes the line, which may hold a secret.
    library_message = f"{error.context} {error.problem}"
    unfinished = re.search("quoted scalar|simple key|flow (sequence|mapping)", error.context or "")
    mark = error.context_mark if unfinished else error.problem_mark
    assert mark is not None
    if text[mark.index : mark.index + 1] == "\t":
        return f"line {mark.line + 1}: there is a tab. Use spaces."
    # A no-break space turns its line into plain text, and PyYAML fails only at a later line.
    for number, line in enumerate(text.split("\n")[: mark.line + 1], 1):
        if re.match(r" *(\xa0|-\xa0|(- +)?[\w.-]+:\xa0)", line):
            return f"line {number}: {_NO_BREAK_SPACE}"
    advice = next(
        (advice for substring, advice in _ADVICE.items() if substring in library_message),
        "this is not valid YAML. Check the indentation, close quotes and brackets, put a space "
        "after each key's colon, and quote a value that holds one of : { } [ ] \\ or begins with @ or %.",
    )
    return f"line {mark.line + 1}: {advice}"
