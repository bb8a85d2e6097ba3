"""How this project was installed."""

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
    # As pip takes it after `name @`.
    url: str
    # The folder or archive, when it is on this machine.
    local_path: Path | None


def origin() -> Origin | None:
    """Where the installer says that it got this project (PEP 610)."""
    record = metadata.distribution(DISTRIBUTION).read_text("direct_url.json")
    if record is None:
        return None
    source = json.loads(record)
    url = source["url"]
    parts = urlsplit(url)
    if vcs := source.get("vcs_info"):
        # Older versions of pip take such a URL in a dependency only when it has a host.
        url = f"{vcs['vcs']}+{url.replace('file:///', 'file://localhost/')}@{vcs['commit_id']}"
    if folder := source.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return Origin(url, Path(unquote(parts.path)) if parts.scheme == "file" else None)


def adapter_clash() -> str | None:
    """What to tell the user when another distribution installs our import name."""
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
