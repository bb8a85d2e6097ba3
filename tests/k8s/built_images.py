"""Builds a Dockerfile with buildah, and runs the image as its own user on a read-only root.

scripts/make-image-base makes the base. buildah's chroot isolation needs no daemon and no OCI runtime, but has
no read-only mode, so a container here is a chroot in a mount namespace of its own.
"""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

from tests.support.programs import require_program, skip_unless_ci

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
BASE = CACHE / "open-agent-engine-ci/image-base"


class Buildah:
    """Runs buildah. It keeps its images in `folder`, and removes them at the end of its `with` block."""

    def __init__(self, folder):
        if os.geteuid() != 0 or not (BASE / "wheels").exists():
            skip_unless_ci("Building the images needs root, and a run of scripts/make-image-base.")
        self._folder = folder
        program = require_program("buildah", "It is in Debian.")
        self._command = [program, "--root", folder / "storage", "--runroot", folder / "run"]

    def __enter__(self):
        base = self("from", "scratch")
        self("add", base, BASE / "root", "/")
        self("config", "--env", "PATH=/usr/local/bin:/usr/bin:/bin", base)
        self("commit", "--rm", base, "python:3.12")
        self("tag", "python:3.12", "python:3.12-slim")
        return self

    def __exit__(self, *exception):
        self("rm", "--all")
        shutil.rmtree(self._folder)

    def __call__(self, *arguments):
        environ = {"PATH": os.environ["PATH"], "TMPDIR": str(self._folder)}
        done = subprocess.run([*self._command, *arguments], env=environ, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def build(self, name, context, *flags):
        offline = ["--pull-never", "--volume", f"{BASE}/wheels:/wheels:ro"]
        self("build", "--isolation", "chroot", *offline, "--tag", name, *flags, context)
        config = json.loads(self("inspect", "--type", "image", name))["OCIv1"]["config"]
        return BuiltImage(Path(self("mount", self("from", "--pull-never", name))), config)


class BuiltImage:
    def __init__(self, root, config):
        self.root, self._config = root, config

    def start(self, command, environ, mounts, log):
        """Start a command in a container. `mounts` maps each path in the container to a folder."""
        for path in mounts:
            (self.root / path.lstrip("/")).mkdir(parents=True, exist_ok=True)
        steps = [
            ["mount", "--bind", "-o", "ro", self.root, self.root],
            ["mount", "--rbind", "/dev", self.root / "dev"],
            ["mount", "-t", "proc", "proc", self.root / "proc"],
            *(["mount", "--bind", folder, f"{self.root}{path}"] for path, folder in mounts.items()),
            [
                *("exec", "chroot", f"--userspec={self._config['User']}", "--groups=", self.root),
                *("env", "-i", "-C", self._config.get("WorkingDir", "/"), *self._config["Env"]),
                *(f"{name}={value}" for name, value in environ.items()),
                *command,
            ],
        ]
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        return subprocess.Popen(["unshare", "--mount", "sh", "-c", script], stdout=log, stderr=log)
