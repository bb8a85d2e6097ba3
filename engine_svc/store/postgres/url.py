"""Converts a PostgreSQL URL, as libpq reads it, to the form that asyncpg takes."""

import logging
import os
import re
import ssl
from typing import NamedTuple
from urllib.parse import quote

from agentengine._internal.errors import SetupError

log = logging.getLogger(__name__)

URL_FORM = (
    "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
    "with any @ : / ? # [ ] or % in the password percent-encoded"
)

_HOST = r"(?:[^@/?#:,\[\]]*|\[[^@/?#\]]+\])(?::\d{1,5})?"
_OPTION = r"(?:(?:user|password|sslpassword)=[^&#]*|\w+=[^&#@]*)"
_URL = re.compile(
    rf"(?P<prefix>\w+://(?:[^@/?#\[\]]*@)?)(?P<hosts>{_HOST}(?:,{_HOST})*)(?P<database>(?:/[^@?#]*)?)"
    rf"(?:\?(?P<options>{_OPTION}(?:&{_OPTION})*)?)?"
)
# asyncpg does not know these of libpq's options, and would send them to the server, which rejects them.
_IGNORED_OPTIONS = re.compile(
    r"connect_timeout|tcp_user_timeout|keepalives(_idle|_interval|_count)?"
    r"|fallback_application_name|load_balance_hosts|sslcompression|sslsni"
)
_CHANNEL_BINDING_ADVICE = (
    "The engine's driver has no channel binding, so for channel_binding=require it checks the server's "
    "certificate and host name instead. Connect by the name that is in the certificate, and add "
    "&sslrootcert=FILE to --store, where FILE holds the certificate of the authority that signed it. "
    "To connect with no check, remove channel_binding=require."
)


class StoreUrl(NamedTuple):
    """The parsed value of `--store`."""

    # The hosts and the database, for messages.
    name: str
    # One URL for each host. Given them all, asyncpg would spend its whole timeout on one that is silent.
    by_host: list[str]
    # What to do if the server's certificate is not accepted.
    tls_advice: str


def parse_url(url: str) -> StoreUrl:
    """Parse the URL, or raise `SetupError`.

    The syntax is strict, so that no part of a password can be mistaken for a host or a database and be shown
    in a message.
    """
    if not (parts := _URL.fullmatch(url)):
        raise SetupError(f"--store is not a valid URL. {URL_FORM}.")
    prefix, hosts, database, given_query = parts.groups("")
    options = dict(option.split("=", 1) for option in given_query.split("&") if option)
    _warn_of_overridden_options(prefix, hosts, database, options)
    # libpq accepts this from JDBC's URLs.
    if options.get("ssl") == "true":
        del options["ssl"]
        options.setdefault("sslmode", "require")
    if options.pop("gssencmode", "") == "require":
        raise SetupError(
            "--store has gssencmode=require, which the engine's driver cannot honour. Put "
            "sslmode=verify-full and sslrootcert=FILE, or sslrootcert=system, in its place."
        )
    tls_advice = "Correct --store."
    if options.pop("channel_binding", "") == "require":
        # Like channel binding, verify-full rejects a server that is not the one named. Neon's URLs ask for
        # channel binding.
        options["sslmode"], tls_advice = "verify-full", _CHANNEL_BINDING_ADVICE
        options.setdefault("sslrootcert", quote(os.environ.get("PGSSLROOTCERT", "system")))
    # In these modes asyncpg reads the variable itself, and would take `system` for the name of a file.
    reads_variable = options.get("sslmode", os.environ.get("PGSSLMODE", "")).startswith(("require", "verify"))
    if reads_variable and os.environ.get("PGSSLROOTCERT") == "system":
        options.setdefault("sslrootcert", "system")
    if options.get("sslrootcert") == "system":
        paths = ssl.get_default_verify_paths()
        options |= {"sslmode": "verify-full", "sslrootcert": quote(paths.cafile or paths.openssl_cafile)}
    query = "&".join(
        f"{name}={value}" for name, value in options.items() if not _IGNORED_OPTIONS.fullmatch(name)
    )
    by_host = [f"{prefix}{host}{database}?{query}" for host in hosts.split(",")]
    return StoreUrl(f"postgresql://{hosts}{database}", by_host, tls_advice)


def _warn_of_overridden_options(prefix: str, hosts: str, database: str, options: dict[str, str]) -> None:
    """Warn of each option that asyncpg drops in favor of the address, where libpq would do the opposite.

    The URL is not read libpq's way, because an existing deployment would then open another database.
    """
    user, _, password = prefix.partition("://")[2].removesuffix("@").partition(":")
    # A host with no port stands for the default port.
    in_address = {"user": user, "password": password, "host": hosts, "port": hosts, "dbname": database}
    for name in options:
        if in_address.get(name):
            log.warning(
                "--store has the option %s, which the engine ignores and psql and pg_dump obey. %s.",
                name,
                URL_FORM,
            )
