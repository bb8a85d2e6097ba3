"""Runs a Dockerfile's steps with no container engine. A folder stands for the image's file system.

Nothing is downloaded. pip finds the dependencies already installed, and the result sees only those
that this project declares.
"""

import fnmatch
import json
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from string import Template
from tomllib import loads

from packaging.requirements import Requirement

from tests.cli.commands import REPOSITORY

INSTALLED = Path(sysconfig.get_path("purelib"))
OFFLINE = {"PYTHONPATH": str(INSTALLED), "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}


class OnThisMachine:
    """An image that is only its variables and its working folder."""

    def __init__(self, environ, workdir):
        self.environ, self.workdir = environ, workdir

    def start(self, command, environ, mounts, log):
        """Start a command, with each path in `mounts` replaced by its folder. /tmp is not replaced."""

        def local(text):
            for path in mounts.keys() - {"/tmp"}:
                text = text.replace(path, str(mounts[path]))
            return text

        environ = self.environ | {name: local(value) for name, value in environ.items()}
        command = [local(each) for each in command]
        return subprocess.Popen(command, cwd=self.workdir, env=environ, stdout=log, stderr=log)


class Image(OnThisMachine):
    """An image that is built in the folder `root`. Each Dockerfile instruction has a method of its name."""

    def __init__(self, root, context, dockerfile="Dockerfile", **named_contexts):
        self.root = root
        self._sources = {None: context, **named_contexts}
        self._contexts = set(self._sources)
        self._stage = None
        self.user = "root"
        for line in (context / dockerfile).read_text().replace("\\\n", "").splitlines():
            if line and not line.startswith("#"):
                instruction, _, rest = line.partition(" ")
                getattr(self, f"_{instruction.lower()}")(rest)
        self._link_dependencies()

    def inside(self, text):
        """Return the text with each absolute path moved under the image's root."""
        return re.sub(r"(?<![^\s=:])/(?=\w)", f"{self.root}/", text)

    def files(self):
        return {path for path in self.root.rglob("*") if not path.is_relative_to(self.root / "tmp")}

    def _from(self, rest):
        # Each stage is built in the same place, since a virtual environment knows its own path.
        if self._stage:
            self._sources[self._stage] = self.root.rename(
                self.root.with_name(f"{self.root.name}-{self._stage}")
            )
        version, self._stage = re.fullmatch(r"python:(3\.\d+)(?:-slim)?(?: AS (\w+))?", rest).groups()
        # One module stands for the base image's library.
        self.library = self.root / f"usr/local/lib/python{version}"
        for folder in (self.library, self.root / "usr/local/bin", self.root / "tmp"):
            folder.mkdir(parents=True)
        (self.library / "module.py").touch()
        (self.root / "usr/local/bin/python").symlink_to(Path(sys.executable).resolve())
        self.environ = {"PATH": f"{self.root}/usr/local/bin:/usr/bin:/bin"}
        self.workdir = self.root

    def _copy(self, rest):
        flags = dict(re.findall(r"--(\w+)=(\S+) ", rest))
        paths = re.sub(r"--\w+=\S+ ", "", rest)
        source, target = json.loads(paths) if paths.startswith("[") else shlex.split(paths)
        origin = self._sources[flags.get("from")]
        ignore = _ignoring(origin) if flags.get("from") in self._contexts else None
        source, target = origin / source.lstrip("/"), self.root / target.lstrip("/")
        shutil.copytree(source, target, symlinks=True, ignore=ignore)

    def _run(self, command):
        # An app names this project by a file: URL, which in a container is the copy that was just made.
        for project in self.root.glob("app/pyproject.toml"):
            project.write_text(re.sub(r"file://(?!/\S*/image/)", f"file://{self.root}", project.read_text()))
        done = subprocess.run(
            self.inside(command),
            shell=True,
            cwd=self.workdir,
            env=self.environ | OFFLINE,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"

    def _env(self, rest):
        for name, value in (pair.split("=", 1) for pair in shlex.split(rest)):
            self.environ[name] = Template(self.inside(value)).substitute(self.environ)

    def _workdir(self, rest):
        self.workdir = Path(self.inside(rest))

    def _user(self, rest):
        self.user = rest

    def _entrypoint(self, rest):
        self.entrypoint = json.loads(rest)

    def _cmd(self, rest):
        self.arguments = json.loads(rest)

    def _link_dependencies(self):
        [self.packages] = self.root.glob("opt/venv/lib/*/site-packages")
        wanted = loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
        # `__pycache__` is linked too, because it has the bytecode of dependencies that are single modules.
        for name in {"__pycache__"}.union(*map(_top_level, _closure(wanted))):
            if not (self.packages / name).exists():
                (self.packages / name).symlink_to(INSTALLED / name)


def _ignoring(context):
    patterns = [line.rstrip("/") for line in (context / ".dockerignore").read_text().split()]

    def ignored(folder, names):
        anywhere = [each[3:] for each in patterns if each.startswith("**/")]
        here = anywhere + (patterns if Path(folder) == context else [])
        return {name for pattern in here for name in fnmatch.filter(names, pattern)}

    return ignored


def _closure(requirements):
    seen, waiting = set(), [(text, "") for text in requirements]
    while waiting:
        text, extra = waiting.pop()
        needed = Requirement(text)
        if needed.marker is None or needed.marker.evaluate({"extra": extra}):
            new = {(needed.name, each) for each in ("", *needed.extras)} - seen
            waiting += [(inner, each) for name, each in new for inner in metadata.requires(name) or []]
            seen |= new
    return {name for name, _ in seen}


def _top_level(distribution):
    return {file.parts[0] for file in metadata.files(distribution)} - {".."}
