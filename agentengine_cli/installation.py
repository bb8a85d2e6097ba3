"""Finds out how this project was installed."""

import json
import re
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

DISTRIBUTION = "open-agent-engine"
IMPORT_NAME = "agent_engine_sdk_openai_agents"


@dataclass(frozen=True)
class Origin:
    """The source that this project was installed from."""

    # The URL, in the form that pip takes after `name @`.
    url: str
    # The folder or the archive, if it is on this machine.
    local_path: Path | None


def origin() -> Origin | None:
    """Return the source that the installer recorded for this project (PEP 610), if it recorded one."""
    record = metadata.distribution(DISTRIBUTION).read_text("direct_url.json")
    if record is None:
        return None
    direct_url = json.loads(record)
    url = direct_url["url"]
    parts = urlsplit(url)
    if vcs := direct_url.get("vcs_info"):
        # Older versions of pip take such a URL in a dependency only when it has a host.
        url = f"{vcs['vcs']}+{url.replace('file:///', 'file://localhost/')}@{vcs['commit_id']}"
    if folder := direct_url.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return Origin(url, Path(unquote(parts.path)) if parts.scheme == "file" else None)


def adapter_clash() -> str | None:
    """Return a warning if another distribution installs the same import name as this project."""
    for distribution in metadata.distributions():
        files = distribution.read_text("RECORD") or ""
        listed = f"{files}\n{distribution.read_text('top_level.txt')}"
        if IMPORT_NAME not in listed or not re.search(rf"^{IMPORT_NAME}(/|$)", listed, re.MULTILINE):
            continue
        if distribution.name != DISTRIBUTION:
            return (
                f"{distribution.name} and {DISTRIBUTION} both install {IMPORT_NAME}, so one hides or "
                f"overwrites the other. Run `pip uninstall {distribution.name}`, then reinstall this project."
            )
    return None
