"""Opening a PostgreSQL store: its URL, its settings, TLS and PgBouncer."""

import asyncio
import contextlib
import socket
import subprocess
import sys
import traceback

import pytest
import trustme

from agentengine._internal.errors import SetupError
from engine_svc.store.postgres import connections, database
from engine_svc.store.postgres.url import parse_url
from engine_svc.store.records import Blob
from tests.store.parts import count, counted, eventually, sql
from tests.support.postgres import PASSWORD, hand_over, reserved_port, server_folder, unprivileged, with_port
from tests.support.programs import require_program
from tests.support.stack import until


async def refusal(opening):
    with pytest.raises(SetupError) as refused:
        await asyncio.wait_for(opening, 30)
    assert "planted" not in "".join(traceback.format_exception(refused.value, limit=0))
    return str(refused.value)


def test_sqlite_does_not_load_asyncpg():
    code = "import sys, engine_svc.store; assert 'asyncpg' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_an_engine_waits_for_a_server_that_is_not_up_yet(own_postgres, opened, caplog):
    url = own_postgres.create_database().replace("postgresql://", "postgres://") + "\n"
    own_postgres.stop()
    opening = asyncio.create_task(opened(url))
    await eventually(lambda: "Waiting for the store postgresql://127.0.0.1:" in caplog.text)
    own_postgres.start()
    await (await opening).write(count())

    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (PASSWORD, "planted-wrong", "password authentication failed"),
        (f":{PASSWORD}", "", "password"),
        ("/postgres", "/absent", 'database "absent" does not exist'),
        ("/postgres", "/postgres?sslmode=always", "sslmode"),
        ("/postgres", "/postgres?sslmode=require", "rejected SSL"),
        ("/postgres", "/postgres?ssl=true", "rejected SSL"),
        ("/postgres", "/postgres?gssencmode=require", "cannot honour. Put sslmode=verify-full"),
        ("/postgres", "/postgres?sslmode=prefer&channel_binding=require", "remove channel_binding=require"),
        ("/postgres", "/postgres?colour=red", "colour"),
        ("postgresql:", "postgresql+asyncpg:", "Write sqlite:///FILE or postgresql://"),
        *((PASSWORD, f"1{mark}planted", "percent-encoded") for mark in ("/", "?", "#", "@", "[", "?a=")),
        ("@127.0.0.1:", "", "percent-encoded"),
    ],
)
async def test_a_wrong_url_is_refused_without_showing_its_password(own_postgres, opened, old, new, cause):
    assert cause in await refusal(opened(own_postgres.url.replace(old, new)))


async def test_a_database_that_does_not_suit_is_refused_with_the_fix(own_postgres, opened):
    latin = own_postgres.create_database("ENCODING 'LATIN1' TEMPLATE template0")
    assert "ENCODING 'UTF8'" in await refusal(opened(latin))

    url = own_postgres.create_database()
    assert "default_transaction_isolation" in await refusal(
        opened(f"{url}?default_transaction_isolation=serializable")
    )
    sql(url, "CREATE TABLE sessions (mine int)")
    assert '"sessions" already exists. Give the engine an empty database' in await refusal(opened(url))
    assert sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("sessions",)]

    sql(url, "CREATE SCHEMA agents")
    in_a_schema = f"{url}?options=-csearch_path%3Dagents"
    await (await opened(in_a_schema)).write(count())
    assert sql(url, "SELECT id FROM agents.engines") == [("counter",)]
    # The manual backs up with the same URL.
    own_postgres.run("pg_dump", "--schema-only", in_a_schema)


async def test_a_server_that_is_too_old_is_refused_untouched(own_postgres, opened, monkeypatch):
    url = own_postgres.create_database()
    ((version,),) = sql(url, "SHOW server_version")
    release = int(version.partition(".")[0])
    monkeypatch.setattr(database, "_OLDEST_RELEASE", release + 1)

    assert f"runs PostgreSQL {release}. Upgrade it to {release + 1}" in await refusal(opened(url))
    assert sql(url, "SELECT to_regclass('migrations')") == [(None,)]


async def test_a_url_that_was_written_for_libpq_works(own_postgres, opened):
    options = (
        "connect_timeout=10&keepalives=1&keepalives_idle=30&tcp_user_timeout=9000"
        "&channel_binding=prefer&gssencmode=disable&application_name=our%20engine"
        "&fallback_application_name=other&load_balance_hosts=disable&sslcompression=0&sslsni=1"
    )
    db = await opened(f"{own_postgres.create_database()}?{options}")

    assert await db.read("SHOW application_name") == [("our engine",)]


