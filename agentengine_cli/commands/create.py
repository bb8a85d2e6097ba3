"""`agentengine create`: a new app from a template."""

import json
import re
import shlex
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import typer

from agentengine._internal.errors import SetupError
from agentengine_cli.installation import DISTRIBUTION, Origin, origin
from agentengine_cli.output.terminal import one_line, print_err, print_out

# The first is the default.
TEMPLATES = (
    "bookshop-agent-openai",
    "hello-world-agent-openai",
    "insurance-agent-openai",
    "newsletter-workflow-openai",
)
# The model of the templates, and so of the demo. A test holds the manual's examples to it. It is the SDK's
# default, and with the SDK's settings for it does no reasoning, which the tool pod would drop.
MODEL = "gpt-5.6-luna"

_FOLDER = Path(__file__).parents[1] / "templates"
# Also valid as a Python project's name and as an image's.
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?")


def create_command(template: str | None, name: str | None, directory: Path | None, *, ask: bool) -> None:
    if template is None:
        question = f"Template ({', '.join(TEMPLATES)})"
        template = str(typer.prompt(question, default=TEMPLATES[0])) if ask else TEMPLATES[0]
    if template not in TEMPLATES:
        raise SetupError(f"There is no template {template!r}. Choose one of {', '.join(TEMPLATES)}.")
    if name is None:
        usual = (directory and _name_after(directory)) or template.removesuffix("-openai")
        name = str(typer.prompt("Name", default=usual)) if ask else usual
    directory = directory or Path(name)
    create_app(template, name, directory)
    print_out(
        f"Created {name} in {directory.resolve()}. Next:\n"
        f"  cd {shlex.quote(str(directory))}\n"
        "  set OPENAI_API_KEY in .env\n"
        "  agentengine dev up\n"
        "  agentengine invoke    (in another terminal)"
    )


def create_app(template: str, name: str, directory: Path) -> None:
    if not _NAME.fullmatch(name):
        raise SetupError(
            f"{name!r} cannot be an app's name. Use up to 63 letters, digits, - and _, "
            "with a letter or digit at each end."
        )
    values = {"name": name, "image": name.lower(), "model": MODEL, **_installation_lines(origin())}
    files = {
        directory / target: re.sub(
            r"\{\{(\w+)\}\}", lambda match: values[match[1]], source.read_text("utf-8")
        )
        for source, target in _files(template)
    }
    try:
        if taken := [str(path.relative_to(directory)) for path in files if path.exists()]:
            raise SetupError(
                f"{directory.resolve()} already has {', '.join(taken)}. Name another folder with --dir."
            )
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        (directory / ".env").chmod(0o600)
    except OSError as error:
        raise SetupError(
            f"Cannot write {error.filename}: {error.strerror}. Name another folder with --dir."
        ) from None


def _files(template: str) -> Iterator[tuple[Path, Path]]:
    """Some are stored as `dot-NAME` or `NAME.in`, so that git and the build tools do not obey them."""
    for root in (_FOLDER / "common", _FOLDER / template):
        for source in sorted(root.rglob("*")):
            relative = source.relative_to(root)
            if source.is_file() and "__pycache__" not in relative.parts:
                yield source, relative.with_name(re.sub("^dot-", ".", source.name).removesuffix(".in"))


def _name_after(directory: Path) -> str:
    letters = unicodedata.normalize("NFKD", directory.resolve().name).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w-]+", "-", letters)[:63].strip("-_")


def _installation_lines(source: Origin | None) -> dict[str, str]:
    """How pyproject.toml and the Dockerfile get this project. Its bare name could be anyone's package."""
    lines = {"build_flags": "", "copy_engine": ""}
    if source is None:
        print_err(
            f"Warning: it is not recorded where {DISTRIBUTION} came from. Add its URL to pyproject.toml."
        )
        return lines | {"dependency": f'# "{DISTRIBUTION} @ URL",'}
    if path := source.local_path:
        # An image's build sees only the folders that it is given.
        context, item = (path, ".") if path.is_dir() else (path.parent, path.name)
        lines["build_flags"] = one_line(f" --build-context engine={shlex.quote(str(context))}")
        lines["copy_engine"] = f"COPY --from=engine {json.dumps([item, str(path)])}\n"
    return lines | {"dependency": json.dumps(f"{DISTRIBUTION} @ {source.url}") + ","}
