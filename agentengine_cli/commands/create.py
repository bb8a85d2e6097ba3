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
# The model of the templates, and so of the demo. A test checks that the manual's examples use it too. It is
# the SDK's default. With the SDK's settings it produces no reasoning, which the tool pod would drop.
MODEL = "gpt-5.6-luna"

_TEMPLATES_FOLDER = Path(__file__).parents[1] / "templates"
# An app's name must also be valid as the name of a Python project and of an image.
_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_-]{0,61}[A-Za-z0-9])?")


def create_command(template: str | None, name: str | None, directory: Path | None, *, ask: bool) -> None:
    if template is None:
        question = f"Template ({', '.join(TEMPLATES)})"
        template = str(typer.prompt(question, default=TEMPLATES[0])) if ask else TEMPLATES[0]
    if template not in TEMPLATES:
        raise SetupError(f"There is no template {template!r}. Choose one of {', '.join(TEMPLATES)}.")
    if name is None:
        default_name = (directory and _name_from_folder(directory)) or template.removesuffix("-openai")
        name = str(typer.prompt("Name", default=default_name)) if ask else default_name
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
    """Write the template's files into the folder, with each `{{value}}` filled in. No file is replaced."""
    if not _NAME.fullmatch(name):
        raise SetupError(
            f"{name!r} cannot be an app's name. Use up to 63 letters, digits, - and _, "
            "with a letter or digit at each end."
        )
    values = {"name": name, "image": name.lower(), "model": MODEL, **_installation_values(origin())}
    files = {
        directory / target: re.sub(
            r"\{\{(\w+)\}\}", lambda match: values[match[1]], source.read_text("utf-8")
        )
        for source, target in _template_files(template)
    }
    try:
        if existing := [str(path.relative_to(directory)) for path in files if path.exists()]:
            raise SetupError(
                f"{directory.resolve()} already has {', '.join(existing)}. Name another folder with --dir."
            )
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        (directory / ".env").chmod(0o600)
    except OSError as error:
        raise SetupError(
            f"Cannot write {error.filename}: {error.strerror}. Name another folder with --dir."
        ) from None


def _template_files(template: str) -> Iterator[tuple[Path, Path]]:
    """Yield each file of the template, with the relative path that it gets in the app.

    Some are stored as `dot-NAME` or `NAME.in`, so that git and the build tools do not act on them here.
    """
    for root in (_TEMPLATES_FOLDER / "common", _TEMPLATES_FOLDER / template):
        for source in sorted(root.rglob("*")):
            relative = source.relative_to(root)
            if source.is_file() and "__pycache__" not in relative.parts:
                yield source, relative.with_name(re.sub("^dot-", ".", source.name).removesuffix(".in"))


def _name_from_folder(directory: Path) -> str:
    letters = unicodedata.normalize("NFKD", directory.resolve().name).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w-]+", "-", letters)[:63].strip("-_")


def _installation_values(source: Origin | None) -> dict[str, str]:
    """Return the template values that make pyproject.toml and the Dockerfile install this project.

    They give its URL, because a package with its bare name could be published by anyone.
    """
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
