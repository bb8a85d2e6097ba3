"""A small file system that a test can really fill."""

import contextlib
import errno
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.postgres import hand_over, sql
from tests.support.programs import skip_unless_ci


class SmallDisk:
    """A tmpfs at `path`. Mounting it needs root on Linux; elsewhere the test is skipped, except in CI."""

    def __init__(self, megabytes):
        self._megabytes = megabytes

    def __enter__(self):
        # The disk is outside pytest's temporary folder, because PostgreSQL's user may not enter that.
        self.path = Path(tempfile.mkdtemp(prefix="disk-"))
        command = ["mount", "-t", "tmpfs", "-o", f"size={self._megabytes}m,mode=755", "tmpfs", self.path]
        mounted = subprocess.run(command, capture_output=True, text=True)
        if mounted.returncode:
            self.path.rmdir()
            skip_unless_ci(f"Cannot mount a tmpfs: {mounted.stderr.strip()} Run this test as root on Linux.")
        return self

    def __exit__(self, *exception):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        self.path.rmdir()

    @property
    def free_bytes(self):
        return shutil.disk_usage(self.path).free

    def fill(self):
        """Take every free byte, as another program would."""
        with (self.path / "filler").open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1024 * 1024))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self):
        """Give back what `fill` took."""
        (self.path / "filler").unlink(missing_ok=True)

    @contextlib.contextmanager
    def full(self):
        self.fill()
        try:
            yield
        finally:
            self.free()

    def sqlite_url(self):
        return f"sqlite:///{self.path}/store/engine.db"

    @contextlib.contextmanager
    def postgres_url(self, server):
        """Yield the URL of a new database on a local server. Its data files are here, and its log is not.

        An empty store takes about 14 MB.
        """
        name = f"disk_{secrets.token_hex(6)}"
        (folder := self.path / name).mkdir()
        sql(server.url, f"CREATE TABLESPACE {name} LOCATION '{hand_over(folder)}'")
        sql(server.url, f"CREATE DATABASE {name} TABLESPACE {name}")
        # Until a checkpoint, a new database's files have holes, which cannot be filled on a full disk.
        sql(server.url, "CHECKPOINT")
        try:
            yield f"{server.url.rpartition('/')[0]}/{name}"
        finally:
            # Grow the disk first, because another test's connection may have to write this database's pages.
            subprocess.run(["mount", "-o", f"remount,size={4 * self._megabytes}m", self.path], check=True)
            sql(server.url, f"DROP DATABASE {name} WITH (FORCE)")
            sql(server.url, f"DROP TABLESPACE {name}")