@pytest.mark.parametrize("name", ["user", "password", "host", "port", "dbname"])
def test_an_option_that_the_address_overrides_gets_a_warning(name, caplog):
    parse_url(f"postgresql://?{name}=planted")
    assert not caplog.text

    parse_url(f"postgresql://ada:secret@db/shop?{name}=planted")
    assert f"the option {name}, which the engine ignores" in caplog.text and "planted" not in caplog.text


async def test_of_several_hosts_a_silent_one_is_passed_over(proxy, opened, monkeypatch):
    monkeypatch.setattr(connections, "_CONNECT_SECONDS", 1)
    proxy.black_hole()
    both = proxy.direct_url.replace("@", f"@127.0.0.1:{proxy.port},")
    db = await asyncio.wait_for(opened(both), 30)
    await db.write(count())

    assert await counted(db) == 1


async def test_sslmode_encrypts_and_verifies(own_postgres, opened, tmp_path, monkeypatch):
    authority, pem = trustme.CA(), own_postgres.folder / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    hand_over(pem).chmod(0o600)
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    own_postgres.settings |= {"ssl": "on", "ssl_cert_file": pem, "ssl_key_file": pem}
    own_postgres.restart()
    url = f"{own_postgres.create_database()}?sslmode=verify-full&sslrootcert={tmp_path}"

    db = await opened(f"{url}/ours.pem")
    await db.write(count())
    assert await db.read("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") == [(True,)]
    assert "certificate verify failed" in await refusal(opened(f"{url}/other.pem"))
    assert "certificate verify failed" in await refusal(
        opened(f"{url}/ours.pem".replace("127.0.0.1", "localhost"))
    )
    assert "sslrootcert" in await refusal(opened(f"{url}/absent.pem"))

    system = f"{url.partition('?')[0]}?sslmode=require&sslrootcert=system"
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ours.pem"))
    await (await opened(system)).write(count())
    assert "certificate verify failed" in await refusal(opened(system.replace("127.0.0.1", "localhost")))
    with monkeypatch.context() as patch:
        patch.setenv("PGSSLROOTCERT", "system")
        await asyncio.wait_for(opened(system.removesuffix("&sslrootcert=system")), 30)

    # Neon's URLs end in this.
    neon = f"{url.partition('?')[0]}?sslmode=require&channel_binding=require"
    await (await opened(neon)).write(count())
    assert "Hostname mismatch" in await refusal(opened(neon.replace("127.0.0.1", "localhost")))
    for authorities in ("other.pem", "absent.pem"):
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / authorities))
        assert "add &sslrootcert=FILE to --store" in await refusal(opened(neon))
    await (await opened(f"{neon}&sslrootcert={tmp_path}/ours.pem")).write(count())


@contextlib.contextmanager
def pgbouncer(server):
    """In transaction mode, with few connections, and each transaction on another than the last."""
    program = require_program("pgbouncer", "Install PgBouncer.")
    with server_folder() as folder, reserved_port() as port:
        (folder / "users").write_text(f'"engine" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )

        def listens():
            with socket.socket() as probe:
                return not probe.connect_ex(("127.0.0.1", port))

        with subprocess.Popen([program, "--quiet", "pgbouncer.ini"], cwd=folder, **unprivileged()) as process:
            try:
                until(listens)
                yield port
            finally:
                process.kill()


async def test_engines_migrate_read_and_write_through_pgbouncer_in_transaction_mode(own_postgres, opened):
    async def work(db, number):
        kept = await db.try_write(count(), Blob(str(number), b"").insert())
        await counted(db)
        return kept

    with pgbouncer(own_postgres) as port:
        url = with_port(own_postgres.create_database(), port)
        engines = await asyncio.gather(opened(url), opened(url))
        for first in range(0, 100, 10):
            kept = await asyncio.gather(*(work(db, first + each) for db in engines for each in range(10)))
            assert kept.count(True) == 10
        assert await counted(engines[0]) == 100
        assert "authentication failed" in await refusal(opened(url.replace(PASSWORD, "planted-wrong")))
        assert "options" in await refusal(opened(f"{url}?options=-csearch_path%3Dagents"))
        assert "does not exist" in await refusal(opened(f"{url}_absent"))
