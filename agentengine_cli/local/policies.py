"""Chooses the text of the policy file that a local engine starts with."""

from pathlib import Path

from agentengine._internal.config.user_files import read_text


def policy_text(source: Path, copy: Path) -> str:
    """The next text of `copy`, the engine's copy of the app's file. Raises `SetupError` for a faulty file."""
    last_text = read_text(copy) if copy.is_file() else ""
    if not source.exists():
        # Deleting the file removes its policies, which an empty copy would not do.
        return "guardrails: []\n" if last_text else ""

    # This is imported late because it is slow, and many apps have no policy file.
    from engine_svc.policies.document import EmptyFileError, read_file

    file = read_file(source)
    if not file.is_empty:
        return file.text
    if last_text and read_file(copy).policies.has_entries:
        raise EmptyFileError(source)
    # The engine does not apply the same text twice, so policies that a command applied stay in force.
    return last_text
