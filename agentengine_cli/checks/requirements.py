"""Warns of an app that requires MongoDB's adapter, which installs the same import name as this project."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from agentengine._internal.config.user_files import read_text
from agentengine._internal.errors import SetupError
from agentengine_cli.installation import DISTRIBUTION, IMPORT_NAME, origin

ADAPTER = "agent-engine-sdk-openai-agents"

# This matches the name in any spelling, also in a URL or a wheel's name, but not inside a longer name.
_ADAPTER_NAME = re.compile(
    rf"(?<![\w.-]){ADAPTER.replace('-', '[-_.]+')}(?!\d|[-_.]*(?!git\b)[a-z])", re.ASCII | re.IGNORECASE
)
_FILES = (
    "pyproject.toml",
    "*requirements*.txt",
    "*requirements*.in",
    "requirements/*.txt",
    "requirements/*.in",
)
# The keys under which the standard, uv, Poetry, PDM and Hatch list what they install.
_DEPENDENCY_KEY = re.compile(r"(optional-|dev-|extra-)?dependencies|dependency-groups")
_COMMENT = re.compile(r"(^|\s)#.*")
_INCLUDE = re.compile(r"""^\s*(?:-r|--requirement)[=\s]*["']?([^"'\0\n]*[^"'\0\s])""", re.MULTILINE)
# A file that pins every package with its hashes is large.
_MAX_BYTES = 4 * 1024 * 1024


def requirement_warnings(directory: Path) -> Iterator[str]:
    """Yield a warning for each requirements file that names the adapter, following `-r` includes.

    A file that cannot be read gives a warning and not an error, because the app runs without it.
    """
    files = [path for pattern in _FILES for path in sorted(directory.glob(pattern))]
    seen = set()
    while files:
        path = files.pop(0)
        if not path.is_file() or path.resolve() in seen:
            continue
        seen.add(path.resolve())
        try:
            requirements = _requirements_in(path)
        except SetupError as error:
            yield f"{error} Its requirements were not checked."
            continue
        files += [path.parent / name for name in _INCLUDE.findall(requirements)]
        if _ADAPTER_NAME.search(requirements):
            url = source.url if (source := origin()) else "URL"
            yield (
                f"{path} requires {ADAPTER}, MongoDB's adapter. Installing it overwrites this project's "
                f"{IMPORT_NAME}. Write `{DISTRIBUTION} @ {url}` in its place; see docs/guides/porting.md."
            )


def _requirements_in(path: Path) -> str:
    """Return the file's requirements, one on each line."""
    text = read_text(path, _MAX_BYTES)
    if path.suffix != ".toml":
        return _COMMENT.sub("", text)
    try:
        return "\n".join(_dependencies(tomllib.loads(text)))
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid TOML: {error}. Correct it.") from None


def _dependencies(value: object, in_dependencies: bool = False) -> Iterator[str]:
    """Yield all the text under the TOML keys that list dependencies.

    Keys are yielded too, because Poetry writes the packages' names as keys.
    """
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _dependencies(key, in_dependencies)
            yield from _dependencies(inner, in_dependencies or bool(_DEPENDENCY_KEY.fullmatch(key)))
    elif isinstance(value, list):
        for inner in value:
            yield from _dependencies(inner, in_dependencies)
    elif in_dependencies:
        yield str(value)
