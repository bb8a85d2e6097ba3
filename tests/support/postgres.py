"""A real PostgreSQL on loopback, or the one that TEST_POSTGRES_URL names."""

import asyncio
import atexit
import contextlib
import functools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import psutil

from tests.support.programs import require_program

PASSWORD = "planted-pg-7d41c9"
_HOW_TO_GET = "Install PostgreSQL 15 or later with pgvector, and put its bin folder on PATH."


def sql(url, statement, *parameters):
    """Run one statement, and return its rows as tuples. It works inside a running event loop too."""

    async def run():
        connection = await asyncpg.connect(url, timeout=30, statement_cache_size=0)
        try:
            return [tuple(row) for row in await connection.fetch(statement, *parameters)]
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


def with_port(url, port):
    """Return the URL of the same database behind a proxy or pooler on this loopback port."""
    parts = urlsplit(url)
    return parts._replace(netloc=f"{parts.netloc.rpartition('@')[0]}@127.0.0.1:{port}").geturl()


def unprivileged():
    """Return `subprocess` options that drop root, because PostgreSQL and PgBouncer do not run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def hand_over(path):
    """Make the server's user the owner of `path`, and return the path."""
    if user := unprivileged():
        os.chown(path, user["user"], user["group"])
    return path


@contextlib.contextmanager
def server_folder():
    """Yield a folder for a server. It is outside pytest's folder, which the server may not enter."""
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        yield hand_over(Path(folder))


@contextlib.contextmanager
def reserved_port():
    """Yield a port that a server can bind many times. The system gives it to nothing else meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@functools.cache
def programs():
    """Return PostgreSQL's bin folder, or a copy of it if only root can reach the original."""
    folder = Path(require_program("initdb", _HOW_TO_GET)).resolve().parent
    if not unprivileged() or all(each.stat().st_mode & 0o001 for each in folder.parents):
        return folder
    copy = Path(tempfile.mkdtemp(prefix="pg-"))
    atexit.register(shutil.rmtree, copy)
    copy.chmod(0o755)
    link = os.link if copy.stat().st_dev == folder.stat().st_dev else shutil.copy2
    for part in ("bin", "lib", "share"):
        shutil.copytree(folder.parent / part, copy / part, symlinks=True, copy_function=link)
    # conda writes its prefix into the programs. Slashes keep the new one as long as the old.
    old = bytes(folder.parent)
    new = bytes(copy).ljust(len(old), b"/")
    assert len(new) == len(old), f"Install PostgreSQL where any user can read it, not in {folder.parent}."
    for name in ("initdb", "postgres"):
        (copy / "bin" / name).unlink()
        (copy / "bin" / name).write_bytes((folder / name).read_bytes().replace(old, new))
        (copy / "bin" / name).chmod(0o755)
    return copy / "bin"


class Server:
    """Makes databases on a running server, and drops them at the end."""

    def __init__(self, url):
        self.url = url
        self._databases = []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for name in self._databases:
            sql(self.url, f"DROP DATABASE {name} WITH (FORCE)")

    def create_database(self, options=""):
        """Create an empty database, and return its URL."""
        name = f"test_{secrets.token_hex(6)}"
        sql(self.url, f"CREATE DATABASE {name} {options}")
        self._databases.append(name)
        return urlsplit(self.url)._replace(path=f"/{name}").geturl()


class Postgres(Server):
    """A server of our own. Like most, it asks for a password and does not order text by its bytes."""

    def __init__(self, wal_segment_mb=1, **settings):
        programs()  # If PostgreSQL is missing, this skips the test before there is anything to clean up.
        self._wal_segment_mb = wal_segment_mb
        self.settings = {"fsync": "off", "shared_buffers": "32MB", "max_connections": 200} | settings
        self._exit = contextlib.ExitStack()
        self.port = self._exit.enter_context(reserved_port())
        self.folder = self._exit.enter_context(server_folder())
        self.data = self.folder / "data"
        self.process = None
        self._exit.callback(self.stop, crash=True)
        super().__init__(f"postgresql://engine:{PASSWORD}@127.0.0.1:{self.port}/postgres")

    def __enter__(self):
        with self._exit:
            (self.folder / "password").write_text(PASSWORD)
            self.run(
                *("initdb", self.data, "--no-sync", "--username=engine", "--pwfile=password"),
                *(
                    "--auth=scram-sha-256",
                    "--encoding=UTF8",
                    "--locale=C",
                    f"--wal-segsize={self._wal_segment_mb}",
                ),
                *("--locale-provider=icu", "--icu-locale=en-US"),
            )
            self.start()
            self._exit = self._exit.pop_all()
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        self._exit.close()

    def run(self, program, *arguments):
        """Run one of PostgreSQL's programs, as the server's user and in its folder."""
        command = [programs() / program, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **unprivileged())
        assert done.returncode == 0, done.stderr

    def start(self):
        """Start the server, and wait until it accepts connections. Each start reads `settings` again."""
        if self.process and self.process.poll() is None:
            return
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""}
        flags = [f"--{name}={value}" for name, value in (settings | self.settings).items()]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [programs() / "postgres", "-D", self.data, *flags],
                cwd=self.folder,
                stdout=log,
                stderr=log,
                **unprivileged(),
            )
        deadline = time.monotonic() + 60
        while True:
            assert self.process.poll() is None and time.monotonic() < deadline, self.log
            with contextlib.suppress(OSError, asyncpg.PostgresError):
                sql(self.url, "SELECT 1")
                return
            time.sleep(0.05)

    def stop(self, crash=False):
        """Stop the server. With `crash` it writes nothing more, and must recover at the next start."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait()

    def kill(self):
        """Send SIGKILL to all of the server's processes, as when its machine is lost."""
        server = psutil.Process(self.process.pid)
        server.suspend()
        children = server.children()
        for each in (server, *children):
            with contextlib.suppress(psutil.NoSuchProcess):
                each.kill()
        self.process.wait()
        # Wait for the children to exit, because no new server starts while they hold the shared memory.
        for each in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                while each.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    @contextlib.contextmanager
    def read_only(self):
        """Make writes fail while reads still work, as on a full disk."""
        (self.data / "postgresql.auto.conf").write_text("default_transaction_read_only = on")
        self.process.send_signal(signal.SIGHUP)
        try:
            yield
        finally:
            (self.data / "postgresql.auto.conf").write_text("")
            self.process.send_signal(signal.SIGHUP)

    @property
    def log(self):
        return (self.folder / "log").read_text()


def shared_server():
    """Return a server for tests that never stop it: the one at TEST_POSTGRES_URL, or else a new one."""
    url = os.environ.get("TEST_POSTGRES_URL")
    return Server(url) if url else Postgres()
