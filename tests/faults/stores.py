"""The stores of a fault run, and what can be done to them."""

import contextlib
import shutil
import signal
import subprocess
import time

import asyncpg
import psutil

from tests.support.disk import SmallDisk
from tests.support.postgres import PASSWORD, Postgres, hand_over, sql
from tests.support.stack import until

# A tmpfs takes only the memory that its files need, so this costs nothing until it is used.
_DISK_MEGABYTES = 16 * 1024


class Disk(SmallDisk):
    """A disk with room for a long run. It shrinks before it is filled, so that filling it is quick."""

    def __init__(self):
        super().__init__(_DISK_MEGABYTES)

    @contextlib.contextmanager
    def full(self):
        self._resize(shutil.disk_usage(self.path).used // 2**20 + 32)
        try:
            with super().full():
                yield
        finally:
            self._resize(_DISK_MEGABYTES)

    def _resize(self, megabytes):
        subprocess.run(["mount", "-o", f"remount,size={megabytes}m", self.path], check=True)


class ReplicatedPostgres:
    """A primary and its synchronous standby, which change places at each failover.

    Either one needs a standby for every commit, so nothing is acknowledged while the other is rebuilt.
    """

    def __init__(self, disks):
        """`disks` has a `Disk` for each server, or None for the machine's own."""
        self.servers = [Postgres(fsync="on", synchronous_standby_names="standby") for _ in disks]
        self.primary, self.standby = self.servers
        self._disks = dict(zip(self.servers, disks, strict=True))
        for server, other in (self.servers, reversed(self.servers)):
            server.settings["primary_conninfo"] = f"{_address_of(other)} application_name=standby"
            server.settings |= {"wal_retrieve_retry_interval": "100ms", "wal_log_hints": "on"}
            if disk := self._disks[server]:
                server.data = hand_over(disk.path) / "data"

    def __enter__(self):
        with contextlib.ExitStack() as running:
            running.enter_context(self.primary)
            running.callback(self.standby.close)
            # This is in the file, because pg_rewind recovers a server without our flags.
            with (self.primary.data / "postgresql.conf").open("a") as settings:
                settings.write("wal_keep_size = 128MB\n")
            self.primary.process.send_signal(signal.SIGHUP)
            self.standby.run(
                *("pg_basebackup", "--pgdata", self.standby.data, "--dbname", _address_of(self.primary)),
                *("--checkpoint=fast", "--no-sync"),
            )
            self._start_standby()
            self._running = running.pop_all()
        return self

    def __exit__(self, *exception):
        self._running.close()

    @property
    def disk(self):
        return self._disks[self.primary]

    def recover(self):
        """Start the primary again if it is down, as it may be when it could not write its log.

        If its recovery has met the full disk too, PostgreSQL 18 can stay up and never try again.
        """

        def is_writable():
            with contextlib.suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                return sql(self.primary.url, "SELECT NOT pg_is_in_recovery()")[0][0]

        if not is_writable():
            with contextlib.suppress(psutil.NoSuchProcess):
                self.primary.kill()
            self.primary.start()
            until(is_writable)

    def fail_over(self, unsent_seconds):
        """Kill the primary, promote the standby, and make the old primary its standby.

        For its last `unsent_seconds` the primary sends no log, so it dies with commits that only it has.
        """
        old, new = self.primary, self.standby
        psutil.Process(self._wait_for_standby()).suspend()
        time.sleep(unsent_seconds)
        old.kill()
        assert sql(new.url, "SELECT pg_promote()") == [(True,)], new.log
        self.primary, self.standby = new, old
        # Before PostgreSQL 16, pg_rewind sees the new timeline only after a checkpoint.
        sql(new.url, "CHECKPOINT")
        old.run("pg_rewind", "--target-pgdata", old.data, "--source-server", _address_of(new), "--no-sync")
        self._start_standby()

    def _start_standby(self):
        (self.standby.data / "standby.signal").touch()
        self.standby.start()
        self._wait_for_standby()

    def _wait_for_standby(self):
        """Wait until the standby has all that was written so far. Gives the process that sends it the log.

        A primary that has restarted shows commits which were still waiting for the standby.
        """
        [(written,)] = sql(self.primary.url, "SELECT pg_current_wal_flush_lsn()")
        senders = "SELECT pid FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= $1"
        return until(lambda: sql(self.primary.url, senders, written))[0][0]


def _address_of(server):
    return f"host=127.0.0.1 port={server.port} user=engine password={PASSWORD} dbname=postgres"
